"""Merging of an import into an existing study, without changing what counts as reviewed in it.

Each re-imported annotation file gets a three-way merge: rows removed from the file are removed from the
study, rows new in the file are added, and a user's edits and deletions in the study are preserved.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from chimpbench.errors import InputError, format_values
from chimpbench.formats.diagnostics import Diagnostics, SkippedRow
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.label_level import merge_study_info
from chimpbench.formats.provenance import (
    IDENTITY_COLUMNS,
    Provenance,
    get_table,
    hash_identities,
    read_provenance,
)
from chimpbench.media.container import is_still
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.table_schemas import SCHEMAS, normalize_table
from chimpbench.study.tables import Study

ALREADY_IN_STUDY_REASON = "the study already has it"
EDITED_IN_STUDY_REASON = "it was imported before, and then edited or deleted in the study"


class MergeResult(NamedTuple):
    """The merged study.

    Attributes:
        replaced_rows: By table name, the rows that corrected annotation files removed or changed.
    """

    study: Study
    provenance: Provenance
    replaced_rows: dict[str, pd.DataFrame]


@dataclass
class _KeyedTable:
    """A table with the `hash_identities` of its rows and their records, as in `Provenance.records`."""

    rows: pd.DataFrame
    keys: pd.Series
    records: pd.DataFrame

    @classmethod
    def from_rows(cls, name: str, rows: pd.DataFrame, records: pd.DataFrame) -> "_KeyedTable":
        return cls(rows.reset_index(drop=True), pd.Series(hash_identities(rows, name)), records)


def merge_studies(
    old: Study, new: Study, new_provenance: Provenance, import_state: ImportState
) -> MergeResult:
    """Add `new` to `old`. Rows that the study already has are skipped, so a rerun adds nothing."""
    diagnostics = import_state.diagnostics
    study_info = merge_study_info(old, new)
    old_provenance = read_provenance(old.root)
    superseded_files = _find_superseded_files(old_provenance, new_provenance, import_state)
    tables = old.get_tables()
    records = {}
    replaced_rows = {}
    if old.reviewed is None:
        # Without reviewed.csv every recording counts as reviewed, so the new table must list them all.
        tables["reviewed"] = normalize_table(old.recordings[["file"]], SCHEMAS["reviewed"])
    for table_name in IDENTITY_COLUMNS:
        old_records = old_provenance.records[table_name]
        if not len(tables.get(table_name, ())) and not len(new.get_tables().get(table_name, ())):
            records[table_name] = old_records.head(0)
            continue
        is_superseded = pd.MultiIndex.from_frame(old_records[["origin", "file"]]).isin(superseded_files)
        existing = _KeyedTable.from_rows(
            table_name, tables.get(table_name, get_table(old, table_name)), old_records[~is_superseded]
        )
        added = _KeyedTable.from_rows(
            table_name, get_table(new, table_name), new_provenance.records[table_name]
        )
        superseded = old_records[is_superseded]
        if table_name == "reviewed":
            existing, added = _limit_reviewed_labels(
                existing, added, superseded, old, new, _get_labels(tables), diagnostics
            )
        table, replaced_rows[table_name] = _merge_table(table_name, existing, added, superseded, diagnostics)
        if table_name in tables or len(table):
            tables[table_name] = table
        added_records = added.records.assign(origin=added.records["origin"] + len(old_provenance.origins))
        records[table_name] = pd.concat([existing.records, added_records], ignore_index=True)
    tables["recordings"] = _merge_recordings(
        old.recordings, _match_column_names(old.recordings, new.recordings)
    )
    provenance = Provenance([*old_provenance.origins, *new_provenance.origins], records)
    return MergeResult(Study(old.root, **tables, info=study_info), provenance, replaced_rows)


def _find_superseded_files(
    old: Provenance, new: Provenance, import_state: ImportState
) -> list[tuple[int, str]]:
    """Return the (index in `old.origins`, recording) pairs whose rows this import replaces."""
    old_files = _group_files_by_origin(old)
    new_files = _group_files_by_origin(new)
    referenced_files = defaultdict(set)
    incomplete_paths = set()
    for recording, rows_by_path in import_state.rows_by_path.items():
        for path in rows_by_path:
            if recording.missing:
                incomplete_paths.add(path.as_posix())
            elif not import_state.options.proposals:  # those files name clips
                referenced_files[path.as_posix()].add(recording.file)
    old_indices = defaultdict(set)
    for index, origin in enumerate(old.origins):
        old_indices[origin.path].add(index)
        old_indices[origin.relative_path].add(index)
    superseded = []
    for new_index, origin in enumerate(new.origins):
        files = referenced_files[origin.path] | new_files[new_index]
        for index in old_indices[origin.path] | old_indices[origin.relative_path]:
            selection = old.origins[index].selection
            is_same_selection = all(selection.get(key) == value for key, value in origin.selection.items())
            shared_files = old_files[index] & files
            # A file that names only other recordings is another batch that was saved under the same name.
            if is_same_selection and (shared_files or not files):
                replaced_files = shared_files if origin.path in incomplete_paths else old_files[index]
                superseded += [(index, file) for file in replaced_files]
    return superseded


def _group_files_by_origin(provenance: Provenance) -> dict[int, set[str]]:
    files = defaultdict(set)
    for records in provenance.records.values():
        for origin, file in records[["origin", "file"]].drop_duplicates().itertuples(index=False):
            files[origin].add(file)
    return files


def _merge_table(
    table_name: str,
    existing: _KeyedTable,
    added: _KeyedTable,
    superseded: pd.DataFrame,
    diagnostics: Diagnostics,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the merged table, and the rows of `existing` that were removed or changed.

    Args:
        table_name: A key of `IDENTITY_COLUMNS`.
        existing: The study's table, with the records that stay valid.
        added: The import's table.
        superseded: The records of the earlier versions of the import's annotation files.
        diagnostics: Receives the skipped rows.
    """
    was_imported = existing.keys.isin(superseded["key"])
    is_stale = was_imported & ~existing.keys.isin(added.keys) & ~existing.keys.isin(existing.records["key"])
    is_in_study = added.keys.isin(existing.keys)
    is_edited = _find_edited_rows(existing, added, superseded)
    added_rows = _match_column_names(existing.rows, added.rows)
    new_rows = added_rows[~is_in_study & ~is_edited]

    # A corrected file can also change the other cells of a row, such as a note or an individual's name.
    contents = added.records[["key", "content"]].merge(superseded[["key", "content"]], on="key")
    is_same_content = contents["content_x"].eq(contents["content_y"]).groupby(contents["key"]).any()
    is_changed = existing.keys.isin(is_same_content.index[~is_same_content])
    added_rows_by_key = added_rows.set_axis(added.keys)[~added.keys.duplicated().to_numpy()]
    changes = added_rows_by_key.loc[existing.keys[is_changed]]
    rows = existing.rows.copy()
    if is_changed.any():
        rows = rows.reindex(columns=rows.columns.union(changes.columns, sort=False), fill_value="")
        rows.loc[is_changed, changes.columns] = changes.set_axis(rows.index[is_changed])

    if table_name in ("events", "boxes"):
        is_unchanged = is_in_study & ~added.keys.isin(existing.keys[is_changed])
        for reason, mask in ((ALREADY_IN_STUDY_REASON, is_unchanged), (EDITED_IN_STUDY_REASON, is_edited)):
            skipped_rows = added.rows.loc[mask, ["file", "label"]].itertuples(index=False)
            diagnostics.skipped += [SkippedRow("", file, reason, label) for file, label in skipped_rows]
    if table_name == "events":
        _report_overlaps(
            existing.rows[~was_imported & ~existing.keys.isin(added.keys)], new_rows, diagnostics
        )
    if table_name == "boxes":
        track_keys = [existing.rows["file"], existing.rows["track"]]
        is_imported_track = was_imported.groupby(track_keys).transform("any")
        _reject_shared_tracks(existing.rows[~is_imported_track.astype(bool)], new_rows)
    return pd.concat([rows[~is_stale], new_rows], ignore_index=True), existing.rows[is_stale | is_changed]


def _find_edited_rows(existing: _KeyedTable, added: _KeyedTable, superseded: pd.DataFrame) -> pd.Series:
    """Return which rows of `added` were imported before but are no longer in the study.

    If a user deleted all of a recording's rows, importing the file again restores them.
    """
    is_absent = added.keys.isin(superseded["key"]) & ~added.keys.isin(existing.keys)
    return is_absent & added.rows["file"].isin(existing.rows["file"].unique())


def _report_overlaps(existing: pd.DataFrame, added: pd.DataFrame, diagnostics: Diagnostics) -> None:
    """Warn about `added` events that overlap an `existing` event of another origin, and may correct it."""
    subject_columns = ["file", "label", "track", "individual"]
    text_types = dict.fromkeys(subject_columns, str)
    existing_events = existing[[*subject_columns, "start", "end"]].astype(text_types).sort_values("start")
    existing_events["max_end"] = existing_events.groupby(subject_columns)["end"].cummax()
    added_events = added[[*subject_columns, "start", "end"]].astype(text_types).sort_values("end")
    matches = pd.merge_asof(
        added_events,
        existing_events.drop(columns="end"),
        left_on="end",
        right_on="start",
        by=subject_columns,
        suffixes=("", "_existing"),
    )
    overlapping = matches[matches["max_end"] >= matches["start"]]
    if len(overlapping):
        message = (
            "an added event overlaps one with the same label and subject that was entered manually or came "
            "from another file. Both were kept; delete one from events.csv if they are the same event"
        )
        diagnostics.add_warning(message, overlapping["file"].iloc[0], len(overlapping))


def _get_labels(tables: Mapping[str, pd.DataFrame]) -> set[str]:
    return {*tables["events"]["label"].unique(), *tables["boxes"]["label"].unique()}


def _limit_reviewed_labels(
    existing: _KeyedTable,
    added: _KeyedTable,
    superseded: pd.DataFrame,
    old: Study,
    new: Study,
    merged_labels: set[str],
    diagnostics: Diagnostics,
) -> tuple[_KeyedTable, _KeyedTable]:
    """Return `existing` and `added`, changed so that neither counts as reviewed for the other's labels.

    The blank label means every label. If one study lacks labels that the other has, its blank labels are
    replaced by the labels that it does have.
    """
    old_labels = _get_labels(old.get_tables())
    new_labels = _get_labels(new.get_tables())
    # A corrected file still counts as reviewed for the labels that its earlier version was reviewed for.
    was_imported = existing.keys.isin(superseded["key"])
    previous_labels = existing.rows[was_imported].groupby("file")["label"].agg(set).to_dict()
    is_corrected = added.rows["file"].map(lambda file: "" in previous_labels.get(file, ())).astype(bool)
    is_edited = _find_edited_rows(existing, added, superseded)

    if unreviewed_labels := new_labels - old_labels:
        is_replaced = was_imported & ~existing.keys.isin(existing.records["key"])
        existing, key_map = _expand_labels(
            existing, is_replaced | (was_imported & existing.keys.isin(added.keys)), old, {}
        )
        _warn_unreviewed_labels(key_map, "the existing study", unreviewed_labels, old.root, diagnostics)
    if unreviewed_labels := merged_labels - new_labels:
        added, key_map = _expand_labels(added, is_corrected | is_edited, new, previous_labels)
        _warn_unreviewed_labels(key_map, "this import", unreviewed_labels, old.root, diagnostics)
    return existing, added


def _expand_labels(
    reviewed: _KeyedTable, is_fixed: pd.Series, study: Study, extra_labels: Mapping[str, set[str]]
) -> tuple[_KeyedTable, pd.DataFrame]:
    """Repeat each blank-label row, unless `is_fixed`, for the labels of `study` and `extra_labels[file]`.

    Returns the new table, and the `key` and `new_key` of each row that changed.
    """
    event_labels = study.classes
    box_labels = sorted(study.boxes["label"].unique())
    labels = []
    for file, label, keeps_label in zip(reviewed.rows["file"], reviewed.rows["label"], is_fixed, strict=True):
        study_labels = (box_labels if is_still(Path(file)) else event_labels) or box_labels or event_labels
        expanded = [] if label or keeps_label else sorted({*study_labels, *extra_labels.get(file, ())})
        labels.append(expanded or [label])
    rows = reviewed.rows.assign(label=pd.Series(labels, dtype=object)).explode("label")
    key_map = pd.DataFrame(
        {"key": reviewed.keys[rows.index].to_numpy(), "new_key": hash_identities(rows, "reviewed")}
    )
    key_map = key_map[key_map["key"] != key_map["new_key"]].drop_duplicates()
    return _KeyedTable.from_rows("reviewed", rows, _map_keys(reviewed.records, key_map)), key_map


def _map_keys(records: pd.DataFrame, key_map: pd.DataFrame) -> pd.DataFrame:
    mapped = records.merge(key_map, on="key").drop(columns="key").rename(columns={"new_key": "key"})
    return pd.concat([records[~records["key"].isin(key_map["key"])], mapped], ignore_index=True)


def _warn_unreviewed_labels(
    key_map: pd.DataFrame,
    subject: str,
    unreviewed_labels: Collection[str],
    root: Path,
    diagnostics: Diagnostics,
) -> None:
    if len(key_map):
        hint = "Edit reviewed.csv if it was annotated for them"
        diagnostics.add_warning(
            f"{subject} does not count as reviewed for {format_values(sorted(unreviewed_labels))}. {hint}",
            root,
        )


def _match_column_names(reference: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its columns renamed to the case and spacing that they have in `reference`."""
    canonical_names = {normalize_column_name(name): name for name in reference.columns}
    return table.rename(columns=lambda name: canonical_names.get(normalize_column_name(name), name))


def _reject_shared_tracks(old: pd.DataFrame, new: pd.DataFrame) -> None:
    shared_tracks = (
        new.loc[new["track"].ne(""), ["file", "track"]]
        .drop_duplicates()
        .merge(old[["file", "track"]].drop_duplicates())
    )
    if len(shared_tracks):
        file, track = shared_tracks.iloc[0]
        raise InputError(
            f"The study already has a track {track!r} in {file}, with other boxes. "
            "Delete that recording's rows from boxes.csv first, or import into another directory."
        )


def _merge_recordings(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Append new recordings, and fill blank metadata of existing ones. Never mark an existing one failed."""
    is_new = ~new["file"].isin(old["file"])
    updates = new[~is_new].drop(columns=["status", "error"], errors="ignore").set_index("file")
    old = old.copy()
    for column in updates.columns:
        imported_values = old["file"].map(updates[column]).fillna("")
        old[column] = (
            old[column].where(old[column].ne(""), imported_values) if column in old else imported_values
        )
    return pd.concat([old, new[is_new]], ignore_index=True)
