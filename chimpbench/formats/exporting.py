"""The export pipeline: select a study's annotations, write them in one format and publish the files."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from chimpbench.errors import InputError
from chimpbench.files import find_files
from chimpbench.formats.conversion import to_recordings
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.export_context import ExportContext
from chimpbench.formats.export_manifest import get_manifest_name, write_manifest
from chimpbench.formats.exported_boxes import ExportedBoxes
from chimpbench.formats.options import Size
from chimpbench.formats.publishing import create_staging_directory, publish_files
from chimpbench.formats.recording_index import is_absolute
from chimpbench.formats.records import AnnotatedRecording, ReviewLimit
from chimpbench.formats.registry import RECORDING_FORMATS, WRITERS
from chimpbench.media.container import AUDIO_SUFFIXES
from chimpbench.study.labels import get_reviewed_intervals, merge_intervals
from chimpbench.study.recording_labels import has_recording_labels
from chimpbench.study.tables import Study
from chimpbench.study.validation import END_TOLERANCE_SECONDS

# The labels of `events` and of `boxes`.
LabelsByTable = Mapping[str, set[str]]


@dataclass
class ExportResult:
    """The files that an export wrote, and its skipped annotations and warnings.

    Attributes:
        failed: The error of each recording that no clip could be cut from.
    """

    files: list[Path]
    diagnostics: Diagnostics
    failed: dict[str, str] = field(default_factory=dict)


def export_study(
    study: Study,
    format_name: str,
    output_directory: Path,
    min_score: float | None,
    fps: float | None,
    size: Size | None,
) -> ExportResult:
    """Export `study` in a format of `WRITERS`. Only true negatives get an empty annotation file."""
    writer = WRITERS[format_name]
    recordings = to_recordings(study, fps, size)
    stores_times = format_name not in RECORDING_FORMATS
    if not (stores_times or has_recording_labels(study)):
        raise InputError(
            f"{study.root} does not have labels of whole recordings, and {format_name} stores no times or "
            "boxes. Choose another format=."
        )
    labels = {"events": set(study.events["label"]), "boxes": set(study.summarize_boxes()["label"])}
    nonempty_tables = [table_name for table_name in labels if labels[table_name]]
    if nonempty_tables and not set(nonempty_tables) & set(writer.HOLDS):
        suitable_formats = ", ".join(
            name
            for name, module in WRITERS.items()
            if nonempty_tables[0] in module.HOLDS
            and (name not in RECORDING_FORMATS or has_recording_labels(study))
        )
        raise InputError(
            f"{study.root} has only {nonempty_tables[0]}, which {format_name} cannot store. "
            f"Use one of {suitable_formats}."
        )
    reject_media_directory(output_directory, (recording.media_properties.path for recording in recordings))
    with create_staging_directory(output_directory) as staging_directory:
        excluded_files = {
            recording.file for recording in recordings if _is_failed(recording) or "boxes" not in writer.HOLDS
        }
        boxes = ExportedBoxes(study, min_score, excluded_files)
        relative_names = compute_relative_names([recording.file for recording in recordings])
        names = {recording: relative_names[recording.file] for recording in recordings}
        context = ExportContext(names, output_directory, staging_directory, boxes)
        stores_review = getattr(writer, "STORES_REVIEW", False)
        _set_review_limits(context, study, labels, writer.HOLDS)
        if stores_times and has_recording_labels(study) and "events" in writer.HOLDS:
            _report_recording_labels(context, study)
        reviewed_seconds = _compute_reviewed_prefixes(study, labels, writer.HOLDS)
        _select_recordings(context, reviewed_seconds, writer.HOLDS, min_score, stores_review, stores_times)
        writer.write(context)
        suffixes = {path.suffix.lower() for path in staging_directory.rglob("*") if path.is_file()}
        if not suffixes:
            reasons = [*context.diagnostics.count_skipped_by_reason(), *context.diagnostics.warnings]
            raise InputError(
                f"{study.root} has nothing to export as {format_name}: {'; '.join(reasons) or 'it is empty'}."
            )
        manifest_path = output_directory / get_manifest_name(format_name)
        if not stores_review:
            write_manifest(context, format_name)
        existing_paths = [] if output_directory == study.root else find_files(output_directory, suffixes)
        hint = "It may contain manual corrections, so choose another out=."
        paths = publish_files(staging_directory, output_directory, [*existing_paths, manifest_path], hint)
        return ExportResult([path for path in paths if path != manifest_path], context.diagnostics)


def reject_media_directory(output_directory: Path, media_paths: Iterable[Path | None]) -> None:
    """Raise `InputError` if `output_directory` directly contains one of `media_paths`."""
    if any(path and path.parent == output_directory and path.is_file() for path in media_paths):
        raise InputError(
            f"out={output_directory} is a media directory, which is never written to. Choose another."
        )


def _report_recording_labels(context: ExportContext, study: Study) -> None:
    """Skip the labels of images, and warn that a format with times loses the level of the others."""
    for recording in context.names:
        if recording.media_properties.is_still:
            for event in recording.events:
                context.skip_annotation(
                    recording, "an image's label needs format=recording_table", event.label
                )
            recording.events = []
    if any(recording.events for recording in context.names):
        message = (
            "each label became an event from the start of its recording to the end, and would be imported as "
            "a timed event. format=recording_table keeps them as labels of whole recordings"
        )
        context.diagnostics.add_warning(message, study.root)


def _set_review_limits(
    context: ExportContext, study: Study, labels: LabelsByTable, table_names: Sequence[str]
) -> None:
    """Set each recording's `review_limits` to the reviewed intervals that apply to the exported tables."""
    omitted_labels = (labels["events"] | labels["boxes"]).difference(
        *(labels[table_name] for table_name in table_names)
    )
    reviewed = get_reviewed_intervals(study)
    # A focal follow does not review the other animals, and no format can store one.
    reviewed = reviewed[reviewed["track"].eq("") & ~reviewed["label"].isin(omitted_labels)]
    starts = reviewed["start"].to_numpy(float)
    ends = reviewed["end"].to_numpy(float)
    limits = defaultdict(list)
    for (file, label, source), indices in reviewed.groupby(["file", "label", "source"]).indices.items():
        for start, end in merge_intervals(starts[indices], ends[indices]).tolist():
            limits[file].append(ReviewLimit(start, end, label, source))
    for recording in context.names:
        is_scored = ("boxes" in table_names and recording.file in context.boxes.scored_files) or (
            "events" in table_names and any("score" in event.attributes for event in recording.events)
        )
        recording.review_limits = [
            limit._replace(source="model") if is_scored and limit.source == "full" else limit
            for limit in limits[recording.file]
        ]


def _select_recordings(
    context: ExportContext,
    reviewed_seconds: Mapping[str, float],
    table_names: Sequence[str],
    min_score: float | None,
    stores_review: bool,
    stores_times: bool,
) -> None:
    """Filter each recording's annotations, and fill `context.recordings` and `context.failed`."""
    for recording in context.names:
        _filter_annotations(context, recording, table_names, min_score)
        end = reviewed_seconds.get(recording.file, 0.0)
        has_rows = bool(
            recording.events
            or recording.file in context.boxes.files
            or ("boxes" in table_names and recording.ignore_regions)
        )
        is_fully_reviewed = (
            end == math.inf
            or 0 < end >= (recording.media_properties.duration or math.inf) - END_TOLERANCE_SECONDS
        )
        if _is_failed(recording):
            context.failed.append(recording)
            context.diagnostics.add_warning("it failed, so it has no annotations to export", recording.file)
        elif not (has_rows or is_fully_reviewed or (stores_review and recording.review_limits)):
            context.diagnostics.add_warning(
                "it is empty but not reviewed in full, so it was left out", recording.file
            )
        elif has_rows or not stores_times or _supports_recording(recording, table_names):
            context.recordings.append(recording)
            if not (is_fully_reviewed or stores_review):
                message = "it is only partly reviewed. Keep the .manifest file, which lists the intervals"
                context.diagnostics.add_warning(f"{message}, with the export", recording.file)


def _filter_annotations(
    context: ExportContext, recording: AnnotatedRecording, table_names: Sequence[str], min_score: float | None
) -> None:
    """Remove the events that are not exported from `recording`, and count them and such boxes as skipped."""

    def find_skip_reason(table_name: str, is_below_min_score: bool) -> str | None:
        if _is_failed(recording):
            return "its recording failed"
        if table_name not in table_names:
            return f"this format holds no {table_name}"
        return "its score is below min_score" if is_below_min_score else None

    exported_events = []
    for event in recording.events:
        is_below = min_score is not None and event.attributes.get("score", math.inf) < min_score
        if reason := find_skip_reason("events", is_below):
            context.skip_annotation(recording, reason, event.label)
        else:
            exported_events.append(event)
    recording.events = exported_events
    for (label, is_below), count in context.boxes.counts[recording.file].items():
        if reason := find_skip_reason("boxes", is_below):
            context.skip_annotation(recording, reason, label, count)


def _is_failed(recording: AnnotatedRecording) -> bool:
    return recording.metadata.get("status") == "failed"


def _compute_reviewed_prefixes(
    study: Study, labels_by_table: LabelsByTable, table_names: Sequence[str]
) -> dict[str, float]:
    """Return, by file, the seconds from time 0 that were reviewed for every exported label."""
    exports_events = "events" in table_names and ("boxes" not in table_names or len(study.events))
    labels = labels_by_table["events" if exports_events else "boxes"] or {""}
    reviewed = get_reviewed_intervals(study)
    reviewed = reviewed[reviewed["start"].le(0) & reviewed["track"].eq("")]
    ends = reviewed.groupby(["file", "label"])["end"].max().to_dict()
    return {
        file: max(ends.get((file, ""), 0.0), min(ends.get((file, label), 0.0) for label in labels))
        for file in reviewed["file"].unique()
    }


def _supports_recording(recording: AnnotatedRecording, table_names: Sequence[str]) -> bool:
    """Return whether a format that stores `table_names` can annotate this media type."""
    if recording.media_properties.is_still:
        return "boxes" in table_names
    return "events" in table_names or Path(recording.file).suffix.lower() not in AUDIO_SUFFIXES


def compute_relative_names(files: Sequence[str]) -> dict[str, str]:
    """Return a relative path for each of `files`. Those outside the study lose their common prefix."""
    path_parts = {file: list(filter(None, file.split("/"))) for file in files}
    external_files = [file for file in path_parts if is_absolute(file) or file.startswith("../")]
    names_by_depth = zip(*(path_parts[file][:-1] for file in external_files), strict=False)
    prefix_length = len(list(takewhile(lambda names: len(set(names)) == 1, names_by_depth)))
    for file in external_files:
        del path_parts[file][:prefix_length]
    return {file: "/".join(parts) for file, parts in path_parts.items()}
