"""The metadata columns of `recordings.csv`. In order of precedence: metadata=, path_pattern=, file tags."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from chimpbench.console import track_progress
from chimpbench.errors import InputError, TableError
from chimpbench.formats.column_names import RECORDING_FILE_NAMES
from chimpbench.formats.columns import normalize_metadata, to_metadata_name
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.directory_sites import add_directory_sites
from chimpbench.formats.document import Document
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.media_properties import MediaProperties
from chimpbench.formats.path_pattern import apply_path_pattern
from chimpbench.formats.recording_index import AmbiguousNameError, RecordingIndex
from chimpbench.formats.records import AnnotatedRecording
from chimpbench.formats.spreadsheet import AnnotationTable, normalize_name, read_tables
from chimpbench.formats.start_time import StartTimeResolver, has_invalid_start_time
from chimpbench.formats.timestamps import parse_time
from chimpbench.media.wav_metadata import UNEXPANDED_ERROR, has_trigger_name


def read_recording_metadata(
    paths: Sequence[Path],
    path_pattern: str | None = None,
    timezone: str | None = None,
    recorder_timezone: str | None = None,
    known_metadata: Mapping[Path, Mapping[str, str]] | None = None,
) -> dict[Path, dict[str, str]]:
    """Return `recorded_at`, `year` and the `path_pattern` fields of each path, as `import` reads them.

    Only headers are read. A key is absent where its value is unknown. Warnings are printed.

    Args:
        paths: Media files. One that is missing or unreadable gets only the values in its path.
        path_pattern: A pattern for the end of each absolute path, such as `{site}/{year}/*`.
        timezone: The IANA time zone that `recorded_at` is expressed in.
        recorder_timezone: The time zone of times that state no UTC offset; by default `timezone`.
        known_metadata: The columns that each path has already, as in a study. A `recorded_at` among them
            that cannot be parsed is returned unchanged.
    """
    diagnostics = Diagnostics()
    resolver = StartTimeResolver(timezone, recorder_timezone, diagnostics)
    recordings = [
        AnnotatedRecording(path.as_posix(), MediaProperties(path.as_posix(), path.absolute()))
        for path in paths
    ]
    for path, recording in zip(paths, recordings, strict=True):
        recording.metadata = normalize_metadata(dict((known_metadata or {}).get(path, {})))
    if path_pattern:
        apply_path_pattern(diagnostics, recordings, path_pattern)
    for recording in track_progress(recordings, "Reading the recordings' timestamps"):
        if not has_invalid_start_time(recording):
            resolver.set_start_time(recording)
    diagnostics.print_summary()
    return {path: recording.metadata for path, recording in zip(paths, recordings, strict=True)}


def add_metadata(import_state: ImportState, recordings: Sequence[AnnotatedRecording]) -> None:
    """Fill in each recording's metadata, and set `status=failed` on those that cannot be read."""
    options = import_state.options
    resolver = StartTimeResolver(options.timezone, options.recorder_timezone, import_state.diagnostics)
    for recording in recordings:
        recording.metadata = normalize_metadata(recording.metadata)
    if options.path_pattern:
        apply_path_pattern(import_state.diagnostics, recordings, options.path_pattern)
    if options.metadata:
        _apply_metadata_table(import_state, recordings, options.metadata)
    media_directory = import_state.media_directory
    if media_directory and not (options.has_annotations or options.path_pattern):
        add_directory_sites(recordings, media_directory)
    for recording in track_progress(recordings, "Reading the recordings' headers"):
        resolver.set_start_time(recording)
        _add_media_properties(recording)
        media_info = recording.media_properties.media_info
        if media_info and media_info.duration and not options.has_annotations:
            recording.metadata["duration"] = str(round(media_info.duration, 6))


def _apply_metadata_table(
    import_state: ImportState, recordings: Sequence[AnnotatedRecording], path: Path
) -> None:
    """Add the metadata in the table at `path`, joined on the file or an existing column such as `camera`."""
    existing_columns = {normalize_name(name): name for recording in recordings for name in recording.metadata}
    key_names = {*map(normalize_name, RECORDING_FILE_NAMES), *existing_columns}
    with closing(Document(path, import_state.options.encoding)) as document:
        tables = read_tables(
            document,
            [*RECORDING_FILE_NAMES, *existing_columns],
            lambda cells: sum(map(bool, cells)) > 1 and bool(key_names & set(map(normalize_name, cells))),
        )
    table_metadata: dict[AnnotatedRecording, dict[str, str]] = defaultdict(dict)
    for table in tables:
        if table.sheet.issues:
            raise TableError(table.sheet.issues)
        key_column = table.find_column(*RECORDING_FILE_NAMES) or next(
            column for column in table.columns if normalize_name(column) in existing_columns
        )
        metadata_column = existing_columns.get(normalize_name(key_column))
        for line, row, matches in _match_rows(import_state, recordings, table, key_column, metadata_column):
            if not matches:
                import_state.diagnostics.add_warning("this row matches no recording", f"{path} line {line}")
            values = normalize_metadata(
                {to_metadata_name(name): text for name, text in row.items() if name and name != key_column}
            )
            if "recorded_at" in values:
                parse_time(values["recorded_at"], f"{path} line {line}")
            for recording in matches:
                previous_values = table_metadata[recording]
                if any(previous_values.setdefault(name, text) != text for name, text in values.items()):
                    raise InputError(
                        f"{path} line {line}: this row conflicts with a previous row for {recording.file}."
                    )
    for recording in recordings:
        if recording not in table_metadata:
            import_state.diagnostics.add_warning(f"{path.name} has no row for it", recording.file)
        recording.metadata |= table_metadata.get(recording, {})


def _match_rows(
    import_state: ImportState,
    recordings: Sequence[AnnotatedRecording],
    table: AnnotationTable,
    key_column: str,
    metadata_column: str | None,
) -> list[tuple[int, dict[str, str], list[AnnotatedRecording]]]:
    """Return the line number, cells and matching recordings of each row of `table`.

    `key_column` is compared with the recordings' `metadata_column`, or with their paths if that is None.
    """
    recordings_by_value = defaultdict(list)
    for recording in recordings:
        recordings_by_value[recording.metadata.get(metadata_column or "", "").casefold()].append(recording)
    recording_index = RecordingIndex(recordings, import_state.media_directory)
    matched_rows = []
    for line, row in zip(table.sheet.cells.index, table.iter_values(), strict=True):
        key = row[key_column]
        matches = []
        if key and metadata_column is not None:
            matches = recordings_by_value[key.casefold()]
        elif key:
            try:
                match = recording_index.find_recording(key, table.sheet.path.parent)
            except AmbiguousNameError as error:
                raise InputError(f"{table.sheet.path} line {line}: {error}") from None
            matches = [match] if match else []
        matched_rows.append((line, row, matches))
    return matched_rows


def _add_media_properties(recording: AnnotatedRecording) -> None:
    metadata = recording.metadata
    media_properties = recording.media_properties
    if not media_properties.path and has_trigger_name(Path(recording.file)):
        media_properties.error = UNEXPANDED_ERROR
    if not media_properties.media_info and media_properties.error:
        metadata |= {"status": "failed", "error": media_properties.error}
    if not media_properties.path and media_properties.declared_size:
        width, height = media_properties.declared_size
        metadata |= {"width": str(width), "height": str(height)}
