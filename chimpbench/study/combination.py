"""Several studies as one, in which a class that a member did not annotate is unknown in its recordings.

Its root is the members' common parent directory, so equal relative file names stay distinct.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from chimpbench.errors import ValidationIssue, format_values
from chimpbench.study.csv_io import normalize_column_name
from chimpbench.study.labels import IMPLIED_BY_COLUMN, get_reviewed_intervals
from chimpbench.study.leakage import SOURCES_KEY
from chimpbench.study.table_schemas import SCHEMAS, clean_path
from chimpbench.study.tables import Study
from chimpbench.study.validation import ValidationReport, find_near_duplicates

STUDY_COLUMN = "study"
LABELLED_TABLES = ("events", "boxes")


def combine_studies(reports: Sequence[ValidationReport]) -> ValidationReport:
    """Return the report of one study with the rows and issues of all `reports`."""
    if len(reports) == 1:
        return reports[0]
    roots = tuple(report.study.root for report in reports)
    try:
        root = Path(os.path.commonpath(roots))
    except ValueError:  # on different drives
        root = roots[0]
    members = [_move_root(report, root) for report in reports]
    studies = [member.study for member in members]
    issues = [issue for member in members for issue in member.issues]
    issues += [*_check_label_spellings(studies, roots), *_check_shared_recordings(studies, roots)]

    all_labels = {
        name: {label for study in studies for label in getattr(study, name)["label"]}
        for name in LABELLED_TABLES
    }
    tables = defaultdict(list)
    for study, member_root in zip(studies, roots, strict=True):
        labels = {name: _list_annotated_labels(study, name) & all_labels[name] for name in LABELLED_TABLES}
        issues += _describe_unknown_labels(member_root, labels, all_labels)
        reviewed = get_reviewed_intervals(study)
        if labels != all_labels:
            reviewed = _expand_blank_labels(reviewed, labels)
        for name, table in (study.get_tables() | {"reviewed": reviewed}).items():
            tables[name].append(table)
    combined: dict[str, Any] = {name: _concatenate_tables(tables[name]) for name in SCHEMAS if tables[name]}
    combined["recordings"] = _merge_recordings(combined["recordings"], studies, roots, issues)
    media_paths = {file: path for study in studies for file, path in study.media_paths.items()}
    issues += _check_moved_media(media_paths)
    study = Study(root, **combined, info=_merge_info(studies), member_roots=roots, media_paths=media_paths)
    media = {file: media_info for member in members for file, media_info in member.media.items()}
    return ValidationReport(study, media, issues)


def _move_root(report: ValidationReport, root: Path) -> ValidationReport:
    """Return `report` with its file names relative to `root`. Absolute names are kept."""
    study = report.study
    prefix = study.root.relative_to(root) if study.root.is_relative_to(root) else study.root

    def rename_file(file: str) -> str:
        return file if Path(file).is_absolute() else clean_path(posixpath.join(prefix.as_posix(), file))

    tables: dict[str, Any] = {
        name: table.assign(
            file=table["file"].map({file: rename_file(file) for file in table["file"].unique()})
        )
        for name, table in study.get_tables().items()
    }
    media = {rename_file(file): media_info for file, media_info in report.media.items()}
    media_paths = {rename_file(file): path for file, path in study.media_paths.items()}
    study = replace(study, root=root, media_paths=media_paths, **tables)
    return ValidationReport(study, media, report.issues)


def _check_moved_media(media_paths: Mapping[str, Path]) -> Iterator[ValidationIssue]:
    """Yield an issue if `media_root` gives the recordings of two studies the same path."""
    files_by_path: dict[Path, str] = {}
    for file, path in media_paths.items():
        if (other_file := files_by_path.setdefault(path, file)) != file:
            message = f"it could be {other_file} or {file}. Set media_root= to a directory that has both."
            yield ValidationIssue(str(path), "ambiguous media_root", message)


def _list_annotated_labels(study: Study, table_name: str) -> set[str]:
    """Return the labels in a table of `study`, and those that its `reviewed.csv` names."""
    return {*getattr(study, table_name)["label"], *get_reviewed_intervals(study)["label"]} - {""}


def _expand_blank_labels(reviewed: pd.DataFrame, labels: dict[str, set[str]]) -> pd.DataFrame:
    """Return `reviewed` with a row for each of `labels`, which are by table, in place of a blank label."""
    has_label = reviewed["label"].ne("")
    rows = [(label, table_name) for table_name in labels for label in sorted(labels[table_name])]
    label_table = pd.DataFrame(rows, columns=["label", IMPLIED_BY_COLUMN])
    expanded = reviewed[~has_label].drop(columns="label").merge(label_table, how="cross")
    return pd.concat([reviewed[has_label], expanded])


def _concatenate_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of all `tables`. Columns that differ only in case or spacing become one."""
    spellings: dict[str, str] = {}
    renamed_tables = [
        table.rename(columns=lambda name: spellings.setdefault(normalize_column_name(name), name))
        for table in tables
    ]
    return pd.concat(renamed_tables, ignore_index=True)


def _merge_recordings(
    rows: pd.DataFrame, studies: Sequence[Study], roots: Sequence[Path], issues: list[ValidationIssue]
) -> pd.DataFrame:
    """Return one of `rows` per file, with `STUDY_COLUMN`. Append an issue for each conflict to `issues`."""
    rows = rows.mask(rows.eq(""))
    recordings_by_file = rows.groupby("file", sort=False)
    value_counts = recordings_by_file.nunique()
    location = " and ".join(str(root / "recordings.csv") for root in roots)
    for file, counts in value_counts[value_counts.gt(1).any(axis=1)].iterrows():
        message = f"{file} has different values of {format_values(counts.index[counts > 1])}. Use the same."
        issues.append(ValidationIssue(location, "conflicting metadata", message))
    recordings = recordings_by_file.first()

    names_by_file = defaultdict(list)
    for study, name in zip(studies, _get_study_names(roots), strict=True):
        for file in study.files:
            names_by_file[file].append(name)
    names = pd.Series({file: "+".join(sorted(names)) for file, names in names_by_file.items()}, dtype=object)
    column = next((name for name in recordings if normalize_column_name(name) == STUDY_COLUMN), STUDY_COLUMN)
    recordings[column] = recordings[column].fillna(names) if column in recordings else names
    return recordings.reset_index()


def _get_study_names(roots: Sequence[Path]) -> list[str]:
    """Return the directories' names, with as many parent directories as it takes to tell them apart."""
    for depth in range(1, max(len(root.parts) for root in roots)):
        names = ["/".join(root.parts[-depth:]) for root in roots]
        if len(set(names)) == len(names):
            return names
    return [root.as_posix() for root in roots]


def _merge_info(studies: Sequence[Study]) -> dict[str, Any]:
    info = {key: value for study in studies for key, value in study.info.items() if key != "prediction"}
    if SOURCES_KEY in info:
        info[SOURCES_KEY] = sorted({entry for study in studies for entry in study.info.get(SOURCES_KEY, ())})
    return info


def _describe_unknown_labels(
    root: Path, labels: dict[str, set[str]], all_labels: dict[str, set[str]]
) -> Iterator[ValidationIssue]:
    for table_name in LABELLED_TABLES:
        if unknown_labels := sorted(all_labels[table_name] - labels[table_name]):
            message = (
                f"it has no {table_name} labelled {format_values(unknown_labels)}, so those are unknown in "
                "it. If they were looked for, name them in the label column of its reviewed.csv."
            )
            if table_name == "boxes" and labels[table_name]:
                message += " A detector trains only on images in which all of data.classes are known."
            yield ValidationIssue(str(root), "unannotated class", message, is_fatal=False)


def _check_label_spellings(studies: Sequence[Study], roots: Sequence[Path]) -> Iterator[ValidationIssue]:
    roots_by_label = {
        label: root
        for study, root in zip(studies, roots, strict=True)
        for label in {*study.events["label"], *study.boxes["label"]}
    }
    for labels in find_near_duplicates(roots_by_label):
        locations = dict.fromkeys(str(roots_by_label[label]) for label in labels)
        if len(locations) > 1:
            message = f"the labels {format_values(labels)} differ only by case or spacing. Use one spelling."
            yield ValidationIssue(" and ".join(locations), "similar labels", message)


def _check_shared_recordings(studies: Sequence[Study], roots: Sequence[Path]) -> Iterator[ValidationIssue]:
    """Two studies may list one recording, unless its classes or its track ids could be confused."""
    for (study_a, root_a), (study_b, root_b) in combinations(zip(studies, roots, strict=True), 2):
        shared_files = set(study_a.files) & set(study_b.files)
        shared_labels = _list_annotated_labels(study_a, "events") & _list_annotated_labels(study_b, "events")
        both_have_boxes = not study_a.boxes.empty and not study_b.boxes.empty
        if shared_files and (shared_labels or both_have_boxes):
            message = (
                f"both annotate {format_values(sorted(shared_files))}, with the same classes or with boxes. "
                "Keep each recording in one recordings.csv."
            )
            yield ValidationIssue(f"{root_a} and {root_b}", "listed twice", message)
