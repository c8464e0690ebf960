"""Timing jobs against a baseline: another program, a paper's method or real time."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from chimpbench.data.chunk_reader import ChunkReader, InputSpec
from chimpbench.inference.chunked_inference import ChunkedInference
from chimpbench.media.cache import Cache
from chimpbench.media.video import read_frames
from chimpbench.networks import BehaviourNetwork, VisualEncoder
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.study.frame_labels import SAMPLE_RATE
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks, group_tracks_by_file
from experiments.speed.inputs import FPS, LOOP_SECONDS, BenchmarkInputs
from experiments.speed.timing import measure_prediction, print_table, run_process

BASELINE_DIRECTORY = Path(__file__).with_name("baselines")
CALL_MINUTES = 20
RECIPE_MINUTES = 3
CLIP_SECONDS = 10
DETECTION_SECONDS = 312
PIPELINE_SECONDS = 360
INTERVAL_SECONDS = 30
WINDOW_SECONDS = 2.5
RELEASE = "`1f86410`"
ULTRALYTICS_MODELS = ("yolo26n", "yolo11n")


class Comparison(NamedTuple):
    """The time of one job with a baseline and with chimpbench."""

    job: str
    baseline: str
    baseline_seconds: float
    seconds: float


@dataclass(frozen=True)
class Comparisons:
    """The comparisons, each a method that yields its rows.

    Attributes:
        inputs: The generated media and models.
        opensoundscape_python: An interpreter that has OpenSoundscape, or None to skip that baseline.
        ultralytics_python: The same for Ultralytics.
    """

    inputs: BenchmarkInputs
    opensoundscape_python: str | None
    ultralytics_python: str | None

    def print_results(self, name_filter: str) -> None:
        """Print a table of the comparisons whose names contain `name_filter`."""
        methods = {
            "start": self.measure_start_up,
            "audio": self.measure_audio,
            "detection": self.measure_detection,
            "track": self.measure_track,
            "calls": self.measure_calls,
            "pipeline": self.measure_pipeline,
            "decoding": self.measure_selective_decoding,
        }
        rows = (row for name, method in methods.items() if name_filter in name for row in method())
        print_table(
            ["Job", "Baseline", "Baseline (s)", "chimpbench (s)", "Ratio"],
            ((*row, f"{row.baseline_seconds / row.seconds:.2f}") for row in rows),
        )

    def measure_start_up(self) -> Iterator[Comparison]:
        """Time one minute of WAV, as the median of three processes, and with the export of the first run."""
        if not (release_python := self.inputs.release_python):
            return
        path = self.inputs.get_audio(1)
        checkpoint = f"checkpoint={self.inputs.get_run('audio')}"
        seconds = [
            [
                measure_prediction(release_python, path, None, checkpoint),
                self._measure_audio(path, checkpoint),
            ]
            for _ in range(3)
        ]
        release_seconds, exported_seconds = np.median(seconds, axis=0).tolist()
        yield Comparison("One minute of WAV", RELEASE, release_seconds, exported_seconds)
        first_seconds = measure_prediction(sys.executable, path, None, checkpoint)
        yield Comparison("The same, with the export", RELEASE, release_seconds, first_seconds)

    def measure_audio(self) -> Iterator[Comparison]:
        """Time an hour of WAV, then the same as one-minute files."""
        hour_path = self.inputs.get_audio(60)
        checkpoint = f"checkpoint={self.inputs.get_run('audio')}"
        fast_checkpoint = f"checkpoint={self.inputs.get_run('audio', 'experiment=fast')}"
        hour_path.read_bytes()  # fills the page cache, so that the first program does not wait for the disk
        seconds = self._measure_audio(hour_path, checkpoint)
        if self.opensoundscape_python:
            script = BASELINE_DIRECTORY / "score_audio.py"
            baseline_seconds = min(
                run_process(self.opensoundscape_python, script, hour_path, batch_size, worker_count)[0]
                for batch_size, worker_count in ((16, 0), (64, 2))
            )
            yield Comparison("An hour of WAV", "OpenSoundscape", baseline_seconds, seconds)
            fast_seconds = self._measure_audio(hour_path, fast_checkpoint)
            yield Comparison("The same, `experiment=fast`", "OpenSoundscape", baseline_seconds, fast_seconds)
        directory = self.inputs.get_copies(self.inputs.get_audio(1), 60)
        yield Comparison(
            "60 one-minute files", "the hour", seconds, self._measure_audio(directory, checkpoint)
        )

    def measure_detection(self) -> Iterator[Comparison]:
        """Time detection in every frame of a 720p file, on any GPU. Neither program tracks."""
        if not self.ultralytics_python:
            return
        os.environ["YOLO_OFFLINE"] = "true"  # disables the telemetry of Ultralytics
        video = self.inputs.get_video(DETECTION_SECONDS)
        frame_count = DETECTION_SECONDS * FPS
        checkpoint = f"checkpoint={self.inputs.get_run('yolo')}"
        image = next(self.inputs.get_image_study(1).glob("*.jpg"))
        seconds = measure_prediction(sys.executable, video, image, checkpoint, "tracker=none")
        device = "0" if torch.cuda.is_available() else "cpu"
        command = [self.ultralytics_python, BASELINE_DIRECTORY / "detect_boxes.py"]

        def measure_fastest(variants: list[tuple[object, int]]) -> float:
            """Return the seconds of the model and batch size that are the fastest on a shorter video."""
            trial_video = self.inputs.get_video(LOOP_SECONDS)
            variant = min(
                variants, key=lambda variant: run_process(*command, trial_video, *variant, device)[0]
            )
            baseline_seconds, line = run_process(*command, video, *variant, device)
            assert json.loads(line)["frames"] == frame_count
            return baseline_seconds

        job = f"{frame_count:,} frames of 720p"
        batch_size = 16 if device == "cpu" else 64
        variants = [(f"{model}.yaml", batch_size) for model in ULTRALYTICS_MODELS]
        yield Comparison(job, "Ultralytics", measure_fastest(variants), seconds)
        if device == "cpu":
            variants = [(self.inputs.directory / f"{model}.onnx", 1) for model in ULTRALYTICS_MODELS]
            for variant in variants:
                if not variant[0].exists():
                    run_process(*command, video, *variant, device)
            yield Comparison("The same", "its ONNX export", measure_fastest(variants), seconds)

    def measure_track(self) -> Iterator[Comparison]:
        """Time a 60 s track at the paper's 40 frames over 2.5 s. The baseline excludes reading crops."""
        study = Study.load(self.inputs.get_video_study(10))
        file, tracks = _find_longest_track(study)
        for image_size in (48, 128):
            with tempfile.TemporaryDirectory() as directory:
                cache = Cache(Path(directory))
                window_seconds = _measure_separate_windows(study.path(file), tracks, image_size, cache)
                seconds = _measure_one_pass(study.path(file), tracks, image_size, cache)
            yield Comparison(
                f"A 60 s track at {image_size} px", "separate windows in fp32", window_seconds, seconds
            )

    def measure_calls(self) -> Iterator[Comparison]:
        """Time call detection against the paper's 12 layers and 2x1024 LSTM.

        All clips cost the same, so the baseline is timed on `RECIPE_MINUTES` and scaled.
        """
        from transformers import AutoModel, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        wav2vec2 = AutoModel.from_pretrained("facebook/wav2vec2-base-960h").eval()
        lstm = torch.nn.LSTM(768, 1024, 2, batch_first=True, bidirectional=True)
        clips = torch.randn(RECIPE_MINUTES * 60 // CLIP_SECONDS, 1, CLIP_SECONDS * SAMPLE_RATE)
        recipe_seconds = _measure_call(lambda: [lstm(wav2vec2(clip).last_hidden_state) for clip in clips])
        recipe_seconds *= CALL_MINUTES / RECIPE_MINUTES
        path = self.inputs.get_audio(CALL_MINUTES)
        for features in ("log_mel", "wav2vec2"):
            run = self.inputs.get_run("calls", f"model/features={features}")
            seconds = measure_prediction(sys.executable, path, None, f"checkpoint={run}")
            job = f"Calls in {CALL_MINUTES} minutes, `{features}`"
            yield Comparison(job, "the paper's networks alone", recipe_seconds, seconds)

    def measure_pipeline(self) -> Iterator[Comparison]:
        """Time detection, tracking and classification of two animals in 720p video."""
        video = self.inputs.get_video(PIPELINE_SECONDS)
        models = [
            f"checkpoint={self.inputs.get_run('audiovisual')}",
            f"detector={self.inputs.get_run('yolo')}",
        ]
        seconds = measure_prediction(sys.executable, video, self.inputs.get_video(LOOP_SECONDS), *models)
        job = f"The pipeline on {PIPELINE_SECONDS} s of 720p"
        if release_python := self.inputs.release_python:
            yield Comparison(job, RELEASE, measure_prediction(release_python, video, None, *models), seconds)
        else:
            yield Comparison(job, "real time", float(PIPELINE_SECONDS), seconds)

    def measure_selective_decoding(self) -> Iterator[Comparison]:
        """Time reading the frames of 30 s in the middle of a video, as for one track or after a gate."""
        video = self.inputs.get_video(PIPELINE_SECONDS)
        start = PIPELINE_SECONDS / 2
        end = start + INTERVAL_SECONDS

        def read_images(intervals: np.ndarray | None) -> list[object]:
            return [
                frame.resize_image(320)
                for frame in read_frames(video, intervals)
                if start <= frame.time <= end
            ]

        full_seconds = _measure_call(read_images, None)
        seconds = _measure_call(read_images, np.array([[start, end]]))
        yield Comparison("30 s of a 6 minute video", "decoding all of it", full_seconds, seconds)

    def _measure_audio(self, input_path: Path, checkpoint: str) -> float:
        return measure_prediction(sys.executable, input_path, self.inputs.get_audio(1), checkpoint)


def _find_longest_track(study: Study) -> tuple[str, Tracks]:
    """Return the file of the track with the most boxes, and that track alone."""
    candidates = [
        (file, track, segments)
        for file, tracks in group_tracks_by_file(study).items()
        for track, segments in tracks.items()
    ]
    file, track, segments = max(candidates, key=lambda candidate: sum(map(len, candidate[2])))
    return file, {track: segments}


def _measure_separate_windows(path: Path, tracks: Tracks, image_size: int, cache: Cache) -> float:
    """Return the seconds of the unoptimized network on each window, at the faster of two batch sizes."""
    network = _build_visual_network(image_size, "window")
    reader = ChunkReader(path, InputSpec.from_network(network), tracks, cache)
    (track,) = tracks
    examples = [reader.read_scoring_example(track, points) for points in reader.iter_chunks(track, 1)]
    batch_lists = (list(DataLoader(examples, batch_size)) for batch_size in (1, 4))
    return min(_measure_call(list, map(network, batches)) for batches in batch_lists)


def _measure_one_pass(path: Path, tracks: Tracks, image_size: int, cache: Cache) -> float:
    """Return the median seconds of five passes over the track, including reading its crops."""
    network = _build_visual_network(image_size, "one_pass")
    inference = ChunkedInference(network, cache, DeviceExecutor.from_names("cpu"))
    reader = inference.open_recording(path, tracks)
    return statistics.median(_measure_call(inference.score_recording, reader) for _ in range(5))


def _build_visual_network(image_size: int, scoring: Literal["one_pass", "window"]) -> BehaviourNetwork:
    encoder = VisualEncoder(
        pretrained=False, image_size=image_size, fps=16, window_seconds=WINDOW_SECONDS, chunk_point_count=1
    )
    network = BehaviourNetwork(
        {"visual": encoder},
        ["a"],
        level="track",
        chunk_point_count=1,
        window_seconds=WINDOW_SECONDS,
        scoring=scoring,
    )
    return network.eval()


@torch.inference_mode()
def _measure_call(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time
