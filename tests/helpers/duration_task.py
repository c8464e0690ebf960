"""A task that shares no component with the shipped ones: how many seconds of each label a recording has."""

from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import nn

from chimpbench.config.schemas import Schema
from chimpbench.data import BaseDataModule
from chimpbench.data.samplers import split_into_batches
from chimpbench.files import hash_json
from chimpbench.inference.predictor import Predictor, RecordingPredictions
from chimpbench.media.audio import stream_audio
from chimpbench.metrics import Evaluator, MetricInfo, sufficient_statistics
from chimpbench.metrics.evaluation_result import summarise_evaluators
from chimpbench.models import BaseModule
from chimpbench.networks import Network
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.study.tracks import SCENE
from chimpbench.tasks import ResolvedModel, Task
from chimpbench.tasks.evaluator_factory import get_evaluator_factory

LEVEL = "total"
TABLE_NAME = "durations.csv"
SAMPLE_RATE = 4000
FRAME_RATE = 8


def read_frames(path):
    """Return float32 [frames, samples]."""
    samples = np.nan_to_num(np.concatenate(list(stream_audio(path, SAMPLE_RATE))))
    frame_size = SAMPLE_RATE // FRAME_RATE
    return samples[: len(samples) // frame_size * frame_size].reshape(-1, frame_size)


def sum_event_seconds(study, file, labels):
    """Return float32 [labels]."""
    events = study.events[study.events["file"] == file]
    totals = (events["end"] - events["start"]).groupby(events["label"]).sum()
    return totals.reindex(labels, fill_value=0).to_numpy(np.float32)


class DurationNetwork(Network):
    modalities = ("audio",)
    level = LEVEL

    def __init__(self, class_names: list[str], band_count: int):
        super().__init__()
        self.class_names = class_names
        self.pool = nn.AdaptiveAvgPool1d(band_count)
        self.linear = nn.Linear(band_count, len(class_names))

    def forward(self, frames):
        """Map [batch, frames, samples] to seconds [batch, classes]."""
        levels = self.pool(torch.fft.rfft(frames).abs()).log1p()
        return (self.linear(levels) - 3).sigmoid().sum(dim=1) / FRAME_RATE


class DurationDataset(torch.utils.data.Dataset):
    def __init__(self, study, labels, files):
        self.frames = [read_frames(study.path(file)) for file in files]
        self.seconds = [sum_event_seconds(study, file, labels) for file in files]

    def __getitem__(self, index):
        index %= len(self.frames)
        return {"index": index, "frames": self.frames[index], "seconds": self.seconds[index]}

    def count_examples(self, passes):
        return passes * len(self.frames)

    def list_batches(self, batch_size):
        return split_into_batches(range(len(self.frames)), batch_size)


class DurationDataModule(BaseDataModule):
    def setup(self, stage):
        create_dataset = partial(DurationDataset, self.study.study, self.network.class_names)
        self.train_dataset = create_dataset(self.train_files)
        self.val_dataset = create_dataset(self.val_files)


class DurationEvaluator(Evaluator):
    metric_info: ClassVar = {
        "mae": MetricInfo("mean absolute error", higher_is_better=False),
        "agreement": MetricInfo("agreement"),
    }
    score_metrics = ("agreement",)

    def __init__(self, labels):
        self.labels = labels
        self.seconds_by_file = {}

    def update(self, file, predicted_seconds, true_seconds):
        self.seconds_by_file[file] = np.stack([predicted_seconds, true_seconds])

    def compute(self):
        predicted, true = np.stack(list(self.seconds_by_file.values()), axis=1)
        agreement = self.compute_statistics().metric_statistics["agreement"].compute_values()[-1]
        return {"mae": np.abs(predicted - true).mean(), "agreement": agreement}

    def compute_statistics(self):
        frame_counts = (np.stack(list(self.seconds_by_file.values())) * FRAME_RATE).round().astype(int)
        agreement = sufficient_statistics.MetricStatistics.from_proportions(
            frame_counts.min(axis=1), frame_counts.max(axis=1)
        )
        files = list(self.seconds_by_file)
        subjects = pd.DataFrame({"file": files, "track": ""})
        return sufficient_statistics.TestSetStatistics(
            hash_json(files), self.labels, subjects, {"agreement": agreement}
        )


class DurationModule(BaseModule):
    default_evaluator = DurationEvaluator
    default_task_target = f"{__name__}.DurationTask"

    def training_step(self, batch, batch_index):
        loss = nn.functional.mse_loss(self.net(batch["frames"]), batch["seconds"])
        self.log_training_loss(loss, len(batch["index"]))
        return loss

    def validation_step(self, batch, batch_index):
        seconds = self.net(batch["frames"])
        loss = nn.functional.mse_loss(seconds, batch["seconds"])
        outputs = zip(seconds.cpu().numpy(), batch["seconds"].cpu().numpy(), strict=True)
        self.record_validation_batch(batch["index"], outputs, loss, len(seconds))

    def evaluate_outputs(self, outputs):
        evaluator = self.evaluator_factory(self.net.class_names)
        for index, seconds in outputs.items():
            evaluator.update(self.datamodule.val_files[index], *seconds)
        self.validation_metrics[LEVEL] = self.compute_metrics(evaluator)
        return self.validation_metrics[LEVEL]


class DurationPredictor(Predictor):
    scores_suffix = ".csv"
    table_name = TABLE_NAME
    columns = ("file", "label", "seconds")

    def __init__(self, network, executor):
        self.network = network.to(executor.device)
        self.executor = executor

    @property
    def metadata(self):
        return {"level": LEVEL, "classes": self.network.class_names}

    def score_recording(self, path, tracks, scores_path):
        frames = read_frames(path)
        seconds = self.executor(self.network, frames[None])[0]
        scores_path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"label": self.network.class_names, "seconds": seconds}).to_csv(scores_path, index=False)
        return len(frames) / FRAME_RATE, ["audio"]

    def decode_predictions(self, path, scores_path, duration_seconds):
        return RecordingPredictions(pd.read_csv(scores_path), {SCENE: np.array([[0.0, duration_seconds]])})


class DurationModelConfig(Schema):
    name: str


class DurationTask(Task):
    levels = (LEVEL,)
    model_schema = DurationModelConfig
    main_metric = "agreement"

    def resolve_model(self, config, study, split, labels):
        return ResolvedModel(labels, {LEVEL: None}, network_arguments={"class_names": labels})

    def build_predictor(self, checkpoint, config, stream=True):
        return DurationPredictor(checkpoint.network, DeviceExecutor.from_names(config.device, "fp32"))

    def list_test_labels(self, config, metadata, study):
        return metadata["classes"]

    def can_evaluate(self, config, study, predictions):
        return predictions.metadata.get("level") == LEVEL

    def evaluate_predictions(self, config, study, predictions, files):
        labels = predictions.metadata["classes"]
        evaluator = get_evaluator_factory(config, DurationEvaluator)(labels)
        for file in files:
            predicted_seconds = pd.read_csv(predictions.get_scores_path(file))["seconds"].to_numpy()
            evaluator.update(file, predicted_seconds, sum_event_seconds(study.study, file, labels))
        result = summarise_evaluators({LEVEL: evaluator})
        result.add_recording_counts(len(files), 0)
        return result
