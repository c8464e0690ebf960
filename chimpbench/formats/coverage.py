"""Computation of `reviewed.csv`: the intervals in which the absence of an annotation is a negative."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from chimpbench.formats.options import ImportOptions
from chimpbench.formats.records import AnnotatedRecording, ReviewedInterval, ReviewLimit, UnknownInterval

# Seconds. Shorter than any frame interval, so it covers only the frame of a box.
SINGLE_FRAME_SECONDS = 0.001

ReviewedRow = tuple[str, float, float, str, str]


def iter_reviewed_rows(
    recordings: Sequence[AnnotatedRecording], options: ImportOptions, has_recording_labels: bool
) -> Iterator[ReviewedRow]:
    """Yield (file, start, end, label, source), with NaN for the ends of a whole recording."""
    event_labels = sorted({event.label for recording in recordings for event in recording.events})
    box_labels = sorted({box.label for recording in recordings for box in recording.boxes})
    default_source = _get_default_source(recordings)
    for recording in recordings:
        if recording.metadata.get("status") == "failed":
            continue
        is_still = recording.media_properties.is_still or any(box.time is None for box in recording.boxes)
        for review in _list_reviewed_intervals(recording, options, default_source):
            is_for_boxes = review.for_boxes or (is_still and not has_recording_labels)
            applicable_labels = box_labels if is_for_boxes else event_labels
            for label in _select_reviewed_labels(recording, review, applicable_labels, is_still, options):
                unknown_intervals = [
                    interval for interval in recording.unknown_intervals if interval.label in ("", label)
                ]
                source = "model" if label in recording.model_labels else review.source
                for start, end in _subtract_intervals(review, unknown_intervals):
                    for interval in _apply_limits(ReviewLimit(start, end, label, source), recording):
                        yield _to_row(recording, interval, options)


def _select_reviewed_labels(
    recording: AnnotatedRecording,
    review: ReviewedInterval,
    applicable_labels: list[str],
    is_still: bool,
    options: ImportOptions,
) -> list[str]:
    """Return the labels that `review` covers. `[""]` means every label, including those not imported."""
    if options.reviewed_labels and options.reviewed_labels != [""]:
        return options.reviewed_labels
    # Drawing boxes on a video does not review it for behaviours.
    if review.for_boxes and not is_still and not options.reviewed_labels:
        return applicable_labels
    if any(interval.label for interval in recording.unknown_intervals):
        return applicable_labels
    # The boxes of proposals are detector output, and must not count as reviewed.
    if options.proposals and recording.boxes and applicable_labels:
        return applicable_labels
    has_model_labels = review.source != "model" and not recording.model_labels.isdisjoint(applicable_labels)
    return applicable_labels if has_model_labels and not options.reviewed_source else [""]


def _to_row(recording: AnnotatedRecording, interval: ReviewLimit, options: ImportOptions) -> ReviewedRow:
    start = math.nan if (interval.start, interval.end) == (0, math.inf) else interval.start
    end = math.nan if interval.end == math.inf else interval.end
    return recording.file, start, end, interval.label, options.reviewed_source or interval.source


def _apply_limits(interval: ReviewLimit, recording: AnnotatedRecording) -> Iterator[ReviewLimit]:
    """Yield the parts of `interval` that lie inside the recording's `review_limits`."""
    if recording.review_limits is None:
        yield interval
        return
    for limit in recording.review_limits:
        start = max(interval.start, limit.start)
        end = min(interval.end, limit.end)
        is_other_label = interval.label and limit.label and interval.label != limit.label
        if start < end and not is_other_label:
            source = interval.source if limit.source == "full" else limit.source
            yield ReviewLimit(start, end, interval.label or limit.label, source)


def _get_default_source(recordings: Sequence[AnnotatedRecording]) -> str:
    """Return the source for `reviewed=all`. A recording that a model's output omits is no true negative."""
    sources = {interval.source for recording in recordings for interval in recording.reviewed_intervals}
    return "model" if sources == {"model"} else "full"


def _list_reviewed_intervals(
    recording: AnnotatedRecording, options: ImportOptions, default_source: str
) -> Collection[ReviewedInterval]:
    """Return the distinct declared intervals, and those implied by `reviewed=all` or by boxed frames."""
    intervals = dict.fromkeys(recording.reviewed_intervals)
    if options.reviewed == "all" and all(interval.for_boxes for interval in intervals):
        intervals[ReviewedInterval(source=default_source)] = None
    if not options.proposals and not any(interval.for_boxes for interval in intervals):
        is_model_output = recording.boxes and all("score" in box.attributes for box in recording.boxes)
        source = "model" if is_model_output else "full"
        boxes = (*recording.boxes, *recording.ignore_regions)
        for time in dict.fromkeys(box.time for box in boxes if box.time is not None):
            end = round(time + SINGLE_FRAME_SECONDS, 9)
            intervals[ReviewedInterval(time, end, for_boxes=True, source=source)] = None
    return intervals


def _subtract_intervals(
    review: ReviewedInterval, unknown_intervals: Iterable[UnknownInterval]
) -> Iterator[tuple[float, float]]:
    """Yield the (start, end) of each part of `review` that lies outside all `unknown_intervals`."""
    start = review.start
    for unknown_interval in sorted(unknown_intervals, key=lambda interval: interval.start):
        end = min(unknown_interval.start, review.end)
        if start < end:
            yield start, end
        start = max(start, unknown_interval.end)
    if start < review.end:
        yield start, review.end
