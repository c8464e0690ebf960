"""Reading and writing `run.json`."""

from pathlib import Path
from typing import Any

from chimpbench.errors import InputError
from chimpbench.files import flush_file, read_json_object, write_json

FORMAT_VERSION = 1
RECORD_FILE = "run.json"
RECORD_BACKUP_FILE = ".run.json.backup"


def read_record(directory: Path) -> dict[str, Any]:
    """Return a directory's `run.json`, or its backup if it is corrupt; `{}` if neither is a run record."""
    path = directory / RECORD_FILE
    if not path.is_file():
        return {}
    for candidate in (path, directory / RECORD_BACKUP_FILE):
        record = read_json_object(candidate)
        if not {"format_version", "command", "identity"} <= set(record):
            continue
        if record["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {record['format_version']}. Upgrade chimpbench to open it."
            )
        return record
    return {}


def write_record(directory: Path, record: dict[str, Any]) -> None:
    """Write `run.json` and its backup. The settings in them cannot be recomputed from the results."""
    for name in (RECORD_BACKUP_FILE, RECORD_FILE):
        write_json(directory / name, record)
        flush_file(directory / name)
