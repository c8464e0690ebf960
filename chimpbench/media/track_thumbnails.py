"""A row of thumbnails for each track, from which users identify the individual."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from chimpbench.files import write_atomically
from chimpbench.media.crops import BoxEncoder
from chimpbench.media.track_interpolation import Box, Tracks, clip_to_image, get_frame_boundary
from chimpbench.media.video import Frame

THUMBNAIL_SIZE = 160
# The position of each thumbnail, as a fraction of the track's boxes.
THUMBNAIL_POSITIONS = (0.1, 0.35, 0.65, 0.9)
MONTAGE_SIZE = (THUMBNAIL_SIZE * len(THUMBNAIL_POSITIONS), THUMBNAIL_SIZE)


class ThumbnailBox(NamedTuple):
    """The box of a track's thumbnail number `position`, from 0, at `time` seconds."""

    time: float
    position: int
    track: str
    box: Box


def list_thumbnail_boxes(tracks: Tracks) -> list[ThumbnailBox]:
    """Return the boxes that the thumbnails of `tracks` show, in order of time."""
    boxes = []
    for track, segments in tracks.items():
        rows = np.vstack(segments)
        for position, fraction in enumerate(THUMBNAIL_POSITIONS):
            time, x1, y1, x2, y2 = rows[int(fraction * len(rows))].tolist()
            boxes.append(ThumbnailBox(time, position, track, (x1, y1, x2, y2)))
    return sorted(boxes)


def get_thumbnail_intervals(tracks: Tracks) -> np.ndarray:
    """Return the `intervals` of `read_frames` that `write_track_thumbnails` needs."""
    times = [box.time for box in list_thumbnail_boxes(tracks)]
    return np.column_stack([times, times])


def pair_with_frames(
    frames: Iterable[Frame], boxes: Iterable[ThumbnailBox]
) -> Iterator[tuple[Frame, list[ThumbnailBox]]]:
    """Yield each frame with those of the sorted `boxes` that belong to it, or precede it."""
    pending = deque(boxes)
    for frame in frames:
        frame_boxes = []
        while pending and pending[0].time < get_frame_boundary(frame):
            frame_boxes.append(pending.popleft())
        yield frame, frame_boxes


def encode_thumbnail(frame: Frame, box: Box) -> bytes | None:
    """Return the padded thumbnail of `box` as a JPEG, or None if `box` is outside `frame`."""
    clipped_box = clip_to_image(box, *frame.size)
    if clipped_box is None:
        return None
    jpeg = io.BytesIO()
    thumbnail = ImageOps.pad(frame.image.crop(clipped_box), (THUMBNAIL_SIZE,) * 2, Image.Resampling.BILINEAR)
    thumbnail.save(jpeg, "JPEG", quality=95)
    return jpeg.getvalue()


def write_track_thumbnails(
    frames: Iterable[Frame],
    tracks: Tracks,
    output_paths: Mapping[str, Path],
    encode: BoxEncoder = encode_thumbnail,
) -> Iterator[Frame]:
    """Yield `frames` unchanged, while writing a JPEG for each track to `output_paths[track]`."""
    jpegs: dict[str, list[bytes | None]] = {track: [] for track in tracks}
    for frame, boxes in pair_with_frames(frames, list_thumbnail_boxes(tracks)):
        for _, _, track, box in boxes:
            jpegs[track].append(encode(frame, box))
            if len(jpegs[track]) == len(THUMBNAIL_POSITIONS):
                _write_montage(jpegs.pop(track), output_paths[track])
        yield frame
    for track, track_jpegs in jpegs.items():  # those with boxes after the last frame
        _write_montage(track_jpegs, output_paths[track])


def _write_montage(jpegs: Sequence[bytes | None], output_path: Path) -> None:
    montage = Image.new("RGB", MONTAGE_SIZE)
    for index, jpeg in enumerate(jpegs):
        if jpeg:
            montage.paste(Image.open(io.BytesIO(jpeg)), (index * THUMBNAIL_SIZE, 0))
    with write_atomically(output_path) as temporary_path:
        montage.save(temporary_path, "JPEG", quality=85)
