"""Generated inputs and briefly trained models, each created once in the work directory."""

import wave
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pandas as pd
from PIL import Image

import chimpbench
from chimpbench.files import write_atomically
from chimpbench.media.audio import stream_audio
from chimpbench.media.mp4 import write_mp4
from chimpbench.media.video import read_frames
from chimpbench.study.polygons import format_polygon
from chimpbench.study.tables import Study
from chimpbench.synthetic.generate import generate_study
from experiments.speed.timing import run_process

SEED = 7  # not the demo's, on which the defaults were tuned
SMALL_SECONDS = 6
LOOP_SECONDS = 24
FPS = 25
SAMPLE_RATE = 44_100
DETECTORS = ("yolo", "ssd", "mask_rcnn")
CLASSES_OVERRIDE = "data.classes=[nut_cracking,drumming,eating]"
FIXED_OVERRIDE = "settings=fixed"
# A detector must find the animals, or there would be nothing to track. Other weights do not affect speed.
TRAINING_STEPS = {"yolo": 200, "mask_rcnn": 60}


@dataclass(frozen=True)
class BenchmarkInputs:
    """Creates each input in `directory` on first use. `scale` is 1 for a small input, 10 for a large one.

    Attributes:
        release_python: An interpreter that has chimpbench at 1f86410, which is a baseline.
    """

    directory: Path
    release_python: str | None = None

    def get_video_study(self, scale: int) -> Path:
        """Return a study of four synthetic videos, one for each year."""
        root = self.directory / f"study-{scale}"
        if not (root / "recordings.csv").exists():
            generate_study(root, SEED, recordings_per_year=1, seconds=SMALL_SECONDS * scale)
        return root

    def get_image_study(self, scale: int) -> Path:
        """Return a study of one frame per second of the video study, with a diamond as each box's polygon."""
        root = self.directory / f"pictures-{scale}"
        if (root / "recordings.csv").exists():
            return root
        videos = Study.load(self.get_video_study(scale))
        root.mkdir(exist_ok=True)
        recordings = []
        box_tables = []
        for file, year in videos.get_metadata("year").items():
            for frame in islice(read_frames(videos.path(file)), 0, None, FPS):
                name = f"{year}-{frame.index}.jpg"
                frame.image.convert("RGB").save(root / name)
                frame_mask = videos.boxes["file"].eq(file) & np.isclose(videos.boxes["time"], frame.time)
                box_tables.append(videos.boxes[frame_mask].assign(file=name, time=np.nan, track=""))
                recordings.append({"file": name, "year": year})
        boxes = pd.concat(box_tables)
        polygons = [_format_diamond(*box) for box in boxes[["x1", "y1", "x2", "y2"]].to_numpy()]
        Study(root, pd.DataFrame(recordings), boxes=boxes.assign(polygon=polygons)).save()
        return root

    def get_training_overrides(self, model: str, scale: int) -> list[str]:
        """Return the overrides that select `model` and its training data."""
        if model in DETECTORS:
            return [f"model={model}", f"data.root={self.get_image_study(scale)}"]
        # The baselines have the fixed spectrogram and windows.
        return [
            f"model={model}",
            f"data.root={self.get_video_study(scale)}",
            CLASSES_OVERRIDE,
            FIXED_OVERRIDE,
        ]

    def get_run(self, model: str, variant: str | None = None) -> Path:
        """Return the directory of a short run of `model`, with its defaults or the override `variant`."""
        run_directory = self.directory / (f"{model}-{variant.partition('=')[2]}" if variant else model)
        if (run_directory / "metrics.json").exists():
            return run_directory
        overrides = self.get_training_overrides(model, 10 if model in TRAINING_STEPS else 1)
        step_count = TRAINING_STEPS.get(model, 2)
        overrides += ["trainer.max_epochs=1", f"data.steps_per_epoch={step_count}", f"out={run_directory}"]
        if self.release_python and not variant:  # it cannot open a later release's checkpoint
            overrides = [override for override in overrides if override != FIXED_OVERRIDE]
            run_process(self.release_python, "-P", "-m", "chimpbench", "train", *overrides)
        else:
            chimpbench.train(*overrides, *filter(None, [variant]))
        return run_directory

    def get_audio(self, minutes: int) -> Path:
        """Return a WAV file of 16-bit noise."""

        def write_noise(path: Path) -> None:
            rng = np.random.default_rng(SEED)
            with wave.open(str(path), "w") as file:
                file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                for _ in range(minutes):
                    file.writeframesraw(rng.normal(0, 1000, 60 * SAMPLE_RATE).astype("<i2").tobytes())

        return self._get_file(f"sound-{minutes}.wav", write_noise)

    def get_copies(self, path: Path, count: int) -> Path:
        """Return a directory of `count` hard links to `path`."""
        directory = self.directory / f"{path.stem}-times-{count}"
        directory.mkdir(exist_ok=True)
        for index in range(count):
            link = directory / f"{index}{path.suffix}"
            if not link.exists():
                link.hardlink_to(path)
        return directory

    def get_video(self, seconds: int) -> Path:
        """Return a 720p H.264 video with audio and two animals. `seconds` is a multiple of `LOOP_SECONDS`."""
        loop_path = self._get_file("loop.mp4", self._write_loop)
        return self._get_file(
            f"video-{seconds}.mp4",
            lambda path: write_repeated_video(loop_path, path, seconds // LOOP_SECONDS),
        )

    def _write_loop(self, path: Path) -> None:
        study = generate_study(self.directory / "pairs", SEED, recordings_per_year=4, seconds=LOOP_SECONDS)
        track_counts = study.tracks.groupby("file").size()
        source = study.path(track_counts.index[track_counts == 2][0])
        encoder_options = {"preset": "veryfast", "b": "4M"}
        write_mp4(
            path, _iter_noisy_frames(source), stream_audio(source, SAMPLE_RATE), SAMPLE_RATE, encoder_options
        )

    def _get_file(self, name: str, write_file: Callable[[Path], None]) -> Path:
        path = self.directory / name
        if not path.exists():
            with write_atomically(path) as temporary_path:
                write_file(temporary_path)
        return path


def write_repeated_video(source: Path, destination: Path, count: int) -> None:
    """Concatenate `count` copies of the first `LOOP_SECONDS` of `source`, without re-encoding."""
    with av.open(source) as template, av.open(destination, "w", "mp4") as output:
        streams = [output.add_stream_from_template(stream) for stream in template.streams]
        for index in range(count):
            with av.open(source) as container:
                for packet in container.demux():
                    if packet.dts is not None and 0 <= packet.pts * packet.time_base < LOOP_SECONDS:
                        offset = round(index * LOOP_SECONDS / packet.time_base)
                        packet.pts += offset
                        packet.dts += offset
                        packet.stream = streams[packet.stream.index]
                        output.mux(packet)


def _iter_noisy_frames(path: Path) -> Iterator[tuple[float, Image.Image]]:
    """Yield each frame's time and its image at 720p, with sensor noise.

    Without noise, synthetic frames are far cheaper to decode than real video.
    """
    rng = np.random.default_rng(SEED)
    noise_images = [rng.integers(0, 8, (720, 1280, 3), np.uint8) for _ in range(7)]
    for frame in read_frames(path):
        pixels = np.minimum(frame.resize_image(1280).convert("RGB"), 248)
        yield frame.time, Image.fromarray(pixels + noise_images[frame.index % len(noise_images)])


def _format_diamond(left: float, top: float, right: float, bottom: float) -> str:
    """Return the polygon that joins the midpoints of a box's edges."""
    centre_x = (left + right) / 2
    centre_y = (top + bottom) / 2
    return format_polygon([[centre_x, top, right, centre_y, centre_x, bottom, left, centre_y]])
