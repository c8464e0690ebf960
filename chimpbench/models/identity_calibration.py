"""Selecting on validation data the thresholds that `predict identifier=` uses."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from scipy.special import softmax
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from chimpbench.models.base import gather_outputs
from chimpbench.networks.behaviour import Batch
from chimpbench.retrieval.index import to_unit_vectors
from chimpbench.study.labels import POSITIVE
from chimpbench.tracking.identities import IDENTITY_LEVEL, MIN_PROBABILITY, select_identity_thresholds


class IdentityCalibration(pl.Callback):
    """Adds `IdentityThresholds` to a `BehaviourModule` whose classes are exclusive.

    It observes the validation pass, which it would be wasteful to repeat for the embeddings.
    """

    def __init__(self) -> None:
        self._hooks: list[RemovableHandle] = []
        self._embeddings = torch.empty(0)
        self._scores = torch.empty(0)
        # By chunk: the sums, over its points that have input, of the log scores and then the embeddings.
        self._sums: dict[int, tuple[np.ndarray, int]] = {}

    def on_validation_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._sums = {}
        self._hooks = [
            pl_module.net.fusion.register_forward_pre_hook(self._record_embeddings),
            pl_module.net.register_forward_hook(self._record_scores),
        ]

    def on_validation_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any, **__: Any
    ) -> None:
        log_scores = self._scores.clamp(min=MIN_PROBABILITY).log()
        values = torch.cat([log_scores, self._embeddings.float()], dim=2).cpu().numpy()
        for index, rows in zip(batch["index"].tolist(), values, strict=True):
            rows = rows[np.isfinite(rows).all(axis=1)]
            self._sums[index] = (rows.sum(axis=0), len(rows))

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        chunks_by_subject = defaultdict(list)
        for index, chunk in gather_outputs(self._sums).items():
            sequence, _ = pl_module.datamodule.val_dataset.chunks[index]
            is_positive = (sequence.targets == POSITIVE).any(axis=0)
            if chunk[1] and is_positive.any():
                chunks_by_subject[sequence.file, sequence.track, is_positive.argmax()].append(chunk)
        if not chunks_by_subject:
            return
        means = np.stack([_compute_mean(chunks) for chunks in chunks_by_subject.values()])
        log_scores, embeddings = np.split(means, [len(pl_module.net.class_names)], axis=1)
        targets = np.array([target for _, _, target in chunks_by_subject])
        thresholds = select_identity_thresholds(
            softmax(log_scores, axis=1), to_unit_vectors(embeddings), targets
        )
        pl_module.thresholds[IDENTITY_LEVEL] = thresholds._asdict()

    def _record_embeddings(self, fusion: nn.Module, inputs: tuple[Mapping[str, Tensor], ...]) -> None:
        self._embeddings = torch.cat(list(inputs[0].values()), dim=2)

    def _record_scores(self, network: nn.Module, inputs: object, scores: Tensor) -> None:
        self._scores = scores


def _compute_mean(chunks: list[tuple[np.ndarray, int]]) -> np.ndarray:
    sums, counts = zip(*chunks, strict=True)
    return np.array(sums, np.float64).sum(axis=0) / sum(counts)
