"""The predictor of `identifier=`: each track's mean log score for every individual, and mean embedding."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from chimpbench.data.chunk_reader import ChunkReader
from chimpbench.inference.chunked_inference import ChunkedInference, ChunkOutput
from chimpbench.inference.embeddings import EmbeddingPredictor
from chimpbench.retrieval.embedding_store import load_embeddings
from chimpbench.retrieval.index import to_unit_vectors
from chimpbench.tracking.identities import MIN_PROBABILITY, IdentityThresholds


class IdentityPredictor(EmbeddingPredictor):
    """Runs a network whose classes are exclusive on tracks, whichever level it was trained at."""

    def __init__(self, inference: ChunkedInference, thresholds: IdentityThresholds) -> None:
        super().__init__(inference, is_pooled=True)
        self.thresholds = thresholds
        self.class_names = inference.network.class_names
        self.embedding_dim += len(self.class_names)

    def iter_chunks(self, reader: ChunkReader) -> Iterator[ChunkOutput]:
        return self.inference.iter_outputs(self._run_batch, reader)

    def load_tracks(self, scores_path: Path) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return the track ids, their scores [tracks, individuals] and their unit embeddings."""
        windows = load_embeddings(scores_path)
        log_scores, embeddings = np.split(
            windows.embeddings.astype(np.float32), [len(self.class_names)], axis=1
        )
        return windows.tracks.tolist(), softmax(log_scores, axis=1), to_unit_vectors(embeddings)

    def _run_batch(self, batch: dict[str, Tensor]) -> Tensor:
        network = self.inference.network
        embeddings = network.embed_batch(batch)
        logits, has_input = network.classify_embeddings(embeddings)
        log_scores = logits.sigmoid().clamp(min=MIN_PROBABILITY).log()
        values = torch.cat([log_scores, self.inference.join_embeddings(embeddings).nan_to_num()], dim=2)
        return values.masked_fill(~has_input[..., None], torch.nan)
