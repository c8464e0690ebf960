"""The media files of an observation in a BORIS export, in playback order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from chimpbench.formats.recording_index import remove_media_suffix, split_path
from chimpbench.formats.records import AnnotatedRecording
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import AnnotationTable, normalize_name, parse_decimal
from chimpbench.formats.times.boris_columns import MEDIA_FILE_NAMES

# Tolerance, per file, between the duration that BORIS stores and the decoded duration.
DURATION_TOLERANCE_SECONDS = 1.0


@dataclass
class Playlist:
    """The media that an export lists for one observation.

    Attributes:
        files: The first player's files, in order.
        durations: Their durations in seconds, or empty if the export does not give them all.
        other_files: The files of the other players.
    """

    files: list[str] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)

    def has_file(self, name: str) -> bool:
        """Return whether `name` is listed. Only base names are compared: BORIS mixes path styles."""
        return get_base_name(name) in map(get_base_name, [*self.files, *self.other_files])


def get_base_name(path: str) -> str:
    """Return a path's last component, normalised and without a media suffix."""
    return remove_media_suffix("".join(split_path(path)[-1:]))


def read_playlist(table: AnnotationTable, row: dict[Any, Any] | None = None) -> Playlist:
    """Return the media in the `Source` cell of `row`, or else in the lines above the header."""
    source_cell = row[table.find_column("Source")] if row else ""
    players: list[tuple[str, str]] = []
    if "player #" in source_cell:
        _, *fields = re.split(r"[|;, ]*player #(\d+): ?", source_cell)
        for player, names in zip(fields[::2], fields[1::2], strict=True):
            players += [(player, name.strip()) for name in re.split(r"[;|]", names)]
    else:
        for cells in table.preamble:
            if len(cells) > 1 and (title := normalize_name(cells[0])).startswith("player"):
                players.append((title.removeprefix("player"), cells[1]))
    files = [name for player, name in players if name and player == "1"]
    other_files = [name for player, name in players if name and player != "1"]
    durations = _read_durations(table, row)[: len(files)] if row else []
    is_complete = len(durations) == len(files) and all(duration > 0 for duration in durations)
    return Playlist(files, durations if is_complete else [], other_files)


def check_inferred_order(
    source: Source, table: AnnotationTable, row: dict[Any, Any], recordings: Sequence[AnnotatedRecording]
) -> bool:
    """Return whether times can be mapped to `recordings`, the files that an observation's rows name.

    Rows name only the files that have events, but their times are cumulative over all files that were played.
    """
    durations = _read_durations(table, row)
    declared_total = parse_decimal(row[table.find_column("Total length")] or "0") or sum(durations)
    media_infos = [recording.media_properties.media_info for recording in recordings]
    measured_durations = [media_info.duration if media_info else None for media_info in media_infos]
    if len(recordings) == 1 and declared_total > 0 and not recordings[0].media_properties.duration:
        recordings[0].media_properties.declared_duration = declared_total
    if len(durations) > len(recordings):
        mismatch = f"it played {len(durations)} files, but its rows name {len(recordings)}"
    elif declared_total > 0 and all(measured_durations):
        measured_total = sum(filter(None, measured_durations))
        if abs(measured_total - declared_total) <= DURATION_TOLERANCE_SECONDS * len(recordings):
            return True
        if len(recordings) == 1 and declared_total < measured_total:
            return True  # the total is too short to include a preceding file
        mismatch = (
            f"it lasts {declared_total:g} s, but the files that its rows name last {measured_total:g} s"
        )
    else:
        if not durations and table.find_column(*MEDIA_FILE_NAMES):
            source.add_warning(
                "the export names only files with events, so it was assumed that no other file was played"
            )
        return True
    source.report_invalid_row(
        "incomplete file sequence",
        f"the observation's times cannot be mapped to files: {mismatch}. "
        "A file without events may be missing. Import the .boris project, which lists every file.",
    )
    return False


def _read_durations(table: AnnotationTable, row: dict[Any, Any]) -> list[float]:
    """Return the durations in seconds of the first player's files."""
    text = row[table.find_column("Media duration (s)")].partition("|")[0]
    return [parse_decimal(value) for value in re.split(r";|, ", text) if value.strip()]
