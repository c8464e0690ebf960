"""Opening many recordings in parallel, with one report of all failures."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from joblib import Parallel, delayed

from chimpbench.console import log_warning, track_progress
from chimpbench.errors import MediaError, TableError, ValidationIssue, format_values
from chimpbench.media.audio import NoAudioStreamError

ReaderT = TypeVar("ReaderT")


class NoVideoStreamError(MediaError):
    """The recording has no video stream."""


def map_in_threads(function: Callable[[str], Any], files: Sequence[str]) -> Iterator[Any]:
    """Yield `function(file)` for each of `files` in order, using one thread per core."""
    return Parallel(-1, prefer="threads", return_as="generator")(map(delayed(function), files))


def open_recordings(
    files: Sequence[str],
    open_file: Callable[[str], ReaderT],
    map_files: Callable[[Callable[[str], Any], Sequence[str]], Iterator[Any]] = map_in_threads,
    description: str = "Decoding",
) -> dict[str, ReaderT]:
    """Return `open_file(file)` by file, called through `map_files`, with `description` on its progress bar.

    Recordings that lack the audio or video stream are skipped with a warning.

    Raises:
        TableError: With one issue for each unreadable recording.
    """

    def try_open(file: str) -> ReaderT | MediaError:
        try:
            return open_file(file)
        except MediaError as error:
            return error

    readers = {}
    missing_stream_errors = {}
    issues = []
    results = map_files(try_open, files)
    for result, file in zip(track_progress(results, description, len(files)), files, strict=True):
        if isinstance(result, NoAudioStreamError | NoVideoStreamError):
            missing_stream_errors[file] = result
        elif isinstance(result, MediaError):
            issues.append(
                ValidationIssue(file, "unreadable file", f"{result}. Replace it, or delete its row.")
            )
        else:
            readers[file] = result
    if issues:
        raise TableError(issues)
    if missing_stream_errors:
        reason = next(iter(missing_stream_errors.values()))
        log_warning(f"Left out, as each {reason}: {format_values(missing_stream_errors)}.")
    return readers
