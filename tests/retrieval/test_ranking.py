import numpy as np
import pytest

from chimpbench.errors import InputError
from chimpbench.retrieval.embedding_store import EmbeddedWindows, save_embeddings
from chimpbench.retrieval.index import EmbeddingIndex
from chimpbench.retrieval.ranking import find_matches

ROW_COUNT = 300


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The embeddings of three recordings, one second each, and their files."""
    monkeypatch.setattr("chimpbench.retrieval.index.BLOCK_ROWS", 32)
    rng = np.random.default_rng(0)
    embeddings = (rng.normal(size=(ROW_COUNT, 64)) * rng.uniform(1, 5, 64) + 3).astype(np.float16)
    paths = {}
    for index, block in enumerate(np.split(embeddings, 3)):
        paths[str(index)] = tmp_path / f"{index}.npy"
        starts = np.arange(len(block), dtype=float)
        windows = EmbeddedWindows(np.full(len(block), "", object), starts, starts + 1, block)
        save_embeddings(paths[str(index)], [windows], 64)
    return embeddings.astype(float), paths


def test_scores_are_cosine_similarities_of_standardized_embeddings(stored, tmp_path):
    embeddings, paths = stored
    index = EmbeddingIndex.update(tmp_path, paths, 64)
    vectors = (embeddings - embeddings.mean(axis=0)) / embeddings.std(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = (1 + vectors @ vectors[7]) / 2

    query = index.normalize_embeddings(embeddings[7])
    matches = find_matches(index, {"x": query}, 10, 1, excluded_rows={"x": np.array([7])})
    rows = matches["file"].astype(int) * 100 + matches["start"].astype(int)
    np.testing.assert_allclose(matches["score"], expected[rows], atol=0.002)
    np.testing.assert_allclose(matches["score"], np.sort(expected)[-2:-12:-1], atol=0.002)


def test_truncated_index_is_reported_and_rebuilt(stored, tmp_path):
    EmbeddingIndex.update(tmp_path, stored[1], 64)
    path = tmp_path / "index/vectors.npy"
    contents = path.read_bytes()
    path.write_bytes(contents[:1000])
    with pytest.raises(InputError, match="is damaged"):
        EmbeddingIndex(tmp_path)
    assert EmbeddingIndex.update(tmp_path, stored[1], 64).row_count == ROW_COUNT
    assert path.read_bytes() == contents
