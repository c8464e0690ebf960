"""Finding a study's recordings after they have moved, and explaining why some are missing."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from chimpbench.console import log_info, log_warning
from chimpbench.errors import MEDIA_ROOT_HINT, InputError

MAX_SAMPLED_FILE_COUNT = 200


def find_existing_path(directory: Path, file: str) -> Path:
    """Return `directory / file`, trying both Unicode normal forms because macOS stores names in NFD."""
    if file.isascii():
        return directory / file
    variants = [file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file)]
    paths = [directory / variant for variant in dict.fromkeys(variants)]
    return next(filter(os.path.exists, paths), paths[0])


def find_moved_media(root: Path, files: Iterable[str], media_root: Path | None) -> dict[str, Path]:
    """Return the path under `media_root` of each of `files` that has moved there.

    `media_root` replaces one leading directory of the listed paths, the same for all of them. Files are never
    searched for by name, because cameras reuse names. A file that is inside the study's directory `root`, or
    is only at its listed path, has not moved.
    """
    if media_root is None:
        return {}
    if not media_root.is_dir():
        raise InputError(f"media_root={media_root}: no such directory. Connect its drive, or correct it.")
    # A study that has moved takes its relative paths along, so they no longer share a prefix with the rest.
    groups: dict[bool, dict[str, str]] = defaultdict(dict)
    missing_files = set()
    for file in files:
        listed_path = posixpath.normpath(posixpath.join(root.absolute().as_posix(), file))
        if not os.path.exists(find_existing_path(root, file)):  # noqa: PTH110 - Path.exists raises for EIO
            missing_files.add(file)
        elif Path(listed_path).is_relative_to(root.absolute()):
            continue
        groups[Path(file).is_absolute()][file] = listed_path
    moved_paths = {}
    for listed_paths in groups.values():
        missing_paths = [path for file, path in listed_paths.items() if file in missing_files]
        prefix = _find_moved_prefix(sorted(missing_paths or listed_paths.values()), media_root)
        if prefix is None:
            continue
        if Path(prefix) != media_root:
            log_info(f"Reading the recordings of {prefix} from {media_root}.")
        for file, listed_path in listed_paths.items():
            if listed_path.startswith(prefix):
                path = find_existing_path(media_root, listed_path.removeprefix(prefix))
                if file in missing_files or path.exists():
                    moved_paths[file] = path
    if missing_files and not moved_paths:
        log_warning(f"media_root={media_root} has none of the recordings, such as {min(missing_files)}.")
    return moved_paths


def _find_moved_prefix(paths: Sequence[str], media_root: Path) -> str | None:
    """Return the directory, with a final slash, that contains all `paths` and that `media_root` mirrors best.

    Of equally good ones it is the outermost, for which the longest suffixes match.
    """
    common_prefix = os.path.commonprefix(list(paths))  # noqa: RUF071 - it is cut at slashes below
    prefixes = [
        common_prefix[: index + 1] for index, character in enumerate(common_prefix) if character == "/"
    ]
    # Only a few of the files may have been sent, so a sample without any of them decides nothing.
    for sample in (paths[:: 1 + len(paths) // MAX_SAMPLED_FILE_COUNT], paths):
        counts = [
            sum(find_existing_path(media_root, path.removeprefix(prefix)).is_file() for path in sample)
            for prefix in prefixes
        ]
        if any(counts):
            return prefixes[counts.index(max(counts))]
    return None


def find_absent_directory(path: Path) -> Path | None:
    """Return the outermost parent of the missing file `path` that is missing or empty, as a mount point is.

    None means that the file's directory is there, with other files in it.
    """
    absent_directory = None
    for directory in path.parents:
        try:
            with os.scandir(directory) as entries:
                if next(entries, None) is not None:
                    break
        except OSError:
            pass
        absent_directory = directory
    return absent_directory


def describe_absent_directory(directory: Path, paths: Collection[Path]) -> str:
    """Return the message for the recordings at `paths`, which are all under the absent `directory`."""
    state = "is empty" if os.path.isdir(directory) else "is missing"  # noqa: PTH112 - is_dir raises for EIO
    return (
        f"{directory} {state}, with {len(paths):,} of the recordings, such as {min(paths)}. "
        f"Connect its drive. {MEDIA_ROOT_HINT}"
    )


def check_media_exists(paths: Collection[Path]) -> None:
    """Raise InputError if every one of `paths` is missing, and log a warning if some are."""
    missing_paths = [path for path in paths if not os.path.isfile(path)]  # noqa: PTH113 - as above
    if not missing_paths:
        return
    if directory := find_absent_directory(missing_paths[0]):
        message = describe_absent_directory(
            directory, [path for path in missing_paths if path.is_relative_to(directory)]
        )
    else:
        message = (
            f"{len(missing_paths):,} of {len(paths):,} recordings are missing, such as {missing_paths[0]}. "
            f"{MEDIA_ROOT_HINT}"
        )
    if len(missing_paths) == len(paths):
        raise InputError(message)
    log_warning(message)
