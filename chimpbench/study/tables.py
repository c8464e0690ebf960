"""A study's tables, and their loading and saving."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, TableError, ValidationIssue, format_values
from chimpbench.files import hash_json, read_json, write_json
from chimpbench.study.csv_io import normalize_column_name, write_csv_in_chunks
from chimpbench.study.media_locations import find_existing_path, find_moved_media
from chimpbench.study.table_reading import read_table
from chimpbench.study.table_schemas import SCHEMAS, get_header_columns, is_blank, normalize_table
from chimpbench.study.table_store import TableStore
from chimpbench.study.transaction import read_consistently, update_directory

FORMAT_VERSION = 1
INFO_FILE = "study.json"
# A larger `boxes.csv` stays on disk, in a `TableStore`.
MAX_LOADED_BYTES = 2**24
STUDY_FILES = frozenset({INFO_FILE, *(f"{name}.csv" for name in SCHEMAS)})


@dataclass
class Study:
    """Recordings and their annotations.

    Times, box coordinates and scores are float64 with NaN for blank, and `offscreen` is boolean. Every other
    column, including all of `recordings`, is str with "" for blank. A loaded table is indexed by line number.

    The rows of a large `boxes.csv` stay on disk until `boxes` is first used, which `get_tables` and
    `dataclasses.replace` also do. The other methods never need more than a batch of them in memory.

    Attributes:
        root: The directory against which relative `file` values are resolved.
        reviewed: None if there is no such table, which means that every recording was reviewed in full.
        info: The contents of `study.json`.
        ignore_regions: Boxes whose contents are unknown to a detector. None if there is no such table.
        member_roots: The directories of the studies that it combines; empty for a single study.
        media_paths: By file, the path of each recording that has moved; see `locate_media`.
    """

    root: Path
    recordings: pd.DataFrame
    events: pd.DataFrame = field(default_factory=pd.DataFrame)
    boxes: pd.DataFrame = field(default_factory=pd.DataFrame)
    reviewed: pd.DataFrame | None = None
    tracks: pd.DataFrame = field(default_factory=pd.DataFrame)
    info: dict[str, Any] = field(default_factory=dict)
    ignore_regions: pd.DataFrame | None = None
    member_roots: tuple[Path, ...] = ()
    media_paths: Mapping[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, table in self.get_tables().items():
            setattr(self, name, normalize_table(table, SCHEMAS[name]))
        self._box_store: TableStore | None = None
        self._box_summary: pd.DataFrame | None = None

    if not TYPE_CHECKING:  # or every misspelt attribute would pass

        def __getattr__(self, name: str) -> pd.DataFrame:
            if name != "boxes" or vars(self).get("_box_store") is None:
                raise AttributeError(f"'Study' object has no attribute {name!r}")
            self.boxes = normalize_table(self._box_store.read_rows(), SCHEMAS["boxes"])
            return self.boxes

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"boxes": self.boxes, "_box_store": None}

    @classmethod
    def load(
        cls, root: str | Path, tables: Collection[str] | None = None, media_root: str | Path | None = None
    ) -> "Study":
        """Read the study in `root`. Raise `TableError` with every invalid cell. See `read_study`."""
        study, issues = read_study(Path(root), tables)
        if issues:
            raise TableError(issues)
        study.locate_media(Path(media_root).absolute() if media_root else None)
        return study

    def save(self) -> None:
        """Replace the study in `root` with this one, as one locked and atomic update."""
        with update_directory(self.root, STUDY_FILES) as staging_directory:
            self.write_tables(staging_directory)

    def write_tables(self, directory: Path) -> None:
        """Write the tables and `study.json` to a staging directory."""
        write_info(directory, self.info)
        for name in self.table_names:
            write_table(self, name, directory)

    @property
    def table_names(self) -> list[str]:
        """The tables that are not None."""
        return [name for name in SCHEMAS if name == "boxes" or getattr(self, name) is not None]

    def get_tables(self, exclude: Collection[str] = ()) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in self.table_names if name not in exclude}

    def get_columns(self, name: str) -> list[str]:
        """Return the columns of the table `name`."""
        store = self._get_store(name)
        return store.columns if store else list(getattr(self, name))

    def iter_batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield the table `name` in one or more batches, each with all the rows of its recordings.

        A batch has `file` and `columns` (by default all), and its rows are in the table's order.
        """
        if store := self._get_store(name):
            yield from (batch.read_rows(columns) for batch in store.split_batches())
        else:
            table = getattr(self, name)
            yield table if columns is None else table[list(dict.fromkeys(["file", *columns]))]

    def iter_recordings(
        self, name: str, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield each recording that has rows in the table `name`, with them, in the order of `files`."""
        positions = {file: index for index, file in enumerate(dict.fromkeys(self.files))}
        for batch in self.iter_batches(name, columns):
            rows_by_file = batch.groupby("file", sort=False).indices
            for file in sorted(rows_by_file, key=lambda file: positions.get(file, len(positions))):
                yield file, batch.take(rows_by_file[file])

    def summarize_boxes(self) -> pd.DataFrame:
        """Return a row for each distinct `file`, `label` and `track` of `boxes`, indexed by its first line.

        `count` is the number of its boxes, and `timed_count` the number of those that have a time.
        """
        if self._get_store("boxes") is None:
            return _summarize_boxes(self.boxes)
        if self._box_summary is None:
            batches = self.iter_batches("boxes", ["label", "track", "time"])
            self._box_summary = pd.concat(map(_summarize_boxes, batches)).sort_index()
        return self._box_summary

    @property
    def roots(self) -> tuple[Path, ...]:
        """The directories that hold its tables."""
        return self.member_roots or (self.root,)

    @property
    def name(self) -> str:
        return "+".join(root.name for root in self.roots)

    def describe_table(self, name: str) -> str:
        """Return the path or paths of the table `name`, for a message."""
        return " or ".join(str(root / f"{name}.csv") for root in self.roots)

    @property
    def files(self) -> list[str]:
        return self.recordings["file"].tolist()

    @property
    def failed_files(self) -> set[str]:
        """The recordings that `import` or `predict` could not read."""
        rows = self.recordings.reindex(columns=["file", "status"], fill_value="")
        return {file for file, status in rows.itertuples(index=False) if status.lower() == "failed"}

    @property
    def classes(self) -> list[str]:
        """The behaviour labels, sorted."""
        return sorted(self.events["label"].unique())

    def path(self, file: str) -> Path:
        """Return the path of the recording `file`, which may not exist."""
        return self.media_paths.get(file) or find_existing_path(self.root, file)

    def locate_media(self, media_root: Path | None) -> None:
        """Make `path` find the recordings that have moved to `media_root`. The tables are unchanged."""
        self.media_paths = find_moved_media(self.root, self.files, media_root)

    def has_metadata(self, column: str) -> bool:
        """Return whether `recordings` has `column`, in any letter case."""
        return normalize_column_name(column) in map(normalize_column_name, self.recordings)

    def get_metadata(self, column: str) -> pd.Series:
        """Return `column` of `recordings`, matched in any letter case and indexed by file."""
        for name in self.recordings.columns:
            if normalize_column_name(name) == normalize_column_name(column):
                return self.recordings[name].set_axis(self.recordings["file"])
        raise InputError(
            f"{self.describe_table('recordings')} has no column {column!r}. "
            f"It has {format_values(self.recordings)}."
        )

    def select_files(self, files: Collection[str]) -> "Study":
        """Return a study with only the rows of `files`."""
        tables = {name: table[table["file"].isin(files)] for name, table in self._get_loaded_tables().items()}
        study = Study(
            self.root, **tables, info=self.info, member_roots=self.member_roots, media_paths=self.media_paths
        )
        store = self._get_store("boxes")
        return study.attach_boxes(store.select_files(files)) if store else study

    def replace_tables(self, **tables: pd.DataFrame | None) -> "Study":
        """Return a copy with other `tables`. Unlike `dataclasses.replace`, it does not load `boxes`."""
        all_tables: dict[str, Any] = self._get_loaded_tables() | tables
        study = Study(
            self.root,
            **all_tables,
            info=self.info,
            member_roots=self.member_roots,
            media_paths=self.media_paths,
        )
        store = self._get_store("boxes")
        return study.attach_boxes(store) if store and "boxes" not in tables else study

    def rename_files(self, names: Mapping[str, str]) -> "Study":
        """Return a copy in which `file` is mapped by `names` in every table. Other files keep their names."""
        store = self._get_store("boxes")
        store = store.rename_files(names) if store else None
        tables: dict[str, Any] = {
            name: table.assign(file=table["file"].map(lambda file: names.get(file, file)))
            for name, table in self.get_tables(exclude=["boxes"] if store else []).items()
        }
        study = Study(
            self.root, **tables, info=self.info, member_roots=self.member_roots, media_paths=self.media_paths
        )
        return study.attach_boxes(store) if store else study

    def resolve_paths(self) -> "Study":
        """Return a study in which each recording that exists is named by its absolute path."""
        study = self.rename_files(self.find_absolute_files())
        study.member_roots = ()
        return study

    def find_absolute_files(self) -> dict[str, str]:
        """Return the absolute path of each recording that exists, by file."""
        paths = {file: self.path(file) for file in self.files}
        return {file: path.absolute().as_posix() for file, path in paths.items() if path.exists()}

    def attach_boxes(self, store: TableStore) -> "Study":
        """Replace `boxes` with the rows of `store`, which stay on disk, and return this study."""
        vars(self).pop("boxes", None)
        self._box_store = store
        self._box_summary = None
        return self

    def compute_fingerprint(self) -> str:
        """Return a digest of the tables that is independent of row order and CSV dialect."""
        hashes = {name: sum(map(_hash_rows, self.iter_batches(name))) % 2**64 for name in self.table_names}
        return hash_json(hashes)

    def _get_store(self, name: str) -> TableStore | None:
        """Return the store of the table `name`, or None if the table is in memory."""
        return None if name in vars(self) else self._box_store

    def _get_loaded_tables(self) -> dict[str, Any]:
        return self.get_tables(exclude=["boxes"] if self._get_store("boxes") else [])


def _hash_rows(table: pd.DataFrame) -> int:
    return int(pd.util.hash_pandas_object(table[sorted(table)], index=False).to_numpy().sum())


def _summarize_boxes(boxes: pd.DataFrame) -> pd.DataFrame:
    keys = ["file", "label", "track"]
    group_ids = boxes.groupby(keys, sort=False).ngroup().to_numpy(int)
    first_rows = np.unique(group_ids, return_index=True)[1]
    timed_counts = np.bincount(group_ids[boxes["time"].notna()], minlength=len(first_rows))
    return boxes[keys].take(first_rows).assign(count=np.bincount(group_ids), timed_count=timed_counts)


def read_study(root: Path, tables: Collection[str] | None = None) -> tuple[Study, list[ValidationIssue]]:
    """Return a study of the valid rows in `root`, and an issue for each invalid row.

    Only `recordings` and `tables` (by default all) are read. The study is as if the others had no file.
    """
    names = [name for name in SCHEMAS if tables is None or name in ("recordings", *tables)]
    return read_consistently(root, STUDY_FILES, lambda: _read_tables(root, names))


def _read_tables(root: Path, names: Sequence[str]) -> tuple[Study, list[ValidationIssue]]:
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. A study is a directory that contains recordings.csv.")
    paths_by_name = {path.name.lower(): path for path in sorted(root.iterdir()) if path.is_file()}
    if "recordings.csv" not in paths_by_name:
        raise InputError(f"{root} has no recordings.csv. Write one with a 'file' column, or use `import`.")
    metadata = _read_metadata(root / INFO_FILE)
    tables: dict[str, Any] = {}
    issues = []
    for name in names:
        if path := paths_by_name.get(f"{name}.csv"):
            files = tables["recordings"]["file"].tolist() if "recordings" in tables else []
            is_large = name == "boxes" and path.stat().st_size > MAX_LOADED_BYTES
            consume = partial(TableStore.from_blocks, files=files) if is_large else pd.concat
            try:
                tables[name], table_issues = read_table(path, name, files, consume)
                issues += table_issues
            except InputError as error:
                location, _, message = str(error).partition(": ")
                issues.append(ValidationIssue(location, "unreadable table", message))
        elif workbook := paths_by_name.get(f"{name}.xlsx"):
            issues.append(
                ValidationIssue(str(workbook), "workbook", f"save it as {name}.csv, so that it is read.")
            )
    if "recordings" not in tables:
        raise TableError(issues)
    if isinstance(tables.get("boxes"), TableStore):
        store = tables.pop("boxes")
        return Study(root, **tables, info=metadata).attach_boxes(store), issues
    return Study(root, **tables, info=metadata), issues


def write_table(study: Study, name: str, directory: Path) -> None:
    """Write one table without its unused optional columns, unless it is optional, empty and new."""
    used_columns = set(get_header_columns(name))
    row_count = 0
    for batch in study.iter_batches(name, SCHEMAS[name].optional):
        used_columns.update(column for column in batch if not is_blank(batch[column]).all())
        row_count += len(batch)
    is_required = name in ("recordings", "events", "reviewed")
    if row_count or is_required or (study.root / f"{name}.csv").exists():
        blank_columns = set(SCHEMAS[name].optional) - used_columns
        columns = [column for column in study.get_columns(name) if column not in blank_columns]
        write_csv_in_chunks(directory / f"{name}.csv", columns, study.iter_batches(name))


def write_info(root: Path, metadata: dict[str, Any]) -> None:
    """Write `study.json`, with the format version."""
    write_json(root / INFO_FILE, metadata | {"format_version": FORMAT_VERSION})


def _read_metadata(path: Path) -> dict[str, Any]:
    metadata = read_json(path) if path.exists() else {}
    version = metadata.get("format_version", 1) if isinstance(metadata, dict) else None
    if not isinstance(version, int):
        raise InputError(f'{path}: expected a JSON object such as {{"format_version": {FORMAT_VERSION}}}.')
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: this study has format version {version}. Upgrade chimpbench to open it.")
    return metadata
