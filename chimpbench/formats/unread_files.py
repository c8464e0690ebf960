"""Accounting for the files of an annotation directory that are not read as annotations."""

from contextlib import suppress
from pathlib import Path

from chimpbench.errors import ValidationIssue
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.recording_index import AmbiguousNameError
from chimpbench.formats.records import AnnotatedRecording, UnknownInterval
from chimpbench.formats.source import Source

# No reader opens these, but they usually hold annotations.
CONTAINER_SUFFIXES = frozenset(
    ".xlsb .numbers .rds .rdata .parquet .zip .gz .tgz .tar .bz2 .xz .7z .rar".split()
)


def report_unsupported_file(import_state: ImportState, path: Path) -> None:
    """Count a file whose suffix no reader accepts."""
    suffix = path.suffix.lower()
    if suffix not in CONTAINER_SUFFIXES:
        import_state.diagnostics.other_files.append(path)
        return
    message = f"not read, as {suffix} files cannot be read. Unpack it, or save it as .csv or .xlsx"
    if import_state.options.reviewed == "all":
        message += ". Otherwise move it away: reviewed=all would turn any annotations in it into negatives."
        import_state.diagnostics.issues.append(
            ValidationIssue(str(path), "files that cannot be read", message)
        )
    else:
        import_state.diagnostics.add_warning(message, path)


def exclude_from_negatives(source: Source, *names: str) -> None:
    """Keep `reviewed=all` from applying to recordings whose annotations were not read."""
    for name in names:
        with suppress(AmbiguousNameError):
            if recording := source.find_recording(name, still=None):
                get_excluded_recordings(source.import_state).add(recording)


def mark_excluded_as_unknown(import_state: ImportState) -> None:
    """Apply `exclude_from_negatives`, once it is known which recordings another file reviews."""
    if import_state.options.reviewed == "all":
        for recording in get_excluded_recordings(import_state):
            if not recording.reviewed_intervals:
                recording.unknown_intervals.add(UnknownInterval())


def get_excluded_recordings(import_state: ImportState) -> set[AnnotatedRecording]:
    """Return the mutable set of recordings to which `reviewed=all` does not apply."""
    return import_state.reader_state.setdefault("excluded_recordings", set())
