"""LabelMe JSON, one file per image."""

import base64
import math
import os
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from chimpbench.files import read_json
from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import (
    IGNORE_LABEL,
    add_object,
    get_ignore_kind,
    mark_unknown,
    skip_object,
)
from chimpbench.formats.columns import extract_attributes, to_cell_text
from chimpbench.formats.export_context import ExportContext, is_video
from chimpbench.formats.records import AnnotatedRecording, Box
from chimpbench.formats.source import Source
from chimpbench.study.table_schemas import clean_path

SUFFIXES = frozenset({".json"})
HOLDS = ("boxes",)

# LabelMe preserves unknown shape keys, so these survive editing.
CUSTOM_KEYS = ("track", "score")
PNG_BASE64_PREFIX = "iVBOR"


def recognises(source: Source) -> bool:
    """Return whether `source` is a JSON object with `shapes` and `imagePath`."""
    return source.is_json_with("shapes", "imagePath")


def read(source: Source) -> None:
    """Read the shapes. Polygons with the same label and group id are rings of one object."""
    source.require_format(recognises(source), "a LabelMe file")
    recording = _resolve_image(source)
    source.set_declared_size(recording, source.json.get("imageWidth"), source.json.get("imageHeight"))
    objects: dict[object, list[tuple[str, dict[str, Any]]]] = {}
    for position, shape in enumerate(source.json["shapes"], start=1):
        source.location = f"shape {position}"
        is_grouped_polygon = shape.get("group_id") is not None and _get_shape_type(shape) == "polygon"
        key = (shape["label"], shape["group_id"]) if is_grouped_polygon else position
        objects.setdefault(key, []).append((source.location, shape))
    for (source.location, shape), *extra_rings in objects.values():
        _read_object(source, recording, shape, [ring for _, ring in extra_rings])
        for source.location, _ in extra_rings:
            source.skip_annotation(
                "a further polygon of an object, merged into its first", to_cell_text(shape["label"])
            )
    # An image flag that is set marks its class as present, without a location.
    shape_labels = {to_cell_text(shape["label"]) for shape in source.json["shapes"]}
    for flag, is_set in (source.json.get("flags") or {}).items():
        if is_set and flag not in shape_labels:
            mark_unknown(source, recording, flag)
    source.review(recording)


def _get_shape_type(shape: dict[str, Any]) -> str:
    return to_cell_text(shape.get("shape_type")).lower() or "polygon"


def _flatten_points(shape: dict[str, Any]) -> list[float]:
    return [float(value) for x, y in shape["points"] for value in (x, y)]


def _read_object(
    source: Source, recording: AnnotatedRecording, shape: dict[str, Any], extra_rings: list[dict[str, Any]]
) -> None:
    label = to_cell_text(shape["label"])
    shape_type = _get_shape_type(shape)
    points = _flatten_points(shape)
    fields = {
        name: to_cell_text(shape.get(name)) for name in (*CUSTOM_KEYS, "group_id", "description", "flags")
    }
    attributes = extract_attributes(fields)
    polygon = []
    if shape_type in ("polygon", "oriented_rectangle"):
        polygon = [points, *map(_flatten_points, extra_rings)]
        box_xyxy = shapes.compute_bounding_box(*polygon)
    elif shape_type in ("rectangle", "mask"):
        if shape_type == "mask":
            source.add_warning("a mask was read as its box")
        box_xyxy = shapes.compute_bounding_box(points)
    elif shape_type == "circle":
        radius = math.dist(points[:2], points[2:])
        box_xyxy = shapes.from_centre(points[0], points[1], radius, radius)
    else:
        skip_object(source, recording, shapes.get_unsupported_shape_reason(shape_type), label)
        return
    # X-AnyLabeling writes `difficult` beside `flags`.
    ignore_kind = get_ignore_kind({"difficult": shape.get("difficult")} | (shape.get("flags") or {}))
    add_object(source, recording, box_xyxy, label, attributes, polygon, kind=ignore_kind)


def _resolve_image(source: Source) -> AnnotatedRecording:
    """Return the annotated image. One that exists only as `imageData` is saved in the study."""
    name = source.json["imagePath"]
    image_data = source.json.get("imageData")
    linked_path = source.path.parent / clean_path(name)
    if source.find_recording(name, still=True):
        return source.resolve_recording(name, still=True)
    if source.find_recording(source.path.stem, still=True):
        source.add_warning("its imagePath is missing, so it was matched by the name of the JSON file")
        return source.resolve_recording(source.path.stem, still=True)
    if not image_data or (not source.options.media and linked_path != source.path and linked_path.is_file()):
        return source.resolve_recording(name, still=True)
    base64.b64decode(image_data)  # raises now if the data is invalid
    suffix = ".png" if image_data.startswith(PNG_BASE64_PREFIX) else ".jpg"
    file = Path("pictures", source.name).with_suffix(suffix)
    recording = source.register_recording(source.import_state.get_missing_recording(file.as_posix()))
    recording.missing = False
    source.import_state.images[recording.file] = partial(_read_embedded_image, source.path, source.encoding)
    source.add_warning("its image exists only as imageData, and was saved in the study's pictures/ directory")
    return recording


def _read_embedded_image(path: Path, encoding: str) -> bytes:
    """Return the decoded `imageData`. Reading it on demand keeps only one image in memory."""
    return base64.b64decode(read_json(path, encoding)["imageData"])


def write(export_context: ExportContext) -> None:
    """Write one file per still image, with a relative `imagePath`."""
    for recording in export_context.iter_recordings():
        if is_video(recording):
            for box in recording.boxes:
                export_context.skip_annotation(
                    recording, "LabelMe cannot store boxes on video. Use via or mot", box.label
                )
            continue
        name = f"{export_context.get_file_stem(recording)}.json"
        path = recording.media_properties.path
        size = recording.media_properties.size
        directory = (export_context.output_directory / name).parent
        image_path = Path(os.path.relpath(path, directory) if path else Path(recording.file).name)
        group_ids = [box.attributes.get("group_id", "") for box in recording.boxes]
        used_group_ids = [int(group_id) for group_id in group_ids if group_id.isdecimal()]
        unused_group_ids = count(max(used_group_ids, default=-1) + 1)
        objects = [shape for box in recording.boxes for shape in _to_shapes(box, next(unused_group_ids))]
        document: dict[str, object] = {
            "version": "5.0.0",
            "flags": {},
            "shapes": [*objects, *map(_to_ignore_shape, recording.ignore_regions)],
            "imagePath": image_path.as_posix(),
            "imageData": None,
            "imageWidth": size and size[0],
            "imageHeight": size and size[1],
        }
        export_context.write_json(name, document)


def _to_ignore_shape(region: Box) -> dict[str, object]:
    (shape,) = _to_shapes(Box(None, region.xyxy, region.label or IGNORE_LABEL, {}), 0)
    return shape | {"flags": {region.attributes["kind"]: True}}


def _to_shapes(box: Box, unused_group_id: int) -> list[dict[str, object]]:
    """Return a rectangle, or one polygon per ring. Rings without a group id share `unused_group_id`."""
    group_id = None
    if box.attributes.get("group_id", "").isdecimal():
        group_id = int(box.attributes["group_id"])
    elif len(box.polygon) > 1:
        group_id = unused_group_id
    common_fields: dict[str, object] = {
        "label": box.label,
        "group_id": group_id,
        "shape_type": "polygon" if box.polygon else "rectangle",
        "flags": {},
    }
    common_fields |= {key: box.attributes[key] for key in CUSTOM_KEYS if key in box.attributes}
    rings = box.polygon or [box.xyxy]
    return [common_fields | {"points": list(zip(ring[::2], ring[1::2], strict=True))} for ring in rings]
