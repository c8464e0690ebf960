"""The columns of a study's tables, and their types."""

import posixpath
from dataclasses import dataclass

import numpy as np
import pandas as pd

TIME_COLUMNS = ("start", "end", "time", "duration")
NUMERIC_COLUMNS = (*TIME_COLUMNS, "x1", "y1", "x2", "y2", "score")
BOOLEAN_COLUMNS = ("offscreen",)


@dataclass(frozen=True)
class TableSchema:
    """The columns of one table.

    Attributes:
        required: Columns that must be in the header and non-blank in every row.
        optional: Columns that are added blank if absent, so that code can rely on them.
        known: Metadata columns with a defined meaning, which are matched in any letter case but never added.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    known: tuple[str, ...] = ()


SCHEMAS = {
    "recordings": TableSchema(
        ("file",),
        known=("split", "year", "site", "recorded_at", "clock_offset", "status", "error", "duration"),
    ),
    "events": TableSchema(("file", "start", "end", "label"), ("track", "individual", "offscreen", "score")),
    "boxes": TableSchema(("file", "label", "x1", "y1", "x2", "y2"), ("time", "track", "score", "polygon")),
    "reviewed": TableSchema(("file",), ("start", "end", "label", "track", "source")),
    "tracks": TableSchema(("file", "track"), ("individual",), ("age", "sex")),
    "ignore_regions": TableSchema(("file", "x1", "y1", "x2", "y2"), ("label", "time", "kind", "score")),
}


def clean_path(file: str) -> str:
    """Return `file` normalized to forward slashes, without `./` components."""
    return posixpath.normpath(file.replace("\\", "/")) if file else file


def get_header_columns(name: str) -> tuple[str, ...]:
    """Return the columns that the header of the table `name` must have, even if they are blank."""
    required = SCHEMAS[name].required
    # Otherwise a misspelt `start` would make whole recordings count as reviewed.
    return (*required, "start", "end") if name == "reviewed" else required


def is_blank(column: pd.Series) -> pd.Series:
    """Return whether each cell of a normalized `column` would be written as blank or false."""
    if pd.api.types.is_bool_dtype(column):
        return ~column
    return column.isna() if pd.api.types.is_numeric_dtype(column) else column.eq("")


def normalize_table(table: pd.DataFrame, schema: TableSchema) -> pd.DataFrame:
    """Return `table` with all columns of `schema` first, converted to their types."""
    schema_columns = schema.required + schema.optional
    extra_columns = [column for column in table if column not in schema_columns]
    table = table.reindex(columns=[*schema_columns, *extra_columns])
    numeric_columns = [name for name in schema_columns if name in NUMERIC_COLUMNS]
    boolean_columns = [name for name in schema_columns if name in BOOLEAN_COLUMNS]
    # Assigning the columns one at a time takes quadratic time in their number.
    blocks = [
        table[numeric_columns].astype(np.float64),
        table[boolean_columns].eq(True),
        _to_text(table.drop(columns=numeric_columns + boolean_columns)),
    ]
    return pd.concat(blocks, axis=1)[table.columns]


def _to_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table as one block of `str` objects, with "" for missing values."""
    cells = table.to_numpy(object, copy=True)
    for index, values in enumerate(cells.T):
        if pd.api.types.infer_dtype(values, skipna=False) not in ("string", "empty"):
            cells[:, index] = table.iloc[:, index].astype(str).fillna("").to_numpy(object)
    return pd.DataFrame(cells, index=table.index, columns=table.columns, dtype=object)
