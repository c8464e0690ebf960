"""Staging of output files, and their move into the output directory without overwriting anything."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chimpbench.errors import InputError


@contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory inside `output_directory`, and remove it on exit.

    An `output_directory` created by this call is removed too, if it is still empty.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"out={output_directory} is a file. Name a directory.")
    did_exist = output_directory.exists()
    output_directory.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(prefix=".partial-", dir=output_directory))
    try:
        yield staging_directory
    except UnicodeEncodeError as error:
        text = error.object[max(0, error.start - 40) : error.end + 40]
        raise InputError(f"{text!a} is not valid Unicode. Correct that name or label.") from None
    finally:
        shutil.rmtree(staging_directory)
        if not did_exist:
            with suppress(OSError):
                output_directory.rmdir()


def reject_different_files(
    staging_directory: Path, output_directory: Path, existing_paths: Iterable[Path], hint: str
) -> None:
    """Raise `InputError` if publishing the staged files would change or outdate an existing file.

    Args:
        staging_directory: The directory that contains the new files.
        output_directory: The destination. Identical files may exist, so an interrupted run can be repeated.
        existing_paths: Files that would be mistaken for part of this output. Any not staged is a conflict.
        hint: The last sentence of the error message.
    """
    moves = _plan_moves(staging_directory, output_directory)
    changed_paths = [
        target
        for target, path in moves.items()
        if target.exists() and not filecmp.cmp(target, path, shallow=False)
    ]
    stale_paths = [path for path in existing_paths if path.exists() and path not in moves]
    if conflicts := [*changed_paths, *stale_paths]:
        raise InputError(f"{conflicts[0]} exists, and is not what this command would write. {hint}")


def publish_files(
    staging_directory: Path, output_directory: Path, existing_paths: Iterable[Path], hint: str
) -> list[Path]:
    """Move the staged files into place and return their paths. See `reject_different_files` for arguments."""
    reject_different_files(staging_directory, output_directory, existing_paths, hint)
    moves = _plan_moves(staging_directory, output_directory)
    for target, path in moves.items():
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    return list(moves)


def _plan_moves(staging_directory: Path, output_directory: Path) -> dict[Path, Path]:
    """Return each staged file, keyed by its target path in `output_directory`."""
    return {
        output_directory / path.relative_to(staging_directory): path
        for path in sorted(staging_directory.rglob("*"))
        if path.is_file()
    }
