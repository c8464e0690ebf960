"""Finding, identifying, reading and writing files, the same way for media and annotations."""

import errno
import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import webencodings

from chimpbench.errors import InputError, MediaError

MAX_TEXT_BYTES = 2**30
SYSTEM_DIRECTORIES = {"$recycle.bin", "system volume information", "__macosx", "@eadir", "lost+found"}
SAMPLED_BLOCKS = 32
SAMPLED_BLOCK_BYTES = 2**17
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


def find_files(root: Path, suffixes: Collection[str] | None) -> list[Path]:
    """Return the sorted files under `root` that have one of the lower-case `suffixes`, in any letter case.

    Hidden files (such as macOS's `._a.WAV`), system directories and Office lock files are omitted. Links to
    directories are followed, each directory once. With `suffixes=None`, every suffix matches.
    """

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot list this directory ({error.strerror}).")

    matches = []
    visited = set()
    for directory, subdirectories, names in os.walk(root, onerror=raise_input_error, followlinks=True):
        real_path = Path(directory).resolve()
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        visible = (name for name in subdirectories if not name.startswith("."))
        subdirectories[:] = sorted(name for name in visible if name.lower() not in SYSTEM_DIRECTORIES)
        paths = (Path(directory, name) for name in names if not name.startswith((".", "~$")))
        matches += [path for path in paths if suffixes is None or path.suffix.lower() in suffixes]
    return sorted(matches)


def get_file_signature(path: Path) -> tuple[str, int, int]:
    """Return the real path, size and modification time, which change when a file is edited or replaced."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def compute_content_digest(path: Path) -> str:
    """Return `size:hash`, which copies share. Above 4 MB, only evenly spaced blocks are hashed."""
    size = path.stat().st_size
    step = max(SAMPLED_BLOCK_BYTES, size // SAMPLED_BLOCKS)
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, step):
            file.seek(offset)
            hasher.update(file.read(SAMPLED_BLOCK_BYTES))
    return f"{size}:{hasher.hexdigest()[:24]}"


def hash_whole_file(path: Path) -> str:
    """Return `sha256:<hex>` of every byte. Unlike `compute_content_digest`, it changes with any edit."""
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def hash_unchanged_file(path: Path) -> str:
    """Return `hash_whole_file`, which is computed again only if the file's signature has changed."""
    return _hash_file_version(get_file_signature(path))


@cache
def _hash_file_version(signature: tuple[str, int, int]) -> str:
    return hash_whole_file(Path(signature[0]))


def hash_json(value: object) -> str:
    """Return a short, stable hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def sanitize_stem(path: Path) -> str:
    """Return the stem of `path`, safe to use in a file name on any system."""
    return re.sub(r"[^0-9A-Za-z_-]+", "_", path.stem)[:60]


def split_path(posix_path: str) -> tuple[str, ...]:
    """Return the components of a path without `.` and `..`, in Unicode form NFC, for suffix matching."""
    parts = unicodedata.normalize("NFC", posix_path).split("/")
    return tuple(part for part in parts if part not in ("..", ".")) or ("",)


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """Read a user's text file, in the encoding of its byte-order mark, or else in `encoding`."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 30} GB. Split it.")
    try:
        return webencodings.decode(path.read_bytes(), encoding, errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} line {line}: the text's encoding is not {error.encoding.upper()}. "
            "Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from None


def read_json(path: Path, encoding: str = "utf-8") -> Any:
    """Return the contents of a JSON file. Raises InputError if it is invalid."""
    try:
        return json.loads(read_text(path, encoding))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply.") from None


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file that chimpbench wrote, or `{}` if the file is missing or corrupt."""
    try:
        value = read_json(path) if path.is_file() else {}
    except InputError:
        return {}
    return value if isinstance(value, dict) else {}


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        message = f"{os.strerror(error.errno)}. Free some space, then run the command again. Could not write"
        raise OSError(error.errno, message, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def translate_read_errors(recording_path: Path) -> Iterator[None]:
    """Raise `MediaError` for an `OSError` from reading the recording, as when its drive is unplugged."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise
        if not os.path.isfile(recording_path):  # noqa: PTH113 - Path.is_file raises for an I/O error
            raise MediaError("no such file") from None
        is_failed_read = error.errno == errno.EIO and error.filename is None
        if not is_failed_read and str(error.filename) != str(recording_path):
            raise
        raise MediaError(f"cannot be read ({error.strerror})") from None


def flush_file(path: Path) -> None:
    """Flush a file to the storage device, so that it survives a power failure."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
