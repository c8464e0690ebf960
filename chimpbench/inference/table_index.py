"""Where each recording's rows are in a prediction's tables, so that a rerun copies them without decoding."""

import json
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from chimpbench.files import read_json_object, write_text
from chimpbench.study.csv_lines import format_csv_line

INDEX_FILE = ".tables.json"


class IndexEntry(NamedTuple):
    """What was decoded from one recording's scores.

    Attributes:
        key: A digest of its score files and its start timestamp.
        path: The value of `file` in its rows.
        ranges: By table, the byte offset, length and CRC-32 of its rows. A table with none is omitted.
        counts: By label, the fields of its `ClassCounts`.
        tracks: Its `RecordingPredictions.track_rows`.
    """

    key: str
    path: str
    ranges: dict[str, list[int]]
    counts: dict[str, list[float]]
    tracks: list[list[object]]


@dataclass
class TableIndex:
    """The entries by score file, for tables whose columns and decoder have the digest `settings`."""

    settings: str
    entries: dict[str, IndexEntry] = field(default_factory=dict)

    @classmethod
    def load(cls, directory: Path, settings: str) -> "TableIndex":
        """Return the index in `directory`; an empty one if it is missing, corrupt or for other settings."""
        values = read_json_object(directory / INDEX_FILE)
        if values.get("settings") != settings:
            return cls(settings)
        return cls(settings, {name: IndexEntry(*entry) for name, entry in values["entries"].items()})

    def save(self, directory: Path) -> None:
        write_text(directory / INDEX_FILE, json.dumps(vars(self)))


class PreviousRows:
    """Reads recordings' rows from the tables in `directory`, which stay open until `stack` closes."""

    def __init__(self, directory: Path, table_names: Iterable[str], stack: ExitStack) -> None:
        paths = filter(Path.is_file, (directory / name for name in table_names))
        self._files: dict[str, BinaryIO] = {path.name: stack.enter_context(path.open("rb")) for path in paths}

    def read_rows(self, entry: IndexEntry, path: str) -> dict[str, bytes] | None:
        """Return the lines of `entry` by table, with `path` as `file`; None if any are missing or edited."""
        lines_by_table = {}
        for name, (offset, length, checksum) in entry.ranges.items():
            if name not in self._files:
                return None
            self._files[name].seek(offset)
            lines = self._files[name].read(length)
            if zlib.crc32(lines) != checksum:
                return None
            lines_by_table[name] = lines if path == entry.path else _replace_file(lines, entry.path, path)
        return lines_by_table


def _replace_file(lines: bytes, old_path: str, new_path: str) -> bytes:
    """Replace the first cell of each of `lines`."""
    old_prefix, new_prefix = (b"\n" + format_csv_line([path, ""])[:-1] for path in (old_path, new_path))
    return (b"\n" + lines).replace(old_prefix, new_prefix)[1:]
