"""Benchmarks of `evaluate` on stored predictions, and of matching them to the ground truth."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.study.recording_matching import match_recordings
from chimpbench.study.recording_scores import RECORDING_SCORES_FILE
from chimpbench.study.scores import Scores
from chimpbench.study.tables import Study
from experiments.scale.harness import Benchmark, Usage, measure_command, measure_function

# Recordings share this many score files, which keeps the input small on disk. Each is still read in full.
SCORE_FILE_COUNT = 50
EVENTS_PER_RECORDING = 3
EVENT_SECONDS = 3
FILES_PER_CAMERA = 10
STRIDE_SECONDS = {"scene": 0.5, "frame": 0.02, "recording": 0.5}
FRAMES_PER_VIDEO = 25
BOXES_PER_FRAME = 2


def list_files(count: int, suffix: str = ".wav") -> np.ndarray:
    """Return file names that every camera reuses."""
    return np.array(
        [f"camera{index // FILES_PER_CAMERA}/{index % FILES_PER_CAMERA}{suffix}" for index in range(count)]
    )


def write_event_studies(directory: Path, count: int, level: str, class_count: int, seconds: float) -> None:
    """Write `truth` and `predictions`: a model's scores at `level`, which are noisy but informative."""
    rng = np.random.default_rng(0)
    classes = [f"class{index:03}" for index in range(class_count)]
    stride = STRIDE_SECONDS[level]
    points = np.arange(round(seconds / stride))
    starts = rng.uniform(0, seconds - EVENT_SECONDS, (SCORE_FILE_COUNT, EVENTS_PER_RECORDING)).round(2)
    labels = np.arange(starts.size).reshape(starts.shape) % class_count
    root = directory / "predictions"
    (root / "scores").mkdir(parents=True)
    score_files = [
        f"scores/{index}.{'npy' if level == 'frame' else 'csv'}" for index in range(SCORE_FILE_COUNT)
    ]
    peaks = []
    for score_file, file_starts, file_labels in zip(score_files, starts, labels, strict=True):
        logits = rng.normal(-5, 1.3, (len(points), class_count))
        for start, label in zip(file_starts, file_labels, strict=True):
            logits[round(start / stride) : round((start + EVENT_SECONDS) / stride) + 1, label] += 5
        scores = (1 / (1 + np.exp(-logits))).astype(np.float32)
        peaks.append(scores.max(axis=0))
        if level == "frame":
            np.save(root / score_file, np.column_stack([1 - scores.max(axis=1), scores]))
        else:
            Scores(stride, classes, {"": (points, scores)}).save(root / score_file)

    files = list_files(count)
    indices = np.arange(count) % SCORE_FILE_COUNT
    events = pd.DataFrame({"file": files.repeat(EVENTS_PER_RECORDING), "start": starts[indices].ravel()})
    events = events.assign(
        end=events["start"] + EVENT_SECONDS, label=np.array(classes)[labels[indices].ravel()]
    )
    Study(directory / "truth", pd.DataFrame({"file": files}), events).save()
    metadata = {
        "classes": classes,
        "calls": classes,
        "level": level,
        "stride": stride,
        "model": "audio",
        "validation_thresholds": {level: dict.fromkeys(classes, 0.5)},
        "rule": {"threshold": 0.5, "smoothing": 0.1, "merge_gap": 0.5},
    }
    recordings = pd.DataFrame({"file": files, "duration": seconds, "scores": np.array(score_files)[indices]})
    Study(root, recordings, events, info={"prediction": metadata}).save()
    if level == "recording":
        table = pd.DataFrame(np.array(peaks)[indices], pd.Index(files, name="file"), classes)
        table.add_prefix("score/").to_csv(root / RECORDING_SCORES_FILE)


def write_box_studies(directory: Path, count: int) -> None:
    """Write `truth`, with one annotated frame of each video, and `predictions`, with boxes on every frame."""
    rng = np.random.default_rng(0)
    files = list_files(count, ".mp4")
    recordings = pd.DataFrame({"file": files})
    for name, frame_count, error_pixels in (("truth", 1, 0), ("predictions", FRAMES_PER_VIDEO, 12)):
        frames, animals = np.divmod(np.arange(frame_count * BOXES_PER_FRAME), BOXES_PER_FRAME)
        x1 = (np.tile(animals, count) * 200 + rng.normal(0, error_pixels, count * len(frames))).round()
        boxes = pd.DataFrame(
            {"file": files.repeat(len(frames)), "time": np.tile(frames, count), "label": "ape"}
        )
        boxes = boxes.assign(x1=x1, y1=0, x2=x1 + 50, y2=50, score=rng.random(len(boxes)).round(6))
        Study(directory / name, recordings).save()
        boxes.to_csv(directory / name / "boxes.csv", index=False)


def measure_evaluation(directory: Path) -> Usage:
    """Evaluate the `predictions` in `directory` against its `truth`."""
    keys = {"data.root": "truth", "predictions": "predictions", "out": "out"}
    return measure_command("evaluate", *(f"{key}={directory / name}" for key, name in keys.items()))


def run_events(
    level: str, class_count: int, seconds: float, directory: Path, count: int
) -> Iterator[tuple[str, Usage]]:
    """Evaluate `count` recordings of `seconds` each."""
    write_event_studies(directory, count, level, class_count, seconds)
    yield f"evaluate level={level}, {class_count} classes, {seconds} s each", measure_evaluation(directory)


def run_boxes(directory: Path, count: int) -> Iterator[tuple[str, Usage]]:
    """Evaluate the boxes of `count` videos."""
    write_box_studies(directory, count)
    yield (
        f"evaluate level=box, {FRAMES_PER_VIDEO * BOXES_PER_FRAME} boxes each",
        measure_evaluation(directory),
    )


def match_reused_names(directory: str, count: int) -> None:
    """Match predictions that were made on another computer."""
    files = pd.Series(list_files(count))
    predicted = Study(Path(directory), pd.DataFrame({"file": "/media/drive/" + files}))
    assert len(match_recordings(predicted, Study(Path(directory), pd.DataFrame({"file": files})))) == count


def run_matching(directory: Path, count: int) -> Iterator[tuple[str, Usage]]:
    """Match `count` recordings."""
    yield "match reused file names", measure_function(match_reused_names, directory, count)


# The targets are 5,000 hours, or 250 hours of 100 classes.
BENCHMARKS = [
    Benchmark("evaluate_behaviour", "recordings", 20_000, 100_000, partial(run_events, "scene", 3, 180)),
    Benchmark("evaluate_classes", "recordings", 20_000, 20_000, partial(run_events, "scene", 100, 45)),
    Benchmark("evaluate_calls", "recordings", 20_000, 100_000, partial(run_events, "frame", 1, 180)),
    Benchmark("evaluate_recordings", "recordings", 20_000, 20_000, partial(run_events, "recording", 100, 45)),
    Benchmark("evaluate_boxes", "recordings", 20_000, 100_000, run_boxes),
    Benchmark("match", "recordings", 20_000, 100_000, run_matching),
]
