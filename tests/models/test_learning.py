"""The visual and audiovisual models learn a generated task that an untrained model fails."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch

from chimpbench.data import BehaviourDataModule
from chimpbench.models import AudiovisualModule, VisualModule
from chimpbench.networks import AudioEncoder, BehaviourNetwork, LogMel, VisualEncoder
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from tests.helpers.video import SAMPLE_RATE, write_video

FPS = 4
SECONDS = 16
EVENT_SECONDS = 2
SPLIT_NAMES = ["train"] * 4 + ["val"] * 2
# Each modality has two classes of equal energy, so detecting any change does not solve the task.
FLICKER_CHANNELS = {"red": 0, "blue": 2}
AUDIO_CLASSES = ["tone", "noise"]
ENCODER_ARGUMENTS = {"backbone": "test_resnet", "pretrained": False}
TIMING = {"window_seconds": 1.0, "chunk_point_count": 5}
QUIET_TRAINER_ARGUMENTS = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)


def write_recording(path, rng):
    """Write a video with one event of each class, at separate times. Return the events."""
    frames = np.tile(rng.integers(60, 120, (32, 32, 3), np.uint8), (SECONDS * FPS, 1, 1, 1))
    waveform = rng.normal(0, 0.01, SECONDS * SAMPLE_RATE)
    events = []
    for index, label in enumerate(rng.permutation([*FLICKER_CHANNELS, *AUDIO_CLASSES]).tolist()):
        start = 4 * index + 1
        end = start + EVENT_SECONDS
        if label in FLICKER_CHANNELS:
            frames[start * FPS : end * FPS : 2, 4:28, 4:28, FLICKER_CHANNELS[label]] = 250
        else:
            sample_indices = np.arange(start * SAMPLE_RATE, end * SAMPLE_RATE)
            if label == "tone":
                waveform[sample_indices] += 0.2 * np.sin(2 * np.pi * 600 * sample_indices / SAMPLE_RATE)
            else:
                waveform[sample_indices] += rng.normal(0, 0.14, len(sample_indices))
        events.append({"file": path.name, "start": start, "end": end, "label": label})
    write_video(path, frames, rate=FPS, waveform=waveform)
    return events


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("flicker_study")
    rng = np.random.default_rng(0)
    files = [f"{index}.mkv" for index in range(len(SPLIT_NAMES))]
    events = [event for file in files for event in write_recording(root / file, rng)]
    Study(root, pd.DataFrame({"file": files, "split": SPLIT_NAMES}), pd.DataFrame(events)).save()
    return ValidatedStudy(root)


@pytest.mark.slow
@pytest.mark.parametrize("module_class", [VisualModule, AudiovisualModule])
def test_training_raises_every_class_from_chance_to_high_ap(study, module_class):
    torch.manual_seed(0)
    encoders = {"visual": VisualEncoder(**ENCODER_ARGUMENTS, image_size=32, fps=FPS, **TIMING)}
    class_names = list(FLICKER_CHANNELS)
    if module_class is AudiovisualModule:
        encoders["audio"] = AudioEncoder(LogMel(n_mels=32, hop_length=320), **ENCODER_ARGUMENTS, **TIMING)
        class_names += AUDIO_CLASSES
    network = BehaviourNetwork(encoders, class_names, hidden_sizes=[64], **TIMING)
    split = Split(study.study.get_metadata("split"), "", "")
    datamodule = BehaviourDataModule(study, split, network, batch_size=4, steps_per_epoch=80)
    module = module_class(network, optimizer=partial(torch.optim.AdamW, lr=0.005))
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, num_sanity_val_steps=0, **QUIET_TRAINER_ARGUMENTS)

    (untrained,) = trainer.validate(module, datamodule=datamodule, verbose=False)
    trainer.fit(module, datamodule=datamodule)
    assert untrained["val/ap"] < 0.7
    average_precisions = {name: module.validation_metrics["scene"][f"ap/{name}"] for name in class_names}
    assert min(average_precisions.values()) > 0.9, average_precisions
    assert trainer.callback_metrics["val/loss"] < untrained["val/loss"] / 2
