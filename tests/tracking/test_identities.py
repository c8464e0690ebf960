from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from chimpbench.retrieval.index import to_unit_vectors
from chimpbench.tracking.identities import IdentityThresholds, identify_tracks, select_identity_thresholds

THRESHOLDS = IdentityThresholds(min_score=0.6, min_similarity=0.9)
COLUMNS = ["file", "start", "end", "individual", "candidate", "score"]


def test_names_and_groups_of_tracks():
    rows = [
        ("a", 0, 5, "", "Jeje", 0.8),  # in view with a more probable Jeje
        ("a", 4, 9, "", "Jeje", 0.9),
        ("a", 20, 25, "Fana", "Jeje", 0.3),
        ("a", 21, 22, "", "Fana", 0.99),  # in view with the track that a user named Fana
        ("b", 0, 5, "", "Jeje", 0.7),
        ("b", 6, 9, "", "Fana", 0.5),  # looks like the first
    ]
    result = identify_tracks(pd.DataFrame(rows, columns=COLUMNS), np.eye(5)[[0, 1, 2, 3, 4, 0]], THRESHOLDS)
    assert result["predicted_individual"].tolist() == [
        "unknown",
        "Jeje",
        "unknown",
        "unknown",
        "Jeje",
        "unknown",
    ]
    assert result["similar_group"].tolist() == ["1", "2", "3", "4", "2", "1"]


@pytest.mark.parametrize("seed", range(5))
def test_simultaneous_tracks_never_share_a_name_or_group(seed, monkeypatch):
    monkeypatch.setattr("chimpbench.tracking.identities.MAX_COMPARED_GROUPS", 3)
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 30, 40)
    values = (rng.choice(["a", "b"], 40), starts, starts + 5, "", rng.choice(["x", "y"], 40), rng.random(40))
    tracks = pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))
    tracks = tracks.join(identify_tracks(tracks, to_unit_vectors(rng.random((40, 2))), THRESHOLDS))
    assert set(tracks["predicted_individual"]) == {"x", "y", "unknown"}
    for first, second in combinations(tracks.itertuples(), 2):
        if first.file == second.file and abs(first.start - second.start) <= 5:
            assert first.similar_group != second.similar_group
            assert (
                first.predicted_individual == "unknown"
                or first.predicted_individual != second.predicted_individual
            )


def test_thresholds_accept_most_correct_examples_and_few_false_matches():
    rng = np.random.default_rng(0)
    targets = rng.integers(4, size=400)
    embeddings = to_unit_vectors(np.eye(4)[targets] + rng.normal(0, 0.3, (400, 4)))
    scores = np.exp(4 * embeddings) / np.exp(4 * embeddings).sum(axis=1, keepdims=True)
    min_score, min_similarity = select_identity_thresholds(scores, embeddings, targets)
    is_correct = scores.argmax(axis=1) == targets
    assert (scores.max(axis=1)[is_correct] >= min_score).mean() == pytest.approx(0.9, abs=0.01)
    is_false_match = (embeddings @ embeddings.T)[targets[:, None] != targets] >= min_similarity
    assert is_false_match.mean() == pytest.approx(0.01, abs=0.001)
