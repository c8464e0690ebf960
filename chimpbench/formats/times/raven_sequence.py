"""Inference of the file sequence of a Raven table that has no `File Offset (s)`.

Raven counts time from the start of the first open file, but names only the files that have selections.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from chimpbench.errors import InputError
from chimpbench.formats.file_sequence import DRIFT_TOLERANCE_SECONDS, FileSequence
from chimpbench.formats.records import AnnotatedRecording
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import AnnotationTable

OFFSET_HINT = "In Raven, add the measurement File Offset (s) and save the table again."


class _FileTime(NamedTuple):
    """A time in seconds from the start of the sequence, and the recording that the row on `line` names."""

    time: float
    line: int
    recording: AnnotatedRecording


def infer_sequence(
    source: Source,
    table: AnnotationTable,
    time_columns: tuple[str, str],
    file_columns: tuple[str, str | None],
) -> FileSequence:
    """Return the named files in order. Raise unless the times fit them and no file can be missing.

    Args:
        source: The annotation file.
        table: One of its tables.
        time_columns: The begin and end time.
        file_columns: The begin file, and the end file if there is one.
    """
    source.sheet = table.name
    file_times = []
    lines = table.sheet.cells.index.tolist()
    for line, row in zip(lines, table.iter_values(times=time_columns), strict=True):
        source.location = line
        for time_column, file_column in zip(time_columns, file_columns, strict=True):
            if row[file_column] and not math.isnan(row[time_column]):
                recording = source.resolve_recording(row[file_column])
                file_times.append(_FileTime(row[time_column], line, recording))
    file_times.sort(key=lambda file_time: (file_time.time, file_time.line))
    names = filter(None, dict.fromkeys(table.texts[file_columns[0]]))
    timed_recordings = list(dict.fromkeys(file_time.recording for file_time in file_times))
    if len(timed_recordings) > 1:
        _check_selection_numbers(table, file_columns[0])
    if timed_recordings:
        _check_file_times(source, timed_recordings, file_times)
    recordings = dict.fromkeys([*timed_recordings, *map(source.resolve_recording, names)])
    return FileSequence(source, list(recordings))


def _check_selection_numbers(table: AnnotationTable, file_column: str) -> None:
    """Raise InputError if a selection number repeats: concatenated tables have different time origins."""
    if (selection_column := table.find_column("Selection")) is None:
        return
    files: dict[str, str] = {}
    for selection, file in zip(table.texts[selection_column], table.texts[file_column], strict=True):
        if selection and file and files.setdefault(selection, file) != file:
            raise InputError(
                f"{table.location}: selection {selection} is in both {files[selection]} and {file}, so "
                "several tables were joined. If the times count from the start of each file, copy the begin "
                "times to a column named File Offset (s). Otherwise import the tables separately."
            )


def _check_file_times(
    source: Source, recordings: Sequence[AnnotatedRecording], file_times: Sequence[_FileTime]
) -> None:
    """Raise InputError if a time is outside its recording, or a file could be missing before the last."""
    start_times = {recordings[0]: 0.0}
    durations = []
    for recording, next_recording in pairwise(recordings):
        if not (duration := recording.media_properties.duration):
            raise InputError(
                f"{source.path}: the times are cumulative across files, and the duration of {recording.file} "
                f"is unknown. {OFFSET_HINT} Or give media= with every file, or duration=."
            )
        durations.append((duration, recording))
        start_times[next_recording] = start_times[recording] + duration
    if len(recordings) > 1:
        for time, line, recording in file_times:
            source.location = line
            max_offset = (recording.media_properties.duration or math.inf) + DRIFT_TOLERANCE_SECONDS
            if not -DRIFT_TOLERANCE_SECONDS <= time - start_times[recording] <= max_offset:
                raise InputError(
                    f"{source}: {time:g} s is not in {recording.file} if only the files named here were "
                    f"open. {OFFSET_HINT}"
                )
    last_recording = recordings[-1]
    time, source.location, _ = next(item for item in file_times if item.recording is last_recording)
    # The maximum duration of a file without selections that could precede the last recording.
    max_missing_seconds = time - start_times[last_recording] + DRIFT_TOLERANCE_SECONDS
    stem = re.escape(PurePosixPath(last_recording.file).stem)
    if len(recordings) == 1 and re.search(rf"(?<![^\W_]){stem}(?![^\W_])", source.name, re.IGNORECASE):
        return  # Raven names a table after the first file of its sequence
    for duration, candidate in [*durations, *_get_directory_durations(source, last_recording)]:
        can_precede = len(recordings) > 1 or candidate.file < last_recording.file
        if candidate is not last_recording and can_precede and duration <= max_missing_seconds:
            raise InputError(
                f"{source}: the position of {time:g} s in {last_recording.file} is ambiguous, because a "
                f"file as short as {candidate.file} ({duration:g} s) could have been open without any "
                f"selection. {OFFSET_HINT}"
            )


def _get_directory_durations(
    source: Source, recording: AnnotatedRecording
) -> list[tuple[float, AnnotatedRecording]]:
    """Return the duration of each recording in the directory of `recording`."""
    state = source.import_state.reader_state
    if "raven" not in state:
        state["raven"] = defaultdict(list)
        for candidate in source.import_state.media:
            if not candidate.media_properties.is_still and (duration := candidate.media_properties.duration):
                state["raven"][PurePosixPath(candidate.file).parent].append((duration, candidate))
    return state["raven"][PurePosixPath(recording.file).parent]
