"""The call detector's LightningModule."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, Unpack

import numpy as np
import torch
from pydantic import ConfigDict, Field, with_config
from torch import Tensor, nn
from torch.nn.functional import one_hot
from typing_extensions import TypedDict

from chimpbench.config.constraints import NonNegativeFloat, Probability, validate_arguments
from chimpbench.data.calls import CallDataModule
from chimpbench.losses import MaskedCrossEntropy
from chimpbench.metrics.base import Metrics
from chimpbench.metrics.calls import FRAME_LEVEL, CallEvaluator, ScoredRecording
from chimpbench.metrics.decoder_tuning import evaluate_decoder, tune_decoder
from chimpbench.metrics.precision_recall import DEFAULT_THRESHOLD
from chimpbench.models.base import BaseModule, ModuleArguments
from chimpbench.networks.behaviour import Batch
from chimpbench.networks.calls import CallNetwork
from chimpbench.postprocessing.calls import CallDecoder
from chimpbench.study.labels import UNKNOWN


@with_config(ConfigDict(strict=True, allow_inf_nan=False, extra="forbid"))
class DecoderParameters(TypedDict, total=False):
    """The fields of `CallDecoder`. One that is None or absent is tuned on the validation data."""

    smoothing: Annotated[float, Field(ge=0, le=60)] | None
    threshold: Probability | None
    merge_gap: NonNegativeFloat | None
    min_length: NonNegativeFloat | None


class CallDetectionModule(BaseModule):
    """Trains a `CallNetwork` on the labelled frames, and tunes its `CallDecoder` on the validation data.

    Args:
        network: See `BaseModule`, which also takes `kwargs`.
        loss: Called as `loss(logits, targets, valid_mask)`, with one-hot targets. Its `set_label_counts`,
            if it has one, gets each label's frequency in training. None is class-weighted cross-entropy.
        onset_tolerance_seconds: The maximum onset error of a correct call; see `CallEvaluator`.
        standardize_features: Set the network's `mean` and `std` from the training features before fitting.
        fixed_decoder_parameters: The parameters of the decoder that are not tuned.
    """

    transform_stages = ("batch", "features")
    default_evaluator = CallEvaluator
    default_task_target = "chimpbench.tasks.CallDetectionTask"
    default_lr = 0.003

    net: CallNetwork
    datamodule: CallDataModule

    @validate_arguments
    def __init__(
        self,
        network: CallNetwork,
        loss: nn.Module | None = None,
        *,
        onset_tolerance_seconds: NonNegativeFloat = 0.05,
        standardize_features: bool = True,
        fixed_decoder_parameters: DecoderParameters | None = None,
        **kwargs: Unpack[ModuleArguments],
    ) -> None:
        super().__init__(network, **kwargs)
        self.loss = MaskedCrossEntropy() if loss is None else loss
        self.onset_tolerance_seconds = onset_tolerance_seconds
        self.standardize_features = standardize_features
        self.label_count = 1 + len(network.class_names)
        parameters: Mapping[str, Any] = fixed_decoder_parameters or {}
        self.fixed_decoder_parameters = {
            name: value for name, value in parameters.items() if value is not None
        }
        self._scored_recordings: list[ScoredRecording] = []

    def get_default_model_name(self) -> str:
        return "calls"

    def setup(self, stage: str) -> None:
        super().setup(stage)
        dataset = self.datamodule.train_dataset
        if stage == "fit" and self.standardize_features:
            mean, std = dataset.compute_feature_statistics()
            self.net.mean.copy_(torch.from_numpy(mean))
            self.net.std.copy_(torch.from_numpy(std))
        set_label_counts = getattr(self.loss, "set_label_counts", None)
        if set_label_counts is not None:
            set_label_counts(dataset.count_labels(self.label_count))

    def forward(self, batch: Batch) -> Tensor:
        return self.net.predict_scores(batch["features"], batch["length"], batch.get("is_silent"))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        batch = self.transforms["batch"](self._encode_batch(batch))
        logits = self.net(batch["features"], batch["length"], self.transforms["features"])
        loss = self.loss(logits, batch["targets"], batch["valid_mask"])
        self.log_training_loss(loss, len(logits))
        return loss

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        batch = self._encode_batch(batch)
        # The scores do not determine the logits, and a second forward pass would double the cost.
        logits: list[Tensor] = []
        with self.net.register_forward_hook(lambda network, inputs, output: logits.append(output)):
            scores = self(batch)
        loss = self.loss(logits[0], batch["targets"], batch["valid_mask"])
        self.record_validation_batch(
            batch["index"], scores.cpu().numpy(), loss, int(batch["valid_mask"].sum())
        )

    def evaluate_outputs(self, outputs: Mapping[int, np.ndarray]) -> Metrics:
        scores_by_file: dict[str, np.ndarray] = {}
        for index, chunk_scores in outputs.items():
            recording, frames, scored_frames = self.datamodule.val_dataset.chunks[index]
            if recording.file not in scores_by_file:
                shape = (len(recording.targets), self.label_count)
                scores_by_file[recording.file] = np.full(shape, np.nan, np.float32)
            rows = chunk_scores[scored_frames.start - frames.start : scored_frames.stop - frames.start]
            scores_by_file[recording.file][scored_frames.start : scored_frames.stop] = rows
        labels = self.datamodule.labels
        self._scored_recordings = [
            ScoredRecording.from_scores(labels, file, scores) for file, scores in scores_by_file.items()
        ]
        self._apply_decoder(CallDecoder(**self.fixed_decoder_parameters))
        return self.validation_metrics[FRAME_LEVEL]

    def tune_postprocessing(self) -> None:
        decoder = tune_decoder(
            self.fixed_decoder_parameters,
            self._scored_recordings,
            self.net.class_names,
            self.onset_tolerance_seconds,
            getattr(self.loss, "neutral_threshold", DEFAULT_THRESHOLD),
        )
        self._apply_decoder(decoder)

    def _apply_decoder(self, decoder: CallDecoder) -> None:
        """Store `decoder` and its validation metrics for the next checkpoint."""
        evaluator = evaluate_decoder(
            decoder,
            self._scored_recordings,
            self.net.class_names,
            self.onset_tolerance_seconds,
            self.evaluator_factory,
        )
        self.thresholds[FRAME_LEVEL] = asdict(decoder)
        self.validation_metrics[FRAME_LEVEL] = self.compute_metrics(evaluator)

    def _encode_batch(self, batch: Batch) -> Batch:
        """Return `batch` cut to its longest example, with one-hot `targets` and their `valid_mask`."""
        if "audio" in batch:  # the front end is being trained
            batch = dict(batch)
            batch["features"] = self.net.embed_waveforms(batch.pop("audio"), batch["length"])
        frame_count = int(batch["length"].max())
        batch = {key: values[:, :frame_count] if values.ndim > 1 else values for key, values in batch.items()}
        labels = batch["targets"].long()
        targets = one_hot(labels.clamp(min=0), self.label_count).float()
        is_valid = (labels != UNKNOWN) & ~batch["features"][..., 0].isnan()
        return batch | {"targets": targets, "valid_mask": is_valid[..., None].expand_as(targets)}
