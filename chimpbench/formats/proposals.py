"""Mapping of annotations on the clips that `propose` wrote back to their source recordings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from chimpbench.errors import InputError
from chimpbench.files import read_json
from chimpbench.formats.conversion import to_boxes
from chimpbench.formats.coverage import SINGLE_FRAME_SECONDS
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.options import ImportOptions
from chimpbench.formats.provenance import get_table
from chimpbench.formats.records import AnnotatedRecording, Event, ReviewedInterval, UnknownInterval
from chimpbench.study.tables import INFO_FILE, Study

# Each timeline row of a new clip has one event with this label. The annotator deletes it from a finished row.
UNCHECKED = "unchecked"
# The timeline row for events that belong to no track.
NO_TRACK = "scene"
INFO_KEY = "proposals"


class CheckedInterval(NamedTuple):
    """An interval of a source recording that an annotator has checked. A blank label or track means all."""

    file: str
    start: float
    end: float
    label: str = ""
    track: str = ""


def find_proposals(*paths: Path | None) -> Path | None:
    """Return the first `propose` output directory that is one of `paths` or up to two levels above one."""
    for path in filter(None, paths):
        for directory in (path, *path.parents[:2]):
            info_path = directory / INFO_FILE
            if info_path.is_file() and INFO_KEY in read_json(info_path):
                return directory
    return None


def list_timeline_rows(clip: str, tracks: Sequence[str]) -> dict[str, str]:
    """Return the `tracks` that belong to `clip`, keyed by their row name in the clip's timeline."""
    prefix = f"{get_clip_name(clip)}/"
    return {track.removeprefix(prefix): track for track in tracks if track.startswith(prefix)}


def get_clip_name(file: str) -> str:
    """Return the part of the file name that a clip shares with its annotation files."""
    return Path(file).name.partition(".")[0]


def exclude_marks_from_label_filters(options: ImportOptions) -> ImportOptions:
    """Return `options` with label filters that keep `UNCHECKED`, because its absence means "reviewed"."""
    return replace(
        options,
        keep_labels=options.keep_labels and [*options.keep_labels, UNCHECKED],
        drop_labels=[label for label in options.drop_labels if label != UNCHECKED],
        rename_labels={old: new for old, new in options.rename_labels.items() if old != UNCHECKED},
    )


def map_to_source_recordings(
    clips: Sequence[AnnotatedRecording], proposals_directory: Path, import_state: ImportState
) -> tuple[list[AnnotatedRecording], list[CheckedInterval]]:
    """Return the recordings that have a changed clip, with its annotations, and the checked intervals."""
    study = Study.load(proposals_directory)
    proposals = {get_clip_name(row.clip): row for row in study.events.itertuples()}
    for clip in clips:
        if get_clip_name(clip.file) not in proposals:
            raise InputError(
                f"{clip.file} is not one of the clips in {proposals_directory}. Import it separately."
            )
    boxes_by_file = to_boxes(study.boxes, study.root)
    metadata = study.recordings.set_index("file").to_dict("index")
    sources: dict[str, AnnotatedRecording] = {}
    checked_intervals: list[CheckedInterval] = []
    for clip in clips:
        proposal = proposals[get_clip_name(clip.file)]
        tracks = list(dict.fromkeys(box.attributes["track"] for box in boxes_by_file[proposal.file]))
        tracks_by_row = list_timeline_rows(proposal.clip, tracks)
        events = []
        marked_rows = set()
        for event in clip.events:
            if event.label == UNCHECKED:
                marked_rows.add(event.attributes.get("track") or NO_TRACK)
            else:
                events.append(_to_source_event(event, proposal.start, tracks_by_row, clip.file))
        checked_tracks = [track for row, track in tracks_by_row.items() if row not in marked_rows]
        if not clip.reviewed_intervals or (marked_rows and not events and not checked_tracks):
            import_state.diagnostics.add_warning(
                f"this clip is still {UNCHECKED!r}, so it is not reviewed", proposal.clip
            )
            continue
        if proposal.file not in sources:
            sources[proposal.file] = import_state.create_recording(Path(proposal.file))
            sources[proposal.file].metadata = {
                key: value for key, value in metadata[proposal.file].items() if value
            }
        source = sources[proposal.file]
        clip_boxes = [
            box for box in boxes_by_file[proposal.file] if box.attributes["track"] in tracks_by_row.values()
        ]
        review = ReviewedInterval(proposal.start, proposal.end, source="proposal")
        source.events += events
        source.boxes += clip_boxes
        source.reviewed_intervals.append(review)
        for path in import_state.rows_by_path[clip]:
            import_state.rows_by_path[source].setdefault(path, []).extend([*events, *clip_boxes, review])
        source.unknown_intervals |= {
            UnknownInterval(label, proposal.start + start, min(proposal.end, proposal.start + end))
            for label, start, end in clip.unknown_intervals
        }
        whole_clip = CheckedInterval(source.file, proposal.start, proposal.end)
        if marked_rows:
            checked_intervals += _find_checked_parts(whole_clip, checked_tracks, events)
            message = f"a row that still has its {UNCHECKED!r} mark is reviewed only during its own events"
            import_state.diagnostics.add_warning(
                f"{message}. Delete the mark of each row that you have finished", proposal.clip
            )
        else:
            checked_intervals.append(whole_clip)
        if clip.boxes:
            import_state.diagnostics.add_warning(
                "boxes that were drawn on a clip are not imported", proposal.clip
            )
    if not sources:
        raise InputError(
            f"Every clip is still {UNCHECKED!r}. Label what happens, and delete each finished row's mark."
        )
    return sorted(sources.values(), key=lambda source: source.file), checked_intervals


def clip_reviewed_intervals(study: Study, checked_intervals: Sequence[CheckedInterval]) -> Study:
    """Return `study` with only those parts of its reviewed intervals that lie in `checked_intervals`."""
    checked = pd.DataFrame(checked_intervals, columns=CheckedInterval._fields)
    reviewed = get_table(study, "reviewed")
    pairs = reviewed.drop(columns="track").merge(checked, on="file", suffixes=("", "_checked"))
    pairs["start"] = pairs[["start", "start_checked"]].max(axis=1)
    pairs["end"] = pairs[["end", "end_checked"]].min(axis=1)
    pairs["label"] = pairs["label"].mask(pairs["label"].eq(""), pairs["label_checked"])
    is_same_label = pairs["label_checked"].eq("") | pairs["label_checked"].eq(pairs["label"])
    intersections = pairs.loc[is_same_label & (pairs["start"] < pairs["end"]), reviewed.columns]
    return replace(study, reviewed=intersections.drop_duplicates())


def _find_checked_parts(
    clip: CheckedInterval, checked_tracks: Sequence[str], events: Sequence[Event]
) -> list[CheckedInterval]:
    """Return the checked tracks as focal follows, and the interval of each event on another row."""
    intervals = [clip._replace(track=track) for track in checked_tracks]
    for event in events:
        track = event.attributes.get("track", "")
        if track not in checked_tracks:
            end = max(event.end, round(event.start + SINGLE_FRAME_SECONDS, 6))
            intervals.append(CheckedInterval(clip.file, event.start, end, event.label, track))
    return intervals


def _to_source_event(event: Event, offset_seconds: float, tracks_by_row: dict[str, str], clip: str) -> Event:
    """Convert `event` from the time and timeline row of `clip` to the time and track of its source."""
    attributes = dict(event.attributes)
    row = attributes.pop("track", NO_TRACK)
    if row != NO_TRACK:
        if row not in tracks_by_row:
            raise InputError(
                f"{clip} has no track {row!r}. Move its events to a numbered row, or to {NO_TRACK!r}."
            )
        attributes["track"] = tracks_by_row[row]
    return Event(
        round(event.start + offset_seconds, 6), round(event.end + offset_seconds, 6), event.label, attributes
    )
