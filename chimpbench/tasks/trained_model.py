"""`chimpbench.load_model`: a checkpoint as an object that scores and embeds media from Python."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.checkpoints.io import LoadedCheckpoint
from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.errors import InputError, MediaError
from chimpbench.files import translate_read_errors
from chimpbench.inference.ensemble_checkpoint import load_checkpoints
from chimpbench.inference.outputs import EmbeddingOutput, ScoreOutput
from chimpbench.inference.predictor import Predictor
from chimpbench.media.array_writing import write_frames, write_image, write_waveform
from chimpbench.study.tracks import Tracks, build_tracks
from chimpbench.tasks.pipeline import build_predictor

Media = str | os.PathLike[str] | ArrayLike


class TrainedModel:
    """A trained model that takes a media file or arrays, through the same code as `predict`.

    Attributes:
        class_names: The label of each column of its scores.
        modalities: Its inputs: some of `audio`, `visual` and `image`.
        thresholds: As selected on validation data: by class or, for calls, the parameters of `CallDecoder`.
    """

    def __init__(self, checkpoint: LoadedCheckpoint, predictor: Predictor) -> None:
        network = checkpoint.network
        self.class_names = list(network.class_names)
        self.modalities = tuple(network.modalities)
        self.thresholds = dict(checkpoint.thresholds[network.level])
        self._predictor = predictor

    def predict_scores(
        self,
        media: Media,
        sample_rate: float | None = None,
        *,
        fps: float | None = None,
        waveform: ArrayLike | None = None,
        track: ArrayLike | None = None,
    ) -> ScoreOutput:
        """Return the unthresholded scores of one recording, with their times. Raises InputError.

        Args:
            media: The path of an audio, video or image file; or a waveform, float [samples] or
                [channels, samples] from -1 to 1; or video frames, uint8 RGB [frames, height, width, 3]; or
                an image, uint8 RGB [height, width, 3].
            sample_rate: Of a waveform, in Hz. It is resampled to the model's rate.
            fps: Of video frames, in frames per second.
            waveform: The audio that accompanies video frames, starting at the first frame.
            track: One animal's boxes, for a visual or audiovisual model: [boxes, 5] rows of time in seconds,
                then x1, y1, x2, y2 in pixels. By default whole frames are scored.
        """
        tracks = self._to_tracks(track)
        with self._open_as_file(media, sample_rate, fps, waveform) as path:
            return self._predictor.predict_scores(path, tracks)

    def compute_embeddings(
        self,
        media: Media,
        sample_rate: float | None = None,
        *,
        fps: float | None = None,
        waveform: ArrayLike | None = None,
        track: ArrayLike | None = None,
    ) -> EmbeddingOutput:
        """Return the embeddings of one recording, with their times. See `predict_scores` for the arguments.

        A behaviour model gives its encoders' concatenated outputs at each point, before fusion. A call model
        gives its front end's features for each 20 ms frame. A detector gives the spatial means of its feature
        maps, concatenated, for each video frame.
        """
        tracks = self._to_tracks(track)
        with self._open_as_file(media, sample_rate, fps, waveform) as path:
            return self._predictor.compute_embeddings(path, tracks)

    @contextmanager
    def _open_as_file(
        self, media: Media, sample_rate: float | None, fps: float | None, waveform: ArrayLike | None
    ) -> Iterator[Path]:
        """Yield the path of `media`, after writing arrays to a temporary file. Errors name the input."""
        with TemporaryDirectory(prefix="chimpbench-") as directory:
            if isinstance(media, str | os.PathLike):
                if sample_rate is not None or fps is not None or waveform is not None:
                    raise InputError("sample_rate=, fps= and waveform= apply to arrays, not to a media file.")
                path = Path(media).expanduser().absolute()
                subject = str(path)
            else:
                path = _write_array(Path(directory), np.asarray(media), sample_rate, fps, waveform)
                subject = f"The {path.stem} array"
            try:
                with translate_read_errors(path):
                    yield path
            except MediaError as error:
                raise InputError(f"{subject}: {error}") from None

    def _to_tracks(self, track: ArrayLike | None) -> Tracks | None:
        if track is None:
            return None
        if "visual" not in self.modalities:
            raise InputError("track= applies only to a visual or audiovisual model. Remove it.")
        rows = np.asarray(track, np.float64)
        is_table = rows.shape[1:] == (5,) and len(rows) > 0 and np.isfinite(rows).all()
        if not is_table or (rows[:, 0] < 0).any() or (rows[:, 3:] <= rows[:, 1:3]).any():
            raise InputError(
                "track= must be [boxes, 5] rows of time, x1, y1, x2, y2, with time >= 0, x1 < x2 and y1 < y2."
            )
        return build_tracks(pd.DataFrame(rows, columns=["time", *XYXY_COLUMNS]).assign(track="1"))


def load_model(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    trusted_modules: str | Sequence[str] = (),
    device: str = "auto",
    precision: str = "auto",
    embeddings: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Load a trained model. Raises InputError if the checkpoint is missing, damaged or not trusted.

    Args:
        path: A checkpoint, or the directory of a run; or several, for an ensemble, which has no embeddings.
        trusted_modules: The modules from which the checkpoint may name classes, besides chimpbench.
        device: `auto`, `cpu`, `cuda` or `mps`.
        precision: `fp32`, `bf16`, `fp16`, or `auto` for 16 bits where the hardware supports them.
        embeddings: The directory of the recordings' embeddings, if the model was trained on stored ones.
    """
    module_names = [trusted_modules] if isinstance(trusted_modules, str) else list(trusted_modules)
    config = InferenceConfig(
        device=str(device),
        precision=precision,
        trusted_modules=module_names,
        embeddings_directory=None if embeddings is None else Path(embeddings),
    )
    paths = [path] if isinstance(path, str | os.PathLike) else path
    if not paths:
        raise InputError("load_model needs at least one checkpoint.")
    checkpoint = load_checkpoints([find_checkpoint(name) for name in paths], module_names)
    return TrainedModel(checkpoint, build_predictor(checkpoint, config))


def _write_array(
    directory: Path,
    array: np.ndarray,
    sample_rate: float | None,
    fps: float | None,
    waveform: ArrayLike | None,
) -> Path:
    """Write a waveform, an image or video frames, which differ in their number of axes. Return the path."""
    if fps is not None:
        if sample_rate is not None and waveform is None:
            raise InputError("sample_rate= with video frames needs their waveform=.")
        return write_frames(directory, array, fps, waveform, sample_rate)
    if array.ndim > 3:
        raise InputError("Video frames need their fps=, in frames per second.")
    if waveform is not None:
        raise InputError("waveform= accompanies video frames. Pass audio alone as the first argument.")
    if array.ndim == 3 and sample_rate is None:
        return write_image(directory, array)
    return write_waveform(directory, array, sample_rate)
