"""Locked, atomic updates of several files in one directory.

A writer fills a staging directory, commits it with one rename, and then moves its files to the target.
After a crash, the next reader or writer discards an uncommitted update and completes a committed one.
"""

import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from chimpbench.console import log_info, log_warning
from chimpbench.errors import InputError
from chimpbench.files import flush_file, hash_whole_file, read_json, write_json

LOCK_FILE = ".update.lock"
STAGING_DIRECTORY = ".update-staging"
COMMITTED_DIRECTORY = ".update-committed"
MANIFEST_FILE = ".manifest.json"
POLL_SECONDS = 0.05

ResultT = TypeVar("ResultT")
# The inode, size and modification time of each file, by name.
Signature = dict[str, tuple[int, int, int]]


@contextmanager
def update_directory(root: Path, owned_names: Collection[str] = ()) -> Iterator[Path]:
    """Lock `root` and yield a staging directory, whose files are committed to `root` when the block succeeds.

    Other writers wait, so the block can read `root` and write a modified copy.

    Args:
        root: The directory to update. It is created if necessary.
        owned_names: Lower-case names of files in `root` that are deleted unless the block writes them.
    """
    if root.exists() and not root.is_dir():
        raise InputError(f"out={root} is a file. Name a directory.")
    root.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / LOCK_FILE)
    try:
        acquired_lock = lock.acquire(timeout=1)
    except Timeout:
        log_info(f"Waiting for another process that is updating {root}.")
        acquired_lock = lock.acquire()
    with acquired_lock:
        _recover_update(root)
        staging_directory = root / STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
            removed_names = _commit_update(root, owned_names)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        _apply_update(root, removed_names)


def read_consistently(root: Path, names: Collection[str], read: Callable[[], ResultT]) -> ResultT:
    """Return `read()`, repeated if an update replaces any of the files `names` (lower-case) meanwhile.

    Readers take no lock, so they work in read-only directories and never delay a writer.
    """
    while True:
        complete_update(root)
        signature = read_signature(root, names)
        try:
            result = read()
        except (InputError, FileNotFoundError):
            if is_unchanged(root, names, signature):
                raise
        else:
            if is_unchanged(root, names, signature):
                return result


def complete_update(root: Path) -> None:
    """Wait for a committed update of `root` to be applied, or apply it if its writer was killed."""
    while (root / COMMITTED_DIRECTORY).exists():
        try:
            with FileLock(root / LOCK_FILE).acquire(blocking=False):
                _recover_update(root)
        except Timeout:
            time.sleep(POLL_SECONDS)
        except OSError as error:
            raise InputError(
                f"{root}: an interrupted update cannot be completed ({error.strerror}). "
                "Make the directory writable, and close programs that have its tables open."
            ) from None


def read_signature(root: Path, names: Collection[str]) -> Signature:
    """Return a value that changes when any of the files `names` (lower-case) in `root` changes."""
    signature = {}
    for name in _list_names(root):
        if name.lower() in names:
            with suppress(FileNotFoundError):
                stat = (root / name).stat()
                signature[name] = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
    return signature


def is_unchanged(root: Path, names: Collection[str], signature: Signature) -> bool:
    """Return whether no update is being applied, and `read_signature` still gives `signature`."""
    return not (root / COMMITTED_DIRECTORY).exists() and read_signature(root, names) == signature


def _commit_update(root: Path, owned_names: Collection[str]) -> list[str]:
    """Make the staged update durable, and return the names of the files that it deletes."""
    staging_directory = root / STAGING_DIRECTORY
    staged_names = {path.name for path in staging_directory.iterdir() if path.is_file()}
    existing_names = {name for name in _list_names(root) if (root / name).is_file()}
    removed_names = sorted(name for name in existing_names - staged_names if name.lower() in owned_names)
    hashes = {name: hash_whole_file(root / name) for name in (*existing_names & staged_names, *removed_names)}
    write_json(staging_directory / MANIFEST_FILE, {"removed": removed_names, "previous_hashes": hashes})
    for name in (*staged_names, MANIFEST_FILE):
        flush_file(staging_directory / name)
    staging_directory.replace(root / COMMITTED_DIRECTORY)
    return removed_names


def _recover_update(root: Path) -> None:
    """Apply a killed writer's committed update. A table that a user has edited since is kept as a backup."""
    committed_directory = root / COMMITTED_DIRECTORY
    if not committed_directory.exists():
        return
    manifest_path = committed_directory / MANIFEST_FILE
    if not manifest_path.exists():  # it is deleted after all the other files have been moved
        shutil.rmtree(committed_directory)
        return
    manifest = read_json(manifest_path)
    existing_names = _list_names(root)
    for name, previous_hash in manifest["previous_hashes"].items():
        is_pending = name in manifest["removed"] or (committed_directory / name).exists()
        if (
            is_pending
            and name in existing_names
            and (new_hash := hash_whole_file(root / name)) != previous_hash
        ):
            backup_path = (root / name).replace(root / f"{name}.edited-{new_hash[-8:]}")
            log_warning(
                f"{root / name} was edited after an interrupted update. That version is now {backup_path}."
            )
    _apply_update(root, manifest["removed"])


def _apply_update(root: Path, removed_names: Collection[str]) -> None:
    """Move the committed files into `root`. Every step can be repeated after a kill."""
    committed_directory = root / COMMITTED_DIRECTORY
    # Exact names: on a case-insensitive file system, a removed `Events.csv` also opens the new `events.csv`.
    for name in _list_names(root).intersection(removed_names):
        (root / name).unlink()
    paths = [path for path in committed_directory.rglob("*") if path.is_file() and path.name != MANIFEST_FILE]
    # `recordings.csv` identifies a directory as a study, so it comes last.
    for path in sorted(paths, key=lambda path: (path.name == "recordings.csv", path)):
        target = root / path.relative_to(committed_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    shutil.rmtree(committed_directory)


def _list_names(root: Path) -> set[str]:
    return {path.name for path in root.iterdir()} if root.is_dir() else set()
