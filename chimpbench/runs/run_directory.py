"""The `out` directory of a command: the same command continues in it, and no other overwrites it."""

import platform
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from chimpbench.config.constraints import to_absolute_path
from chimpbench.config.schemas import OutputConfig
from chimpbench.errors import InputError
from chimpbench.files import hash_json, hash_unchanged_file, hash_whole_file, read_json_object
from chimpbench.runs.identity import compute_run_identity
from chimpbench.runs.record import FORMAT_VERSION, RECORD_BACKUP_FILE, RECORD_FILE, read_record, write_record
from chimpbench.runs.table_hashes import move_table_to_backup, verify_tables
from chimpbench.study.transaction import complete_update, update_directory

# A directory with only these files holds no results, so a corrected command may reuse it.
METADATA_FILES = {RECORD_FILE, "config.yaml", "split.csv", "logs", "error.txt"}
LIBRARIES = ("chimpbench", "torch", "pytorch-lightning", "timm", "transformers", "av")
DEFAULT_PARENT = Path("runs")
STAGING_DIRECTORY = ".tables.partial"


class DirectoryLockedError(InputError):
    """Another process holds the lock of the directory."""


@dataclass
class RunDirectory:
    """A directory for the results of one command with one config.

    Attributes:
        identity: The config values that affect the results, and fingerprints of the data, by dotted key.
        model_files: By config key, the checkpoint or weight files that the command reads. Their
            fingerprints in `identity` are sampled, so `run.json` also holds a hash of every byte.
    """

    path: Path
    command: str
    identity: dict[str, Any]
    model_files: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    _is_locked: bool = field(default=False, init=False, compare=False)
    _accepted_hashes: dict[str, str] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def from_config(
        cls,
        config: OutputConfig,
        excluded_keys: Collection[str],
        fingerprints: Mapping[str, object],
        source: Path | Sequence[Path],
        model_files: Mapping[str, Sequence[Path]] | None = None,
    ) -> "RunDirectory":
        """Return the directory that `out` names, or the default one.

        Args:
            config: The command's config.
            excluded_keys: The keys and nodes that cannot change the results.
            fingerprints: Digests of the files that the command reads.
            source: The user's directories or file; see `resolve_output_directory`.
            model_files: See the attribute.
        """
        command = config.composed.command
        identity = compute_run_identity(config.composed, excluded_keys) | dict(fingerprints)
        path = resolve_output_directory(config.output_directory, command, identity, source)
        return cls(path, command, identity, model_files or {})

    @property
    def record(self) -> dict[str, Any]:
        """The contents of `run.json`, if it is this command's."""
        record = read_record(self.path)
        return (
            record if (record.get("command"), record.get("identity")) == (self.command, self.identity) else {}
        )

    def check_contents(self) -> None:
        """Raise InputError if the directory holds anything but earlier results of this command."""
        if self.path.is_file():
            raise InputError(f"out={self.path} is a file. Choose a directory.")
        file_names = {path.name for path in self.path.glob("[!.]*")}
        record = read_record(self.path)
        if not file_names or (record and file_names <= METADATA_FILES):
            return
        hint = "Choose another out=, or delete that directory."
        if self.record:
            self._check_model_hashes(hint)
            return
        if not record and RECORD_FILE in file_names and not read_json_object(self.path / RECORD_FILE):
            if file_names <= METADATA_FILES or self._is_identified_without_record():
                return
            raise InputError(
                f"{self.path / RECORD_FILE} is damaged and has no backup, so the settings of the results "
                f"beside it are unknown. Move {self.path} away to recompute them, or choose another out=."
            )
        if record.get("command") != self.command:
            raise InputError(
                f"{self.path} holds files that {self.command} did not write. Choose another out=."
            )
        previous = record["identity"]
        changed = [
            key for key in {**previous, **self.identity} if previous.get(key) != self.identity.get(key)
        ]
        changes = [
            f"{key.removeprefix('fingerprint.')} has changed"
            if key.startswith("fingerprint.")
            else f"{key} was {previous.get(key)}, not {self.identity.get(key)}"
            for key in changed[:5]
        ]
        raise InputError(f"{self.path} holds results of other settings or data: {'; '.join(changes)}. {hint}")

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Lock the directory, and repair what a kill left half written. Calls may be nested."""
        if self._is_locked:
            yield
            return
        self.check_contents()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise DirectoryLockedError(
                f"Another chimpbench is writing to {self.path}. Wait for it to finish."
            ) from None
        with lock:
            self._remove_partial_files()
            self._initialize_record()
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    @contextmanager
    def write_results(self, tables_directory: Path | None = None) -> Iterator[Path]:
        """Lock the directory, yield a staging directory, then move its files into `tables_directory`.

        Raises `InputError`, before and after the block, if a table from an earlier run was edited.

        Args:
            tables_directory: The subdirectory for tables that are only a part of the results. By default
                they go into the output directory itself, and the run is recorded as finished.
        """
        destination = tables_directory or self.path
        staging_directory = self.path / STAGING_DIRECTORY
        with self.lock_directory():
            verify_tables(destination, self.record, self._accepted_hashes)
            complete_update(destination)
            staging_directory.mkdir()
            try:
                yield staging_directory
                self._publish_files(staging_directory, destination)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
            if tables_directory is None:
                self.update_record(status="finished")

    def accept_edits(self, table_name: str, table_hash: str | None) -> None:
        """Let `write_results` replace the version of a table with this hash, whose edits have been merged."""
        if table_hash:
            self._accepted_hashes[table_name] = table_hash

    def record_table_hash(self, name: str) -> None:
        """Count the table `name` as unedited, after the command has changed it in place."""
        if name in (hashes := self.record.get("tables", {})):
            self.update_record(tables=hashes | {name: hash_whole_file(self.path / name)})

    def update_record(self, **entries: object) -> None:
        """Add `entries` to `run.json`."""
        header = {"format_version": FORMAT_VERSION, "command": self.command, "identity": self.identity}
        write_record(self.path, header | self.record | entries)

    def _publish_files(self, staging_directory: Path, destination: Path) -> None:
        new_hashes = {path.name: hash_whole_file(path) for path in staging_directory.glob("*.csv")}
        with update_directory(destination) as update_staging_directory:
            old_hashes = verify_tables(destination, self.record, self._accepted_hashes)
            for name in new_hashes.keys() - old_hashes.keys():
                move_table_to_backup(destination / name, new_hashes[name])
            # Until every table has moved, both of its versions count as unedited.
            self.update_record(tables=old_hashes, pending_tables=new_hashes)
            for path in list(staging_directory.iterdir()):
                path.replace(update_staging_directory / path.name)
        self.update_record(tables=new_hashes, pending_tables={})

    def _remove_partial_files(self) -> None:
        shutil.rmtree(self.path / STAGING_DIRECTORY, ignore_errors=True)
        for partial in self.path.rglob(".*.partial"):
            subdirectory = self.path / partial.relative_to(self.path).parts[0]
            if not (subdirectory / RECORD_FILE).exists():  # a sweep's run may still be running elsewhere
                partial.unlink()

    def _initialize_record(self) -> None:
        if not self.record:
            if not self._is_identified_without_record():
                shutil.rmtree(self.path / "logs", ignore_errors=True)
            self.update_record(status="waiting", versions=_get_library_versions())
        if self.record.get("model_hashes", {}) != (model_hashes := self._hash_model_files()):
            self.update_record(model_hashes=model_hashes)
        if read_json_object(self.path / RECORD_FILE) != read_json_object(self.path / RECORD_BACKUP_FILE):
            self.update_record()

    def _is_identified_without_record(self) -> bool:
        """Whether the directory is this command's: by its default name, or as a parent of runs."""
        if self.command in ("sweep", "demo"):
            return any(read_record(directory) for directory in self.path.glob("*/"))
        name = self.path.name
        return name.startswith(f"{self.command}-") and name.endswith(f"-{hash_json(self.identity)[:8]}")

    def _check_model_hashes(self, hint: str) -> None:
        recorded_hashes = self.record.get("model_hashes", {})
        for key, model_hash in self._hash_model_files().items():
            if recorded_hashes.get(key, model_hash) != model_hash:
                raise InputError(
                    f"{self.path} holds results of other settings or data: the {key} has changed. {hint}"
                )

    def _hash_model_files(self) -> dict[str, str]:
        return {
            key: hash_json(list(map(hash_unchanged_file, paths))) for key, paths in self.model_files.items()
        }


def resolve_output_directory(
    requested: Path | None, command: str, identity: Mapping[str, Any], source: Path | Sequence[Path]
) -> Path:
    """Return `requested`, or else a directory under `runs/` named after `source` and `identity`."""
    if requested is not None:
        return requested
    sources = [source] if isinstance(source, Path) else source
    path = to_absolute_path(DEFAULT_PARENT / f"{command}-{min(sources).stem}-{hash_json(identity)[:8]}")
    if parent := next(filter(path.is_relative_to, sources), None):
        raise InputError(f"The default output directory would be inside {parent}. Choose one with out=.")
    return path


@cache
def _get_library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
