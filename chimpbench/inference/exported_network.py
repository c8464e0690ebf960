"""Networks as ONNX graphs, with which `predict` starts without PyTorch. `engine.py` loads them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chimpbench.data.chunk_reader import InputSpec
from chimpbench.postprocessing.tiling import TilingConfig
from chimpbench.runtime.input_timing import InputTiming, TemporalGeometry
from chimpbench.runtime.onnx_sessions import create_session


@dataclass(frozen=True)
class SpectrumInput:
    """An input of the graph that stands for a `PowerSpectrum`, whose arguments these are.

    ONNX Runtime's own Fourier transform takes several times as long as the whole network.
    """

    name: str
    n_fft: int
    hop_length: int
    center: bool
    window: list[float] | None

    def compute_power(self, waveforms: np.ndarray) -> np.ndarray:
        """Convert float32 [batch, samples] to [batch, frames, bins]."""
        if self.center:
            waveforms = np.pad(waveforms, ((0, 0), (self.n_fft // 2,) * 2), "reflect")
        frames = sliding_window_view(waveforms, self.n_fft, axis=1)[:, :: self.hop_length]
        spectrum = np.fft.rfft(frames * np.array(self.window, np.float32) if self.window else frames)
        return np.square(spectrum.real) + np.square(spectrum.imag)


class ExportedNetwork:
    """Has those attributes of a `Network` that prediction reads, and runs on NumPy arrays.

    Args:
        graph: The serialized ONNX model.
        description: The plain data from `export_checkpoint`.
    """

    def __init__(self, graph: bytes, description: dict[str, Any]) -> None:
        self._graph = graph
        self.class_names = description["class_names"]
        self.level = description["level"]

    def _run_graph(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._session.run(None, inputs)[0]

    @cached_property
    def _session(self) -> Any:
        return create_session(self._graph)


class ExportedAudioNetwork(ExportedNetwork):
    """Stands for a `BehaviourNetwork` that takes only audio."""

    modalities = input_kinds = ("audio",)

    def __init__(self, graph: bytes, description: dict[str, Any]) -> None:
        super().__init__(graph, description)
        self._band_hz = description["band_hz"]
        self._spectra = [SpectrumInput(**spectrum) for spectrum in description["spectra"]]
        self.label_column = description["label_column"]
        timing = description["input_spec"]["timings"]["audio"]
        timings = {"audio": InputTiming(**timing | {"geometry": TemporalGeometry(**timing["geometry"])})}
        self.input_spec = InputSpec(**description["input_spec"] | {"timings": timings})

    def find_band_hz(self) -> list[float] | None:
        return self._band_hz

    def __call__(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        """Return what `BehaviourNetwork.forward` does."""
        inputs = {spectrum.name: spectrum.compute_power(batch["audio"]) for spectrum in self._spectra}
        return self._run_graph(inputs | {"audio_points": batch["audio_points"]})


class ExportedDetector(ExportedNetwork):
    """Stands for a `Detector`. Its graph takes one image, whose feature maps stay in the CPU's cache."""

    modalities = input_kinds = ("image",)

    def __init__(self, graph: bytes, description: dict[str, Any]) -> None:
        super().__init__(graph, description)
        self.image_size = description["image_size"]
        self.parts = description["parts"]
        self.postprocessing = description["postprocessing"]
        self.candidate_count = description["candidate_count"]
        self.is_tiled = description["is_tiled"]
        self.tiling = TilingConfig.model_validate(description["tiling"])

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Return what `Detector.forward` does, in another order."""
        if not self.is_tiled:
            return self._select_candidates(images)
        import torch

        from chimpbench.networks.tiles import detect_in_tiles

        def detect(pixels: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(self._select_candidates(pixels.contiguous().numpy()))

        return detect_in_tiles(torch.from_numpy(images), self.tiling, self.candidate_count, detect).numpy()

    def predict_anchors(self, image: np.ndarray) -> np.ndarray:
        """Return [anchors, 4 + classes] for uint8 [height, width, 3]: each anchor's box, and its scores."""
        return self._run_graph({"images": image[None]})[0]

    def _select_candidates(self, images: np.ndarray) -> np.ndarray:
        candidates = []
        for image in images:
            boxes, scores = np.hsplit(self.predict_anchors(image), [4])
            count = min(self.candidate_count, scores.size)
            anchors, labels = np.divmod(np.argpartition(scores, -count, axis=None)[-count:], scores.shape[1])
            candidates.append(np.column_stack([boxes[anchors], scores[anchors, labels], labels]))
        return np.array(candidates, np.float32)
