"""VIA 1 and 2, which annotate still images, as JSON or as CSV."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_object, is_ignore_attribute, mark_unknown, skip_object
from chimpbench.formats.columns import (
    extract_attributes,
    get_column_role,
    join_label_fields,
    select_label_fields,
    to_cell_text,
    to_metadata_name,
)
from chimpbench.formats.records import AnnotatedRecording, Attributes
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import make_header_predicate, read_tables

COLUMNS = ("filename", "region_shape_attributes", "region_attributes")

# By attribute name: its value, or each selected option of a checkbox.
Choices = Mapping[str, Sequence[str]]


def recognises(source: Source) -> bool:
    """Return whether `source` has VIA's CSV columns, or its JSON keys."""
    if source.suffix != ".json":
        return bool(re.search("region.shape.attributes", source.first_lines))
    first_entry = next(iter(source.json.values()), None) if isinstance(source.json, dict) else None
    return source.is_json_with("_via_img_metadata") or (
        isinstance(first_entry, dict) and "regions" in first_entry
    )


def read(source: Source) -> None:
    """Read the regions. An image without any may never have been opened, so it stays unreviewed."""
    regions = []
    images = _iter_json_images(source) if source.suffix == ".json" else _iter_csv_images(source)
    for image in images:
        recording = source.resolve_recording(image["filename"], still=True)
        file_attributes = image.get("file_attributes") or {}
        source.add_metadata(
            recording,
            {to_metadata_name(name): to_cell_text(value) for name, value in file_attributes.items()},
        )
        image_regions = image["regions"]
        if isinstance(image_regions, dict):  # VIA 1
            image_regions = image_regions.values()
        for region in image_regions:
            region_attributes = region.get("region_attributes", {})
            choices = {name: _get_choices(value) for name, value in region_attributes.items()}
            regions.append((source.location, recording, region["shape_attributes"], choices))
    filled_names = list(dict.fromkeys(name for *_, choices in regions for name in choices if choices[name]))
    candidates = [name for name in filled_names if not (get_column_role(name) or is_ignore_attribute(name))]
    label_fields = (
        select_label_fields(source, source.path, filled_names, candidates, ["label", "class"])
        if regions
        else []
    )
    for source.location, recording, shape, choices in regions:
        for label in list_labels(choices, label_fields):
            _read_shape(
                source, recording, shape, label, extract_attributes(join_choices(choices), label_fields)
            )
    for recording in dict.fromkeys(recording for _, recording, *_ in regions):
        source.review(recording)


def list_labels(choices: Choices, fields: Sequence[str]) -> list[str]:
    """Return one label for each combination of the options that are selected in `fields`."""
    combinations = product(*(choices.get(field) or [""] for field in fields))
    return [join_label_fields(dict(zip(fields, options, strict=True)), fields) for options in combinations]


def join_choices(choices: Choices) -> dict[str, str]:
    """Return each attribute as the text of one cell."""
    return {name: ", ".join(options) for name, options in choices.items()}


def _get_choices(value: object) -> list[str]:
    """Return the selected options of a checkbox attribute, which is {option: true}, or else the one value."""
    options = (
        [name for name, is_selected in value.items() if is_selected] if isinstance(value, dict) else [value]
    )
    return list(filter(None, map(to_cell_text, options)))


def _iter_json_images(source: Source) -> Iterator[dict[str, Any]]:
    source.require_format(recognises(source) or source.json == {}, "a VIA project or export")
    for key, image in source.json.get("_via_img_metadata", source.json).items():
        source.location = f"image {key!r}"
        yield image


def _iter_csv_images(source: Source) -> Iterator[dict[str, Any]]:
    """Yield each row in the layout of a JSON image entry."""
    for table in read_tables(source, COLUMNS, make_header_predicate(*COLUMNS)):
        name_column, shape_column, attributes_column = map(table.require_column, COLUMNS)
        file_attributes_column = table.find_column("file_attributes")
        for row in table.iter_rows(source):
            if source.location in source.invalid_locations:
                if row[name_column]:
                    mark_unknown(source, source.resolve_recording(row[name_column], still=True), "")
                continue
            region = {
                "shape_attributes": _parse_object(row[shape_column]),
                "region_attributes": _parse_object(row[attributes_column]),
            }
            yield {
                "filename": row[name_column],
                "file_attributes": _parse_object(row[file_attributes_column]),
                "regions": [region] if region["shape_attributes"] else [],
            }


def _parse_object(cell: str) -> dict[str, Any]:
    return {} if cell in ("", "NA") else json.loads(cell)


def _read_shape(
    source: Source, recording: AnnotatedRecording, shape: dict[str, Any], label: str, attributes: Attributes
) -> None:
    shape_type = shape["name"]
    polygon = []
    if shape_type == "rect":
        box_xyxy = shapes.from_size(shape["x"], shape["y"], shape["width"], shape["height"])
    elif shape_type == "polygon":
        points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
        polygon = [[float(value) for point in points for value in point]]
        box_xyxy = shapes.compute_bounding_box(*polygon)
    elif shape_type in ("circle", "ellipse"):
        x_radius = float(shape["r" if shape_type == "circle" else "rx"])
        y_radius = float(shape["r" if shape_type == "circle" else "ry"])
        box_xyxy = shapes.from_centre(float(shape["cx"]), float(shape["cy"]), x_radius, y_radius)
        box_xyxy = shapes.rotate_box(box_xyxy, float(shape.get("theta") or 0), is_ellipse=True)
    else:
        skip_object(source, recording, shapes.get_unsupported_shape_reason(shape_type), label)
        return
    add_object(source, recording, box_xyxy, label, attributes, polygon)
