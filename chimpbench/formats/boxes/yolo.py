"""YOLO label files, one per image, with coordinates as fractions of the image size."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import yaml

from chimpbench.errors import InputError
from chimpbench.files import read_text
from chimpbench.formats import shapes
from chimpbench.formats.lines import first_line, lines_of
from chimpbench.formats.media_properties import MediaProperties
from chimpbench.formats.records import AnnotatedRecording, ReviewedInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import parse_decimal
from chimpbench.media.container import IMAGE_SUFFIXES

SUFFIXES = frozenset({".txt"})
MAY_BE_EMPTY = True

CLASS_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
MAX_SEARCH_DEPTH = 4
SPLIT_BY_DIRECTORY = {"train": "train", "val": "val", "valid": "val", "test": "test"}
# Fractions can slightly exceed 1. A larger value indicates pixel coordinates.
MAX_FRACTION = 1.5

_LABEL_LINE = re.compile(r"\s*\d+(\.0)?(\s+[-+\d.,e]+){4,}+\s*")


class _Classes(NamedTuple):
    names: dict[int, str]
    keypoint_value_count: int = 0


def recognises(source: Source) -> bool:
    """Return whether the first line is a class index and at least four numbers, separated by spaces."""
    return bool(_LABEL_LINE.fullmatch(first_line(source)))


def has_class_names(source: Source) -> bool:
    """Return whether `source` is in a YOLO dataset, which is the only way to detect an empty label file."""
    return bool(_find_classes(source).names)


def read(source: Source) -> None:
    """Read boxes and polygons. A number after a box is its score."""
    source.require_format(
        recognises(source) or not source.text.strip(), "YOLO labels: a class and four numbers"
    )
    recording = _resolve_image(source)
    classes = _find_classes(source)
    is_model_output = False
    for line in lines_of(source):
        try:
            class_index, *values = map(parse_decimal, line.split())
        except ValueError as error:
            source.report_invalid_row("unreadable number", f"{error}.", recording)
            continue
        if classes.keypoint_value_count:
            del values[4 : 4 + classes.keypoint_value_count]
            values = values if len(values) == 5 else values[:4]
        label = classes.names.get(int(class_index), "") if classes.names else f"{class_index:g}"
        attributes = {}
        if len(values) > 4 and len(values) % 2 == 1:
            attributes["score"] = values.pop()
            is_model_output = True
        if len(values) < 4 or not all(abs(value) <= MAX_FRACTION for value in values):
            source.report_invalid_row(
                "not a YOLO box", "expected a class and at least four fractions of the image size.", recording
            )
        elif not label:
            source.report_invalid_row(
                "unknown class",
                f"class {class_index:g} is not among the {len(classes.names)} names.",
                recording,
            )
        elif size := source.get_scaling_size(recording, label):
            pixels = shapes.scale_points(values, size)
            if len(pixels) > 4:
                source.add_box(recording, shapes.compute_bounding_box(pixels), label, attributes, [pixels])
            else:
                x, y, width, height = pixels
                source.add_box(recording, shapes.from_centre(x, y, width / 2, height / 2), label, attributes)
    if recording.boxes and not classes.names:
        source.add_warning(
            "there is no data.yaml or classes.txt, so the classes are numbers. See rename_labels="
        )
    source.review(recording, ReviewedInterval(source="model" if is_model_output else "full"))


def _get_image_directory(label_directory: Path) -> Path:
    """Return `label_directory` with its last `labels` component, if any, replaced by `images`."""
    path_parts = list(label_directory.parts)
    for index in reversed(range(len(path_parts))):
        if path_parts[index].lower() == "labels":
            path_parts[index] = "images"
            break
    return Path(*path_parts)


def _find_image_file(directory: Path, stem: str) -> Path | None:
    suffixes = sorted(IMAGE_SUFFIXES) + sorted(map(str.upper, IMAGE_SUFFIXES))
    paths = (directory / f"{stem}{suffix}" for suffix in suffixes)
    return next((path for path in paths if path.is_file()), None)


def _resolve_image(source: Source) -> AnnotatedRecording:
    """Return the image of a label file, with the `split` that a directory name such as `train` gives it."""
    directory = _get_image_directory(source.path.parent)
    stem = source.path.stem
    name = f"{directory.as_posix()}/{stem}"
    if source.options.media and source.find_recording(name, still=True):
        recording = source.resolve_recording(name, still=True)
    elif not source.options.media and (image_path := _find_image_file(directory, stem)):
        root = source.import_state.root
        listed_path = image_path.relative_to(root) if image_path.is_relative_to(root) else image_path
        recording = source.resolve_recording(listed_path.as_posix(), still=True)
        # The size is read even without media=, because converting fractions to pixels requires it.
        recording.media_properties.declared_size = (
            MediaProperties(stem, image_path).size or source.options.size
        )
    else:
        recording = source.resolve_recording(stem, still=True)
    splits = [
        SPLIT_BY_DIRECTORY[part.lower()]
        for part in Path(source.name).parts[:-1]
        if part.lower() in SPLIT_BY_DIRECTORY
    ]
    if splits:
        source.add_metadata(recording, {"split": splits[-1]})
    return recording


def _find_classes(source: Source) -> _Classes:
    """Return the classes that the nearest parent directory declares. The result is cached per directory."""
    cache = source.import_state.shared_file_cache
    directory = source.path.parent
    if directory not in cache:
        parents = source.path.parents[:MAX_SEARCH_DEPTH]
        candidates = (_read_classes(parent, source.encoding) for parent in parents)
        cache[directory] = next(filter(None, candidates), _Classes({}))
    return cache[directory]


def _read_classes(directory: Path, encoding: str) -> _Classes | None:
    """Return the classes in the YAML file of `directory`, else in its class name file, else None."""
    candidates = []
    for path in sorted(path for path in directory.glob("*.y*ml") if not path.name.startswith(".")):
        text = read_text(path, encoding)
        if re.search(r"^\W?names\W?\s*:", text, re.MULTILINE):
            candidates.append(_parse_yaml(path, text))
    if any(classes != candidates[0] for classes in candidates):
        raise InputError(
            f"{directory}: several YAML files list different class names. Keep only the right one."
        )
    for path in (directory / name for name in CLASS_NAME_FILES):
        if path.is_file():
            names = map(str.strip, read_text(path, encoding).rstrip().splitlines())
            candidates.append(_Classes(dict(enumerate(names))))
    return candidates[0] if candidates else None


def _parse_yaml(path: Path, text: str) -> _Classes:
    try:
        # BaseLoader keeps `no` and `01` as text, and constructs no Python objects.
        dataset_config = yaml.load(text, yaml.BaseLoader)
        names = dataset_config["names"]
        if not isinstance(names, dict):
            names = dict(enumerate(names)) if isinstance(names, list) else {}
        keypoint_value_count = math.prod(map(int, dataset_config.get("kpt_shape", [0])))
        return _Classes({int(index): name.strip() for index, name in names.items()}, keypoint_value_count)
    except (yaml.YAMLError, RecursionError, AttributeError, LookupError, TypeError, ValueError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise InputError(
            f"{path} line {line}: expected YAML with a list of class names under `names`."
        ) from None
