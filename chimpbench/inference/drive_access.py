"""Telling a recording that was deleted or is damaged from one whose drive is disconnected."""

import errno
import os
from itertools import islice
from pathlib import Path

from chimpbench.errors import InputError

PROBED_FILE_COUNT = 8
MISSING_FILE_ERROR = "no such file"
RECONNECT_HINT = (
    "If its drive was unplugged, connect it and run the same command again. Earlier results are kept."
)


def read_stat_signature(path: str | Path) -> tuple[int, ...] | None:
    """Return numbers that change when a file is edited or replaced, or None if it cannot be reached."""
    try:
        status = os.stat(path)  # noqa: PTH116 - `path` may be a string
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def get_file_size(path: Path) -> int:
    """Return the size in bytes, or 0 for a file that scoring will report as missing."""
    signature = read_stat_signature(path)
    return signature[0] if signature else 0


def is_offline(recording_path: Path) -> bool:
    """Return whether a recording's directory is gone, is empty like a mount point, or gives I/O errors."""
    directory = Path(os.path.realpath(recording_path)).parent
    try:
        with os.scandir(directory) as entries:
            visible_entries = (entry for entry in entries if not entry.name.startswith("."))
            first_entries = list(islice(visible_entries, PROBED_FILE_COUNT))
    except OSError as error:
        return not isinstance(error, PermissionError)
    # A single unreadable file may be damaged.
    return len(first_entries) != 1 and all(map(_has_io_error, first_entries))


def require_online(recording_path: Path) -> None:
    """Raise InputError, which stops a run, if the directory of a recording that failed is offline."""
    if is_offline(recording_path):
        raise InputError(f"{recording_path.parent} cannot be reached. {RECONNECT_HINT}") from None


def _has_io_error(entry: os.DirEntry[str]) -> bool:
    """A mount whose device is gone can still list its files from the kernel's cache."""
    try:
        if entry.is_file():
            with Path(entry).open("rb") as file:
                file.read(1)
    except OSError as error:
        return error.errno in (errno.EIO, errno.ENODEV, errno.ENXIO, errno.ESTALE, errno.ENOTCONN)
    return False
