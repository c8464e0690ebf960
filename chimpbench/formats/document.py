"""Lazy, cached parsing of one file, shared by all formats that inspect it."""

import gzip
import json
import zlib
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from chimpbench.errors import InputError
from chimpbench.files import MAX_TEXT_BYTES, read_json, read_text
from chimpbench.formats.workbook import WORKBOOK_SUFFIXES, Workbook
from chimpbench.formats.xml_parsing import read_xml

FIRST_LINES_MAX_CHARACTERS = 2**15
FIRST_LINE_COUNT = 200


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that selects the reader. BORIS can save its projects compressed."""
    return ".boris" if path.name.lower().endswith(".boris.gz") else path.suffix.lower()


class Document:
    """A text file or workbook, parsed on demand as text, JSON, XML or sheets."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        self.encoding = encoding
        self.suffix = get_format_suffix(path)

    @cached_property
    def text(self) -> str:
        text = read_text(self.path, self.encoding)
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise InputError(f"{self.path} line {line}: not text, or the text's encoding is not as expected.")
        return text

    @cached_property
    def json(self) -> Any:
        if self.path.suffix.lower() == ".gz":
            return _read_compressed_json(self.path)
        return read_json(self.path, self.encoding)

    @cached_property
    def xml(self) -> Element:
        return read_xml(self.path, self.encoding)

    @cached_property
    def workbook(self) -> Workbook | None:
        return Workbook(self.path) if self.suffix in WORKBOOK_SUFFIXES else None

    @cached_property
    def first_lines(self) -> str:
        """The first lines in lower case, for format detection. A workbook contributes every sheet."""
        if not self.workbook:
            return self.text[:FIRST_LINES_MAX_CHARACTERS].lower().replace("\r\n", "\n").replace("\r", "\n")
        lines = []
        for sheet_name in self.workbook.sheet_names:
            for _, cells in islice(self.workbook.iter_rows(sheet_name), FIRST_LINE_COUNT):
                lines.append("\t".join(cells))
        return "\n".join(lines).lower()

    def is_json_with(self, *keys: str) -> bool:
        """Return whether the file is a JSON object that has all of `keys`."""
        return (
            self.suffix == ".json" and isinstance(self.json, dict) and all(key in self.json for key in keys)
        )

    def require_format(self, is_match: bool, expected: str) -> None:
        """Raise `InputError` unless `is_match`. `expected` describes the format."""
        if not is_match:
            raise InputError(f"{self.path} line 1: this is not {expected}. Check the file, and format=.")

    def close(self) -> None:
        if workbook := self.__dict__.get("workbook"):
            workbook.close()


def _read_compressed_json(path: Path) -> Any:
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 30} GB when decompressed.")
        return json.loads(content)
    except (gzip.BadGzipFile, EOFError, zlib.error, json.JSONDecodeError) as error:
        raise InputError(f"{path}: not a complete gzip-compressed JSON file ({error}).") from None
