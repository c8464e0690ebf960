"""Labels for audio frames, shared by the training and the evaluation of call detectors."""

from dataclasses import dataclass

import numpy as np

from chimpbench.study.labels import UNKNOWN, Intervals, Labels, merge_intervals

# The frames of speech models, and of any front end that sets no others.
SAMPLE_RATE = 16_000
FRAME_SAMPLES = 320
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
TICKS_PER_FRAME = 320  # times are rounded to ticks, since 0.58 / 0.02 is 28.999... in floating point
BACKGROUND = 0  # the label of a frame with no call; call type i has the label i + 1
ANY_CALL = "call"


@dataclass(frozen=True)
class Calls:
    """Detected calls, sorted by start time, with one float score each in `scores`."""

    intervals: Intervals
    scores: np.ndarray


@dataclass(frozen=True)
class FrameLabels:
    """Converts event annotations to one label per frame.

    Attributes:
        labels: The annotations.
        binary: Whether all classes are merged into one, `ANY_CALL`.
        touched: Whether an event labels every frame that it overlaps, or only those whose centre it contains.
        frame_seconds: The length of a frame.
    """

    labels: Labels
    binary: bool = False
    touched: bool = False
    frame_seconds: float = FRAME_SECONDS

    @property
    def classes(self) -> list[str]:
        """The call types."""
        return [ANY_CALL] if self.binary else self.labels.classes

    def get_calls(self, file: str) -> Intervals:
        """Return the annotated calls of `file`. In binary mode, adjacent or overlapping calls are merged."""
        events = self.labels.get_subject_labels(file).events
        return to_binary_calls(events) if self.binary else events

    def get_targets(self, file: str, frame_count: int) -> np.ndarray:
        """Return int16 [frame_count] labels.

        A call frame is `UNKNOWN` unless its type was reviewed, and a background frame unless all types were.
        """
        scene_labels = self.labels.get_subject_labels(file)
        class_count = len(self.labels.classes)
        if not frame_count:
            return np.empty(0, np.int16)
        centre_times = (np.arange(frame_count) + 0.5) * self.frame_seconds
        is_reviewed = scene_labels.reviewed.compute_coverage(centre_times, class_count)
        is_followed = scene_labels.followed.compute_coverage(centre_times, class_count)
        targets = rasterise_events(scene_labels.events, frame_count, self.touched, self.frame_seconds)
        is_valid_label = np.column_stack([is_reviewed.all(axis=1), is_reviewed | is_followed])
        valid_mask = is_valid_label[np.arange(frame_count), targets]
        if self.binary:
            targets = targets.clip(max=1)
        return np.where(valid_mask, targets, UNKNOWN).astype(np.int16)


def to_binary_calls(events: Intervals) -> Intervals:
    """Return `events` as one class, with adjacent or overlapping events merged."""
    # `merge_intervals` drops empty intervals, so point events get a minimal duration.
    padding = np.where(events.end == events.start, 1e-9, 0.0)
    start, end = merge_intervals(events.start, events.end + padding).T
    return Intervals(start, end, np.zeros(len(start), int))


def compute_frame_ranges(
    events: Intervals, any_overlap: bool = False, frame_seconds: float = FRAME_SECONDS
) -> tuple[np.ndarray, np.ndarray]:
    """Return each event's start frame and exclusive stop frame; see `FrameLabels` for the two rules.

    An event that would have no frame gets the frame at its midpoint.
    """
    tick_rate = TICKS_PER_FRAME / frame_seconds
    start_ticks = np.rint(events.start * tick_rate).astype(np.int64)
    end_ticks = np.rint(events.end * tick_rate).astype(np.int64)
    if any_overlap:
        start_frames = start_ticks // TICKS_PER_FRAME
        stop_frames = _compute_ceil_quotient(end_ticks, TICKS_PER_FRAME)
    else:
        start_frames = _compute_ceil_quotient(start_ticks - TICKS_PER_FRAME // 2, TICKS_PER_FRAME)
        stop_frames = _compute_ceil_quotient(end_ticks - TICKS_PER_FRAME // 2, TICKS_PER_FRAME)
    midpoint_frames = (start_ticks + end_ticks) // 2 // TICKS_PER_FRAME
    start_frames = np.where(stop_frames > start_frames, start_frames, midpoint_frames)
    return start_frames, np.maximum(stop_frames, start_frames + 1)


def _compute_ceil_quotient(values: np.ndarray, divisor: int) -> np.ndarray:
    return -(-values // divisor)


def rasterise_events(
    events: Intervals, frame_count: int, any_overlap: bool = False, frame_seconds: float = FRAME_SECONDS
) -> np.ndarray:
    """Return int16 [frame_count] labels. Of overlapping events the shortest wins, and then the later."""
    labels = np.full(frame_count, BACKGROUND, np.int16)
    order = np.lexsort((events.label, events.start, (events.start - events.end).round(6)))
    start_frames, stop_frames = compute_frame_ranges(events[order], any_overlap, frame_seconds)
    for start, stop, label in zip(
        start_frames.tolist(), stop_frames.tolist(), events.label[order].tolist(), strict=True
    ):
        labels[start:stop] = label + 1
    return labels
