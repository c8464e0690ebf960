"""A table that is too large to load, in a temporary Parquet file that is sorted by recording."""

import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from threading import Lock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chimpbench.study.csv_blocks import to_object_series

BATCH_ROWS = 2**17
# An unsorted table is partitioned this many batches at a time, so that it yields fewer, larger files.
BATCHES_PER_SORT_STEP = 4
# Column names are stripped, so no user's column can have these.
LINE_COLUMN = " line"
PARTITION_COLUMN = " partition"


class _ParquetFile:
    """Arrow tables with integer ids in `file`, as row groups of a file that the system deletes on exit."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        file = tempfile.TemporaryFile(prefix="chimpbench-")  # noqa: SIM115 - it is closed with this object
        weakref.finalize(self, file.close)
        tables = iter(tables)
        first_table = next(tables)
        self.schema = first_table.schema
        text_columns = [field.name for field in self.schema if field.type == pa.string()]
        with pq.ParquetWriter(
            file, self.schema, use_dictionary=text_columns, write_statistics=["file"]
        ) as writer:
            for table in filter(len, chain([first_table], tables)):
                writer.write_table(table, row_group_size=BATCH_ROWS)
        self._reader = pq.ParquetFile(file, pre_buffer=False)
        metadata = self._reader.metadata
        statistics = [
            metadata.row_group(index).column(0).statistics for index in range(metadata.num_row_groups)
        ]
        self.min_ids = np.array([entry.min for entry in statistics], int)
        self.max_ids = np.array([entry.max for entry in statistics], int)
        self._lock = Lock()
        self._last_read: tuple[object, pa.Table] = (None, first_table[:0])

    def read_row_group(self, index: int, columns: Sequence[str]) -> pa.Table:
        """Return a row group. The last one is cached, because consecutive recordings share it."""
        with self._lock:
            key, table = self._last_read
            if key != (index, columns):
                table = self._reader.read_row_group(index, columns, use_threads=False)
                self._last_read = ((index, columns), table)
        return table

    def read_ids(self, ids: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """Return the rows whose `file` is one of the sorted `ids`."""
        has_ids = ids.searchsorted(self.min_ids) < ids.searchsorted(self.max_ids, "right")
        tables = [self.schema.empty_table().select(columns)]
        for index in np.flatnonzero(has_ids).tolist():
            table = self.read_row_group(int(index), columns)
            tables.append(table.filter(pc.is_in(table["file"], pa.array(ids, pa.int32()))))
        return pa.concat_tables(tables)


@dataclass(frozen=True)
class TableStore:
    """The rows of a study's table, on disk. Selecting or renaming recordings copies no rows.

    Attributes:
        file_ids: The id in the Parquet file of each recording that has rows, in ascending order.
        row_counts: Int [ids].
    """

    parquet_file: _ParquetFile
    file_ids: Mapping[str, int]
    row_counts: np.ndarray
    columns: list[str]

    @classmethod
    def from_blocks(cls, blocks: Iterable[pd.DataFrame], files: Iterable[str]) -> "TableStore":
        """Store `blocks`, which have equal columns. Recordings are in the order of `files`, then the rest."""
        file_ids = {file: index for index, file in enumerate(dict.fromkeys(files))}
        row_counts = np.zeros(len(file_ids), int)

        def convert_block(block: pd.DataFrame) -> pa.Table:
            nonlocal row_counts
            codes, names = pd.factorize(block["file"])
            ids = np.array([file_ids.setdefault(name, len(file_ids)) for name in names], np.int32)[codes]
            row_counts = np.pad(row_counts, (0, len(file_ids) - len(row_counts)))
            row_counts += np.bincount(ids, minlength=len(file_ids))
            table = to_arrow_table(block.drop(columns="file"))
            table = table.add_column(0, "file", pa.array(ids))
            table = table.append_column(LINE_COLUMN, pa.array(block.index.to_numpy(np.int64)))
            return table.sort_by("file") if (np.diff(ids) < 0).any() else table

        parquet_file = _ParquetFile(map(convert_block, blocks))
        if (parquet_file.min_ids[1:] < parquet_file.max_ids[:-1]).any():
            parquet_file = _ParquetFile(_sort_by_file(parquet_file, row_counts))
        file_ids = {file: index for file, index in file_ids.items() if row_counts[index]}
        return cls(parquet_file, file_ids, row_counts, parquet_file.schema.names[:-1])

    def drop_column(self, name: str) -> "TableStore":
        return replace(self, columns=[column for column in self.columns if column != name])

    def select_files(self, files: Collection[str]) -> "TableStore":
        selected = sorted((self.file_ids[file], file) for file in set(files) if file in self.file_ids)
        return replace(self, file_ids={file: index for index, file in selected})

    def rename_files(self, names: Mapping[str, str]) -> "TableStore | None":
        """Return the store with `file` mapped by `names`, or None if two recordings would share a name."""
        file_ids = {names.get(file, file): index for file, index in self.file_ids.items()}
        return replace(self, file_ids=file_ids) if len(file_ids) == len(self.file_ids) else None

    def read_rows(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return `file` and `columns` (by default all) of every row, indexed and sorted by line number."""
        columns = list(dict.fromkeys(["file", *(self.columns if columns is None else columns)]))
        ids = np.array(list(self.file_ids.values()), int)
        table = self.parquet_file.read_ids(ids, [*columns, LINE_COLUMN])
        index = pd.Index(table[LINE_COLUMN].to_numpy())
        files = np.array(list(self.file_ids), object)[ids.searchsorted(table["file"].to_numpy())]
        values = {"file": pd.Series(files, index, dtype=object)}
        for name in columns[1:]:
            is_text = table[name].type == pa.string()
            values[name] = to_object_series(table[name], index) if is_text else table[name].to_numpy()
        return pd.DataFrame(values, index).sort_index()

    def split_batches(self) -> Iterator["TableStore"]:
        """Yield at least one store of consecutive recordings, each of about `BATCH_ROWS` rows."""
        files = np.array(list(self.file_ids), object)
        batch_indices = _assign_batches(self.row_counts[list(self.file_ids.values())])
        for batch_files in np.split(files, np.flatnonzero(np.diff(batch_indices)) + 1):
            yield self.select_files(batch_files)


def to_arrow_table(table: pd.DataFrame) -> pa.Table:
    """Return `table` without its index. Object columns become strings, and NaN becomes null."""
    return pa.table(
        {
            name: pa.array(column, pa.string() if column.dtype == object else None)
            for name, column in table.items()
        }
    )


def _assign_batches(row_counts: np.ndarray) -> np.ndarray:
    """Return the batch index of each recording. A batch ends with the recording that fills it."""
    return (row_counts.cumsum() - row_counts) // BATCH_ROWS


def _sort_by_file(parquet_file: _ParquetFile, row_counts: np.ndarray) -> Iterator[pa.Table]:
    """Yield the rows in order of `file`, by way of a temporary dataset with a partition for each batch."""
    import pyarrow.dataset as ds  # slow to import

    batch_indices = _assign_batches(row_counts)
    group_indices = range(len(parquet_file.min_ids))
    with tempfile.TemporaryDirectory(prefix="chimpbench-") as directory:
        for start in group_indices[::BATCHES_PER_SORT_STEP]:
            table = pa.concat_tables(
                parquet_file.read_row_group(index, parquet_file.schema.names)
                for index in group_indices[start : start + BATCHES_PER_SORT_STEP]
            )
            table = table.append_column(PARTITION_COLUMN, pa.array(batch_indices[table["file"].to_numpy()]))
            ds.write_dataset(
                table.sort_by("file"),
                directory,
                basename_template=f"{start}-{{i}}.arrow",
                format="ipc",
                partitioning=[PARTITION_COLUMN],
                existing_data_behavior="overwrite_or_ignore",
                max_partitions=len(row_counts),
                max_open_files=64,  # macOS allows a process 256
                use_threads=False,
            )
        for batch_index in np.unique(batch_indices[row_counts > 0]):
            yield ds.dataset(f"{directory}/{batch_index}", format="ipc").to_table().sort_by("file")
