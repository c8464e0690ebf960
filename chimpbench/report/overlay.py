"""Drawing boxes, tracks, directions and behaviours on frames."""

import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.media.track_interpolation import MAX_TOLERANCE_SECONDS, interpolate_track_boxes
from chimpbench.media.video import Frame
from chimpbench.study.tables import Study
from chimpbench.study.tracks import get_event_tracks, group_tracks_by_file
from chimpbench.study.value_parsing import BOOLEAN_VALUES

COLOURS = ("#E69F00", "#56B4E9", "#00C890", "#F0E442", "#F08CC0", "#FF6A30", "#B0A0FF")
REFERENCE_WIDTH = 640  # pixels: a narrower frame is enlarged to make room for text
MIN_CAPTION_SECONDS = 0.4
ARROW_LOOKBACK_SECONDS = 0.5
MIN_ARROW_DISPLACEMENT = 0.1  # box sizes

BoxRow = Mapping[str, Any]


class Overlay:
    """Draws the annotations of one recording.

    Args:
        study: A study of that recording alone.
        parts: The labels of body parts, whose boxes are thin and have no caption.
        max_width: The maximum width of the output, in pixels.
    """

    def __init__(self, study: Study, parts: Mapping[str, str], max_width: int) -> None:
        self.parts = parts
        self.max_width = max_width
        self._boxes = study.boxes.assign(time=study.boxes["time"].fillna(0.0)).sort_values("time")
        self._box_times = self._boxes["time"].to_numpy()
        animals = Study(study.root, study.recordings, boxes=study.boxes[~study.boxes["label"].isin(parts)])
        self._tracks = next(iter(group_tracks_by_file(animals).values()), {})
        identified = study.tracks[study.tracks["individual"].ne("")]
        self._individuals = dict(zip(identified["track"], identified["individual"], strict=True))
        self._events = list(zip(study.events["label"], get_event_tracks(study), strict=True))
        self._event_starts = study.events["start"].to_numpy()
        self._event_ends = np.maximum(
            study.events["end"].to_numpy(), self._event_starts + MIN_CAPTION_SECONDS
        )

    def draw_frames(self, frames: Iterable[Frame]) -> Iterator[tuple[float, Image.Image]]:
        """Yield each frame's time and annotated image, whose sides are even for H.264.

        A track's box is interpolated between its rows.
        """
        previous_tolerance = MAX_TOLERANCE_SECONDS
        for frame, observations in interpolate_track_boxes(frames, self._tracks):
            tolerance = min((frame.end - frame.time) / 2, MAX_TOLERANCE_SECONDS)
            rows = self._select_box_rows(frame.time - previous_tolerance, frame.end - tolerance + 1e-9)
            previous_tolerance = tolerance
            active_mask = (self._event_starts <= frame.time + 1e-6) & (frame.time <= self._event_ends)
            events = [self._events[index] for index in np.flatnonzero(active_mask)]
            canvas = _Canvas(frame.image, self.max_width)
            self._draw_plain_boxes(canvas, rows, observations)
            for track, observation in observations.items():
                labels = [label for label, tracks in events if track in tracks]
                self._draw_track(canvas, track, frame.time, observation.box, rows, labels)
            scene_labels = [label for label, tracks in events if set(tracks).isdisjoint(observations)]
            canvas.draw_text((0, 0), "  ".join(dict.fromkeys(scene_labels)), "white")
            yield frame.time, canvas.image

    def _select_box_rows(self, start_time: float, end_time: float) -> list[BoxRow]:
        start_index, stop_index = np.searchsorted(self._box_times, [start_time, end_time])
        return self._boxes.iloc[start_index:stop_index].to_dict("records") if stop_index > start_index else []

    def _draw_plain_boxes(
        self, canvas: "_Canvas", rows: list[BoxRow], visible_tracks: Collection[str]
    ) -> None:
        """Draw the body parts, and the animals that are not on one of `visible_tracks`."""
        for row in rows:
            is_part = row["label"] in self.parts
            if is_part or row["track"] not in visible_tracks:
                caption = "" if is_part else _append_score(row["label"], row)
                colour = _choose_colour(row["track"] or row["label"])
                canvas.draw_box([row[name] for name in XYXY_COLUMNS], colour, caption, is_thin=is_part)

    def _draw_track(
        self,
        canvas: "_Canvas",
        track: str,
        time: float,
        box: ArrayLike,
        rows: list[BoxRow],
        labels: list[str],
    ) -> None:
        row = next((row for row in rows if row["track"] == track and row["label"] not in self.parts), {})
        caption = "  ".join([_append_score(self._individuals.get(track, f"#{track}"), row), *labels])
        colour = _choose_colour(track)
        is_filled = BOOLEAN_VALUES.get(row.get("filled", "").lower(), False)
        canvas.draw_box(box, colour, caption, is_thin=is_filled)
        canvas.draw_arrow(*self._compute_heading(track, time, np.asarray(box), row), colour)

    def _compute_heading(
        self, track: str, time: float, box: np.ndarray, row: BoxRow
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a point [2] and a unit or zero direction [2]: the tracker's, or else the box's motion."""
        if row.get("direction_x"):
            values = [float(row[name]) for name in ("point_x", "point_y", "direction_x", "direction_y")]
            return np.array(values[:2]), np.array(values[2:])
        centre = (box[:2] + box[2:]) / 2
        segment = next((segment for segment in reversed(self._tracks[track]) if segment[0, 0] <= time), None)
        if segment is None:
            return centre, np.zeros(2)
        previous_index = int(np.searchsorted(segment[:, 0], time - ARROW_LOOKBACK_SECONDS))
        previous_box = segment[min(len(segment) - 1, previous_index), 1:]
        displacement = centre - (previous_box[:2] + previous_box[2:]) / 2
        distance = np.linalg.norm(displacement)
        is_moving = distance > MIN_ARROW_DISPLACEMENT * (box[2:] - box[:2]).mean()
        return centre, displacement / distance if is_moving else np.zeros(2)


class _Canvas:
    """A resized copy of an image. Boxes and arrows are given in the pixels of the source image."""

    def __init__(self, source: Image.Image, max_width: int) -> None:
        scale = min(max_width, max(source.width, REFERENCE_WIDTH)) / source.width
        width, height = (max(2, round(length * scale / 2) * 2) for length in source.size)
        self.image = source.resize((width, height), Image.Resampling.BILINEAR).convert("RGB")
        self._scale = np.divide(self.image.size, source.size)
        self._line_width = max(1, round(max(width, height) / REFERENCE_WIDTH))
        self._text_height = 15 * self._line_width
        self._draw = ImageDraw.Draw(self.image)
        self._font = _load_font(12 * self._line_width)

    def draw_box(self, box: ArrayLike, colour: str, caption: str, is_thin: bool) -> None:
        corners = (np.reshape(box, (2, 2)) * self._scale).clip(0, np.subtract(self.image.size, 1))
        line_width = self._line_width if is_thin else 2 * self._line_width
        self._draw.rectangle(corners.ravel().tolist(), outline=colour, width=line_width)
        self.draw_text((corners[0, 0], max(0, corners[0, 1] - self._text_height)), caption, colour)

    def draw_text(self, position: tuple[float, float], text: str, background_colour: str) -> None:
        text = " ".join(text.split())
        if not text:
            return
        text_width = self._font.getlength(text) + 4 * self._line_width
        left = max(0, min(position[0], self.image.width - text_width))
        top = position[1]
        self._draw.rectangle((left, top, left + text_width, top + self._text_height), background_colour)
        self._draw.text((left + 2 * self._line_width, top), text, "black", self._font)

    def draw_arrow(self, centre: np.ndarray, direction: np.ndarray, colour: str) -> None:
        if not direction.any():
            return
        midpoint = centre * self._scale
        forward = direction * 20 * self._line_width
        normal = np.array([-forward[1], forward[0]]) / 3
        head_base = midpoint + forward / 3
        self._draw.line([*(midpoint - forward), *(midpoint + forward / 2)], colour, 3 * self._line_width)
        self._draw.polygon([*(midpoint + forward), *(head_base + normal), *(head_base - normal)], colour)


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(mpl.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def _choose_colour(name: str) -> str:
    """Return a colour that depends only on `name`. Consecutive track ids get different ones."""
    index = int(name) if name.isdecimal() and len(name) < 9 else zlib.crc32(name.encode())
    return COLOURS[index % len(COLOURS)]


def _append_score(text: str, row: BoxRow) -> str:
    return text if pd.isna(row.get("score")) else f"{text} {row['score']:.2f}"
