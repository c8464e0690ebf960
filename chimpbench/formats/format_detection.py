"""Discovery of annotation files, and detection of their formats."""

import re
from collections.abc import Sequence
from pathlib import Path

from chimpbench.errors import InputError
from chimpbench.formats.document import get_format_suffix
from chimpbench.formats.import_state import ImportState, find_input_files
from chimpbench.formats.recordings import class_directories
from chimpbench.formats.registry import READERS
from chimpbench.formats.source import Source
from chimpbench.formats.unread_files import (
    exclude_from_negatives,
    report_unsupported_file,
)
from chimpbench.study.tables import INFO_FILE

# Files that often accompany annotations. They are read only if they are recognised.
_AUXILIARY_FILE_STEM = re.compile(
    r"readme.*|licen[cs]e.*|classes|labels|config|train|val|valid|test|skipped", re.IGNORECASE
)
_MAX_EMPTY_FILE_BYTES = 64
READABLE_SUFFIXES = frozenset(suffix for reader in READERS.values() for suffix in reader.SUFFIXES)


def has_class_directories(import_state: ImportState) -> bool:
    """Return whether the annotation directory may be detected as a directory per class."""
    options = import_state.options
    if options.format or options.proposals:
        return False
    return class_directories.recognises(Source(options.annotations, import_state))


def find_sidecar_files(import_state: ImportState, paths: Sequence[Path]) -> list[Path]:
    """Return those of `paths` that are named after a media file."""
    if not paths:
        return []
    media_paths = [*import_state.media_among_annotations, *(Path(item.file) for item in import_state.media)]
    names = {name.casefold() for path in media_paths for name in (path.stem, path.name)}
    return [
        path
        for path in paths
        if any(name.casefold() in names for name in Source(path, import_state).candidate_names)
    ]


def report_table_without_times(source: Source) -> None:
    """Report a table that is not read, because other files have times or boxes. It is often metadata."""
    if source.options.annotations.is_file() or source.find_recording(source.candidate_names[1], still=None):
        raise InputError(f"{source.path} line 1: {_describe_unrecognised_file(source)}")
    source.add_warning("not read, as no time column was recognised. See start_column= and metadata=")
    exclude_from_negatives(source, *source.candidate_names)


def find_annotation_files(import_state: ImportState) -> list[Path]:
    """Return the files that a reader may accept, and report the others."""
    options = import_state.options
    if options.annotations.is_file():
        return [options.annotations]
    readers = [READERS[options.format]] if options.format else READERS.values()
    suffixes = frozenset(suffix for reader in readers for suffix in reader.SUFFIXES)
    paths = find_input_files(options.annotations, None, options.output_directory)
    # A study's tables would be detected as annotations, and its reviewed intervals imported as events.
    study_directories = {
        path.parent for path in paths if path.name == INFO_FILE and path.with_name("recordings.csv").exists()
    }
    for directory in sorted(study_directories):
        import_state.diagnostics.add_warning("not read, as it is a study already", directory)
    other_inputs = {options.metadata, *(recording.media_properties.path for recording in import_state.media)}
    paths = [path for path in paths if path.parent not in study_directories and path not in other_inputs]
    for path in paths:
        if get_format_suffix(path) not in suffixes:
            _report_other_suffix(import_state, path)
    paths = [path for path in paths if get_format_suffix(path) in suffixes]
    if not paths and study_directories:
        raise InputError(
            f"{min(study_directories)} is a study already. To import its events, name its events.csv."
        )
    if not paths and not has_class_directories(import_state):
        raise InputError(
            f"{options.annotations}: there is no file here that ends in {', '.join(sorted(suffixes))}."
        )
    return paths


def _report_other_suffix(import_state: ImportState, path: Path) -> None:
    if _AUXILIARY_FILE_STEM.fullmatch(path.stem) and get_format_suffix(path) in READABLE_SUFFIXES:
        import_state.diagnostics.other_files.append(path)
    elif get_format_suffix(path) in READABLE_SUFFIXES:
        _report_unread_file(Source(path, import_state))
    else:
        report_unsupported_file(import_state, path)


def _report_unread_file(source: Source) -> None:
    expected = f"the format {source.options.format}" if source.options.format else "a known format"
    source.add_warning(f"not read, as it is not in {expected}")
    exclude_from_negatives(source, *source.candidate_names)


def is_empty_text(source: Source) -> bool:
    """Return whether `source` is an empty text file that stands for a true negative."""
    if source.suffix != ".txt" or source.path.stat().st_size > _MAX_EMPTY_FILE_BYTES:
        return False
    if READERS["raven"].recognises(source):
        return False
    requested_format = source.options.format
    is_auxiliary = source.options.annotations.is_dir() and _AUXILIARY_FILE_STEM.fullmatch(source.path.stem)
    if source.text.strip() or is_auxiliary:
        return False
    return not requested_format or hasattr(READERS[requested_format], "MAY_BE_EMPTY")


def detect_format(source: Source) -> str | None:
    """Return the name of the file's format, or None after reporting that it is not an annotation file."""
    requested_format = source.options.format
    is_single_file = source.options.annotations.is_file()
    if requested_format and is_single_file:
        return requested_format
    is_auxiliary = not is_single_file and _AUXILIARY_FILE_STEM.fullmatch(source.path.stem)
    names = [name for name, reader in READERS.items() if source.suffix in reader.SUFFIXES]
    if requested_format not in (None, "recording_table") and "recording_table" in names:
        names.remove("recording_table")  # it also matches tables that only the requested format can read
    names.sort(key=lambda name: name != requested_format)
    try:
        with source.translate_parser_errors(requested_format or "a known format"):
            detected_format = next((name for name in names if READERS[name].recognises(source)), None)
    except InputError:
        if not is_auxiliary:
            raise
        detected_format = None
    if detected_format and requested_format in (None, detected_format):
        return detected_format
    if requested_format and not detected_format and not is_auxiliary:
        return requested_format
    if not detected_format and (
        is_single_file or (not is_auxiliary and source.find_recording(source.candidate_names[1], still=None))
    ):
        raise InputError(f"{source.path} line 1: {_describe_unrecognised_file(source)}")
    if is_auxiliary:
        source.diagnostics.other_files.append(source.path)
    else:
        _report_unread_file(source)
    return None


def _describe_unrecognised_file(source: Source) -> str:
    if source.suffix not in READERS["table"].SUFFIXES:
        return f"the format is not recognised. Name it with format=, one of {', '.join(sorted(READERS))}."
    if not source.first_lines.strip():
        return "the file is empty."
    text = source.first_lines if source.workbook else source.text
    first_line = text.lstrip().splitlines()[0]
    return (
        f"the format is not recognised. It starts {first_line[:200]!r}. If it is a table, "
        "name its columns with start_column= and end_column=, or only with file_column= if its rows label "
        "whole recordings. Otherwise give format=."
    )
