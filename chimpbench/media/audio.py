"""Block-wise audio decoding from any container, aligned with the recording's time axis."""

import re
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from chimpbench.config.constraints import Channel
from chimpbench.console import log_warning
from chimpbench.errors import MediaError
from chimpbench.media.container import get_clock_origin, open_media, probe_media
from chimpbench.media.damage import report_damage
from chimpbench.media.demuxing import demux_stream, shift_timestamps
from chimpbench.media.downmix import Downmixer

MAX_SAMPLE_RATE = 768_000
BLOCK_SAMPLES = 2**18
# Timestamp jitter up to this size is ignored. In a video, the limit is about one frame.
MAX_JITTER_SECONDS = 0.1
MAX_VIDEO_JITTER_SECONDS = 0.03
MAX_BACKWARD_JUMP_SECONDS = 1.0
MAX_GAP_SECONDS = 3600.0
# Unchecked, a damaged frame decodes to a loud burst. Other codecs' checksums are absent or often wrong.
CHECKSUMMED_CODECS = ("flac", "ac3", "eac3", "wavpack")
# Containers, by FFmpeg's names. In the first group timestamps are exact enough to show one lost packet; the
# second stores none, so FFmpeg counts packets.
EXACT_TIMESTAMP_FORMATS = ("flac", "mpegts")
NO_TIMESTAMP_FORMATS = ("aac", "ac3", "eac3", "mp3")
ID3_HEADER = re.compile(rb"ID3[\x02-\x04]\x00")


class NoAudioStreamError(MediaError):
    """The recording has no audio stream."""


def stream_audio(path: Path, sample_rate: int, channel: Channel = "mix") -> Iterator[np.ndarray]:
    """Yield consecutive float32 blocks in which sample i is at i / `sample_rate` seconds.

    Samples that the file lacks (a late start, a dropout, a damaged packet) are NaN, never zero. Dropouts and
    damage are passed to `report_damage`.

    Args:
        path: An audio or video file.
        sample_rate: The output sample rate, in Hz.
        channel: A 1-based channel number, or `mix` for the mean of all channels; see `Downmixer`.
    """
    media_info = probe_media(path)
    if not media_info.channels:
        raise NoAudioStreamError("has no sound track")
    position = 0
    downmixer = Downmixer(sample_rate)
    origin = get_clock_origin(path) if media_info.has_video else None
    for start_sample, channels in _decode_blocks(path, sample_rate, origin):
        block = select_channel(channels, channel, downmixer)
        for gap_start in range(position, start_sample, BLOCK_SAMPLES):
            yield np.full(min(BLOCK_SAMPLES, start_sample - gap_start), np.nan, np.float32)
        if start_sample + len(block) > position:
            yield block[max(0, position - start_sample) :]
            position = start_sample + len(block)
    if position == 0:
        raise MediaError("the audio stream is empty")
    if media_info.is_truncated:
        log_warning(
            f"{path} is cut off: it ends at {position / sample_rate:.1f} s, sooner than its header says."
        )
        report_damage(path, "truncated", position / sample_rate, position / sample_rate)


def measure_audio_duration(path: Path) -> float:
    """Return the duration in seconds by decoding all audio. Some headers give only an estimate."""
    sample_rate = 1000
    return sum(map(len, stream_audio(path, sample_rate, channel=1))) / sample_rate


class _SegmentResampler:
    """Resamples contiguous audio of one format, in long blocks to amortize the cost of each Python call.

    Attributes:
        end_time: The end of the frames added so far, in seconds.
    """

    def __init__(self, first_frame: av.AudioFrame, start_time: float, sample_rate: int) -> None:
        self.audio_format = _get_audio_format(first_frame)
        self.end_time = start_time
        self._position = round(start_time * sample_rate)
        self._fifo = av.AudioFifo()
        self._resampler = av.AudioResampler("flt", rate=sample_rate)

    def add_frame(self, frame: av.AudioFrame) -> list[tuple[int, np.ndarray]]:
        """Buffer `frame`, and return any complete blocks as (start sample, float32 [samples, channels])."""
        self.end_time += frame.samples / frame.sample_rate
        frame.pts = None
        self._fifo.write(frame)
        return self._resample_frame(self._fifo.read()) if self._fifo.samples >= BLOCK_SAMPLES else []

    def flush_blocks(self) -> list[tuple[int, np.ndarray]]:
        """Return the blocks that remain in the buffer and in the resampler."""
        blocks = self._resample_frame(self._fifo.read()) if self._fifo.samples else []
        return blocks + self._resample_frame(None)

    def _resample_frame(self, frame: av.AudioFrame | None) -> list[tuple[int, np.ndarray]]:
        blocks = []
        for resampled in self._resampler.resample(frame):
            blocks.append((self._position, resampled.to_ndarray().reshape(resampled.samples, -1)))
            self._position += resampled.samples
        return blocks


def _decode_blocks(path: Path, sample_rate: int, origin: float | None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (start sample, float32 [samples, channels]). Blocks may leave gaps or overlap.

    `origin` is the raw timestamp of time 0, in seconds. If it is None, time 0 is the start of the audio.
    """
    max_jitter = MAX_JITTER_SECONDS if origin is None else MAX_VIDEO_JITTER_SECONDS
    segment: _SegmentResampler | None = None
    damaged_packets: list[av.Packet] = []  # since the previous frame
    previous_end = 0.0  # by its timestamp, so that a drifting clock does not count as a dropout
    gap_count = 0
    with open_media(path) as container:
        has_exact_timestamps = container.format.name in EXACT_TIMESTAMP_FORMATS
        for frame in _decode_packets(container):
            if isinstance(frame, av.Packet):
                damaged_packets.append(frame)
                continue
            expected_time = segment.end_time if segment else 0.0
            timestamp = frame.time
            if origin is None:
                origin = (timestamp or 0.0) - _measure_lost_seconds(damaged_packets)
            start_time = expected_time if timestamp is None else timestamp - origin
            duration = frame.samples / frame.sample_rate
            if damaged_packets:
                is_gap = segment is not None or start_time > max_jitter
            else:
                tolerance = min(max_jitter, 0.9 * duration) if has_exact_timestamps else max_jitter
                # A jump after the first frames is a late start, as some phones write it.
                is_gap = (
                    expected_time > MAX_JITTER_SECONDS
                    and start_time - max(previous_end, expected_time) > tolerance
                )
            if is_gap:
                gap_count += 1
                report_damage(path, "audio", expected_time, max(expected_time, start_time))
            if (
                segment is None
                or is_gap
                or abs(start_time - expected_time) > max_jitter
                or _get_audio_format(frame) != segment.audio_format
            ):
                jumps_backward = (
                    segment is not None and expected_time - start_time > MAX_BACKWARD_JUMP_SECONDS
                )
                if start_time - expected_time > MAX_GAP_SECONDS or jumps_backward:
                    raise MediaError(
                        f"its timestamps jump from {expected_time:.1f} s to {start_time:.1f} s. "
                        "If it was concatenated from several files, use the original files"
                    )
                if segment:
                    yield from segment.flush_blocks()
                segment = _SegmentResampler(frame, start_time, sample_rate)
            damaged_packets.clear()
            previous_end = start_time + duration
            yield from segment.add_frame(frame)
        if segment and (lost_seconds := _measure_lost_seconds(damaged_packets)):
            gap_count += 1
            report_damage(path, "audio", segment.end_time, segment.end_time + lost_seconds)
        if segment:
            yield from segment.flush_blocks()
    if gap_count:
        log_warning(
            f"{path}: the audio is damaged or missing in {gap_count} interval(s), which were left out."
        )


def _decode_packets(container: InputContainer) -> Iterator[av.AudioFrame | av.Packet]:
    """Yield the decoded frames. A damaged packet is yielded itself, instead of its frames."""
    stream = container.streams.audio[0]
    if stream.codec_context.name in CHECKSUMMED_CODECS:
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
    # Other demuxers set the flag on the short last packet of a truncated file, whose samples are valid.
    flags_lost_data = container.format.name == "mpegts"
    estimator = _LostTimeEstimator() if container.format.name in NO_TIMESTAMP_FORMATS else None
    for packet in demux_stream(container, stream):
        if estimator:
            shift_timestamps(packet, estimator.lost_ticks)
        try:
            frames = packet.decode()
        except av.FFmpegError:
            frames = []
            is_damaged = True
        else:
            is_damaged = (flags_lost_data and packet.is_corrupt) or any(frame.is_corrupt for frame in frames)
        if estimator:
            estimator.count_packet(packet, is_damaged)
        if is_damaged:
            yield packet
        else:
            yield from (frame for frame in frames if frame.samples)


class _LostTimeEstimator:
    """Estimates from the mean packet size how many packets a parser has merged into one damaged packet.

    Attributes:
        lost_ticks: The time that FFmpeg's timestamps have omitted so far, in the stream's time base.
    """

    def __init__(self) -> None:
        self.lost_ticks = 0
        self._byte_count = 0
        self._packet_count = 0

    def count_packet(self, packet: av.Packet, is_damaged: bool) -> None:
        if not is_damaged:
            self._byte_count += packet.size
            self._packet_count += 1
        elif self._byte_count and not ID3_HEADER.search(bytes(packet)):  # a tag between joined files
            merged_count = round(packet.size * self._packet_count / self._byte_count)
            self.lost_ticks += max(0, merged_count - 1) * (packet.duration or 0)


def _measure_lost_seconds(packets: list[av.Packet]) -> float:
    """Return the duration of the undecodable packets at either end of a stream.

    It is 0 within `MAX_JITTER_SECONDS`, because intact files have tags and partial frames there.
    """
    seconds = sum(float((packet.duration or 0) * (packet.time_base or 0)) for packet in packets)
    return seconds if seconds > MAX_JITTER_SECONDS else 0.0


def _get_audio_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    """Return the sample format, channel layout and sample rate of `frame`."""
    return frame.format.name, frame.layout.name, frame.sample_rate


def select_channel(channels: np.ndarray, channel: Channel, downmixer: Downmixer) -> np.ndarray:
    """Convert float32 [samples, channels] to [samples]. Raises MediaError if there is no such `channel`."""
    if isinstance(channel, str):
        return downmixer.mix_block(channels)
    channel_count = channels.shape[1]
    if channel > channel_count:
        raise MediaError(f"has no channel {channel}; it has {channel_count}")
    return np.ascontiguousarray(channels[:, channel - 1])
