"""Tracing a network into the graph of an `ExportedNetwork`, and verifying and timing that."""

import copy
import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from time import thread_time
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from chimpbench.checkpoints.loaded import LoadedCheckpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.console import log_info
from chimpbench.data.chunk_reader import Example, InputSpec
from chimpbench.inference.exported_network import ExportedAudioNetwork, ExportedDetector, SpectrumInput
from chimpbench.networks import AudioEncoder, BehaviourNetwork, Yolo
from chimpbench.networks.optimization.prepare import optimize_for_inference
from chimpbench.networks.spectrum import PowerSpectrum
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.runtime.execution import limit_threads

OPSET_VERSION = 18
TASK_TARGETS = ("chimpbench.tasks.BehaviourTask", "chimpbench.tasks.ObjectDetectionTask")
# A trace records one path through Python code, and only these packages' layers are known to have no other.
TRACEABLE_PACKAGES = ("chimpbench", "timm", "torch", "torchaudio")
SCORE_TOLERANCE = 1e-4
BOX_TOLERANCE_PIXELS = 0.05
TIMED_CHUNK_FRACTION = 0.25
TIMED_IMAGE_COUNT = 8
MAX_TIMED_IMAGE_SIZE = 320
TIMING_REPEAT_COUNT = 3


class _Export(NamedTuple):
    """The arguments of the `ExportedNetwork` subclass `class_name`, and its time over PyTorch's."""

    class_name: str
    graph: bytes
    description: dict[str, Any]
    slowdown: float


class _SuppliedSpectrum(nn.Module):
    """Takes the place of a `PowerSpectrum`, and returns the input of the graph that has its result."""

    def __init__(self, spectrum: PowerSpectrum) -> None:
        super().__init__()
        self.n_fft = spectrum.n_fft
        self.power = torch.empty(0)

    def forward(self, waveforms: Tensor) -> Tensor:
        return self.power.transpose(1, 2)


class _TracedAudioNetwork(nn.Module):
    """A copy of `network` that takes `audio_points`, and then each of its `spectra`."""

    def __init__(self, network: BehaviourNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        self.spectra = []
        self._replacements = []
        for name, layer in network.named_modules():
            if isinstance(layer, PowerSpectrum):
                window = None if layer.window is None else layer.window.tolist()
                self.spectra.append(SpectrumInput(name, layer.n_fft, layer.hop_length, layer.center, window))
                self._replacements.append(_SuppliedSpectrum(layer))
                self.network.set_submodule(name, self._replacements[-1])

    def forward(self, points: Tensor, *powers: Tensor) -> Tensor:
        for replacement, power in zip(self._replacements, powers, strict=True):
            replacement.power = power
        return self.network({"audio": torch.empty(0), "audio_points": points})


class _TracedDetector(nn.Module):
    """Computes `ExportedDetector.predict_anchors`, for a batch of one image."""

    def __init__(self, network: Yolo) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        boxes, scores = self.network.decode_boxes(images, self.network.extract_feature_maps(images))
        return torch.cat([boxes[:, :, 0], scores], dim=2)


def export_checkpoint(
    checkpoint: LoadedCheckpoint, config: InferenceConfig
) -> tuple[dict[str, Any], bytes] | None:
    """Return the header and the graph that `load_exported_checkpoint` caches, if there can be any."""
    executor = DeviceExecutor.from_names(config.device, config.precision)
    if not (executor.on_cpu and _is_traceable(checkpoint)):
        return None
    log_info("Exporting the model for the CPU. Later runs start faster.")
    network: Any = checkpoint.network
    export_network = _export_detector if isinstance(network, Yolo) else _export_audio_network
    try:
        export = export_network(network, executor)
    except Exception as error:  # the exporter and ONNX Runtime have no common base class for theirs
        reason = " ".join(str(error).split())[:200]
        log_info(f"The model runs in PyTorch, since its export failed: {reason}")
        return None
    header = {
        "class": export.class_name,
        "network": export.description,
        "checkpoint": _get_attributes(checkpoint, "model_name", "task_target", "thresholds", "validation"),
        "slowdown": export.slowdown,
        "training_digests": sorted(checkpoint.training_digests),
    }
    return header, export.graph


def _is_traceable(checkpoint: LoadedCheckpoint) -> bool:
    network = checkpoint.network
    is_audio_network = (
        checkpoint.modalities == ("audio",) and type(getattr(network, "audio", None)) is AudioEncoder
    )
    return (
        checkpoint.task_target in TASK_TARGETS
        and (is_audio_network or isinstance(network, Yolo))
        and all(type(layer).__module__.partition(".")[0] in TRACEABLE_PACKAGES for layer in network.modules())
    )


def _export_audio_network(network: BehaviourNetwork, executor: DeviceExecutor) -> _Export:
    """Raises AssertionError if the graph's scores differ from PyTorch's on a shape that was not traced."""
    input_spec = InputSpec.from_network(network, executor)
    traced_network = _TracedAudioNetwork(network)
    description = _get_attributes(network, "class_names", "level", "label_column") | {
        "band_hz": network.find_band_hz(),
        "input_spec": asdict(input_spec),
        "spectra": list(map(asdict, traced_network.spectra)),
    }
    batch = _generate_batch(input_spec, 3, input_spec.chunk_points)
    inputs = {"audio_points": batch["audio_points"]}
    inputs |= {spectrum.name: spectrum.compute_power(batch["audio"]) for spectrum in traced_network.spectra}
    graph = _trace_graph(traced_network, inputs, dynamic_axes=[0, 1])
    exported = ExportedAudioNetwork(graph, description)
    network = copy.deepcopy(network)

    def run_torch(batch: Example) -> np.ndarray:
        return executor(lambda **tensors: network(tensors), **batch)

    batch = _generate_batch(input_spec, 2, input_spec.chunk_points + 3)
    _assert_close(exported(batch), run_torch(batch), SCORE_TOLERANCE)
    optimize_for_inference(network.audio, executor)
    point_count = input_spec.count_scoring_points(TIMED_CHUNK_FRACTION * input_spec.chunk_seconds)
    slowdown = _measure_slowdown(exported, run_torch, _generate_batch(input_spec, 1, point_count))
    return _Export(type(exported).__name__, graph, description, slowdown)


def _export_detector(network: Yolo, executor: DeviceExecutor) -> _Export:
    """Raises AssertionError if the graph's output differs from PyTorch's on a shape that was not traced."""
    names = ("class_names", "level", "image_size", "postprocessing", "candidate_count", "is_tiled")
    description = _get_attributes(network, *names) | {
        "parts": network.parts if isinstance(network.parts, str | None) else list(network.parts),
        "tiling": network.tiling.model_dump(by_alias=True),
    }
    size = min(network.image_size, MAX_TIMED_IMAGE_SIZE)
    images = np.random.default_rng(0).integers(0, 256, (TIMED_IMAGE_COUNT, size, size, 3), np.uint8)
    traced_network = _TracedDetector(copy.deepcopy(network))
    graph = _trace_graph(traced_network, {"images": images[:1]}, dynamic_axes=[1, 2])
    exported = ExportedDetector(graph, description)
    image = np.tile(images[0, :32, :32], (3, 5, 1))
    actual = exported.predict_anchors(image)
    expected = executor(traced_network, image[None])[0]
    _assert_close(actual[:, 4:], expected[:, 4:], SCORE_TOLERANCE)
    _assert_close(actual[:, :4], expected[:, :4], BOX_TOLERANCE_PIXELS)
    optimize_for_inference(traced_network.network, executor)
    slowdown = _measure_slowdown(
        lambda images: list(map(exported.predict_anchors, images)), partial(executor, traced_network), images
    )
    return _Export(type(exported).__name__, graph, description, slowdown)


def _get_attributes(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg="its output differs")


def _trace_graph(network: nn.Module, inputs: Mapping[str, np.ndarray], dynamic_axes: list[int]) -> bytes:
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network.eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, dynamic_axes),
            opset_version=OPSET_VERSION,
            dynamo=False,  # with dynamic shapes, torch.export takes twenty times as long
        )
    return graph.getvalue()


def _generate_batch(input_spec: InputSpec, chunk_count: int, point_count: int) -> Example:
    """Return chunks of noise. Each but the first has digital silence, and then no audio."""
    timing = input_spec.timings["audio"]
    sample_count = timing.length
    if input_spec.accepts_any_length("audio"):
        sample_count = timing.align_interval(
            0, timing.length + point_count * input_spec.stride * timing.rate
        )[1]
    audio = np.random.default_rng(0).normal(0, 0.05, (chunk_count, sample_count)).astype(np.float32)
    audio[1:, sample_count // 8 :] = 0.0
    audio[1:, 3 * sample_count // 4 :] = np.nan
    points = np.linspace(0, sample_count, point_count, dtype=np.float32)
    return {"audio": audio, "audio_points": np.tile(points, (chunk_count, 1))}


def _measure_slowdown(
    run_graph: Callable[..., object], run_torch: Callable[..., object], batch: object
) -> float:
    """Return the ratio of the shortest CPU times, which other programs affect less than elapsed times."""
    seconds = np.empty((TIMING_REPEAT_COUNT, 2))
    with limit_threads(1):
        for repeat_index, function_index in np.ndindex(seconds.shape):
            start_time = thread_time()
            (run_graph, run_torch)[function_index](batch)
            seconds[repeat_index, function_index] = thread_time() - start_time
    graph_seconds, torch_seconds = seconds.min(axis=0).clip(min=1e-3)
    return float(graph_seconds / torch_seconds)
