"""Reading the timestamps and path fields of the recordings that `predict` scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.media_properties import MediaProperties
from chimpbench.formats.metadata import read_recording_metadata
from chimpbench.formats.path_pattern import apply_path_pattern
from chimpbench.formats.records import AnnotatedRecording

Row = dict[str, str]


class MetadataOptions(NamedTuple):
    """The config keys of the same names, which `read_recording_metadata` describes."""

    path_pattern: str | None = None
    timezone: str | None = None
    recorder_timezone: str | None = None


def complete_rows(
    rows: Mapping[str, Row],
    paths: Mapping[str, Path],
    user_cells: Mapping[str, Row],
    unchanged_rows: Mapping[str, Row],
    options: MetadataOptions,
) -> dict[str, Row]:
    """Return each row with `recorded_at`, `year` and the `path_pattern` fields, as `import` reads them.

    Every mapping is by file. The results have no `file` and no blank cell.

    Args:
        rows: The recordings' cells in the input.
        paths: Their paths.
        user_cells: What the user typed into an earlier prediction, which takes precedence.
        unchanged_rows: Earlier results that still hold, so that those recordings need not be opened.
        options: How the metadata is read.
    """
    new_files = [file for file in rows if file not in unchanged_rows]
    if not new_files:
        return dict(unchanged_rows)
    # A pattern that matches no recording is an error, so it is tried on the unchanged ones too.
    path_fields = _match_pattern(paths, options.path_pattern) if options.path_pattern else {}
    new_rows = {
        paths[file]: rows[file] | path_fields.get(file, {}) | user_cells.get(file, {}) for file in new_files
    }
    metadata = read_recording_metadata(
        list(new_rows), None, options.timezone, options.recorder_timezone, new_rows
    )
    completed_rows = dict(unchanged_rows)
    for file in new_files:
        row = new_rows[paths[file]] | metadata[paths[file]]
        completed_rows[file] = {name: text for name, text in row.items() if text and name != "file"}
    return completed_rows


def _match_pattern(paths: Mapping[str, Path], pattern: str) -> dict[str, Row]:
    recordings = [AnnotatedRecording(file, MediaProperties(file, path)) for file, path in paths.items()]
    diagnostics = Diagnostics()
    apply_path_pattern(diagnostics, recordings, pattern)
    diagnostics.print_summary()
    return {recording.file: recording.metadata for recording in recordings}
