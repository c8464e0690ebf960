"""The format-independent records that readers produce and writers consume."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chimpbench.formats.media_properties import MediaProperties
from chimpbench.formats.shapes import Corners
from chimpbench.study.polygons import Polygon

# The other cells of a row in `events.csv` or `boxes.csv`, by column. Values are strings, except for a float
# `score`, an integer `frame` and a boolean `offscreen`.
Attributes = dict[str, Any]


class Event(NamedTuple):
    """A labelled interval, in seconds from the start of its recording. A point event has start == end."""

    start: float
    end: float
    label: str
    attributes: Attributes

    @property
    def identity(self) -> tuple[object, ...]:
        return *self[:3], self.attributes.get("track", ""), self.attributes.get("individual", "")


class Box(NamedTuple):
    """A labelled box, in pixels of the upright image. `time` is in seconds, or None on a still image."""

    time: float | None
    xyxy: Corners
    label: str
    attributes: Attributes
    polygon: Polygon = ()

    @property
    def identity(self) -> tuple[object, ...]:
        return *self[:3], self.attributes.get("track", "")


class EventOrigin(NamedTuple):
    """The file, sheet and annotator of an event. Events of one origin are never duplicates of each other."""

    file: str
    sheet: str = ""
    annotator: str = ""

    def __str__(self) -> str:
        sheet = f" sheet {self.sheet!r}" if self.sheet else ""
        annotator = f" (annotator {self.annotator!r})" if self.annotator else ""
        return f"{self.file}{sheet}{annotator}"


class ReviewedInterval(NamedTuple):
    """An interval, in seconds, that was exhaustively annotated with events or, if `for_boxes`, with boxes."""

    start: float = 0.0
    end: float = math.inf
    for_boxes: bool = False
    source: str = "full"


class ReviewLimit(NamedTuple):
    """An interval that was reviewed in the study an export came from. A blank label means every label."""

    start: float
    end: float
    label: str
    source: str


class UnknownInterval(NamedTuple):
    """An interval that may contain a skipped annotation. A blank label means every label."""

    label: str = ""
    start: float = 0.0
    end: float = math.inf


@dataclass(eq=False)
class AnnotatedRecording:
    """One recording with its annotations and metadata.

    Attributes:
        file: The value of the `file` column in `recordings.csv`.
        missing: Whether an annotation references it although it is not among the media.
        individuals: The individual's name, by track id.
        model_labels: The labels of its scored annotations, which no other file can make ground truth.
        review_limits: The intervals to which its review is restricted. None without an export manifest.
        ignore_regions: Boxes whose contents are unknown. Their attributes include `kind`.
    """

    file: str
    media_properties: MediaProperties
    missing: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    reviewed_intervals: list[ReviewedInterval] = field(default_factory=list)
    unknown_intervals: set[UnknownInterval] = field(default_factory=set)
    individuals: dict[str, str] = field(default_factory=dict)
    model_labels: set[str] = field(default_factory=set)
    review_limits: list[ReviewLimit] | None = None
    ignore_regions: list[Box] = field(default_factory=list)
