"""The VGG Image Annotator (VIA) version 3, for video and audio. `via_images` reads versions 1 and 2."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from chimpbench.formats import shapes
from chimpbench.formats.boxes import via_images
from chimpbench.formats.boxes.unknowns import (
    IGNORE_LABEL,
    add_object,
    is_ignore_attribute,
    mark_unknown,
    skip_object,
)
from chimpbench.formats.boxes.via_images import Choices, join_choices, list_labels
from chimpbench.formats.columns import (
    extract_attributes,
    get_column_role,
    infer_label_fields,
    select_label_fields,
    to_cell_text,
)
from chimpbench.formats.export_context import ExportContext, is_video
from chimpbench.formats.records import AnnotatedRecording, Attributes, Box, UnknownInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import normalize_name
from chimpbench.media.container import AUDIO_SUFFIXES
from chimpbench.study.ignore_regions import KINDS
from chimpbench.study.polygons import PIXEL_DECIMALS

SUFFIXES = frozenset({".json", ".csv"})
HOLDS = ("events", "boxes")

CREATOR = "chimpbench"
TEXT_ATTRIBUTE_TYPE = 1
# Anchors: the kind of annotation that an attribute applies to.
SEGMENT_ANCHOR = "FILE1_Z2_XY0"
FRAME_REGION_ANCHOR = "FILE1_Z1_XY1"
IMAGE_REGION_ANCHOR = "FILE1_Z0_XY1"
EXPORTED_FIELDS = ("label", "track", "individual", "offscreen", "score", *KINDS)


class _Shape(IntEnum):
    """The first value of an entry's `xy`."""

    RECTANGLE = 2
    CIRCLE = 3
    ELLIPSE = 4
    POLYGON = 7
    EXTREME_RECTANGLE = 8


class _FileType(IntEnum):
    """A file's `type`."""

    IMAGE = 2
    VIDEO = 4
    AUDIO = 8


class _FileLocation(IntEnum):
    """A file's `loc`."""

    LOCAL = 1
    URL = 3


def recognises(source: Source) -> bool:
    """Return whether `source` has the keys or columns of any VIA version."""
    return source.is_json_with("view", "metadata") or via_images.recognises(source)


def read(source: Source) -> None:
    """Read segments as events, and regions as boxes."""
    if not source.is_json_with("view", "metadata"):
        return via_images.read(source)
    project = source.json
    recordings = {str(key): _resolve_file(source, key, file) for key, file in project["file"].items()}
    entries = [(key, entry, _read_choices(project, entry)) for key, entry in project["metadata"].items()]
    label_fields_by_kind = _choose_label_fields(source, entries)
    annotated_recordings = set()
    file_attribute_values = []
    for key, entry, choices in entries:
        source.location = f"metadata {key!r}"
        files = [recordings[str(file_id)] for file_id in project["view"][str(entry["vid"])]["fid_list"]]
        recording = files[0]
        times = [float(time) for time in entry["z"]]
        label_fields = label_fields_by_kind[bool(entry["xy"])]
        labels = list_labels(choices, label_fields)
        attributes = extract_attributes(join_choices(choices), label_fields)
        if entry.get("flg"):
            source.add_warning("it carries a flag that some versions of VIA use for deleted or hidden")
        if not (times or entry["xy"]):
            source.skip_annotation("it describes a whole file", labels[0])
            file_attribute_values += [
                (recording, option) for options in choices.values() for option in options
            ]
            continue
        for label in labels:
            if len(files) > 1 or len(times) > (1 if entry["xy"] else 2):
                source.skip_annotation("it spans several files or timestamps", label)
                interval = UnknownInterval(label)
                if len(files) == 1:
                    interval = UnknownInterval(label, min(times), max(times))
                for file in files:
                    source.mark_unknown(file, interval)
            elif entry["xy"]:
                if not times:
                    annotated_recordings.add(recording)
                _read_region(source, recording, entry["xy"], times[0] if times else None, label, attributes)
            else:
                annotated_recordings.add(recording)
                source.event(recording, times[0], times[-1], label, attributes)
    for recording, value in file_attribute_values:
        # A file attribute that names a label marks it as present, without a time or location.
        if value in source.import_state.labels and not _has_label(recording, value):
            mark_unknown(source, recording, value)
    # VIA also saves files that were never opened. An empty file is a negative only if it is the project's
    # only file, or if `write` created the project.
    is_complete = len(recordings) == 1 or project.get("project", {}).get("creator") == CREATOR
    for recording in recordings.values():
        has_regions = recording.boxes or recording.ignore_regions
        if recording in annotated_recordings or (
            is_complete and not has_regions and _can_have_events(project, recording)
        ):
            source.review(recording)
    return None


def _has_label(recording: AnnotatedRecording, label: str) -> bool:
    return any(label == row.label for rows in (recording.events, recording.boxes) for row in rows)


def _can_have_events(project: dict[str, Any], recording: AnnotatedRecording) -> bool:
    anchors = {attribute.get("anchor_id") for attribute in project["attribute"].values()}
    return recording.media_properties.is_still or SEGMENT_ANCHOR in anchors


def _resolve_file(source: Source, key: str, file: dict[str, Any]) -> AnnotatedRecording:
    source.location = f"file {key!r}"
    linked_path = ""
    if int(file.get("loc", 0)) == _FileLocation.URL:
        linked_path = unquote(file.get("src") or "").removeprefix("file://")
    names = [name for name in (linked_path, file["fname"]) if name] or [f"{source.path.stem} file {key}"]
    is_still = int(file.get("type", _FileType.VIDEO)) == _FileType.IMAGE
    return source.resolve_recording(*names, still=is_still)


def _read_choices(project: dict[str, Any], entry: dict[str, Any]) -> Choices:
    """Return an entry's attributes. VIA stores a choice as comma-separated option ids."""
    choices = {}
    for key, value in entry["av"].items():
        attribute = project["attribute"][key]
        texts = [to_cell_text(value)]
        if attribute.get("type") != TEXT_ATTRIBUTE_TYPE and (options := attribute.get("options")):
            option_ids = dict.fromkeys(map(str.strip, texts[0].split(",")))
            texts = [to_cell_text(options.get(option_id, option_id)) for option_id in option_ids]
        choices[attribute["aname"]] = list(filter(None, texts))
    return choices


def _choose_label_fields(
    source: Source, entries: Sequence[tuple[str, Any, Choices]]
) -> dict[bool, list[str]]:
    """Return the label attributes of segments (False) and regions (True).

    `label=` applies to whichever of the two has the attributes that it names.
    """
    definitions = source.json["attribute"]
    names = [definition["aname"] for definition in definitions.values()]
    ui_config = source.json.get("config", {}).get("ui", {})
    caption_attribute = definitions.get(ui_config.get("spatial_region_label_attribute_id"))
    requested_names = select_label_fields(source, source.path, names, []) if entries else []
    fields = {}
    for is_region in (False, True):
        filled_names: dict[str, None] = {}
        for _, entry, choices in entries:
            # An entry with neither times nor a shape describes a whole file, and labels no segment.
            if bool(entry["xy"]) == is_region and (is_region or entry["z"]):
                filled_names.update((name, None) for name in choices if choices[name])
        candidates = [
            name for name in filled_names if not (get_column_role(name) or is_ignore_attribute(name))
        ]
        candidate_keys = set(map(normalize_name, candidates))
        selected_names = [name for name in requested_names if normalize_name(name) in candidate_keys]
        default_names = [caption_attribute["aname"]] if caption_attribute and is_region else ["label"]
        fields[is_region] = selected_names or infer_label_fields(
            source, source.path, candidates, default_names
        )
    return fields


def _read_region(
    source: Source,
    recording: AnnotatedRecording,
    xy: list[float],
    time: float | None,
    label: str,
    attributes: Attributes,
) -> None:
    """Add a shape, converting VIA's displayed pixels to the study's stored pixels."""
    shape_code, *values = xy
    if shape_code == _Shape.RECTANGLE:
        display_points: Sequence[float] = shapes.from_size(*values)
    elif shape_code in (_Shape.CIRCLE, _Shape.ELLIPSE):
        display_points = shapes.from_centre(values[0], values[1], values[2], values[-1])
    elif shape_code in (_Shape.POLYGON, _Shape.EXTREME_RECTANGLE):
        display_points = [float(value) for value in values]
    else:
        skip_object(source, recording, shapes.NO_AREA_REASON, label, time)
        return
    x_scale, y_scale = recording.media_properties.display_scale
    points = shapes.scale_points(display_points, (1 / x_scale, 1 / y_scale))
    polygon = [points] if shape_code == _Shape.POLYGON else []
    add_object(source, recording, shapes.compute_bounding_box(points), label, attributes, polygon, time)


def write(export_context: ExportContext) -> None:
    """Write one VIA 3 project."""
    attribute_ids: dict[tuple[str, str], str] = {}
    files: dict[str, object] = {}
    metadata: dict[str, object] = {}

    def encode_attributes(anchor: str, label: str, attributes: Attributes) -> dict[str, str]:
        """Return the exported values by attribute id, and assign an id to each new attribute."""
        fields = {"label": label} | attributes
        values = {}
        for name in EXPORTED_FIELDS:
            if fields.get(name, "") != "":
                attribute_id = attribute_ids.setdefault((anchor, name), str(len(attribute_ids) + 1))
                values[attribute_id] = str(fields[name])
        return values

    events = [event for recording in export_context.recordings for event in recording.events]
    if events and all("track" in event.attributes for event in events):
        attribute_ids[SEGMENT_ANCHOR, "track"] = "1"  # VIA gives each value of the first attribute a row
    if not export_context.boxes.files:
        encode_attributes(SEGMENT_ANCHOR, "any", {})  # so that an empty project still has a timeline
    for file_id, recording in enumerate(export_context.iter_recordings(), start=1):
        key = str(file_id)
        files[key] = _build_file_entry(export_context, recording, key)
        entries = [
            {"z": [start, end], "xy": [], "av": encode_attributes(SEGMENT_ANCHOR, label, attributes)}
            for start, end, label, attributes in recording.events
        ]
        regions = [
            region._replace(
                label=region.label or IGNORE_LABEL, attributes={region.attributes["kind"]: "true"}
            )
            for region in recording.ignore_regions
        ]
        for box in (*recording.boxes, *regions):
            times = [] if box.time is None else [box.time]
            anchor = FRAME_REGION_ANCHOR if times else IMAGE_REGION_ANCHOR
            xy = _to_shape(export_context, recording, box)
            entries.append({"z": times, "xy": xy, "av": encode_attributes(anchor, box.label, box.attributes)})
        for index, entry in enumerate(entries):
            metadata[f"{key}_{index:08d}"] = {"vid": key, "flg": 0} | entry
    caption_attribute_id = attribute_ids.get((FRAME_REGION_ANCHOR, "label")) or attribute_ids.get(
        (IMAGE_REGION_ANCHOR, "label"), ""
    )
    project = {
        "project": {
            "pid": "__VIA_PROJECT_ID__",
            "rev": "__VIA_PROJECT_REV_ID__",
            "rev_timestamp": "__VIA_PROJECT_REV_TIMESTAMP__",
            "pname": export_context.output_directory.name,
            "creator": CREATOR,
            "created": 0,
            "data_format_version": "3.1.1",
            "vid_list": list(files),
        },
        "config": {
            "file": {"loc_prefix": dict.fromkeys("1234", "")},
            "ui": {"file_content_align": "center", "spatial_region_label_attribute_id": caption_attribute_id},
        },
        "attribute": {
            key: {
                "aname": name,
                "anchor_id": anchor,
                "type": TEXT_ATTRIBUTE_TYPE,
                "desc": "",
                "options": {},
                "default_option_id": "",
            }
            for (anchor, name), key in attribute_ids.items()
        },
        "file": files,
        "view": {key: {"fid_list": [key]} for key in files},
        "metadata": metadata,
    }
    export_context.write_json("via_project.json", project)


def _build_file_entry(
    export_context: ExportContext, recording: AnnotatedRecording, key: str
) -> dict[str, object]:
    path = recording.media_properties.path
    if Path(recording.file).suffix.lower() in AUDIO_SUFFIXES:
        file_type = _FileType.AUDIO
    else:
        file_type = _FileType.VIDEO if is_video(recording) else _FileType.IMAGE
    return {
        "fid": key,
        "fname": export_context.names[recording],
        "type": file_type,
        "loc": _FileLocation.URL if path else _FileLocation.LOCAL,
        "src": path.as_uri() if path else "",
    }


def _to_shape(export_context: ExportContext, recording: AnnotatedRecording, box: Box) -> list[float]:
    """Return VIA's shape for a box, in displayed pixels."""
    is_polygon = len(box.polygon) == 1
    stored_points = box.polygon[0] if is_polygon else shapes.to_size(box.xyxy)
    display_points = shapes.scale_points(stored_points, recording.media_properties.display_scale)
    values = [round(value, PIXEL_DECIMALS) for value in display_points]
    if is_polygon:
        return [_Shape.POLYGON, *values]
    if box.polygon:
        export_context.diagnostics.add_warning(
            "VIA cannot store a polygon with several rings, so its box was written", recording.file
        )
    return [_Shape.RECTANGLE, *values]
