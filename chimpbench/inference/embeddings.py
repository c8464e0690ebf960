"""The predictor of `embed`, whose scores are the embeddings of a behaviour network's encoders."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.data.chunk_reader import ChunkReader
from chimpbench.inference.chunked_inference import ChunkedInference, ChunkOutput
from chimpbench.inference.predictor import Predictor, RecordingPredictions
from chimpbench.retrieval.embedding_store import (
    EMBEDDINGS_SUFFIX,
    WINDOWS_SUFFIX,
    EmbeddedWindows,
    save_embeddings,
)
from chimpbench.study.scores import TIME_DECIMALS
from chimpbench.study.tracks import Tracks

EMBEDDING_LEVEL = "embedding"


class EmbeddingPredictor(Predictor):
    """Stores an embedding for each window of a scene or a track. It decodes no events.

    Args:
        inference: Runs the network.
        is_pooled: Store only the mean embedding of each track, or of the whole scene.
    """

    scores_suffix = EMBEDDINGS_SUFFIX
    auxiliary_suffixes = (WINDOWS_SUFFIX,)

    def __init__(self, inference: ChunkedInference, is_pooled: bool = False) -> None:
        self.inference = inference
        self.executor = inference.executor
        self.is_pooled = is_pooled
        self.embedding_dim = sum(encoder.output_dim for _, encoder in inference.network.iter_encoders())

    @property
    def metadata(self) -> dict[str, Any]:
        return {
            "level": EMBEDDING_LEVEL,
            "embedding_dim": self.embedding_dim,
            "window": self.inference.network.window_seconds,
            "stride": self.inference.input_spec.stride,
            "channel": self.inference.input_spec.channel,
            "band_hz": self.inference.network.find_band_hz(),
        }

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        reader = self.inference.open_recording(path, tracks)
        blocks = self.iter_windows(reader)
        save_embeddings(scores_path, _pool_windows(blocks) if self.is_pooled else blocks, self.embedding_dim)
        return reader.get_duration(), reader.modalities

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        return RecordingPredictions(pd.DataFrame(columns=["start", "end", "label", "score"]), {})

    def iter_windows(self, reader: ChunkReader) -> Iterator[EmbeddedWindows]:
        """Yield the windows that have input, in time order within each track. Raises MediaError."""
        for chunk in self.iter_chunks(reader):
            windows = self._to_windows(reader, chunk)
            if len(windows.starts):
                yield windows

    def iter_chunks(self, reader: ChunkReader) -> Iterator[ChunkOutput]:
        """Yield the values to store for each point."""
        return self.inference.iter_embeddings(reader)

    def _to_windows(self, reader: ChunkReader, chunk: ChunkOutput) -> EmbeddedWindows:
        valid_mask = ~np.isnan(chunk.values).all(axis=1)
        times = chunk.points[valid_mask] * self.inference.input_spec.stride
        half_window = self.inference.network.window_seconds / 2
        if reader.tracks is None:
            start_time = 0.0
            end_time = reader.get_duration(times.max(initial=0.0) + half_window)
        else:
            start_time, end_time = reader.get_visible_intervals(chunk.track).ravel()[[0, -1]]
        starts, ends = np.clip([times - half_window, times + half_window], start_time, end_time)
        return EmbeddedWindows(
            np.full(len(times), chunk.track, object),
            starts.round(TIME_DECIMALS),
            ends.round(TIME_DECIMALS),
            np.nan_to_num(chunk.values[valid_mask]),
        )


def _pool_windows(blocks: Iterator[EmbeddedWindows]) -> Iterator[EmbeddedWindows]:
    """Yield one window for each track, with the mean of its embeddings. A block has only one track."""
    for track, track_blocks in groupby(blocks, lambda block: block.tracks[0]):
        summaries = [
            (block.starts[0], block.ends[-1], len(block.starts), block.embeddings.sum(axis=0, dtype=float))
            for block in track_blocks
        ]
        starts, ends, counts, sums = zip(*summaries, strict=True)
        mean = np.sum(sums, axis=0) / sum(counts)
        yield EmbeddedWindows(
            np.array([track], object), np.array(starts[:1]), np.array(ends[-1:]), mean[None]
        )
