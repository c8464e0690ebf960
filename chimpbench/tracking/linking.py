"""Running a tracker over one video's table of boxes."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from chimpbench.box_ops import XYXY_COLUMNS, compute_areas, compute_centres
from chimpbench.study.body_parts import ANY_ANIMAL
from chimpbench.tracking.tracker import UNTRACKED, Detections, Tracker

FILLED_COLUMN = "filled"
DEFAULT_HIGH_SCORE_THRESHOLD = 0.5
MIN_PART_IOA = 0.7  # the fraction of a body part's area that must be inside its animal's box
PART_DISTANCE_WEIGHT = 0.05
PARTS_PER_STEP = 2**14  # bounds the memory of the (part, animal) pairs
# Boxes are tracked in this order, so that the order of a table's rows changes nothing.
SORT_COLUMNS = ["time", "label", *XYXY_COLUMNS, "score"]

# Maps the boxes [n, 4] at each time to their embeddings [n, feature_dim].
EmbeddingFunction = Callable[[Mapping[float, np.ndarray]], Iterator[np.ndarray]]


class BoxArrays(NamedTuple):
    """The `time`, `label`, corners [n, 4] and `score` of rows of `boxes.csv`. A blank score is NaN."""

    times: np.ndarray
    labels: np.ndarray
    corners: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_table(cls, boxes: pd.DataFrame) -> "BoxArrays":
        return cls(*(boxes[columns].to_numpy() for columns in ("time", "label", XYXY_COLUMNS, "score")))

    def select_rows(self, rows: np.ndarray) -> "BoxArrays":
        return BoxArrays(*(array[rows] for array in self))


class Links(NamedTuple):
    """A tracker's result for one video.

    Attributes:
        track_numbers: Int [boxes]: from 1, or 0 for a box with no track.
        column_values: Float [boxes, len(tracker.columns)].
    """

    track_numbers: np.ndarray
    column_values: np.ndarray


def track_boxes(
    boxes: pd.DataFrame,
    tracker: Tracker,
    parts: Mapping[str, str],
    embed_crops: EmbeddingFunction | None,
    thresholds: Mapping[str, float],
) -> pd.DataFrame:
    """Return `boxes` with the tracker's `columns` and with `track`, which is numbered from 1 or blank.

    Args:
        boxes: One video's rows of `boxes.csv`.
        tracker: It is copied for each species, and is not changed.
        parts: The result of `map_parts_to_species`.
        embed_crops: Needed if the tracker `uses_appearance`.
        thresholds: The detector's threshold for each label, for a tracker with no `high_score_threshold`.
    """
    boxes = boxes.sort_values(SORT_COLUMNS)
    links = link_boxes(BoxArrays.from_table(boxes), tracker, parts, embed_crops, thresholds)
    extra_columns = dict(zip(tracker.columns, links.column_values.T, strict=True))
    return boxes.assign(track=format_numbers(links.track_numbers), **extra_columns)


def link_boxes(
    boxes: BoxArrays,
    tracker: Tracker,
    parts: Mapping[str, str],
    embed_crops: EmbeddingFunction | None,
    thresholds: Mapping[str, float],
) -> Links:
    """Track one video's `boxes`, which are sorted by `SORT_COLUMNS`. See `track_boxes`."""
    is_manual = np.isnan(boxes.scores)
    boxes = boxes._replace(scores=np.where(is_manual, 1.0, boxes.scores))
    is_animal = _find_animals(boxes.labels, parts)
    is_confident = boxes.scores >= _get_high_score_thresholds(boxes.labels, tracker, thresholds)
    animal_rows = np.flatnonzero(is_animal)
    part_rows = np.flatnonzero(~is_animal & is_confident)
    part_boxes = boxes.select_rows(part_rows)
    frame_interval = estimate_frame_interval(boxes.times)
    track_ids = np.full(len(is_animal), UNTRACKED)
    column_values = np.full((len(is_animal), len(tracker.columns)), np.nan)
    track_ids[animal_rows], column_values[animal_rows] = _link_animals(
        boxes.select_rows(animal_rows),
        is_confident[animal_rows],
        part_boxes,
        tracker,
        parts,
        embed_crops,
        frame_interval,
    )
    tracked_rows = np.flatnonzero(track_ids != UNTRACKED)
    parent_indices = assign_parts(part_boxes, boxes.select_rows(tracked_rows), parts)
    track_ids[part_rows] = np.append(track_ids[tracked_rows], UNTRACKED)[parent_indices]

    # A short run of detections is a false positive, but a box with no score is a manual annotation.
    track_indices, unique_ids = pd.factorize(track_ids)
    track_seconds = np.bincount(track_indices, is_animal) * frame_interval
    has_manual_box = np.bincount(track_indices, is_animal & is_manual) > 0
    keep_mask = (has_manual_box | (track_seconds >= tracker.min_length_seconds)) & (unique_ids != UNTRACKED)
    return Links((keep_mask.cumsum() * keep_mask)[track_indices], column_values.round(3))


def _link_animals(
    animals: BoxArrays,
    high_confidence_mask: np.ndarray,
    part_boxes: BoxArrays,
    tracker: Tracker,
    parts: Mapping[str, str],
    embed_crops: EmbeddingFunction | None,
    frame_interval: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the track id of each of `animals`, which is unique among all species, and its column values."""
    times = animals.times
    track_ids = np.full(len(times), UNTRACKED)
    column_values = np.full((len(times), len(tracker.columns)), np.nan)
    if not len(times):
        return track_ids, column_values
    species_indices, species = pd.factorize(animals.labels)
    species_trackers = [copy.deepcopy(tracker) for _ in species]
    parent_labels = _get_parent_labels(part_boxes.labels, parts)
    species_parts = [
        part_boxes.select_rows((parent_labels == label) | (parent_labels == ANY_ANIMAL)) for label in species
    ]
    # A run is the consecutive rows of one species in one frame.
    is_frame_start = np.diff(times, prepend=-np.inf) != 0
    run_starts = np.flatnonzero(is_frame_start | (np.diff(species_indices, prepend=-1) != 0)).tolist()
    embeddings_by_frame: Iterator[np.ndarray | None] = repeat(None)
    if embed_crops:
        frames = np.split(animals.corners.copy(), np.flatnonzero(is_frame_start)[1:])
        embeddings_by_frame = embed_crops(dict(zip(times[is_frame_start], frames, strict=True)))
    for start, stop in zip(run_starts, [*run_starts[1:], len(times)], strict=True):
        if is_frame_start[start]:
            frame_start = start
            try:
                embeddings = next(embeddings_by_frame)
            except StopIteration:  # the video ends before its boxes do
                break
        time = times[start]
        species_tracker = species_trackers[species_indices[start]]
        part_times, _, part_corners, _ = species_parts[species_indices[start]]
        detections = Detections(
            time=time,
            frame_interval_seconds=frame_interval,
            boxes=animals.corners[start:stop],
            scores=animals.scores[start:stop],
            high_confidence_mask=high_confidence_mask[start:stop],
            part_boxes=part_corners[
                part_times.searchsorted(time) : part_times.searchsorted(time, "right")
            ].copy(),
            embeddings=None if embeddings is None else embeddings[start - frame_start : stop - frame_start],
        )
        track_ids[start:stop] = run_ids = np.asarray(species_tracker.assign_track_ids(detections))
        if tracker.columns:
            column_values[start:stop] = species_tracker.get_column_values(run_ids)
    unique_ids = track_ids * len(species) + species_indices
    return np.where(track_ids == UNTRACKED, UNTRACKED, unique_ids), column_values


def format_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return non-negative integers as `str` objects, with "" for 0."""
    return np.array(["", *map(str, range(1, numbers.max(initial=0) + 1))], object)[numbers]


def _find_animals(labels: np.ndarray, parts: Mapping[str, str]) -> np.ndarray:
    return np.array([label not in parts for label in labels], bool)


def _get_parent_labels(part_labels: np.ndarray, parts: Mapping[str, str]) -> np.ndarray:
    return np.array([parts[label] for label in part_labels], object)


def _get_high_score_thresholds(
    labels: np.ndarray, tracker: Tracker, detector_thresholds: Mapping[str, float]
) -> np.ndarray:
    if tracker.high_score_threshold is not None:
        return np.full(len(labels), tracker.high_score_threshold)
    return np.array([detector_thresholds.get(label, DEFAULT_HIGH_SCORE_THRESHOLD) for label in labels], float)


def index_animals(boxes: pd.DataFrame, parts: Mapping[str, str]) -> pd.DataFrame:
    """Return `boxes` with `animal`, which numbers each frame's animals from 1. A part has its animal's."""
    arrays = BoxArrays.from_table(boxes)
    rows = np.argsort(arrays.times, kind="stable")
    is_animal = _find_animals(arrays.labels[rows], parts)
    animals = arrays.select_rows(rows[is_animal])
    animal_numbers = np.arange(len(animals.times)) - animals.times.searchsorted(animals.times) + 1
    parent_indices = assign_parts(arrays.select_rows(rows[~is_animal]), animals, parts)
    numbers = np.zeros(len(boxes), int)
    numbers[rows[is_animal]] = animal_numbers
    numbers[rows[~is_animal]] = np.append(animal_numbers, 0)[parent_indices]
    return boxes.assign(animal=format_numbers(numbers))


def assign_parts(part_boxes: BoxArrays, animals: BoxArrays, parts: Mapping[str, str]) -> np.ndarray:
    """Return int [part boxes]: the index of the animal in its frame that contains most of each, or -1.

    Ties go to the nearest animal. `animals` are sorted by time.
    """
    parent_indices = np.full(len(part_boxes.times), -1)
    parent_labels = _get_parent_labels(part_boxes.labels, parts)
    for start in range(0, len(parent_indices), PARTS_PER_STEP):
        times = part_boxes.times[start : start + PARTS_PER_STEP]
        first_animals = animals.times.searchsorted(times)
        pair_counts = animals.times.searchsorted(times, "right") - first_animals
        part_rows = np.repeat(start + np.arange(len(times)), pair_counts)
        animal_rows = np.arange(len(part_rows)) + np.repeat(
            first_animals + pair_counts - pair_counts.cumsum(), pair_counts
        )

        corners = part_boxes.corners[part_rows]
        animal_corners = animals.corners[animal_rows]
        top_left = np.maximum(corners[:, :2], animal_corners[:, :2])
        bottom_right = np.minimum(corners[:, 2:], animal_corners[:, 2:])
        ioas = compute_areas(np.hstack([top_left, bottom_right])) / compute_areas(corners)
        offsets = compute_centres(corners) - compute_centres(animal_corners)
        relative_distances = np.linalg.norm(offsets, axis=1) / np.sqrt(compute_areas(animal_corners))
        affinities = ioas - PART_DISTANCE_WEIGHT * relative_distances
        species = parent_labels[part_rows]
        is_valid = ((species == animals.labels[animal_rows]) | (species == ANY_ANIMAL)) & (
            ioas >= MIN_PART_IOA
        )

        ranked_pairs = np.flatnonzero(is_valid)[np.argsort(-affinities[is_valid], kind="stable")]
        assigned_rows, best_ranks = np.unique(part_rows[ranked_pairs], return_index=True)
        parent_indices[assigned_rows] = animal_rows[ranked_pairs[best_ranks]]
    return parent_indices


def fill_gaps(boxes: pd.DataFrame, parts: Mapping[str, str]) -> pd.DataFrame:
    """Return an interpolated row, with no score, for each frame in which a tracked animal was missed.

    `boxes` are of one or more videos, each in order of time.
    """
    arrays = {name: boxes[name].to_numpy() for name in ("file", "label", "track", "time", *XYXY_COLUMNS)}
    frames = boxes["frame"].to_numpy() if "frame" in boxes else None
    track_indices, _ = pd.factorize(arrays["track"], sort=True)
    is_tracked_animal = (arrays["track"] != "") & _find_animals(arrays["label"], parts)
    columns = defaultdict(list)
    for video_rows in boxes.groupby("file").indices.values():
        times = np.unique(arrays["time"][video_rows])
        # A frame with no detection at all is not in the table, so frames are counted from the timestamps.
        frame_gaps = np.maximum(1, np.rint(np.diff(times) / estimate_frame_interval(times)))
        frame_indices = np.append(0, frame_gaps.cumsum())
        animal_rows = video_rows[is_tracked_animal[video_rows]]
        animal_rows = animal_rows[np.argsort(track_indices[animal_rows], kind="stable")]
        for rows in np.split(animal_rows, np.flatnonzero(np.diff(track_indices[animal_rows])) + 1):
            detected_indices = frame_indices[times.searchsorted(arrays["time"][rows])]
            if not (np.diff(detected_indices) > 1).any():
                continue
            missed_indices = np.setdiff1d(
                np.arange(detected_indices[0], detected_indices[-1]), detected_indices
            )
            columns["time"].append(np.interp(missed_indices, frame_indices, times))
            for name in XYXY_COLUMNS:
                columns[name].append(np.interp(missed_indices, detected_indices, arrays[name][rows]).round(2))
            for name in ("file", "label", "track"):
                columns[name].append(arrays[name][rows[:1]].repeat(len(missed_indices)))
            if frames is not None:
                columns["frame"].append(_interpolate_frames(missed_indices, detected_indices, frames[rows]))
    if not columns:
        return boxes.iloc[:0]
    filled = pd.DataFrame({name: np.concatenate(values) for name, values in columns.items()})
    return filled.assign(**{FILLED_COLUMN: "true"})


def _interpolate_frames(
    missed_indices: np.ndarray, detected_indices: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    """Return the `frame` text at `missed_indices`; blank unless all the `frames` are numbers."""
    if not all(frame.isdecimal() for frame in frames):
        return np.full(len(missed_indices), "", object)
    numbers = np.interp(missed_indices, detected_indices, frames.astype(int))
    return numbers.round().astype(int).astype(str).astype(object)


def estimate_frame_interval(times: np.ndarray) -> float:
    """Return the typical seconds between `times`: their lower quartile, since missed frames lengthen gaps."""
    gaps = np.diff(np.unique(times))
    return float(np.sort(gaps)[(len(gaps) - 1) // 4]) if len(gaps) else 1.0
