"""Camtrap DP: the deployments, media and observations tables of a camera-trap data package."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from chimpbench.errors import InputError
from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_object
from chimpbench.formats.columns import join_label_fields, select_label_fields
from chimpbench.formats.coverage import SINGLE_FRAME_SECONDS
from chimpbench.formats.records import AnnotatedRecording, Attributes, ReviewedInterval, UnknownInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import make_header_predicate, read_tables
from chimpbench.study.ignore_regions import CROWD

SUFFIXES = frozenset({".json", ".csv"})

TABLE_KEYS = {
    "deployments": ("deploymentID",),
    "media": ("mediaID", "deploymentID", "timestamp", "filePath"),
    "observations": ("observationID", "mediaID", "observationLevel", "observationType"),
}
BOX_COLUMNS = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
KNOWN_COLUMNS = (
    *(column for columns in TABLE_KEYS.values() for column in columns),
    *BOX_COLUMNS,
    *"locationID locationName timestampIssues fileName eventStart eventEnd scientificName behavior".split(),
    *"individualID classificationMethod classificationProbability count".split(),
)
UNCLASSIFIED_TYPES = ("unknown", "unclassified")
MISSING_VALUES = ("NA", "NaN", "nan")

# A row of the observations table: its line, its cells and its label.
Observation = tuple[int | str, dict[str, Any], str]


def recognises(source: Source) -> bool:
    """Return whether `source` is the descriptor or one of the tables of a Camtrap DP package."""
    if source.suffix == ".json":
        return source.is_json_with("resources") and "camtrap" in str(source.json.get("profile")).lower()
    return source.path.stem.lower() in TABLE_KEYS and "deploymentid" in source.first_lines


def read(source: Source) -> None:
    """Read the package that contains `source`, once per import."""
    source.require_format(source.suffix in SUFFIXES, "part of a Camtrap DP package")
    descriptor_path = source.path.with_name("datapackage.json")
    if descriptor_path in source.import_state.shared_file_cache:
        return
    source.import_state.shared_file_cache[descriptor_path] = True
    paths = _find_table_paths(source, descriptor_path)
    deployments = {row["deploymentID"]: row for _, row in _iter_table_rows(source, paths, "deployments")}
    media = {
        row["mediaID"]: _read_media_row(table_source, row, deployments)
        for table_source, row in _iter_table_rows(source, paths, "media")
    }
    label_fields: list[str] = []
    observations: dict[str, list[Observation]] = defaultdict(list)
    for table_source, row in _iter_table_rows(source, paths, "observations"):
        label_fields = label_fields or select_label_fields(
            table_source, table_source.path, [*row, "scientificName"], ["scientificName"]
        )
        label = join_label_fields(row, label_fields)
        # An animal without a value in the label= column has an unknown class.
        if not label and not (source.options.label and row["observationType"] == "animal"):
            label = row["observationType"]
        if row["observationLevel"] != "media":
            table_source.skip_annotation(
                "an observation of a whole sequence, which would count its animals twice", label
            )
        elif row["mediaID"] not in media:
            table_source.report_invalid_row(
                "unknown id", f"mediaID {row['mediaID']!r} is not in {paths['media'].name}."
            )
        else:
            observations[row["mediaID"]].append((table_source.location, row, label))
    # A score marks its whole `Source` as model output, so machine observations get a separate one.
    model_source = Source(paths["observations"], source.import_state)
    model_source.mark_model_output()
    for media_id, rows in observations.items():
        recording, timestamp = media[media_id]
        rows = _drop_superseded(table_source, rows, recording.media_properties.is_still)
        observation_source = model_source if any(_is_machine(row) for _, row, _ in rows) else table_source
        observation_source.invalid_locations = table_source.invalid_locations
        _read_observations(
            observation_source, observation_source.register_recording(recording), timestamp, rows
        )


def _drop_superseded(source: Source, rows: list[Observation], is_still: bool) -> list[Observation]:
    """Return one media file's observations, without the machine ones if it also has human ones."""
    has_human_annotation = any(
        not _is_machine(row) and (row["observationType"] == "blank" or _has_box(row) or not is_still)
        for _, row, _ in rows
        if row["observationType"] not in UNCLASSIFIED_TYPES
    )
    retained_rows = []
    for source.location, row, label in rows:
        if has_human_annotation and _is_machine(row):
            source.skip_annotation("a machine observation of a file that also has a human observation", label)
        else:
            retained_rows.append((source.location, row, label))
    return retained_rows


def _read_observations(
    source: Source, recording: AnnotatedRecording, timestamp: str, rows: list[Observation]
) -> None:
    """Read the observations of one media file, which starts at `timestamp`."""
    is_still = recording.media_properties.is_still
    box_intervals = []
    for source.location, row, label in rows:
        if row["observationType"] == "blank":
            source.skip_annotation("a blank, which makes its recording reviewed and empty")
            continue
        try:
            start, end = (math.nan, math.nan) if is_still else _get_interval(timestamp, row)
        except ValueError as error:
            source.report_invalid_row("unreadable time", f"{error}.", recording)
            continue
        _read_observation(source, recording, (start, end), row, label)
        if _has_box(row) and not is_still:
            box_intervals.append((start, end))
    # A box without a duration reviews only its frame, not the rest of its video.
    if all(end > start for start, end in box_intervals):
        source.review(recording)
    for start, _ in box_intervals:
        if math.isfinite(start):
            source.review(
                recording, ReviewedInterval(start, round(start + SINGLE_FRAME_SECONDS, 9), for_boxes=True)
            )


def _is_machine(row: dict[str, Any]) -> bool:
    method = row["classificationMethod"].lower()
    return method == "machine" or (not method and row["classificationProbability"] != "")


def _has_box(row: dict[str, Any]) -> bool:
    return all(row[column] != "" for column in BOX_COLUMNS)


def _find_table_paths(source: Source, descriptor_path: Path) -> dict[str, Path]:
    """Return the path of each table in `TABLE_KEYS`. Raise InputError if one is missing."""
    resources = (
        Source(descriptor_path, source.import_state).json["resources"] if descriptor_path.is_file() else []
    )
    declared_paths = {
        resource["name"]: resource["path"] for resource in resources if isinstance(resource.get("path"), str)
    }
    # Only the file name is used, so that a package cannot refer to a file outside its directory.
    paths = {
        name: descriptor_path.with_name(Path(declared_paths.get(name, f"{name}.csv")).name)
        for name in TABLE_KEYS
    }
    for path in paths.values():
        if not path.is_file():
            raise InputError(
                f"{path} is missing. A Camtrap DP package needs its three tables in one directory."
            )
    return paths


def _iter_table_rows(
    source: Source, paths: dict[str, Path], name: str
) -> Iterator[tuple[Source, dict[str, Any]]]:
    """Yield the table's `Source`, located at each row, and that row. Absent columns read as blank."""
    table_source = Source(paths[name], source.import_state)
    (table,) = read_tables(table_source, TABLE_KEYS[name], make_header_predicate(*TABLE_KEYS[name]))
    canonical_names = {table.find_column(column): column for column in KNOWN_COLUMNS}
    numeric_columns = [
        table.find_column(column) for column in (*BOX_COLUMNS, "classificationProbability", "count")
    ]
    for row in table.iter_rows(table_source, numeric_columns):
        cells: dict[str, Any] = defaultdict(str)
        for column, cell in row.items():
            if column:
                is_missing = cell in MISSING_VALUES or cell != cell
                cells[canonical_names.get(column, column)] = "" if is_missing else cell
        yield table_source, cells


def _read_media_row(
    source: Source, row: dict[str, Any], deployments: dict[str, Any]
) -> tuple[AnnotatedRecording, str]:
    """Return the recording and timestamp of a media row, and add its deployment's metadata."""
    name = row["filePath"]
    if "://" in name or not name:
        name = f"{row['deploymentID']}/{row['fileName'] or row['mediaID']}"
    recording = source.resolve_recording(name, still=None)
    if (deployment := deployments.get(row["deploymentID"])) is None:
        source.report_invalid_row(
            "unknown id", f"deploymentID {row['deploymentID']!r} is not among the deployments."
        )
        return recording, row["timestamp"]
    has_timestamp_issues = deployment["timestampIssues"].lower() in ("true", "1")
    if has_timestamp_issues:
        source.add_warning("its deployment has timestampIssues, so recorded_at was left blank")
    site = deployment["locationID"] or deployment["locationName"] or row["deploymentID"]
    metadata = {
        "site": site,
        "deployment": row["deploymentID"],
        "recorded_at": "" if has_timestamp_issues else row["timestamp"],
    }
    source.add_metadata(recording, metadata)
    return recording, row["timestamp"]


def _read_observation(
    source: Source,
    recording: AnnotatedRecording,
    interval: tuple[float, float],
    row: dict[str, Any],
    label: str,
) -> None:
    """Add an observation's box, and its events if `interval` (seconds, NaN on a still) has a duration."""
    start, end = interval
    attributes: Attributes = {"individual": row["individualID"], "behavior": row["behavior"]}
    if (probability := row["classificationProbability"]) != "":
        # A human annotator's confidence is not stored as `score`, which would mark the row as model output.
        attributes["score" if _is_machine(row) else "classificationProbability"] = probability
    if row["observationType"] in UNCLASSIFIED_TYPES or not label:
        source.skip_annotation("it is unknown or unclassified", label)
        source.mark_unknown(recording, UnknownInterval())
        return
    class_names = [class_name.strip() for class_name in label.split("|")]
    if _has_box(row) and (size := source.get_scaling_size(recording, label)):
        box_xyxy = shapes.from_size(*shapes.scale_points((row[column] for column in BOX_COLUMNS), size))
        ignore_kind = CROWD if (row["count"] or 0) > 1 else None
        time = None if recording.media_properties.is_still else start
        for class_name in class_names:
            add_object(source, recording, box_xyxy, class_name, attributes, time=time, kind=ignore_kind)
    if end > start:
        for class_name in class_names:
            source.event(recording, start, end, class_name, attributes)
    elif not _has_box(row):
        source.skip_annotation("it has neither a box nor a duration; its label is in recordings.csv", label)
        source.mark_unknown(recording, UnknownInterval())
        observed_labels = recording.metadata.get("observed", "").split("|")
        recording.metadata["observed"] = "|".join(sorted({*observed_labels, label} - {""}))


def _get_interval(timestamp: str, row: dict[str, Any]) -> tuple[float, float]:
    """Return `eventStart` and `eventEnd` in seconds from the media's `timestamp`, with NaN for a blank."""
    start, end = (
        _to_relative_seconds(timestamp, column, row[column]) for column in ("eventStart", "eventEnd")
    )
    return start, end


def _to_relative_seconds(timestamp: str, column: str, text: str) -> float:
    if not (timestamp and text):
        return math.nan
    try:
        return (datetime.fromisoformat(text) - datetime.fromisoformat(timestamp)).total_seconds()
    except (TypeError, ValueError):
        raise ValueError(
            f"{column} is {text[:40]!r} and its media's timestamp is {timestamp[:40]!r}. Write both like "
            "2012-01-31T14:05:00+01:00, with a UTC offset in both or in neither"
        ) from None
