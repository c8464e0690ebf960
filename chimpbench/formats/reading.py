"""Dispatch of the annotation files to their formats' readers."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from chimpbench.console import track_progress
from chimpbench.errors import InputError, TableError, ValidationIssue
from chimpbench.formats.boxes import yolo
from chimpbench.formats.document import get_format_suffix
from chimpbench.formats.export_manifest import apply_manifest
from chimpbench.formats.format_detection import (
    READABLE_SUFFIXES,
    detect_format,
    find_annotation_files,
    find_sidecar_files,
    has_class_directories,
    is_empty_text,
    report_table_without_times,
)
from chimpbench.formats.import_state import ImportState, find_input_files
from chimpbench.formats.recordings.labelling import mark_unreviewed_labels
from chimpbench.formats.registry import READERS, RECORDING_FORMATS
from chimpbench.formats.source import Source
from chimpbench.formats.times.boris_observations import validate_selection
from chimpbench.formats.unread_files import (
    mark_excluded_as_unknown,
)
from chimpbench.media.container import MEDIA_SUFFIXES


def read_annotations(import_state: ImportState) -> None:
    """Read every annotation file into `import_state`. Raise one `TableError` with the issues of all files."""
    options = import_state.options
    if options.proposals and options.format in RECORDING_FORMATS:
        raise InputError(f"format={options.format}: the clips of proposals need annotations with times.")
    if options.format == "class_directories":
        _read_class_directories(import_state)
    else:
        _read_files(import_state)
    if import_state.diagnostics.issues:
        raise TableError(import_state.diagnostics.issues)
    if not import_state.formats:
        raise InputError(f"{options.annotations}: no file here is in a format that can be read. Try format=.")
    validate_selection(import_state)
    mark_excluded_as_unknown(import_state)
    mark_unreviewed_labels(import_state)
    _remove_imported_media_from_other_files(import_state)


def _read_files(import_state: ImportState) -> None:
    """Read the files with times or boxes or, if there are none, the labels of whole recordings."""
    empty_paths = []
    table_paths = []
    paths = find_annotation_files(import_state)
    for path in track_progress(paths, "Reading annotations"):
        with _open_source(path, import_state) as source:
            if is_empty_text(source):
                empty_paths.append(path)
            elif (format_name := detect_format(source)) == "recording_table":
                table_paths.append(path)
            elif format_name:
                _read_source(source, format_name)
    may_label_recordings = not (
        import_state.formats
        or import_state.diagnostics.issues
        or import_state.options.proposals
        or find_sidecar_files(import_state, empty_paths)
    )
    for path in table_paths:
        with _open_source(path, import_state) as source:
            if may_label_recordings:
                _read_source(source, "recording_table")
            else:
                report_table_without_times(source)
    if may_label_recordings and (table_paths or _try_read_class_directories(import_state)):
        import_state.diagnostics.other_files += empty_paths
    else:
        _read_empty_files(import_state, empty_paths)


def _try_read_class_directories(import_state: ImportState) -> bool:
    """Read class directories, and return whether there are any. Raise if unread files may be annotations."""
    if not has_class_directories(import_state):
        return False
    options = import_state.options
    paths = find_input_files(options.annotations, None, options.output_directory)
    paths = [path for path in paths if path.suffix.lower() not in MEDIA_SUFFIXES and path != options.metadata]
    data_paths = [path for path in paths if get_format_suffix(path) in READABLE_SUFFIXES - {".txt"}]
    if unread_paths := find_sidecar_files(import_state, paths) or data_paths:
        raise InputError(
            f"{unread_paths[0]} may hold annotations, but its format is not recognised. Give it as "
            f"annotations= for details. If the subdirectories of {options.annotations} are the classes, give "
            "format=class_directories."
        )
    _read_class_directories(import_state)
    return True


def _read_class_directories(import_state: ImportState) -> None:
    with _open_source(import_state.options.annotations, import_state) as source:
        _read_source(source, "class_directories")


def _remove_imported_media_from_other_files(import_state: ImportState) -> None:
    if RECORDING_FORMATS.isdisjoint(import_state.formats):
        return
    diagnostics = import_state.diagnostics
    diagnostics.other_files = [
        path for path in diagnostics.other_files if path.suffix.lower() not in MEDIA_SUFFIXES
    ]


def _read_empty_files(import_state: ImportState, empty_paths: Sequence[Path]) -> None:
    # An empty file is a true negative. Its format is the most common one that allows empty files.
    formats = (
        name for name, _ in import_state.formats.most_common() if hasattr(READERS[name], "MAY_BE_EMPTY")
    )
    empty_file_format = import_state.options.format or next(formats, None)
    for path in empty_paths:
        with _open_source(path, import_state) as source:
            format_name = empty_file_format or ("yolo" if yolo.has_class_names(source) else "audacity")
            _read_source(source, format_name)


@contextmanager
def _open_source(path: Path, import_state: ImportState) -> Iterator[Source]:
    """Open `path` as a `Source`. Record an `InputError` as an issue, so that the other files are read too."""
    try:
        with closing(Source(path, import_state)) as source:
            yield source
    except InputError as error:
        location, colon, message = str(error).partition(": ")
        if not (colon and Path(location).is_absolute()):
            location = str(source)
            message = str(error)
        if "text's encoding" in message:
            message += " Or name the encoding, as in encoding=windows-1252."
        import_state.diagnostics.issues.append(
            ValidationIssue(location, "files that cannot be read", message)
        )


def _read_source(source: Source, format_name: str) -> None:
    source.import_state.formats[format_name] += 1
    with source.translate_parser_errors(format_name):
        READERS[format_name].read(source)
    source.location = ""
    apply_manifest(source, format_name)
