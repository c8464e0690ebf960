"""Running a behaviour network over a recording, one chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from chimpbench.config.constraints import Channel
from chimpbench.console import track_progress
from chimpbench.data.chunk_reader import ChunkReader, Example, InputSpec
from chimpbench.errors import InputError, MediaError
from chimpbench.inference.exported_network import ExportedAudioNetwork
from chimpbench.media.cache import Cache
from chimpbench.runtime.execution import Executor, map_parallel
from chimpbench.study.scores import Scores
from chimpbench.study.tracks import Tracks

if TYPE_CHECKING:  # an exported network is run without torch
    from torch import Tensor

    from chimpbench.networks.behaviour import BehaviourNetwork, Embeddings
    from chimpbench.runtime.devices import DeviceExecutor

SHORT_CHUNK_BATCH_SIZE = 16
GPU_BATCH_FACTOR = 4  # the number of threads' batches that it merges

ForwardFunction = Callable[[dict[str, Any]], Any]  # of tensors, or for an exported network, of arrays


class ChunkInput(NamedTuple):
    """The network's input for consecutive `points` of one track, which are indices on the stride grid."""

    track: str
    points: np.ndarray
    example: Example


class ChunkOutput(NamedTuple):
    """The scores or embeddings [points, values] of a `ChunkInput`."""

    track: str
    points: np.ndarray
    values: np.ndarray


class ChunkedInference:
    """Scores recordings with a behaviour network, which it optimizes in place and so makes untrainable.

    Args:
        network: The trained network, or an `ExportedAudioNetwork`.
        cache: Stores crops, and audio unless `stream` is set.
        executor: Runs the network. It is a `DeviceExecutor`, unless that is exported.
        batch_size: Chunks per batch; None selects it from the device and the chunk length.
        chunk_seconds: The duration scored in one pass, if the network accepts any length.
        channel: Overrides the channel that the network was trained on.
        modalities: The subset of the network's modalities to use; empty for all.
        stream: Decode audio directly from the file.
    """

    def __init__(
        self,
        network: BehaviourNetwork,
        cache: Cache,
        executor: Executor,
        batch_size: int | None = None,
        chunk_seconds: float | None = None,
        channel: Channel | None = None,
        modalities: Sequence[str] = (),
        stream: bool = True,
    ) -> None:
        if missing_modalities := set(modalities) - set(network.modalities):
            raise InputError(f"modalities: this model has no {missing_modalities.pop()!r} encoder.")
        self.network = network
        self.cache = cache
        self.executor = executor
        self.stream = stream
        if isinstance(network, ExportedAudioNetwork):
            input_spec = network.input_spec
        else:
            input_spec = self._prepare_network(cast("DeviceExecutor", executor))

        self.chunk_point_count = input_spec.count_scoring_points(chunk_seconds)
        selected_modalities = modalities or network.modalities
        timings = {name: timing for name, timing in input_spec.timings.items() if name in selected_modalities}
        self.input_spec = replace(input_spec, timings=timings, channel=channel or input_spec.channel)
        self._chunks_per_task = batch_size or self._get_cpu_batch_size()
        self.batch_size = self._chunks_per_task
        if executor.device_type == "cuda" and not batch_size:
            self.batch_size *= GPU_BATCH_FACTOR

    def open_recording(self, path: Path, tracks: Tracks | None, cache: Cache | None = None) -> ChunkReader:
        """Open `path` for this network. `tracks=None` selects the whole scene."""
        return ChunkReader(path, self.input_spec, tracks, cache or self.cache, self.stream)

    def score_recording(self, reader: ChunkReader) -> Scores:
        """Return the scores of every track, or of the scene. Raises MediaError if decoding fails."""
        chunks = self.iter_outputs(self.network, reader)
        return Scores.from_chunks(self.input_spec.stride, self.network.class_names, chunks)

    def iter_embeddings(self, reader: ChunkReader) -> Iterator[ChunkOutput]:
        """Yield the encoders' concatenated embeddings, with NaN for a modality that has no input."""
        return self.iter_outputs(lambda batch: self.join_embeddings(self.network.embed_batch(batch)), reader)

    def iter_outputs(self, forward: ForwardFunction, reader: ChunkReader) -> Iterator[ChunkOutput]:
        """Yield what `forward` returns for each chunk: [points, values], with NaN without input."""
        expected_count = None
        if reader.tracks is None:
            expected_count = reader.media_info.duration / self.input_spec.stride / self.chunk_point_count
        batches = map_parallel(partial(self._run_batch, forward), self._iter_batches(reader))
        outputs = (chunk for batch in batches for chunk in batch)
        has_input = []
        for chunk in track_progress(outputs, reader.path.name, expected_count):
            has_input.append(not np.isnan(chunk.values).all())
            yield chunk
        if has_input and not any(has_input) and reader.tracks is not None:
            raise MediaError("shows none of its tracks")

    def join_embeddings(self, embeddings: Embeddings) -> Tensor:
        """Concatenate the encoders' embeddings to [batch, points, values], with NaN for one without input."""
        import torch

        reference, _ = next(iter(embeddings.values()))
        blocks = []
        for modality, encoder in self.network.iter_encoders():
            if modality in embeddings:
                embedding, valid_mask = embeddings[modality]
                blocks.append(embedding.masked_fill(~valid_mask[..., None], torch.nan))
            else:
                blocks.append(reference.new_full((*reference.shape[:2], encoder.output_dim), torch.nan))
        return torch.cat(blocks, dim=2).float()

    def _prepare_network(self, executor: DeviceExecutor) -> InputSpec:
        from chimpbench.networks.optimization.prepare import optimize_for_inference

        input_spec = InputSpec.from_network(
            self.network, executor
        )  # its cache keys are of unoptimized weights
        for _, encoder in self.network.iter_encoders():
            optimize_for_inference(encoder, executor)
        executor.move_to_device(self.network)
        return input_spec

    def _get_cpu_batch_size(self) -> int:
        is_training_length = self.chunk_point_count == self.input_spec.chunk_points
        if is_training_length and "visual" not in self.input_spec.timings:
            return SHORT_CHUNK_BATCH_SIZE
        return 1  # one long chunk saturates a core

    def _iter_batches(self, reader: ChunkReader) -> Iterator[list[ChunkInput]]:
        chunks = (
            ChunkInput(track, points, reader.read_scoring_example(track, points))
            for track in reader.subjects
            for points in reader.iter_chunks(track, self.chunk_point_count)
        )
        # Only chunks of one shape are stacked, since padding would change their scores.
        for _, group in groupby(chunks, key=lambda chunk: [array.shape for array in chunk.example.values()]):
            while batch := list(islice(group, self._chunks_per_task)):
                yield batch

    def _run_batch(self, forward: ForwardFunction, chunks: list[ChunkInput]) -> list[ChunkOutput]:
        arrays = {key: np.stack([chunk.example[key] for chunk in chunks]) for key in chunks[0].example}
        outputs = self.executor.run_batch(forward, self.batch_size, **arrays)
        self.executor.scored_seconds += sum(len(chunk.points) for chunk in chunks) * self.input_spec.stride
        return [
            ChunkOutput(chunk.track, chunk.points, values)
            for chunk, values in zip(chunks, outputs, strict=True)
        ]
