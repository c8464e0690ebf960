"""Detecting the packets that FFmpeg's demuxers skip without an error when they resynchronise."""

from collections.abc import Iterator

import av
from av.container import InputContainer
from av.stream import Stream

AVI_CHUNK_HEADER_BYTES = 8
# By FFmpeg's format name: the bytes of headers and padding that may lie between two packets.
MAX_OVERHEAD_BYTES = {"matroska,webm": 2**8, "asf": 2**14}
MAX_OVERHEAD_FRACTION = 0.25
MIN_GAP_FRAMES = 1.5


def demux_stream(container: InputContainer, stream: Stream) -> Iterator[av.Packet]:
    """Yield the packets of `stream`, with `is_corrupt` set on the first one after any that were skipped."""
    format_name = container.format.name
    is_pcm = stream.codec_context is not None and "pcm" in stream.codec_context.name
    # A parser regroups compressed audio, so its packets do not correspond to the index entries.
    if format_name == "avi" and (is_pcm or isinstance(stream, av.VideoStream)):
        return _demux_with_index_check(container, stream)
    if format_name in MAX_OVERHEAD_BYTES and isinstance(stream, av.VideoStream):
        return _demux_with_byte_check(container, stream)
    return container.demux(stream)


def _demux_with_index_check(container: InputContainer, stream: Stream) -> Iterator[av.Packet]:
    """Restore timestamps from an AVI index. FFmpeg counts chunks, so skipped ones shift all later times."""
    entries = stream.index_entries
    entry_count = len(entries)  # FFmpeg appends the chunks that it reads beyond the stored index
    next_index = 0
    shift = 0
    ticks_per_unit = 1.0 if isinstance(stream, av.VideoStream) else 0.0  # an audio index counts bytes
    for packet in container.demux(stream):
        if packet.pos is None or packet.dts is None:
            yield packet
            continue
        chunk_offset = packet.pos - AVI_CHUNK_HEADER_BYTES
        index = next_index
        while index < entry_count and entries[index].pos < chunk_offset:
            index += 1
        if index < entry_count and (entry := entries[index]).pos == chunk_offset:
            lost_ticks = round(entry.timestamp * ticks_per_unit) - packet.dts - shift
            if index > next_index and lost_ticks > 0:
                shift += lost_ticks
                packet.is_corrupt = True
            elif entry.timestamp and isinstance(stream, av.AudioStream):
                ticks_per_unit = (packet.dts + shift) / entry.timestamp
            if shift:
                packet.is_keyframe = entry.is_keyframe
            next_index = index + 1
        shift_timestamps(packet, shift)
        yield packet


def _demux_with_byte_check(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Flag a gap in the timestamps only if bytes were skipped too: a variable frame rate also has gaps."""
    max_overhead = MAX_OVERHEAD_BYTES[container.format.name]
    has_only_pts = container.format.name == "matroska,webm"
    frame_ticks = 1 / ((stream.guessed_rate or 1) * (stream.time_base or 1))
    latest_timestamp: int | None = None
    previous_offset = 0
    # (offset, size) of every stream's packets from `previous_offset` on. A parser returns a video packet only
    # after the audio that follows it in the file, so the order of arrival cannot be used.
    extents: list[tuple[int, int]] = []
    for packet in container.demux():
        offset = previous_offset if packet.pos is None else packet.pos
        extents.append((offset, packet.size))
        if packet.stream_index != stream.index:
            continue
        if (timestamp := packet.pts if has_only_pts else packet.dts) is not None:
            byte_count = sum(size for start, size in extents if start < offset)
            overhead = offset - previous_offset - byte_count
            if latest_timestamp is None:
                latest_timestamp = timestamp
            has_gap = timestamp - latest_timestamp > MIN_GAP_FRAMES * frame_ticks
            if has_gap and overhead > max_overhead + MAX_OVERHEAD_FRACTION * byte_count:
                packet.is_corrupt = True
            extents = [extent for extent in extents if extent[0] >= offset]
            previous_offset = offset
            latest_timestamp = max(timestamp, latest_timestamp)
        yield packet


def shift_timestamps(packet: av.Packet, ticks: int) -> None:
    """Add `ticks` of the stream's time base to those timestamps that `packet` has."""
    if packet.pts is not None:
        packet.pts += ticks
    if packet.dts is not None:
        packet.dts += ticks
