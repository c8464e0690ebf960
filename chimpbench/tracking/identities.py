"""Deciding which individual each track is, and grouping the tracks that look alike."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

IDENTITY_LEVEL = "identity"  # the key of `IdentityThresholds` in a checkpoint's thresholds
UNKNOWN_INDIVIDUAL = "unknown"
PREDICTED_COLUMNS = ["predicted_individual", "predicted_individual_score", "similar_group"]
MIN_PROBABILITY = 1e-12  # limits the weight of one frame in the mean of the log scores
# The fraction of the correctly identified validation examples that `min_score` accepts.
ACCEPTED_FRACTION = 0.9
# The fraction of the validation pairs of different individuals that `min_similarity` would group.
FALSE_MATCH_FRACTION = 0.01
MAX_CALIBRATION_EXAMPLES = 2000
# An unknown track is compared with this many of the latest groups, so that time grows linearly.
MAX_COMPARED_GROUPS = 2000


class IdentityThresholds(NamedTuple):
    """The score from which a track is named, and the cosine similarity from which tracks are grouped."""

    min_score: float
    min_similarity: float


def select_identity_thresholds(
    scores: np.ndarray, embeddings: np.ndarray, targets: np.ndarray
) -> IdentityThresholds:
    """Return the thresholds for validation examples, among which no individual is unknown.

    Args:
        scores: [examples, individuals] probabilities.
        embeddings: [examples, embedding_dim] unit vectors.
        targets: Int [examples]: each one's individual.
    """
    correct_scores = scores.max(axis=1)[scores.argmax(axis=1) == targets]
    min_score = (
        np.quantile(correct_scores, 1 - ACCEPTED_FRACTION, method="lower") if len(correct_scores) else 1.0
    )
    step = -(-len(targets) // MAX_CALIBRATION_EXAMPLES)
    similarities = embeddings[::step] @ embeddings[::step].T
    similarities = similarities[targets[::step, None] != targets[::step]]
    min_similarity = np.quantile(similarities, 1 - FALSE_MATCH_FRACTION) if len(similarities) else 1.0
    return IdentityThresholds(float(min_score), float(min_similarity))


def identify_tracks(
    tracks: pd.DataFrame, embeddings: np.ndarray, thresholds: IdentityThresholds
) -> pd.DataFrame:
    """Return the `PREDICTED_COLUMNS` of `tracks`. Tracks in view at once never share a name or a group.

    Args:
        tracks: Each one's `file`, `start` and `end`, the `individual` that a user typed or "", and the
            model's most probable `candidate` with its `score`.
        embeddings: [tracks, embedding_dim] unit vectors.
        thresholds: See `IdentityThresholds`.
    """
    rows = list(tracks.itertuples(index=False))
    occupancy = _Occupancy(rows)
    typed_names = tracks["individual"].tolist()
    for index, name in enumerate(typed_names):
        if name:
            occupancy.add_track(name, index)
    predicted_names = [""] * len(rows)
    for index in np.argsort(-tracks["score"].to_numpy(), kind="stable").tolist():
        name = rows[index].candidate
        if rows[index].score >= thresholds.min_score and occupancy.is_free(name, index):
            occupancy.add_track(name, index)
            predicted_names[index] = name

    names = [typed or predicted for typed, predicted in zip(typed_names, predicted_names, strict=True)]
    group_indices = _group_tracks(names, embeddings, thresholds.min_similarity, _Occupancy(rows))
    columns = (
        [name or UNKNOWN_INDIVIDUAL for name in predicted_names],
        tracks["score"].round(6).to_numpy(),
        (pd.factorize(np.array(group_indices))[0] + 1).astype(str),
    )
    return pd.DataFrame(dict(zip(PREDICTED_COLUMNS, columns, strict=True)), index=tracks.index)


class _Occupancy:
    """Which tracks of each recording have a name or a group."""

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows
        self._indices: dict[tuple[object, str], list[int]] = defaultdict(list)

    def add_track(self, owner: object, index: int) -> None:
        self._indices[owner, self._rows[index].file].append(index)

    def is_free(self, owner: object, index: int) -> bool:
        """Whether no other track of `owner` is in view together with the track `index`."""
        track = self._rows[index]
        others = (self._rows[other] for other in self._indices.get((owner, track.file), ()) if other != index)
        return all(other.end < track.start or track.end < other.start for other in others)


def _group_tracks(
    names: list[str], embeddings: np.ndarray, min_similarity: float, occupancy: _Occupancy
) -> list[int]:
    """Return each track's group, as its first track's index: that of its name, or else the most similar."""
    group_indices = np.full(len(names), -1)
    groups_by_name: dict[str, int] = {}
    for index, name in enumerate(names):
        if name:
            group_indices[index] = groups_by_name.setdefault(name, index)
            occupancy.add_track(groups_by_name[name], index)
    named_groups = np.array(list(groups_by_name.values()), int)
    named_means = np.array([embeddings[group_indices == group].mean(axis=0) for group in named_groups])
    # A group is represented by its first track, so that it cannot drift from one animal to another.
    recent_groups = np.full(MAX_COMPARED_GROUPS, -1)
    groups = np.r_[named_groups, recent_groups]
    examples = np.zeros((len(groups), embeddings.shape[1]), np.float32)
    examples[: len(named_groups)] = named_means.reshape(-1, embeddings.shape[1])
    new_group_count = 0
    for index in np.flatnonzero(group_indices < 0).tolist():
        similarities = examples[: len(named_groups) + new_group_count] @ embeddings[index]
        similar = np.flatnonzero(similarities >= min_similarity)
        candidates = groups[similar[np.argsort(-similarities[similar])]].tolist()
        group = next((group for group in candidates if occupancy.is_free(group, index)), index)
        if group == index:
            slot = len(named_groups) + new_group_count % MAX_COMPARED_GROUPS
            groups[slot] = index
            examples[slot] = embeddings[index]
            new_group_count += 1
        group_indices[index] = group
        occupancy.add_track(group, index)
    return group_indices.tolist()
