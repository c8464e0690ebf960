"""Post-processing of a detector's candidates: Lee et al.'s body-part boosting, then NMS or Soft-NMS."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, ValidationError

from chimpbench.box_ops import compute_areas, compute_intersections, compute_iou
from chimpbench.config.constraints import Probability
from chimpbench.config.error_messages import to_input_error
from chimpbench.config.schemas import Schema
from chimpbench.postprocessing.tiling import MAX_BOX_COUNT
from chimpbench.study.body_parts import ANY_ANIMAL, map_parts_to_species

MIN_SCORE = 0.01
# The limits per image, after and before suppression, if `max_boxes` is null.
DEFAULT_BOX_COUNT = 100
DEFAULT_CANDIDATE_COUNT = 300
CANDIDATES_PER_BOX = 10  # training assigns each box to that many grid points
# Candidates; they bound the sizes of the overlap matrices.
BOOST_CHUNK_SIZE = 256
NMS_CHUNK_SIZE = 32
# Column indices in a detection: x1, y1, x2, y2, score, class index.
SCORE = 4
LABEL = 5


class PostprocessingConfig(Schema):
    """The `model.post` node. `conf/model/shared/detector.yaml` describes its keys."""

    model_config = Schema.model_config | {"extra": "forbid", "validate_by_name": False}

    suppression: Literal["nms", "soft_nms"] = "nms"
    nms_iou_threshold: Probability = Field(default=0.5, alias="nms_overlap")
    sigma: float = Field(default=0.5, ge=0.001)
    boost: Probability = 0.0
    boost_score_threshold: Probability = Field(default=0.5, alias="boost_below")
    boost_iou_threshold: Probability = Field(default=0.1, alias="boost_overlap")
    boost_measure: Literal["iou", "smaller"] = "iou"
    boost_from: Literal["parts", "any"] = "parts"
    max_box_count: int | None = Field(default=None, ge=1, le=MAX_BOX_COUNT, alias="max_boxes")

    @property
    def candidate_count(self) -> int:
        """The maximum number of boxes per image before suppression."""
        return max(DEFAULT_CANDIDATE_COUNT, CANDIDATES_PER_BOX * (self.max_box_count or 0))

    @classmethod
    def from_settings(cls, post: Mapping[str, object], node_key: str = "model.post") -> Self:
        """Validate `post`, in which None selects the default. An InputError names keys under `node_key`."""
        values = {key: value for key, value in post.items() if value is not None}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise to_input_error(error, values, lambda name: f"{node_key}.{name}") from None


class DetectionPostprocessor:
    """Filters a detector's candidates, which are rows of x1, y1, x2, y2, score and class index.

    Args:
        config: The boosting and suppression parameters.
        class_names: The label of each class index.
        parts: The labels that are body parts; see `map_parts_to_species`.
    """

    def __init__(
        self, config: PostprocessingConfig, class_names: list[str], parts: Sequence[str] | None
    ) -> None:
        self.config = config
        self.parts = parts
        self.max_box_count = config.max_box_count or DEFAULT_BOX_COUNT
        self.species_by_part = map_parts_to_species(class_names, parts)
        species = np.array([self.species_by_part.get(label, label) for label in class_names], object)
        is_wildcard = species == ANY_ANIMAL
        self._is_same_species = (species[:, None] == species) | is_wildcard[:, None] | is_wildcard

    @classmethod
    def from_settings(
        cls, post: Mapping[str, object], class_names: list[str], parts: Sequence[str] | None
    ) -> Self:
        """Build it from the keys of the `model.post` node. Raises InputError for an invalid key or value."""
        return cls(PostprocessingConfig.from_settings(post), class_names, parts)

    def __call__(self, candidates: np.ndarray, scale: np.ndarray, size: Sequence[float]) -> np.ndarray:
        """Return the detections [boxes, 6] of one image, by descending score.

        Args:
            candidates: [candidates, 6], in the pixels of the network's input.
            scale: The (x, y) factors from those to the pixels of the source image.
            size: The source image's width and height, to which boxes are clipped.
        """
        return self.process_batch(candidates[None], scale, size)[0]

    def process_batch(
        self, candidates: np.ndarray, scale: np.ndarray, size: Sequence[float]
    ) -> list[np.ndarray]:
        """Return the detections of each image, for `candidates` [images, candidates, 6] of one `size`."""
        image_indices, candidate_indices = np.nonzero(candidates[..., SCORE] >= MIN_SCORE)
        rows = candidates[image_indices, candidate_indices].astype(np.float64)
        rows[:, :4] = (rows[:, :4] * np.tile(scale, 2)).clip(0, np.tile(size, 2)).round(1)
        visible_mask = compute_areas(rows[:, :4]) > 0
        split_indices = np.searchsorted(image_indices[visible_mask], range(1, len(candidates)))
        return [self._process_image(image_rows) for image_rows in np.split(rows[visible_mask], split_indices)]

    def _process_image(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return rows
        if self.config.boost:
            rows[:, SCORE] = self._boost_scores(rows)
        if self.config.suppression == "soft_nms":
            return self._apply_soft_nms(rows)
        return self._apply_nms(rows)

    def _apply_nms(self, rows: np.ndarray) -> np.ndarray:
        """Suppress greedily, in NumPy, since an exported detector runs without torchvision."""
        rows = rows[np.argsort(-rows[:, SCORE], kind="stable")]
        kept_rows: list[np.ndarray] = []
        while len(rows) and len(kept_rows) < self.max_box_count:
            chunk = rows[:NMS_CHUNK_SIZE]
            overlap_mask = compute_iou(chunk[:, :4], rows[:, :4]) > self.config.nms_iou_threshold
            overlap_mask &= chunk[:, LABEL, None] == rows[:, LABEL]
            suppressed_mask = np.zeros(len(rows), bool)
            for index, row in enumerate(chunk):
                if not suppressed_mask[index]:
                    kept_rows.append(row)
                    suppressed_mask |= overlap_mask[index]
            suppressed_mask[: len(chunk)] = True
            rows = rows[~suppressed_mask]
        return np.array(kept_rows[: self.max_box_count])

    def _boost_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the scores, with `boost` added to each low-score box that overlaps one of its species."""
        scores = rows[:, SCORE].copy()
        low_score_indices = np.flatnonzero(scores < self.config.boost_score_threshold)
        for start in range(0, len(low_score_indices), BOOST_CHUNK_SIZE):
            indices = low_score_indices[start : start + BOOST_CHUNK_SIZE]
            scores[indices] += self.config.boost * self._compute_supported_mask(rows, indices)
        return np.minimum(1.0, scores)

    def _compute_supported_mask(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return whether each of `rows[indices]` overlaps a box that can support it."""
        config = self.config
        boxes = rows[:, :4]
        labels = rows[:, LABEL].astype(int)
        can_support = self._is_same_species[np.ix_(labels[indices], labels)]
        if config.boost_from == "any":
            can_support &= indices[:, None] != np.arange(len(rows))
        else:  # every box has duplicates before suppression, so those of its own class do not count
            can_support &= (labels[indices, None] != labels) & (
                rows[:, SCORE] >= config.boost_score_threshold
            )
        if config.boost_measure == "iou":
            overlaps = compute_iou(boxes[indices], boxes)
        else:
            areas = compute_areas(boxes)
            overlaps = compute_intersections(boxes[indices], boxes) / np.minimum.outer(areas[indices], areas)
        return (can_support & (overlaps > config.boost_iou_threshold)).any(axis=1)

    def _apply_soft_nms(self, rows: np.ndarray) -> np.ndarray:
        scores = rows[:, SCORE].copy()
        keep_indices: list[int] = []
        while len(keep_indices) < self.max_box_count and scores.max(initial=0.0) >= MIN_SCORE:
            best_index = int(scores.argmax())
            keep_indices.append(best_index)
            rows[best_index, SCORE] = scores[best_index]
            scores[best_index] = 0.0
            ious = compute_iou(rows[best_index, None, :4], rows[:, :4])[0]
            ious[rows[:, LABEL] != rows[best_index, LABEL]] = 0.0
            scores *= np.exp(-(ious**2) / self.config.sigma)
        return rows[keep_indices]
