"""MOTChallenge text files: frame, id, left, top, width, height, confidence, and then class or position."""

import configparser
import math
import re
from itertools import islice
from pathlib import Path

from chimpbench.errors import InputError
from chimpbench.files import read_text
from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_object
from chimpbench.formats.export_context import ExportContext, is_video
from chimpbench.formats.lines import first_line, lines_of
from chimpbench.formats.records import AnnotatedRecording, Attributes, Box, ReviewedInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import normalize_name, parse_decimal
from chimpbench.study.ignore_regions import DIFFICULT, ZERO_MARKED

SUFFIXES = frozenset({".txt", ".csv"})
HOLDS = ("boxes",)
MAY_BE_EMPTY = True

STANDARD_STEMS = ("gt", "det")
# Zero-based. In ground truth, the confidence is a flag, and 0 means "ignore".
CONFIDENCE_COLUMN = 6
CLASS_COLUMN = 7
MIN_COLUMN_COUNT = 6
# MOTChallenge's classes whose boxes are ignored for every class, by class id.
DISTRACTORS = {2: "person on vehicle", 7: "static person", 8: "distractor", 12: "reflection"}
DISTRACTOR_KEYS = frozenset(map(normalize_name, DISTRACTORS.values()))
# `frameRate` must be an integer, and CVAT rejects any other key, so a fractional rate gets a separate file.
FRAME_RATE_FILE = "framerate.ini"

_NUMBER_ROW = re.compile(r' *"?\d+(\.0+)?"? *([,;])( *"?[-+\d.e]+"? *\2?){5,}+|\d+(;-?\d+)(;[-+\d,e]+){4,}+')
_EMPTY_CELL = re.compile(r'(?:^|(?<=[,;])) *+(?:"" *+)?[,;]')
# R writes V1, V2, ... above a table that had no header, and by default a first column of row names.
_R_HEADER = re.compile(r'(""[,;])?"?[vx]1"?([,;]"?[vx]\d+"?){5,}+')


def recognises(source: Source) -> bool:
    """Return whether the first data row has at least six numbers, separated by commas or semicolons."""
    if _R_HEADER.fullmatch(first_line(source)):
        return _is_number_row(source.first_lines.strip().partition("\n")[2].partition("\n")[0])
    return _is_number_row(first_line(source))


def _is_number_row(line: str) -> bool:
    # Empty cells do not prevent detection, so that `read` can report their column.
    line = _EMPTY_CELL.sub("", line).rstrip(",; ")
    return bool(_NUMBER_ROW.fullmatch(line)) and len(_split_cells(line)) >= MIN_COLUMN_COUNT


def _split_cells(line: str) -> list[str]:
    return [cell.strip('" ') for cell in line.rstrip(",; ").split(";" if ";" in line else ",")]


def read(source: Source) -> None:
    """Read boxes and tracks. Frames count from 1."""
    source.require_format(
        recognises(source) or not source.text.strip(), "MOT text: rows of at least six numbers"
    )
    recording, declared_frame_count = _resolve_video(source)
    if recording.boxes:
        raise InputError(f"{source.path}: another file has boxes for {recording.file} too. Import only one.")
    labels_path = source.path.with_name("labels.txt")
    class_names = read_text(labels_path, source.encoding).splitlines() if labels_path.is_file() else []
    rows = _read_rows(source, recording)
    stem = source.path.stem.lower()
    confidences = [values[CONFIDENCE_COLUMN] for _, values in rows if len(values) > CONFIDENCE_COLUMN]
    has_scores = any(confidence not in (-1, 0, 1) for confidence in confidences)
    is_model_output = has_scores or stem == "det"
    has_flags = bool(confidences) and (stem == "gt" or not is_model_output)
    has_classes = all(_has_class_id(values) for _, values in rows)
    for source.location, values in rows:
        class_id = int(values[CLASS_COLUMN]) if has_classes else -1
        label = _get_class_name(class_names, class_id)
        attributes: Attributes = {"frame": int(values[0]) - 1}
        if has_scores:
            attributes["score"] = values[CONFIDENCE_COLUMN]
        if values[1] >= 0:
            attributes["track"] = str(int(values[1]))
        ignore_kind = None
        if has_flags and values[CONFIDENCE_COLUMN] == 0:
            is_distractor = (
                normalize_name(label) in DISTRACTOR_KEYS if class_names else class_id in DISTRACTORS
            )
            ignore_kind = DIFFICULT if is_distractor else ZERO_MARKED
            if is_distractor:
                label = ""
        add_object(source, recording, shapes.from_size(*values[2:6]), label, attributes, kind=ignore_kind)
    frame_count = declared_frame_count or max((int(values[0]) for _, values in rows), default=0)
    if frame_count:
        review = ReviewedInterval(for_boxes=True, source="model" if is_model_output else "full")
        source.mark_frames_reviewed(recording, range(frame_count), review)


def _read_rows(source: Source, recording: AnnotatedRecording) -> list[tuple[int | str, list[float]]]:
    """Return the line and the numbers of each valid row, and report the other rows."""
    header = _R_HEADER.fullmatch(first_line(source))
    has_row_names = header and header[1]
    first_column = 1 if has_row_names else 0
    column_count = len(_split_cells(first_line(source))) - first_column
    rows = []
    for line in islice(lines_of(source), 1 if header else 0, None):
        cells = _split_cells(line)[first_column:]
        if "" in cells:
            # The column may have been inserted or cleared, so the meaning of the later ones is unknown.
            column_number = first_column + cells.index("") + 1
            message = f"column {column_number} is empty, but MOT columns are identified by position."
            source.report_invalid_row("empty cell", message, recording)
            continue
        try:
            values = list(map(parse_decimal, cells))
        except ValueError as error:
            source.report_invalid_row("unreadable number", f"{error}.", recording)
            continue
        if (
            len(values) == column_count
            and values[0] >= 1
            and values[0].is_integer()
            and values[1].is_integer()
        ):
            rows.append((source.location, values))
        else:
            message = f"expected {column_count} numbers, starting with a frame that counts from 1, and an id."
            source.report_invalid_row("not a MOT row", message, recording)
    return rows


def _has_class_id(values: list[float]) -> bool:
    """Return whether a row's eighth value is a class id. In a row of ten it is the world x coordinate."""
    if len(values) == CLASS_COLUMN + 1:  # the visibility column is empty or absent
        return values[CLASS_COLUMN].is_integer()
    return len(values) == CLASS_COLUMN + 2


def _get_class_name(class_names: list[str], class_id: int) -> str:
    """Return the name of the one-based `class_id`, else the id as text. A negative id has no name."""
    if 1 <= class_id <= len(class_names):
        return class_names[class_id - 1].strip()
    return str(class_id) if class_id >= 0 else ""


def _resolve_video(source: Source) -> tuple[AnnotatedRecording, int]:
    """Return the video, and the frame count in its `seqinfo.ini`, or 0 if there is none."""
    path = source.path
    if path.stem.lower() not in STANDARD_STEMS:
        return source.own_recording(), 0
    directory = path.parents[1] if path.parent.name.lower() in STANDARD_STEMS else path.parent
    if source.options.media and source.options.media.is_file():
        recording = source.register_recording(source.import_state.media[0])
    else:
        root = source.import_state.root
        is_below_root = directory.is_relative_to(root) and directory != root
        name = directory.relative_to(root).as_posix() if is_below_root else directory.name
        match = source.find_recording(directory.as_posix())
        recording = source.register_recording(match or source.import_state.get_missing_recording(name))
    return recording, _read_sequence_info(source, recording, directory / "seqinfo.ini")


def _read_sequence_info(source: Source, recording: AnnotatedRecording, path: Path) -> int:
    """Set the frame rate and image size of `recording` from `seqinfo.ini`, and return its frame count."""
    if not path.is_file():
        return 0
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(path, source.encoding))
        section = parser["Sequence"]
        frame_rate = section.getfloat("frameRate")
        if (rate_path := path.with_name(FRAME_RATE_FILE)).is_file():
            parser.read_string(read_text(rate_path, source.encoding))
            exact_rate = section.getfloat("frameRate")
            # If the two disagree, the user has corrected seqinfo.ini.
            if exact_rate and _round_frame_rate(exact_rate) == frame_rate:
                frame_rate = exact_rate
        recording.media_properties.declared_fps = frame_rate or None
        source.set_declared_size(recording, section.get("imWidth"), section.get("imHeight"))
        return section.getint("seqLength", 0)
    except (configparser.Error, KeyError, ValueError):
        expected = "[Sequence], and then lines such as frameRate=25"
        raise InputError(f"{path}: expected {expected}. Correct it, or remove it.") from None


def write(export_context: ExportContext) -> None:
    """Write one directory per video, in the layout that MOTChallenge and CVAT expect."""
    labels = sorted(export_context.boxes.labels)
    region_labels = {
        _get_region_label(box) for recording in export_context.recordings for box in recording.ignore_regions
    }
    labels += sorted(region_labels - set(labels))
    class_ids = {label: class_id for class_id, label in enumerate(labels, start=1)}
    for recording in export_context.iter_recordings():
        if not is_video(recording):
            for box in recording.boxes:
                export_context.skip_annotation(
                    recording, "MOT cannot store boxes on still images. Use coco or labelme", box.label
                )
            continue
        rows = _build_rows(export_context, recording, class_ids)
        if any(box.polygon for box in recording.boxes):
            export_context.diagnostics.add_warning(
                "MOT cannot store polygons, so only their boxes were written", recording.file
            )
        stem = export_context.get_file_stem(recording)
        lines = [",".join(f"{value:.10g}" for value in row) + "\n" for row in rows]
        export_context.write(f"{stem}/gt/gt.txt", "".join(lines))
        label_lines = [f"{export_context.to_single_line(recording, label)}\n" for label in labels]
        export_context.write(f"{stem}/gt/labels.txt", "".join(label_lines))
        _write_sequence_info(export_context, recording, int(rows[-1][0]) if rows else 0)


def _build_rows(
    export_context: ExportContext, recording: AnnotatedRecording, class_ids: dict[str, int]
) -> list[tuple[float, ...]]:
    """Return the sorted `gt.txt` rows: frame, id, left, top, width, height, confidence, class, visibility."""
    track_ids = _assign_track_ids(export_context, recording)
    rows = []
    for box in recording.boxes:
        frame = export_context.get_frame_index(recording, box) + 1
        track_id = track_ids[box.attributes.get("track", "")]
        confidence = box.attributes.get("score", 1)
        rows.append((frame, track_id, *shapes.to_size(box.xyxy), confidence, class_ids[box.label], 1))
    # TrackEval requires the ids of a frame to be unique, those of ignored rows included.
    for region_id, region in enumerate(recording.ignore_regions, start=max(0, *track_ids.values()) + 1):
        frame = export_context.get_frame_index(recording, region) + 1
        class_id = class_ids[_get_region_label(region)]
        rows.append((frame, region_id, *shapes.to_size(region.xyxy), 0, class_id, 1))
    return sorted(rows)


def _get_region_label(region: Box) -> str:
    """Return the class of an ignore region. TrackEval discards a prediction only on a distractor."""
    return region.label if region.label and region.attributes["kind"] == ZERO_MARKED else "distractor"


def _round_frame_rate(frame_rate: float) -> int:
    return max(1, round(frame_rate))


def _write_sequence_info(
    export_context: ExportContext, recording: AnnotatedRecording, last_frame: int
) -> None:
    """Write `seqinfo.ini` with the seven keys that CVAT's reader requires, as far as they are known."""
    stem = export_context.get_file_stem(recording)
    media_properties = recording.media_properties
    frame_rate = media_properties.frame_rate if media_properties.has_frame_times else None
    width, height = media_properties.size or (None, None)
    sequence_info = {
        "name": export_context.to_single_line(recording, Path(stem).name),
        "imDir": "img1",
        "frameRate": frame_rate and _round_frame_rate(frame_rate),
        "seqLength": (frame_rate and media_properties.frame_count) or last_frame,
        "imWidth": width,
        "imHeight": height,
        "imExt": ".jpg",
    }
    if not (frame_rate and width):
        message = "seqinfo.ini has no frame rate or no size, which CVAT requires. Give fps= and size="
        export_context.diagnostics.add_warning(message, recording.file)
    lines = "".join(f"{key}={value}\n" for key, value in sequence_info.items() if value is not None)
    export_context.write(f"{stem}/seqinfo.ini", f"[Sequence]\n{lines}")
    if frame_rate and not math.isclose(frame_rate, _round_frame_rate(frame_rate)):
        export_context.write(f"{stem}/{FRAME_RATE_FILE}", f"[Sequence]\nframeRate={frame_rate:.10g}\n")


def _assign_track_ids(export_context: ExportContext, recording: AnnotatedRecording) -> dict[str, int]:
    """Return the integer MOT id of each track. A box without a track has the id -1."""
    tracks = sorted({box.attributes.get("track", "") for box in recording.boxes} - {""})
    if all(re.fullmatch(r"0|[1-9]\d{0,8}", track, re.ASCII) for track in tracks):
        return {"": -1} | {track: int(track) for track in tracks}
    export_context.diagnostics.add_warning(
        "MOT's track ids are numbers, so these were numbered in sorted order", recording.file
    )
    return {"": -1} | {track: track_id for track_id, track in enumerate(tracks, start=1)}
