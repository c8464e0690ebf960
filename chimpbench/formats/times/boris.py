"""BORIS projects. The tables that BORIS exports are read in `boris_export`."""

import math
from collections import defaultdict
from typing import Any

from chimpbench.formats.columns import join_label_fields, select_label_fields, to_cell_text
from chimpbench.formats.export_context import ExportContext
from chimpbench.formats.file_sequence import FileSequence
from chimpbench.formats.records import AnnotatedRecording, Event, ReviewLimit
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import TABLE_SUFFIXES
from chimpbench.formats.tiers import assign_lanes, format_tags
from chimpbench.formats.times import boris_export
from chimpbench.formats.times.boris_observations import (
    REVIEW_VARIABLE,
    Observation,
    add_events,
    format_review_limits,
    record_review,
    report_other_players,
    select_observation,
)
from chimpbench.formats.times.boris_states import (
    BorisEventRow,
    build_attributes,
    pair_event_rows,
    to_media_time,
)

SUFFIXES = TABLE_SUFFIXES | {".boris"}
HOLDS = ("events",)
STORES_REVIEW = True

LABEL_FIELDS = ("Behavior", "Behavioral category", "Modifiers", "Subject")
# BORIS stores milliseconds, and the start and stop of a state must differ.
TIME_RESOLUTION_SECONDS = 0.001
PLAYER_COUNT = 8
ROW_KIND_BY_BEHAVIOUR_TYPE = {"state": "TOGGLE", "point": "POINT"}


def recognises(source: Source) -> bool:
    """Return whether `source` has a project's suffix or an export's columns."""
    return source.suffix == ".boris" or boris_export.recognises(source)


def read(source: Source) -> None:
    """Read each observation that `observations=` selects."""
    if source.suffix not in (".boris", ".json"):
        return boris_export.read(source)
    project = source.json
    source.require_format(isinstance(project, dict) and "observations" in project, "a BORIS project")
    ethogram = {behaviour["code"]: behaviour for behaviour in project["behaviors_conf"].values()}
    label_fields = select_label_fields(source, source.path, LABEL_FIELDS, LABEL_FIELDS[:1])
    for name, entry in project["observations"].items():
        source.location = f"observation {name!r}"
        files = [file for names in _get_players(entry).values() for file in names]
        if select_observation(source, name, files, (to_cell_text(row[2]) for row in entry["events"])):
            _read_observation(source, name, entry, ethogram, label_fields)
    return None


def _read_observation(
    source: Source, name: str, entry: dict[str, Any], ethogram: dict[str, Any], label_fields: list[str]
) -> None:
    # The time offset is part of each event's time, but not of the observation's interval.
    offset = float(entry.get("time offset") or 0)
    start, end = entry.get("observation time interval") or (0, 0)
    interval = float(start), float(end) or math.inf
    variables = {
        key.strip(): to_cell_text(value) for key, value in entry.get("independent_variables", {}).items()
    }
    observation = Observation(name, variables, bool(entry["events"]), interval)
    if file_sequence := _build_file_sequence(source, entry):
        record_review(source, observation, file_sequence)
    event_rows = []
    for row_number, row in enumerate(entry["events"], start=1):
        source.location = f"observation {name!r}, row {row_number}"
        subject, code, modifiers, comment = map(to_cell_text, row[1:5])
        if modifiers == "None":
            modifiers = ""
        behaviour = ethogram.get(row[2], {})
        category = to_cell_text(behaviour.get("category"))
        field_values = dict(zip(LABEL_FIELDS, (code, category, modifiers, subject), strict=True))
        label = join_label_fields(field_values, label_fields)
        if not behaviour:
            source.report_invalid_row("unknown behaviour", f"{code!r} is not in the ethogram.", label=label)
            if file_sequence:
                file_sequence.mark_unknown(label)
            continue
        kind = ROW_KIND_BY_BEHAVIOUR_TYPE[behaviour["type"].lower().partition(" ")[0]]
        time = to_media_time(source, float(row[0]), offset) if file_sequence else 0.0
        attributes = build_attributes(name, subject, modifiers, comment)
        event_rows.append(
            BorisEventRow(source.location, time, kind, subject, code, modifiers, label, attributes)
        )
    add_events(source, observation, file_sequence, pair_event_rows(source, event_rows, file_sequence))


def _get_players(entry: dict[str, Any]) -> dict[str, list[str]]:
    """Return the media files of each player, or an empty mapping for a live or image observation."""
    return (entry.get("file") or {}) if entry["type"] == "MEDIA" else {}


def _build_file_sequence(source: Source, entry: dict[str, Any]) -> FileSequence | None:
    """Return the sequence of the first player's files, or None if it has none."""
    players = _get_players(entry)
    report_other_players(source, [file for key, files in players.items() if key != "1" for file in files])
    if not players.get("1"):
        return None
    recordings = [source.resolve_recording(name) for name in players["1"]]
    durations = entry.get("media_info", {}).get("length", {})
    return FileSequence(source, recordings, [float(durations.get(name) or 0) for name in players["1"]])


def write(export_context: ExportContext) -> None:
    """Write one project, with an observation for each recording."""
    events = [event for recording in export_context.recordings for event in recording.events]
    state_labels = {event.label for event in events if event.end > event.start}
    observations = {
        export_context.get_file_stem(recording): _build_observation(export_context, recording, state_labels)
        for recording in export_context.recordings
    }
    modifiers_by_label: dict[str, set[str]] = defaultdict(set)
    for observation in observations.values():
        for _, _, label, modifier, _ in observation["events"]:
            modifiers_by_label[label] |= {modifier} - {""}
    subjects = sorted({_format_subject(event) for event in events} - {""})
    project = {
        "project_format_version": "7.0",
        "project_name": export_context.output_directory.name,
        "project_date": "1970-01-01T00:00:00",  # constant, so that exports are reproducible
        "project_description": "",
        "time_format": "hh:mm:ss",
        "subjects_conf": {
            index: {"key": "", "name": name, "description": ""} for index, name in enumerate(subjects)
        },
        "behaviors_conf": {
            index: _build_ethogram_entry(label, label in state_labels, modifiers_by_label[label])
            for index, label in enumerate(sorted(modifiers_by_label))
        },
        "observations": observations,
        "behavioral_categories": [],
        "independent_variables": {
            "0": {
                "label": REVIEW_VARIABLE,
                "description": "What was reviewed. Set it to full once the whole recording has been coded.",
                "type": "text",
                "default value": "",
                "possible values": "",
            }
        },
        "coding_map": {},
        "behaviors_coding_map": [],
        "converters": {},
    }
    export_context.write_json("project.boris", project)


def _format_subject(event: Event) -> str:
    """Return the BORIS subject of `event`: its individual, followed by a track tag if it has a track."""
    return (event.attributes.get("individual", "") + format_tags(event.attributes, ["track"])).strip()


def _build_ethogram_entry(label: str, is_state: bool, modifiers: set[str]) -> dict[str, object]:
    """Return the ethogram entry for `label`."""
    return {
        "type": "State event" if is_state else "Point event",
        "code": label,
        "modifiers": {"0": {"name": "overlap", "type": 0, "values": sorted(modifiers)}} if modifiers else {},
        **dict.fromkeys(["key", "description", "category", "excluded", "coding map"], ""),
    }


def _get_enclosing_interval(limits: list[ReviewLimit]) -> list[float]:
    """Return the [start, end] seconds that enclose `limits`. In BORIS, an end of 0 is the media's end."""
    start = min((limit.start for limit in limits), default=0.0)
    end = max((limit.end for limit in limits), default=math.inf)
    return [max(start, 0.0), 0.0 if end == math.inf else end]


def _build_event_rows(
    export_context: ExportContext, recording: AnnotatedRecording, state_labels: set[str]
) -> list[list[Any]]:
    """Return sorted [time, subject, behaviour, modifier, comment] rows: two per state, one per point."""
    event_groups = defaultdict(list)
    for event in recording.events:
        start = round(event.start, 3)
        end = round(event.end, 3)
        if event.label in state_labels and start == end:
            export_context.diagnostics.add_warning(
                "a BORIS behaviour cannot be both a state and a point, so the point became 1 ms long",
                recording.file,
            )
            end = round(start + TIME_RESOLUTION_SECONDS, 3)
        event_groups[_format_subject(event), event.label].append(event._replace(start=start, end=end))
    rows = []
    for (subject, label), events in event_groups.items():
        # BORIS pairs the rows of a state by their order, so overlapping states need different modifiers.
        for lane_number, lane in enumerate(assign_lanes(events, TIME_RESOLUTION_SECONDS / 2), start=1):
            modifier = f"overlap {lane_number}" if lane_number > 1 else ""
            for start, end, _, attributes in lane:
                comment = f"score {attributes['score']:.3f}" if "score" in attributes else ""
                rows.append([start, subject, label, modifier, comment])
                if label in state_labels:
                    rows.append([end, subject, label, modifier, ""])
    return sorted(rows)


def _build_observation(
    export_context: ExportContext, recording: AnnotatedRecording, state_labels: set[str]
) -> dict[str, Any]:
    """Return the project's entry for `recording`."""
    path = export_context.get_media_location(recording)
    media_properties = recording.media_properties
    limits = recording.review_limits or []
    return {
        "type": "MEDIA",
        "date": "1970-01-01T00:00:00",
        "description": "",
        "file": {str(player): [path] if player == 1 else [] for player in range(1, PLAYER_COUNT + 1)},
        "time offset": 0.0,
        "observation time interval": _get_enclosing_interval(limits),
        "independent_variables": {REVIEW_VARIABLE: format_review_limits(limits)},
        "visualize_spectrogram": False,
        "visualize_waveform": False,
        "close_behaviors_between_videos": False,
        "events": _build_event_rows(export_context, recording, state_labels),
        "media_info": {
            "length": {path: media_properties.duration or 0.0},
            "fps": {path: media_properties.header_frame_rate},
            "hasVideo": {path: bool(media_properties.media_info and media_properties.media_info.has_video)},
            "hasAudio": {path: bool(media_properties.media_info and media_properties.media_info.channels)},
            "offset": {"1": 0.0},
        },
    }
