"""The import pipeline: read annotation files, convert them to a study and write it atomically."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from chimpbench.errors import InputError, format_values
from chimpbench.formats.box_index import BoxIndex
from chimpbench.formats.conversion import to_study
from chimpbench.formats.diagnostics import Diagnostics, SkippedRow
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.merging import ALREADY_IN_STUDY_REASON, EDITED_IN_STUDY_REASON, merge_studies
from chimpbench.formats.metadata import add_metadata
from chimpbench.formats.options import ImportOptions, replace_non_breaking_spaces
from chimpbench.formats.proposals import (
    UNCHECKED,
    clip_reviewed_intervals,
    exclude_marks_from_label_filters,
    map_to_source_recordings,
)
from chimpbench.formats.provenance import build_provenance, write_provenance
from chimpbench.formats.publishing import reject_different_files
from chimpbench.formats.reading import read_annotations
from chimpbench.formats.registry import RECORDING_FORMATS
from chimpbench.study.csv_io import read_csv_table, write_csv
from chimpbench.study.tables import STUDY_FILES, Study
from chimpbench.study.transaction import complete_update, is_unchanged, read_signature, update_directory
from chimpbench.study.validation import find_near_duplicates

SKIPPED_FILE = "skipped.csv"
OUTPUT_FILES = STUDY_FILES | {SKIPPED_FILE}
RECORDING_OPTION_FORMATS = {
    "class_columns": {"recording_table"},
    "label_separator": {"recording_table"},
    "class_depth": {"class_directories"},
    "unknown_labels": RECORDING_FORMATS,
}


@dataclass
class ImportResult:
    """The result of an import.

    Attributes:
        formats: The number of files read in each format.
        failed: The error message of each recording that cannot be read, by `file`.
    """

    study: Study
    diagnostics: Diagnostics
    formats: Counter[str]
    failed: dict[str, str]


@contextmanager
def _reduce_gc_frequency() -> Iterator[None]:
    """Raise the collector's threshold. Cycle detection over millions of records dominates a large import."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_reduce_gc_frequency()
def import_study(options: ImportOptions) -> ImportResult:
    """Read the annotations and write the study. Nothing is written until everything has been read."""
    if options.proposals:
        options = exclude_marks_from_label_filters(options)
    complete_update(options.output_directory)
    signature = read_signature(options.output_directory, STUDY_FILES)
    existing_study = Study.load(options.output_directory) if options.add and signature else None
    import_state = ImportState(options, existing_study)
    if options.has_annotations:
        read_annotations(import_state)
    _reject_unused_options(import_state)
    recordings = import_state.list_recordings()
    if not recordings:
        raise InputError(_describe_empty_import(import_state))
    if options.proposals:
        recordings, checked_intervals = map_to_source_recordings(recordings, options.proposals, import_state)
    add_metadata(import_state, recordings)
    study = to_study(recordings, options, not RECORDING_FORMATS.isdisjoint(import_state.formats))
    if options.proposals:
        study = clip_reviewed_intervals(study, checked_intervals)
    provenance = build_provenance(import_state, recordings, study)
    failed = {
        recording.file: recording.media_properties.error
        for recording in recordings
        if recording.media_properties.error
    }
    _add_summary_warnings(import_state, study)
    for recording in recordings:
        # The tables contain these rows now. Release them to lower the peak memory of saving.
        recording.events = []
        recording.boxes = []
    import_state.box_index = BoxIndex()  # it references every box too
    for rows_by_path in import_state.rows_by_path.values():
        for rows in rows_by_path.values():
            rows.clear()
    with update_directory(options.output_directory, OUTPUT_FILES) as staging_directory:
        if options.add and not is_unchanged(options.output_directory, STUDY_FILES, signature):
            existing_study = Study.load(options.output_directory)  # modified since it was loaded
        if existing_study:
            study, provenance, replaced_rows = merge_studies(existing_study, study, provenance, import_state)
            _write_replaced_rows(replaced_rows, import_state, staging_directory)
        _write_study(study, import_state, staging_directory)
        if not (options.add or options.overwrite):
            existing_paths = [
                options.output_directory / name
                for name in read_signature(options.output_directory, OUTPUT_FILES)
            ]
            hint = "Use add=true to add to that study, overwrite=true to replace it, or another out=."
            reject_different_files(staging_directory, options.output_directory, existing_paths, hint)
        write_provenance(staging_directory, provenance)
    return ImportResult(study, import_state.diagnostics, import_state.formats, failed)


def _reject_unused_options(import_state: ImportState) -> None:
    """Raise if an option for labels of whole recordings applies to none of the formats that were read."""
    for key, format_names in RECORDING_OPTION_FORMATS.items():
        is_set = getattr(import_state.options, key) not in (None, [])
        if is_set and import_state.formats.keys().isdisjoint(format_names):
            raise InputError(
                f"{key}= applies only to format={' or '.join(sorted(format_names))}, but the annotations "
                f"were read as {', '.join(import_state.formats)}. Remove it, or give format=."
            )


def _describe_empty_import(import_state: ImportState) -> str:
    reasons = "".join(
        f" Skipped {count:,}: {reason}."
        for reason, count in import_state.diagnostics.count_skipped_by_reason().items()
    )
    return f"{import_state.options.annotations} names no recording that can be listed.{reasons}"


def _add_summary_warnings(import_state: ImportState, study: Study) -> None:
    options = import_state.options
    diagnostics = import_state.diagnostics
    location = options.annotations
    for recording in import_state.annotated_recordings:
        if recording.missing:
            diagnostics.add_warning(
                "an annotation file names it, but it is not among the media", recording.file
            )
        elif recording.unknown_intervals:
            diagnostics.add_warning(
                "it does not count as reviewed where annotations were skipped", recording.file
            )
    if options.label and not import_state.supports_label_option:
        diagnostics.add_warning("label= was not used, since this format has only one label", location)
    known_labels = {
        *import_state.labels,
        *map(replace_non_breaking_spaces, import_state.labels),
        *options.rename_labels.values(),
        *study.events["label"],
        *study.boxes["label"],
    }
    known_labels.add(UNCHECKED)
    requested_labels = {
        *options.rename_labels,
        *options.drop_labels,
        *options.keep_labels,
        *options.unknown_labels,
    }
    if unknown_labels := sorted(requested_labels - known_labels):
        diagnostics.add_warning(f"no annotation has the label {format_values(unknown_labels)}", location)
    for labels in find_near_duplicates({*study.events["label"].unique(), *study.boxes["label"].unique()}):
        diagnostics.add_warning(
            f"the labels {format_values(labels)} are nearly the same. Merge them with rename_labels=",
            location,
        )


def _write_replaced_rows(
    replaced_rows: dict[str, pd.DataFrame], import_state: ImportState, staging_directory: Path
) -> None:
    """Append the rows that corrected files replaced to `replaced-<table>.csv`, so that none is lost."""
    for table_name, rows in replaced_rows.items():
        if rows.empty:
            continue
        path = import_state.options.output_directory / f"replaced-{table_name}.csv"
        message = (
            f"{len(rows):,} rows of {table_name}.csv from an earlier version of an annotation file were "
            f"replaced. They are in {path.name}"
        )
        import_state.diagnostics.add_warning(message, import_state.options.output_directory)
        previous_tables = [read_csv_table(path, ["file"]).cells] if path.exists() else []
        write_csv(staging_directory / path.name, pd.concat([*previous_tables, rows]))


def _write_study(study: Study, import_state: ImportState, staging_directory: Path) -> None:
    """Write the tables, `skipped.csv` and any embedded images to the staging directory."""
    options = import_state.options
    # Changing the root prevents an empty table from being written for each one that exists in out=.
    replace(study, root=staging_directory).write_tables(staging_directory)
    rows = [
        row
        for row in import_state.diagnostics.skipped
        if row.reason not in (ALREADY_IN_STUDY_REASON, EDITED_IN_STUDY_REASON)
    ]
    skipped = pd.DataFrame(rows, columns=SkippedRow._fields, dtype=object)
    previous_path = options.output_directory / SKIPPED_FILE
    if options.add and previous_path.exists():
        previous_rows = read_csv_table(previous_path, SkippedRow._fields).cells
        paths = {path for rows_by_path in import_state.rows_by_path.values() for path in rows_by_path}
        annotation_files = {
            *skipped["annotation_file"],
            *(path.relative_to(import_state.root).as_posix() for path in paths),
        }
        skipped = pd.concat(
            [previous_rows[~previous_rows["annotation_file"].isin(annotation_files)], skipped]
        )
    if len(skipped):
        write_csv(staging_directory / SKIPPED_FILE, skipped)
    for file, read_image_bytes in import_state.images.items():
        target_path = options.output_directory / file
        if options.add and target_path.exists() and target_path.read_bytes() != read_image_bytes():
            raise InputError(f"The study already has another {file}. Rename its annotation file.")
        (staging_directory / file).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / file).write_bytes(read_image_bytes())
