"""The audio, visual and audiovisual LightningModules."""

from collections import defaultdict
from collections.abc import Mapping
from typing import ClassVar, Unpack

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from chimpbench.config.constraints import NonNegativeFloat, Probability, validate_arguments
from chimpbench.data.behaviour import BehaviourDataModule
from chimpbench.losses import MaskedBinaryCrossEntropy
from chimpbench.metrics.base import Evaluator, Metrics
from chimpbench.metrics.behaviour import BehaviourEvaluator
from chimpbench.models.base import BaseModule, ModuleArguments, Transforms
from chimpbench.models.identity_calibration import IdentityCalibration
from chimpbench.networks.behaviour import Batch, BehaviourNetwork, Embeddings
from chimpbench.networks.recording_pooling import SCORE_EPSILON
from chimpbench.study.labels import POSITIVE, UNKNOWN
from chimpbench.study.scores import Scores
from chimpbench.transforms import (
    ClipColorJitter,
    RandomGain,
    RandomMelShift,
    RandomResizedClipCrop,
    SpecAugment,
)


class BehaviourModule(BaseModule):
    """Trains a `BehaviourNetwork` on the labelled points, and selects thresholds on the validation data.

    Args:
        network: See `BaseModule`, which also takes `kwargs`.
        loss: Called as `loss(logits, targets, valid_mask)`. None is binary cross-entropy.
        collar_seconds: The time around each event that validation leaves out; see `BehaviourEvaluator`.
    """

    transform_stages = ("waveform", "video", "batch", "spectrogram")
    default_evaluator: ClassVar[type[Evaluator]] = BehaviourEvaluator
    default_task_target = "chimpbench.tasks.BehaviourTask"

    net: BehaviourNetwork
    datamodule: BehaviourDataModule

    @validate_arguments
    def __init__(
        self,
        network: BehaviourNetwork,
        loss: nn.Module | None = None,
        *,
        collar_seconds: NonNegativeFloat = 0.5,
        **kwargs: Unpack[ModuleArguments],
    ) -> None:
        super().__init__(network, **kwargs)
        self.loss = MaskedBinaryCrossEntropy() if loss is None else loss
        self.collar_seconds = collar_seconds

    def build_default_transforms(self) -> Transforms:
        return {
            "waveform": {"gain": RandomGain()},
            "video": {"crop": RandomResizedClipCrop(), "color_jitter": ClipColorJitter()},
            "spectrogram": {"mel_shift": RandomMelShift(), "spec_augment": SpecAugment()},
        }

    def configure_callbacks(self) -> list[pl.Callback]:
        return [IdentityCalibration()] if self.net.is_exclusive and "visual" in self.net.modalities else []

    def get_default_model_name(self) -> str:
        return "".join(self.net.modalities)

    def forward(self, batch: Batch) -> Tensor:
        return self.net(batch)

    def augment_batch(self, batch: Batch) -> Batch:
        """Return `batch` with float `targets` and bool `valid_mask`, after all stages but `spectrogram`."""
        batch = _encode_targets(batch)
        # A frozen encoder's input is cached float features, not waveforms or frames.
        if "audio" in batch and batch["audio"].ndim == 2:
            batch["audio"] = self.transforms["waveform"](batch["audio"])
        if "visual" in batch and batch["visual"].dtype == torch.uint8:
            with torch.autocast(self.device.type, enabled=False):  # 16 bits would add noise
                batch["visual"] = self.transforms["video"](batch["visual"].float())
        return self.transforms["batch"](batch)

    def embed_training_batch(self, batch: Batch) -> Embeddings:
        """Run the encoders on an augmented batch, with the `spectrogram` transforms."""
        return self.net.embed_batch(batch, {"audio": self.transforms["spectrogram"]})

    def compute_logits(self, embeddings: Embeddings) -> tuple[Tensor, Tensor]:
        """Return the logits that the targets are compared with, and which of them had input."""
        return self.net.classify_embeddings(embeddings)

    def compute_loss(self, embeddings: Embeddings, targets: Tensor, valid_mask: Tensor) -> Tensor:
        """Return the loss over the valid `targets` [batch, points, classes] whose point has input."""
        logits, has_input = self.compute_logits(embeddings)
        return self.loss(logits, targets, valid_mask & has_input[..., None])

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        batch = self.augment_batch(batch)
        embeddings = self.embed_training_batch(batch)
        loss = self.compute_loss(embeddings, batch["targets"], batch["valid_mask"])
        self.log_training_loss(loss, len(batch["targets"]))
        return loss

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        batch = _encode_targets(batch)
        scores = self(batch)
        # A score is NaN without input, and 0 in silence. Neither comes from a logit.
        valid_mask = batch["valid_mask"] & (scores > 0)
        loss = self.loss(scores.nan_to_num().logit(SCORE_EPSILON), batch["targets"], valid_mask)
        self.record_validation_batch(batch["index"], scores.cpu().numpy(), loss, int(valid_mask.sum()))

    def evaluate_outputs(self, outputs: Mapping[int, np.ndarray]) -> Metrics:
        datamodule = self.datamodule
        chunks_by_file = defaultdict(list)
        for index, scores in outputs.items():
            sequence, points = datamodule.val_dataset.chunks[index]
            chunks_by_file[sequence.file].append((sequence.track, points, scores))
        for level, tracks in datamodule.levels.items():
            evaluator = self.evaluator_factory(datamodule.labels, tracks, self.collar_seconds)
            for file, chunks in chunks_by_file.items():
                evaluator.update(
                    file, Scores.from_chunks(self.net.stride_seconds, self.net.class_names, chunks)
                )
            evaluator.thresholds = evaluator.select_thresholds()
            self.thresholds[level] = evaluator.thresholds
            self.validation_metrics[level] = self.compute_metrics(evaluator)
        return self.validation_metrics[self.net.level]


class AudioModule(BehaviourModule):
    """Multi-label behaviour classifier on log-mel spectrograms, trained on scene-level labels."""


class VisualModule(BehaviourModule):
    """Multi-label behaviour classifier on the crops along a track, or on whole frames."""

    default_lr = 0.002


class AudiovisualModule(BehaviourModule):
    """Multi-label behaviour classifier on both modalities, trained so that it also works with either alone.

    Args:
        network: See `BehaviourModule`, which also takes `loss`, `collar_seconds` and `kwargs`.
        modality_dropout: The total weight of the losses with one modality. The loss with all gets the rest.
    """

    default_lr = 0.002

    @validate_arguments
    def __init__(
        self,
        network: BehaviourNetwork,
        loss: nn.Module | None = None,
        *,
        modality_dropout: Probability = 0.5,
        collar_seconds: float = 0.5,
        **kwargs: Unpack[ModuleArguments],
    ) -> None:
        super().__init__(network, loss, collar_seconds=collar_seconds, **kwargs)
        self.modality_dropout = modality_dropout

    def compute_loss(self, embeddings: Embeddings, targets: Tensor, valid_mask: Tensor) -> Tensor:
        # The head is cheap, so this is the expected loss under modality dropout, not one random draw.
        compute_loss = super().compute_loss
        if len(embeddings) == 1:
            return compute_loss(embeddings, targets, valid_mask)
        unimodal_losses = [
            compute_loss({modality: embedding}, targets, valid_mask)
            for modality, embedding in embeddings.items()
        ]
        joint_loss = compute_loss(embeddings, targets, valid_mask)
        unimodal_weight = self.modality_dropout / len(unimodal_losses)
        return (1 - self.modality_dropout) * joint_loss + unimodal_weight * sum(unimodal_losses)


def _encode_targets(batch: Batch) -> Batch:
    """Return a copy of `batch` in which float `targets` and bool `valid_mask` replace the label codes."""
    codes = batch["targets"]
    return batch | {"targets": (codes == POSITIVE).float(), "valid_mask": codes != UNKNOWN}
