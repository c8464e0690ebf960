"""Search the gibbons' test clips from one example at a time, and print the mean AP of each class.

usage: search_gibbons.py GIBBON_STUDY BACKBONE OUT [EMBED_OVERRIDE ...]
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import chimpbench
from chimpbench.config.schemas import InferenceConfig
from chimpbench.retrieval.index import EmbeddingIndex
from chimpbench.retrieval.ranking import find_matches
from chimpbench.study.tables import Study
from chimpbench.tasks.embedding import load_embedding_predictor
from chimpbench.tasks.query_examples import ExampleEmbedder

MAX_QUERY_COUNT = 100
MATCH_COUNT = 1000
MAX_OVERLAP_COUNT = 3


def measure_search(root: Path, backbone: str, directory: Path, overrides: list[str]) -> None:
    """Print the results. The query's own clip is left out of its ranking."""
    study = Study.load(root).resolve_paths()
    test_study = study.select_files(study.recordings.query("split == 'test'")["file"])
    Study(directory / "test", test_study.recordings).save()
    embeddings = chimpbench.embed(
        *overrides, input=directory / "test", backbone=backbone, out=directory / "embeddings"
    ).out
    # These are the steps of `search`, with the encoder loaded once for all the queries.
    index = EmbeddingIndex(embeddings)
    embedder = ExampleEmbedder(load_embedding_predictor(embeddings, InferenceConfig()), index)
    for label, events in test_study.events.groupby("label"):
        positive_files = sorted(set(events["file"]))
        precisions = []
        for file in np.random.default_rng(0).permutation(positive_files)[:MAX_QUERY_COUNT]:
            queries = {"match": embedder.embed_file(Path(file))}
            matches = find_matches(index, queries, MATCH_COUNT, MAX_OVERLAP_COUNT, {})
            scores = matches.groupby("file")["score"].max().reindex(index.files, fill_value=0).drop(file)
            precisions.append(average_precision_score(scores.index.isin(positive_files), scores))
        print(f"{label}: mean AP {np.mean(precisions):.3f} over {len(precisions)} queries")


if __name__ == "__main__":
    measure_search(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]).absolute(), sys.argv[4:])
