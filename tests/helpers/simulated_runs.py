"""Run directories at recording level with simulated scores, to test reports without training."""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.metrics.evaluation_result import summarise_evaluators
from chimpbench.metrics.recordings import RecordingEvaluator
from chimpbench.runs.record import FORMAT_VERSION, write_record
from chimpbench.study.labels import NEGATIVE, POSITIVE
from chimpbench.study.tables import Study

THRESHOLD = 0.75
RECORDING_SECONDS = 4


def simulate_evaluator(rng, files, class_count, separation):
    """Evaluate recordings that have one label each. `separation` is the mean logit of the true class."""
    evaluator = RecordingEvaluator([f"class {index}" for index in range(class_count)])
    evaluator.thresholds = dict.fromkeys(evaluator.classes, THRESHOLD)
    is_positive = np.eye(class_count, dtype=bool)[np.arange(len(files)) % class_count]
    scores = 1 / (1 + np.exp(-rng.normal(separation * is_positive)))
    targets = np.where(is_positive, POSITIVE, NEGATIVE).astype(np.int8)
    for file, file_targets, file_scores in zip(files, targets, scores, strict=True):
        evaluator.update(file, file_targets, file_scores, RECORDING_SECONDS)
    return evaluator


def write_simulated_run(directory, config, separation, recording_count=40, class_count=2):
    """Write a finished run in a new subdirectory, and return that. `config` has its overrides by key."""
    identity = {key: value for key, value in config.items() if value is not None}
    seed = zlib.crc32(repr(identity).encode())
    path = directory / f"run-{seed}"
    site = config.get("split.test", "a")
    files = [f"{site}/{index}.wav" for index in range(recording_count)]
    evaluator = simulate_evaluator(np.random.default_rng(seed), files, class_count, separation)
    result = summarise_evaluators({"recording": evaluator})
    result.add_recording_counts(recording_count, 0)
    training_count = round(
        class_count
        * (config.get("data.examples_per_class") or 100)
        * (config.get("data.train_fraction") or 1)
    )
    result.metrics |= {
        "val/score": result.metrics["test/ap"],
        "train/recordings": training_count,
        "train/hours": training_count * RECORDING_SECONDS / 3600,
    }
    result.save(path, Study(Path(), pd.DataFrame({"file": files})))
    history = pd.DataFrame({"epoch": [1, 2, 3], "train/loss": [0.9, 0.5, 0.4], "val/score": 0.5})
    history.to_csv(path / "history.csv", index=False)
    record = {"format_version": FORMAT_VERSION, "command": "train", "status": "finished", "sources": {}}
    record |= {"identity": identity, "typed": config, "choices": {"model": "audio"}, "levels": ["recording"]}
    write_record(path, record | {"held_out": f"site {site}", "speed": 100 / separation, "parameters": 10**6})
    return path
