"""Validation of a study's tables and recordings, which reports all issues in one pass."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.console import log_warning
from chimpbench.errors import TableError, ValidationIssue, format_values, summarise_issues
from chimpbench.media.cache import Cache
from chimpbench.media.container import MediaInfo
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.ignore_regions import KINDS
from chimpbench.study.labels import SOURCES, get_reviewed_intervals
from chimpbench.study.media_validation import probe_recordings
from chimpbench.study.polygons import POLYGON_FORMAT_MESSAGE, parse_polygon
from chimpbench.study.tables import Study, read_study
from chimpbench.study.timestamps import find_timestamp_issues

# Annotation tools and decoders disagree by a few frames about where a file ends.
END_TOLERANCE_SECONDS = 0.25
BOX_TABLES = ("boxes", "ignore_regions")


@dataclass
class ValidationReport:
    """A study with its recordings' properties and its validation issues.

    Attributes:
        media: The header properties of each recording that could be opened, by file.
    """

    study: Study
    media: dict[str, MediaInfo]
    issues: list[ValidationIssue]

    @property
    def failed(self) -> list[ValidationIssue]:
        """The fatal issues."""
        return [issue for issue in self.issues if issue.is_fatal]

    def raise_for_errors(self) -> None:
        """Log the non-fatal issues as warnings, and raise `TableError` if there are fatal ones."""
        for line in summarise_issues(issue for issue in self.issues if not issue.is_fatal):
            log_warning(line)
        if self.failed:
            raise TableError(self.failed)


def validate_study(
    root: Path,
    open_media: bool = True,
    tables: Collection[str] | None = None,
    media_root: Path | None = None,
    cache: Cache | None = None,
) -> ValidationReport:
    """Read a study and check its tables and, with `open_media`, its recordings' headers. See `read_study`.

    `media_root` is for `Study.locate_media`. `cache` stores the headers, and None is the default cache.
    """
    study, issues = read_study(root, tables)
    study.locate_media(media_root)
    for check in (
        _check_recording_list,
        _check_times,
        _check_labels,
        _check_tracks,
        _check_boxes,
        find_timestamp_issues,
    ):
        issues += check(study)
    report = ValidationReport(study, {}, issues)
    if open_media:
        issues += _probe_recordings(report, cache or Cache.from_config())
        issues += _check_against_durations(report)
    return report


def drop_annotation_issues(issues: Iterable[ValidationIssue]) -> list[ValidationIssue]:
    """Return `issues` without those in `events.csv` and `reviewed.csv`, for a use that reads neither."""
    pattern = re.compile(r"(events|reviewed)\.csv($| line)", re.IGNORECASE)
    return [issue for issue in issues if not pattern.search(issue.location)]


def find_near_duplicates(values: Iterable[str]) -> list[list[str]]:
    """Return the sets of `values` that differ only in case, spacing, a `.0` suffix or Unicode form."""
    variants_by_key = defaultdict(set)
    for value in values:
        key = normalize_column_name(unicodedata.normalize("NFKC", value)).removesuffix(".0")
        variants_by_key[key].add(value)
    return [sorted(variants) for _, variants in sorted(variants_by_key.items()) if len(variants) > 1]


def _make_row_issues(
    study: Study, name: str, rows: pd.DataFrame, kind: str, message: str, is_fatal: bool = True
) -> Iterator[ValidationIssue]:
    """Yield an issue for each of `rows` of the table `name`. `message` is formatted with the row's cells."""
    for line, row in zip(rows.index, rows.to_dict("records"), strict=True):
        yield ValidationIssue(f"{study.root / name}.csv", kind, message.format_map(row), is_fatal, line)


def _get_tables_with_box_summary(study: Study) -> dict[str, pd.DataFrame]:
    """Return the tables, with only the first box of each file, label and track."""
    return {
        name: study.summarize_boxes() if name == "boxes" else getattr(study, name)
        for name in study.table_names
    }


def _check_recording_list(study: Study) -> Iterator[ValidationIssue]:
    recordings = study.recordings
    if recordings.empty:
        yield ValidationIssue(str(study.root / "recordings.csv"), "no recordings", "it lists no recordings.")
    duplicates = recordings[recordings["file"].duplicated()]
    message = "{file!r} is listed twice. Keep one row."
    yield from _make_row_issues(study, "recordings", duplicates, "listed twice", message)
    for name, table in _get_tables_with_box_summary(study).items():
        unlisted = table[~table["file"].isin(recordings["file"])].drop_duplicates("file")
        message = "{file!r} is not in recordings.csv. Add it there, or spell it as it is there."
        yield from _make_row_issues(study, name, unlisted, "unlisted recording", message)


def _check_times(study: Study) -> Iterator[ValidationIssue]:
    for name, table in (("events", study.events), ("reviewed", study.reviewed)):
        if table is not None:
            message = "start is {start:g}. Times count from 0, the start of the recording."
            yield from _make_row_issues(study, name, table[table["start"] < 0], "negative time", message)
            message = "it ends at {end:g} s, before it starts at {start:g} s. Correct one of them."
            reversed_rows = table[table["end"] < table["start"]]
            yield from _make_row_issues(study, name, reversed_rows, "backward times", message)
    duplicates = study.events[study.events.duplicated()]
    message = "it duplicates a previous row."
    yield from _make_row_issues(study, "events", duplicates, "repeated row", message, is_fatal=False)
    if study.reviewed is None:
        return
    invalid = study.reviewed[~study.reviewed["source"].isin([*SOURCES, ""])]
    message = "source is {source!r}. Use full, proposal or model."
    yield from _make_row_issues(study, "reviewed", invalid, "unknown source", message)
    unreviewed = _find_unreviewed_events(study)
    message = "this event is outside everything in reviewed.csv, so it is not used."
    yield from _make_row_issues(study, "events", unreviewed, "unreviewed event", message, is_fatal=False)


def _find_unreviewed_events(study: Study) -> pd.DataFrame:
    """Return the events that overlap no reviewed interval of their recording."""
    reviewed = get_reviewed_intervals(study).sort_values("start")
    max_ends = reviewed[["file", "start"]].assign(max_end=reviewed.groupby("file")["end"].cummax())
    events = study.events.sort_values("end")
    event_ends = events[["file", "end"]].astype({"file": str})
    matches = pd.merge_asof(
        event_ends, max_ends.astype({"file": str}), left_on="end", right_on="start", by="file"
    )
    is_reviewed = matches["max_end"].to_numpy() >= events["start"].to_numpy()
    return events[~is_reviewed].sort_index()


def _check_labels(study: Study) -> Iterator[ValidationIssue]:
    tables = _get_tables_with_box_summary(study)
    tables = {name: table for name, table in tables.items() if name != "recordings" and "label" in table}
    first_locations = {
        label: f"{study.root / name}.csv line {line}"
        for name, table in reversed(tables.items())
        for line, label in table["label"].drop_duplicates().items()
    }
    for labels in find_near_duplicates(first_locations):
        message = (
            f"the labels {format_values(labels)} differ only by case or spacing. Merge them, or rename one."
        )
        yield ValidationIssue(
            ", ".join(first_locations[label] for label in labels), "similar labels", message
        )
    if study.reviewed is not None:
        used_labels = {"", *study.events["label"], *tables["boxes"]["label"]}
        unused = study.reviewed[~study.reviewed["label"].isin(used_labels)].drop_duplicates("label")
        message = "no event or box has the label {label!r}. A blank label means all of them."
        yield from _make_row_issues(study, "reviewed", unused, "unused label", message, is_fatal=False)


def _check_tracks(study: Study) -> Iterator[ValidationIssue]:
    key = ["file", "track"]
    boxes = study.summarize_boxes()
    boxed_tracks = boxes.loc[boxes["track"].ne(""), key].drop_duplicates()
    referenced_individuals = set(study.events.loc[study.events["track"].eq(""), "individual"]) - {""}
    duplicates = study.tracks[study.tracks.duplicated(key)]
    message = "track {track!r} is listed twice. Keep one row."
    yield from _make_row_issues(study, "tracks", duplicates, "listed twice", message)
    for name, table in (("events", study.events), ("reviewed", study.reviewed), ("tracks", study.tracks)):
        if table is None or boxed_tracks.empty:
            continue
        references = table[table["track"].ne("")].drop_duplicates(key)
        has_boxes = pd.MultiIndex.from_frame(references[key]).isin(pd.MultiIndex.from_frame(boxed_tracks))
        dangling = references[~has_boxes]
        message = "boxes.csv has no track {track!r} in {file!r}. Correct the id, or leave it blank."
        # A dangling row of tracks.csv is fatal only if events refer to the track through its individual.
        if name == "tracks":
            is_unused = ~dangling["individual"].isin(referenced_individuals)
        else:
            is_unused = pd.Series(False, index=dangling.index)
        yield from _make_row_issues(study, name, dangling[~is_unused], "dangling track", message)
        yield from _make_row_issues(study, name, dangling[is_unused], "unused track", message, is_fatal=False)


def _iter_box_batches(study: Study, columns: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield (table name, rows) for `boxes` and `ignore_regions`, with those of `columns` that they have."""
    for name in study.table_names:
        if name in BOX_TABLES:
            table_columns = [column for column in columns if column in study.get_columns(name)]
            yield from ((name, batch) for batch in study.iter_batches(name, table_columns))


def _check_boxes(study: Study) -> Iterator[ValidationIssue]:
    for name, boxes in _iter_box_batches(study, ["time", *XYXY_COLUMNS, "polygon"]):
        inverted = boxes[(boxes["x2"] <= boxes["x1"]) | (boxes["y2"] <= boxes["y1"])]
        message = "the box has no area. x1,y1 is its top left corner and x2,y2 its bottom right."
        yield from _make_row_issues(study, name, inverted, "empty box", message)
        message = "time is {time:g}. Times count from 0, the start of the recording."
        yield from _make_row_issues(study, name, boxes[boxes["time"] < 0], "negative time", message)
        if name == "boxes":
            yield from _check_polygons(study, boxes["polygon"])
    if (regions := study.ignore_regions) is not None:
        unknown = regions[~regions["kind"].map(str.lower).isin(["", *KINDS])]
        message = f"kind is {{kind!r}}. Use one of {format_values(KINDS)}."
        yield from _make_row_issues(study, "ignore_regions", unknown, "unknown kind", message)


def _check_polygons(study: Study, polygons: pd.Series) -> Iterator[ValidationIssue]:
    for line, text in polygons[polygons.ne("")].items():
        try:
            parse_polygon(text)
        except ValueError:
            yield ValidationIssue(
                str(study.root / "boxes.csv"), "unreadable polygon", POLYGON_FORMAT_MESSAGE, line=line
            )


def _probe_recordings(report: ValidationReport, cache: Cache) -> Iterator[ValidationIssue]:
    """Fill `report.media`, and yield an issue for each missing, unreadable or truncated recording."""
    study = report.study
    is_failed = study.recordings["file"].isin(study.failed_files)
    failed_rows = study.recordings[is_failed].reindex(columns=["file", "error"], fill_value="")
    failed_rows["error"] = [f" ({error})" if error else "" for error in failed_rows["error"]]
    message = "{file} has the status failed{error}, so it is not used."
    yield from _make_row_issues(study, "recordings", failed_rows, "failed recording", message, is_fatal=False)
    report.media, issues = probe_recordings(study, cache.catalog, END_TOLERANCE_SECONDS)
    yield from issues


def _check_against_durations(report: ValidationReport) -> Iterator[ValidationIssue]:
    study = report.study
    media = report.media
    durations = pd.Series({file: media_info.duration for file, media_info in media.items()}, dtype=np.float64)
    for name, column in (
        ("events", "end"),
        ("boxes", "time"),
        ("ignore_regions", "time"),
        ("reviewed", "start"),
    ):
        if name not in study.table_names:
            continue
        for table in study.iter_batches(name, [column]):
            table = table.assign(at=table[column], length=table["file"].map(durations))
            message = "{at:g} s is past the end of {file}, which lasts {length:.2f} s. Correct the time."
            out_of_range = table[table["at"] > table["length"] + END_TOLERANCE_SECONDS]
            yield from _make_row_issues(study, name, out_of_range, "past the end", message)
            if name in BOX_TABLES:
                untimed = table[table["time"].isna() & (table["length"] > 0)]
                message = "{file} is a video, so give a time."
                yield from _make_row_issues(study, name, untimed, "box without a time", message)
