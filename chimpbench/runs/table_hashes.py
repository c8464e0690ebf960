"""Detecting users' edits to the tables that a command wrote, from the hashes in `run.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from chimpbench.console import log_warning
from chimpbench.errors import InputError
from chimpbench.files import SAMPLED_BLOCK_BYTES, SAMPLED_BLOCKS, compute_content_digest, hash_whole_file

BACKUP_DIRECTORY = "backups"


def verify_tables(
    directory: Path, record: Mapping[str, Any], accepted_hashes: Mapping[str, str]
) -> dict[str, str]:
    """Return the hash of each table that is certainly unedited. Raise `InputError` if one was edited.

    A table that has its hash in `accepted_hashes` counts as unedited.
    """
    published = record.get("tables", {})
    pending = record.get("pending_tables", {})
    verified = {}
    for name in published | pending:
        path = directory / name
        if not path.is_file() or path.stat().st_size == 0:  # an empty file holds no edit to lose
            continue
        table_hash = hash_whole_file(path)
        if table_hash in (published.get(name), pending.get(name), accepted_hashes.get(name)):
            verified[name] = table_hash
        elif compute_content_digest(path) != published.get(name):
            raise InputError(f"{path} was edited, and would be overwritten. Move it, or choose another out=.")
        # Older records hold a `compute_content_digest`, which covers every byte only of a small file.
        elif path.stat().st_size <= SAMPLED_BLOCKS * SAMPLED_BLOCK_BYTES:
            verified[name] = table_hash
    return verified


def move_table_to_backup(path: Path, replacement_hash: str) -> None:
    """Move a table that cannot be verified into `backups/`, unless its replacement is identical."""
    if not path.is_file() or path.stat().st_size == 0:
        return
    table_hash = hash_whole_file(path)
    if table_hash == replacement_hash:
        return
    backup_path = path.parent / BACKUP_DIRECTORY / f"{path.stem}-{table_hash[-8:]}{path.suffix}"
    backup_path.parent.mkdir(exist_ok=True)
    path.replace(backup_path)
    log_warning(
        f"run.json has no complete hash of {path}, so it may hold edits. It was moved to {backup_path}."
    )
