"""`predict` on many recordings and on many boxes.

The first run of each benchmark is set-up, with stubs in place of the network, so that it takes little time.
"""

import tarfile
import wave
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from experiments.scale.harness import Benchmark, Usage, measure_command, measure_function

CHECKPOINT_ARCHIVE = Path(__file__).parents[2] / "tests/compat/format1/checkpoints.tar.xz"
RECORDINGS_PER_DIRECTORY = 1000
NEW_RECORDING_COUNT = 10
SAMPLE_RATE = 8000
BOXES_PER_VIDEO = 10_000
BOXES_PER_FRAME = 4
DETECTIONS_PER_FRAME = 75
FPS = 25


def run_reruns(directory: Path, recording_count: int) -> Iterator[tuple[str, Usage]]:
    """Rerun an audio model on a tree of half-second recordings, each with one event."""
    overrides = _extract_checkpoint(directory, "audio"), f"input={directory}/drive", f"out={directory}/found"
    _write_recordings(directory / "drive", range(recording_count))
    measure_function(predict_with_stub_events, *overrides)
    yield "`predict`, nothing new", measure_command("predict", *overrides)
    _write_recordings(directory / "drive", range(recording_count, recording_count + NEW_RECORDING_COUNT))
    yield f"`predict`, {NEW_RECORDING_COUNT} new recordings", measure_command("predict", *overrides)


def run_box_reruns(directory: Path, box_count: int) -> Iterator[tuple[str, Usage]]:
    """Rerun a detector whose `boxes.csv` is large, and one of whose tracks a user has named."""
    from tests.helpers.video import make_grey_image, write_video

    overrides = _extract_checkpoint(directory, "yolo"), f"input={directory}/drive", f"out={directory}/found"
    (directory / "drive").mkdir()
    video = write_video(directory / "new.mp4", [make_grey_image(0, 64, 64)] * 2)
    for index in range(box_count // BOXES_PER_VIDEO):
        (directory / f"drive/{index}.mp4").write_bytes(video.read_bytes())
    measure_function(predict_with_stub_boxes, *overrides)
    (directory / "found/tracks.csv").write_text(f"file,track,individual\n{directory}/drive/0.mp4,1,Foaf\n")
    video.rename(directory / "drive/new.mp4")
    yield "`predict`, one new video", measure_command("predict", *overrides)


def run_detection_files(directory: Path, detection_count: int) -> Iterator[tuple[str, Usage]]:
    """Store the detections of one long video."""
    yield (
        "Store detections",
        measure_function(store_detections, directory / "scores.parquet", detection_count),
    )


def predict_with_stub_events(*overrides: str) -> None:
    """Run `predict` with no network, and without opening a recording as media."""
    import pandas as pd

    from chimpbench.inference.behaviour import BehaviourPredictor

    events = pd.DataFrame({"start": [0.0], "end": [0.5], "label": "call", "score": 0.9})
    _predict_with_stub(BehaviourPredictor, events, overrides)


def predict_with_stub_boxes(*overrides: str) -> None:
    """Run `predict` with no network and no tracker."""
    import pandas as pd

    from chimpbench.inference.boxes import DetectionPredictor

    frames, tracks = np.divmod(np.arange(BOXES_PER_VIDEO), BOXES_PER_FRAME)
    corners = np.random.default_rng(0).uniform(0, 500, (BOXES_PER_VIDEO, 2))
    boxes = pd.DataFrame(np.hstack([corners, corners + 100]).round(1), columns=["x1", "y1", "x2", "y2"])
    boxes = boxes.assign(label="animal", score=0.9, time=frames / FPS, frame=frames, track=tracks.astype(str))
    _predict_with_stub(DetectionPredictor, boxes, overrides)


def store_detections(path: str, detection_count: int) -> None:
    """Write boxes that jitter around fixed positions."""
    from chimpbench.study.detection_files import save_detections

    generator = np.random.default_rng(0)
    corners = generator.uniform(0, 1000, (DETECTIONS_PER_FRAME, 2))
    template = np.hstack([corners, corners + 100, np.zeros((DETECTIONS_PER_FRAME, 4))])

    def iter_frames() -> Iterator[np.ndarray]:
        for frame_index in range(detection_count // DETECTIONS_PER_FRAME):
            rows = template + generator.random(template.shape) * [1, 1, 1, 1, 0.02, 0, 0, 0]
            rows[:, 6:] = frame_index / FPS, frame_index
            yield rows

    save_detections(Path(path), iter_frames())


def _predict_with_stub(predictor_class: type, rows: object, overrides: tuple[str, ...]) -> None:
    import chimpbench
    from chimpbench.inference.predictor import RecordingPredictions
    from chimpbench.media.container import probe_media
    from chimpbench.study.tracks import SCENE

    def score_recording(predictor: object, path: Path, tracks: None, scores_path: Path) -> tuple[float, list]:
        scores_path.parent.mkdir(exist_ok=True)
        scores_path.write_text("stub\n")
        return 0.5, []

    predictions = RecordingPredictions(rows, {SCENE: np.array([[0.0, 0.5]])})
    media_info = probe_media(next(Path(overrides[1].partition("=")[2]).rglob("*.*")))
    replacements = {
        "chimpbench.inference.prediction_runner.probe_media": lambda path: media_info,
        "chimpbench.study.leakage.TrainingRecordings.has_file": lambda *arguments: False,
        "chimpbench.formats.timestamps._read_tags": lambda path: {},
    }
    with ExitStack() as stack:
        stack.enter_context(patch.object(predictor_class, "score_recording", score_recording))
        stack.enter_context(patch.object(predictor_class, "decode_predictions", lambda *_: predictions))
        for target, replacement in replacements.items():
            stack.enter_context(patch(target, replacement))
        chimpbench.predict(*overrides)


def _extract_checkpoint(directory: Path, name: str) -> str:
    with tarfile.open(CHECKPOINT_ARCHIVE) as archive:
        archive.extract(f"checkpoints/{name}/best.ckpt", directory, filter="data")
    return f"checkpoint={directory}/checkpoints/{name}"


def _write_recordings(directory: Path, indices: range) -> None:
    for index in indices:
        site, number = divmod(index, RECORDINGS_PER_DIRECTORY)
        path = directory / f"site{site}/20210510_18{number // 60:02d}{number % 60:02d}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "w") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(np.random.default_rng(index).bytes(SAMPLE_RATE))


BENCHMARKS = [
    Benchmark("predict_rerun", "recordings", 20_000, 100_000, run_reruns),
    Benchmark("predict_boxes", "boxes", 10_000_000, 100_000_000, run_box_reruns),
    Benchmark("predict_detections", "detections", 10_000_000, 100_000_000, run_detection_files),
]
