"""The LightningModule of `level=recording`."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from chimpbench.data.recordings import RecordingTrainingDataset
from chimpbench.metrics.base import Metrics
from chimpbench.metrics.recordings import RecordingEvaluator
from chimpbench.models.behaviour import AudiovisualModule
from chimpbench.networks.behaviour import Batch, Embeddings
from chimpbench.networks.recording_pooling import pool_logits, pool_scores
from chimpbench.study.labels import POSITIVE, UNKNOWN
from chimpbench.study.recording_labels import RECORDING_LEVEL

PER_RECORDING_KEYS = ("targets", "valid_mask", "point_mask")
MIN_CLASS_PRIOR = 1e-3


class RecordingModule(AudiovisualModule):
    """Trains a `BehaviourNetwork` of any modalities on whole recordings, by pooling its scores over time."""

    default_evaluator = RecordingEvaluator
    default_task_target = "chimpbench.tasks.RecordingTask"
    default_lr = 0.001

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.datamodule.input_spec.is_frozen and not self.net.is_exclusive:
            self._initialize_bias()

    def _initialize_bias(self) -> None:
        """Start an untrained linear head at the class priors, which a short schedule could not reach."""
        dataset = self.datamodule.train_dataset
        *_, layer = self.net.head.modules()
        if not isinstance(dataset, RecordingTrainingDataset) or not isinstance(layer, nn.Linear):
            return
        if layer.bias is not None and not layer.weight.any():
            layer.bias.data.copy_(torch.from_numpy(dataset.compute_class_priors()).logit(MIN_CLASS_PRIOR))

    def embed_training_batch(self, batch: Batch) -> Embeddings:
        """Return the embeddings of all points of each recording. Chunks that are padding are not computed."""
        point_mask = batch["point_mask"]
        chunk_mask = point_mask.any(dim=2)
        chunks = {
            key: values.unflatten(1, (chunk_mask.shape[1], -1))[chunk_mask]
            for key, values in batch.items()
            if key not in PER_RECORDING_KEYS
        }
        embeddings = {}
        for modality, (chunk_embeddings, has_input) in super().embed_training_batch(chunks).items():
            padded = chunk_embeddings.new_zeros(*point_mask.shape, chunk_embeddings.shape[2])
            padded[chunk_mask] = chunk_embeddings
            valid_mask = point_mask.clone()
            valid_mask[chunk_mask] &= has_input
            embeddings[modality] = (padded.flatten(1, 2), valid_mask.flatten(1))
        return embeddings

    def compute_logits(self, embeddings: Embeddings) -> tuple[Tensor, Tensor]:
        """Return each recording's logits [batch, 1, classes], and bool [batch, 1]: whether it has input."""
        logits, has_input = self.net.classify_embeddings(embeddings)
        pooled = pool_logits(logits, has_input, self.net.recording_pooling)
        return pooled[:, None], has_input.any(dim=1, keepdim=True)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        # The loss needs all chunks of a recording, so `evaluate_outputs` computes it.
        self.record_validation_batch(batch["index"], self(batch).cpu().numpy(), torch.zeros(()), weight=0)

    def evaluate_outputs(self, outputs: Mapping[int, np.ndarray]) -> Metrics:
        sequences = {}
        chunks_by_file: dict[str, list[np.ndarray]] = {}
        for index, chunk_scores in outputs.items():
            sequence, _ = self.datamodule.val_dataset.chunks[index]
            sequences[sequence.file] = sequence
            chunks_by_file.setdefault(sequence.file, []).append(chunk_scores)
        evaluator = self.evaluator_factory(self.net.class_names)
        # An event is any point above a threshold, so that threshold is selected on each recording's maximum.
        peak_evaluator = RecordingEvaluator(self.net.class_names)
        logits = []
        for file, sequence in sequences.items():
            scores = np.concatenate(chunks_by_file[file])
            logits.append(pool_scores(torch.from_numpy(scores), self.net.recording_pooling))
            duration = sequence.reader.get_duration()
            evaluator.update(file, sequence.targets[0], logits[-1].sigmoid().numpy(), duration)
            peak_evaluator.update(file, sequence.targets[0], np.fmax.reduce(scores), duration)
        evaluator.thresholds = evaluator.select_thresholds()
        self.thresholds = {RECORDING_LEVEL: evaluator.thresholds, "scene": peak_evaluator.select_thresholds()}
        self.validation_metrics[RECORDING_LEVEL] = self.compute_metrics(evaluator)
        codes = np.stack([sequence.targets[:1] for sequence in sequences.values()])
        loss = self._compute_validation_loss(torch.stack(logits)[:, None], torch.from_numpy(codes))
        return self.validation_metrics[RECORDING_LEVEL] | {"loss": loss}

    def _compute_validation_loss(self, logits: Tensor, codes: Tensor) -> float:
        """Return the loss of `logits` [recordings, 1, classes]. Silent recordings do not count."""
        valid_mask = (codes != UNKNOWN) & (logits.sigmoid() > 0)
        tensors = (logits.nan_to_num().float(), (codes == POSITIVE).float(), valid_mask)
        return float(self.loss(*(tensor.to(self.device) for tensor in tensors)))
