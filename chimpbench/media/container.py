"""Opening media files, reading their headers and decoding their video packets."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream
from PIL import Image

from chimpbench.errors import MediaError
from chimpbench.media.demuxing import demux_stream
from chimpbench.media.selective_decoding import SelectiveDecoder, TimestampedFrame
from chimpbench.media.wav_metadata import reject_unexpanded_recording

AUDIO_SUFFIXES = frozenset(
    ".aac .ac3 .aif .aifc .aiff .amr .au .bwf .caf .flac .m4a .mka .mp2 .mp3 .oga .ogg .opus .rf64 .w64 .wav "
    ".wave .wma .wv".split()
)
VIDEO_SUFFIXES = frozenset(
    ".3gp .asf .avi .dv .flv .m2ts .m4v .mkv .mod .mov .mp4 .mpeg .mpg .mts .mxf .ogv .tod .ts .vob .webm "
    ".wmv".split()
)
IMAGE_SUFFIXES = frozenset(".bmp .jpeg .jpg .png .tif .tiff .webp".split())
MEDIA_SUFFIXES = AUDIO_SUFFIXES | VIDEO_SUFFIXES | IMAGE_SUFFIXES
MAX_PIXELS = 2**27
RETAINED_HEADER_COUNT = 2**17

_NO_PTS_FORMATS = ("avi", "asf")  # FFmpeg's guesses are out of order around B-frames
_OPEN_OPTIONS = {
    "protocol_whitelist": "file",  # a playlist with a media suffix must not access the network
    "pattern_type": "none",  # a % in an image's name is not a sequence pattern
    "max_pixels": str(MAX_PIXELS),
    "max_size": str(2**16),  # WAV packets: the default is so small that Python's overhead dominates
}
# FFmpeg would search 32 packets of a WAV file for compressed audio, which is slower than decoding a minute.
_AUDIO_OPEN_OPTIONS = _OPEN_OPTIONS | {"max_probe_packets": "1"}
_IMAGE_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_PIXEL_LIMIT_MESSAGE = f"the image size exceeds the limit of {MAX_PIXELS:,} pixels"
# Containers, by FFmpeg's names for them.
_ZERO_BASED_DURATION_FORMATS = ("asf", "matroska,webm")
_UNRELIABLE_DURATION_FORMATS = ("aac", "flv")
# The magic bytes of each format, and the marker that precedes its declared size.
_MATROSKA_MAGIC = bytes.fromhex("1a45dfa3")
_MATROSKA_SEGMENT = bytes.fromhex("1853806701")
_ASF_MAGIC = bytes.fromhex("3026b275")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


@dataclass(frozen=True)
class MediaInfo:
    """The properties of a recording, according to its header.

    Attributes:
        duration: In seconds; 0 for an image.
        channels: The number of audio channels; 0 if there is no audio stream.
        has_video: Whether the file is an image or has a video stream.
        is_truncated: Whether the file is shorter than its header declares.
    """

    duration: float
    channels: int
    has_video: bool
    is_truncated: bool


@contextmanager
def open_media(path: Path) -> Iterator[InputContainer]:
    """Open a recording. Any FFmpeg error inside the block becomes a `MediaError`."""
    _require_nonempty_file(path)
    options = _AUDIO_OPEN_OPTIONS if path.suffix.lower() in AUDIO_SUFFIXES else _OPEN_OPTIONS
    if path.suffix.lower() in AUDIO_SUFFIXES:
        try:
            reject_unexpanded_recording(path)
        except OSError as error:
            raise MediaError(f"cannot be read as audio or video ({error.strerror})") from None
    try:
        with av.open(str(path.absolute()), options=options) as container:
            yield container
    except av.FFmpegError as error:
        raise MediaError(f"cannot be read as audio or video ({error.strerror})") from None


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image without decoding it. Any Pillow error inside the block becomes a `MediaError`."""
    _require_nonempty_file(path)
    try:
        with Image.open(path, formats=_IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise MediaError(_PIXEL_LIMIT_MESSAGE)
            yield image
    except Image.DecompressionBombError:
        raise MediaError(_PIXEL_LIMIT_MESSAGE) from None
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "damaged, cut off or in another format"
        raise MediaError(f"cannot be read as an image ({reason})") from None


def is_still(path: Path) -> bool:
    """Return whether `path` has the suffix of an image file."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def get_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the first video stream that is not cover art, or None."""
    cover_art = av.stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover_art), None)


def decode_video_frames(
    container: InputContainer,
    stream: av.VideoStream,
    on_damage: Callable[[], None] = lambda: None,
    intervals: np.ndarray | None = None,
) -> Iterator[TimestampedFrame]:
    """Yield each displayed frame with its raw timestamp, skipping damaged packets.

    Args:
        container: The open file.
        stream: Its video stream.
        on_damage: Called before the first frame that a damaged or lost packet affects is yielded.
        intervals: Float [n, 2] seconds. Frames outside them may be left undecoded; see `SelectiveDecoder`.
    """
    if (decoder := stream.codec_context) is None:
        raise MediaError("the video's codec is not supported")
    if decoder.width * decoder.height > MAX_PIXELS:
        raise MediaError(_PIXEL_LIMIT_MESSAGE)
    decoder.options = {"max_pixels": str(MAX_PIXELS)}  # the size can change after the header
    decoder.thread_type = "AUTO"
    # An empty packet repeats a frame, but the decoder would interpret it as the end of the stream.
    packets = (packet for packet in demux_stream(container, stream) if packet.size)
    decode = partial(_decode_packets, stream, on_damage)
    frames: Iterator[TimestampedFrame]
    has_display_times = container.format.name not in _NO_PTS_FORMATS
    if intervals is None or (decoder.has_b_frames and not has_display_times):
        frames = decode(packets, -math.inf)
    else:
        frames = SelectiveDecoder(intervals, has_display_times).decode_frames(packets, decode)
    if (first_frame := next(frames, None)) is None:
        raise MediaError("the video has no frame that can be decoded")
    yield first_frame
    yield from frames


def get_clock_origin(path: Path) -> float | None:
    """Return the raw timestamp, in seconds, of the first displayed frame, or None if there is no video.

    The header's start time is unsuitable: it includes frames that cannot be decoded or are never displayed.
    """
    with open_media(path) as container:
        stream = get_video_stream(container)
        return None if stream is None else _read_first_timestamp(container, stream)


def probe_media(path: Path) -> MediaInfo:
    """Read a recording's header, and its first frame if it is a video."""
    _require_nonempty_file(path)
    status = path.stat()
    return _read_media_info(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(RETAINED_HEADER_COUNT)
def _read_media_info(path: Path, version: tuple[int, int, int]) -> MediaInfo:
    """Probe `path`. Several steps of a command ask for each recording, and `version` detects a change."""
    if is_still(path):
        with open_image(path):
            return MediaInfo(0.0, 0, has_video=True, is_truncated=False)
    with open_media(path) as container:
        video_stream = get_video_stream(container)
        audio_stream = container.streams.audio[0] if container.streams.audio else None
        streams = [stream for stream in (video_stream, audio_stream) if stream is not None]
        if not streams:
            raise MediaError("has neither an audio nor a video stream")
        if video_stream is None:
            origin = _get_start_time(streams[0])
        else:
            origin = _read_first_timestamp(container, video_stream)
        end = _get_declared_end_time(container, streams) or _scan_end_time(path, streams)
        channel_count = 0
        if audio_stream is not None and audio_stream.codec_context is not None:
            channel_count = audio_stream.codec_context.channels
        duration = max(0.0, end - origin)
        return MediaInfo(duration, channel_count, video_stream is not None, is_truncated(path, streams))


def is_truncated(path: Path, streams: Sequence[Stream]) -> bool:
    """Return whether the file is shorter than its header or index declares. FFmpeg does not report this."""
    last_packets = [stream.index_entries[-1] for stream in streams if len(stream.index_entries)]
    indexed_size = max((packet.pos + packet.size for packet in last_packets), default=0)
    return path.stat().st_size < max(indexed_size, _read_declared_size(path))


def _require_nonempty_file(path: Path) -> None:
    if not path.is_file():
        raise MediaError("no such file")
    if path.stat().st_size == 0:
        raise MediaError("the file is empty")


def _decode_packets(
    stream: av.VideoStream, on_damage: Callable[[], None], packets: Iterable[av.Packet], skip_until: float
) -> Iterator[tuple[float | None, av.VideoFrame]]:
    """Yield (raw timestamp, frame), starting at the first frame later than `skip_until` seconds.

    The decoder is flushed at the end, so that decoding can resume at any key frame.
    """
    format_name = stream.container.format.name
    seconds_per_tick = float(stream.time_base or 0)
    dts_queue: deque[int] = deque()
    corrupt_timestamps: list[int] = []  # of packets whose frames the decoder has not returned yet
    flush_packet = av.Packet()
    flush_packet.stream = stream
    flush_packet.time_base = stream.time_base
    for packet in chain(packets, [flush_packet]):
        if format_name == "avi" and packet.dts is not None:
            dts_queue.append(packet.dts)
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            on_damage()
            continue
        if packet.is_corrupt:
            corrupt_timestamps.append((packet.dts if format_name in _NO_PTS_FORMATS else packet.pts) or 0)
        for frame in frames:
            if format_name == "avi":
                timestamp = _pop_avi_timestamp(dts_queue, frame, stream.codec_context.reorder_depth)
            else:
                timestamp = frame.dts if format_name in _NO_PTS_FORMATS else frame.pts
            if timestamp is None or timestamp * seconds_per_tick > skip_until:
                skip_until = -math.inf  # otherwise a timestamp reset would drop frames
                pending = [
                    ticks for ticks in corrupt_timestamps if timestamp is not None and ticks > timestamp
                ]
                if frame.is_corrupt or len(pending) < len(corrupt_timestamps):
                    on_damage()
                corrupt_timestamps = pending
                yield None if timestamp is None else timestamp * seconds_per_tick, frame
    if corrupt_timestamps:
        on_damage()
    stream.codec_context.flush_buffers()


def _pop_avi_timestamp(dts_queue: deque[int], frame: av.VideoFrame, reorder_depth: int) -> int | None:
    """Return an AVI frame's timestamp: the DTS `reorder_depth` packets before the one that released it."""
    while frame.dts is not None and len(dts_queue) > reorder_depth and dts_queue[reorder_depth] < frame.dts:
        dts_queue.popleft()  # its packet produced no frame
    return dts_queue.popleft() if dts_queue else None


def _read_first_timestamp(container: InputContainer, stream: av.VideoStream) -> float:
    timestamp, _ = next(decode_video_frames(container, stream))
    return timestamp or 0.0


def _get_start_time(stream: Stream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _get_declared_end_time(container: InputContainer, streams: Sequence[Stream]) -> float | None:
    """Return the declared raw timestamp, in seconds, at which the last stream ends. None if unreliable."""
    if not container.duration or container.format.name in _UNRELIABLE_DURATION_FORMATS:
        return None
    extents = []
    for stream in streams:
        duration = float((stream.duration or 0) * (stream.time_base or 0))
        if duration:
            extents.append((_get_start_time(stream), duration))
    if not extents:
        extents.append(((container.start_time or 0) / av.time_base, container.duration / av.time_base))
    if container.format.name in _ZERO_BASED_DURATION_FORMATS:
        return max(duration for _, duration in extents)
    return max(start + duration for start, duration in extents)


def _scan_end_time(path: Path, streams: Sequence[Stream]) -> float:
    """Return the raw end timestamp, in seconds, of a file that declares none, as after a power failure."""
    with open_media(path) as container:
        packets = container.demux([container.streams[stream.index] for stream in streams])
        ends = (
            float((packet.pts + (packet.duration or 0)) * packet.time_base)
            for packet in packets
            if packet.pts is not None and packet.time_base
        )
        return max(ends, default=0.0)


def _read_declared_size(path: Path) -> int:
    """Return the size in bytes that a WAV, AVI, Matroska or ASF header declares, or 0 if there is none."""
    with path.open("rb") as file:
        header = file.read(1024)
    if header.startswith(b"RIFF"):
        size_field = header[4:8]
    elif header.startswith(_MATROSKA_MAGIC):
        size_field = header.partition(_MATROSKA_SEGMENT)[2][:7][::-1]
    elif header.startswith(_ASF_MAGIC):
        size_field = header.partition(_ASF_FILE_PROPERTIES)[2][24:32]
    else:
        return 0
    is_unknown = size_field == b"\xff" * len(size_field)
    return 0 if is_unknown else int.from_bytes(size_field, "little")
