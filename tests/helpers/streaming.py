"""Limits under which a table of a few dozen rows is read as one of millions would be."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from chimpbench.study import csv_blocks, table_store, tables


@contextmanager
def use_small_blocks(character_count: int = 1000, row_count: int = 30) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(csv_blocks, "BLOCK_CHARACTERS", character_count)
        monkeypatch.setattr(csv_blocks, "MIN_ARROW_CHARACTERS", 1)
        monkeypatch.setattr(table_store, "BATCH_ROWS", row_count)
        monkeypatch.setattr(tables, "MAX_LOADED_BYTES", 0)
        yield
