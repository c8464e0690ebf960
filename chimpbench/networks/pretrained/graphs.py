"""ONNX and TFLite files, such as BirdNET and Perch, as frozen audio backbones."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from chimpbench.config.constraints import Text, to_absolute_path, validate_arguments
from chimpbench.errors import InputError, format_values
from chimpbench.networks.audio import SampleRate
from chimpbench.networks.backbones import ArchitectureConfig, make_offline_arguments
from chimpbench.networks.pretrained.base import AudioBackbone, SegmentSeconds
from chimpbench.runtime.onnx_sessions import create_session

# Runs a graph on float32 [1, samples], and returns its output.
GraphRunner = Callable[[np.ndarray], np.ndarray]


class GraphInput(NamedTuple):
    """What a model expects: its sample rate in Hz, its usual length, and the peak to scale each input to."""

    sample_rate: int
    segment_seconds: float
    peak: float | None = None


class Graph(NamedTuple):
    """A serialized model whose only output is the embedding.

    Attributes:
        input_samples: The length of its input, or None if that is variable.
        feature_dim: The size of the embedding, or None if the file does not declare it.
        sample_rate: In Hz, if the file declares it.
    """

    contents: bytearray
    input_samples: int | None
    feature_dim: int | None
    sample_rate: int | None = None


# The published files declare no sample rate, so they are recognised by (input_samples, feature_dim).
PUBLISHED_INPUTS = {
    (144_000, 1024): GraphInput(48_000, 3.0),  # BirdNET 2.3 and 2.4
    (None, 1280): GraphInput(32_000, 3.0),  # BirdNET 3
    (160_000, 1280): GraphInput(32_000, 5.0, 0.25),  # Perch 1 and SurfPerch
    (160_000, 1536): GraphInput(32_000, 5.0, 0.25),  # Perch 2
}


class GraphBackbone(AudioBackbone):
    """A graph from a waveform to an embedding, which runs on the CPU. Its bytes are stored as a buffer.

    Args:
        backbone: The file.
        layer: The name of the tensor to use. None is the embedding, or else the input of the classifier.
        sample_rate: In Hz. It is required unless the file declares it or is a published model.
        segment_seconds: The length of the input, if the graph takes any.
        architecture_config: From a checkpoint, to rebuild the model offline in place of `backbone`.
    """

    contents: Tensor

    @validate_arguments
    def __init__(
        self,
        backbone: Text,
        layer: Text | None = None,
        sample_rate: SampleRate | None = None,
        segment_seconds: SegmentSeconds | None = None,
        architecture_config: ArchitectureConfig | None = None,
    ) -> None:
        super().__init__()
        self._runners: dict[int, GraphRunner] = {}
        if architecture_config:
            contents = torch.empty(architecture_config["byte_count"], dtype=torch.uint8)
        else:
            graph = self._read_file(to_absolute_path(backbone), layer)
            contents = torch.frombuffer(graph.contents, dtype=torch.uint8)
            architecture_config = _describe_input(graph, backbone, sample_rate, segment_seconds)
        self.register_buffer("contents", contents)
        self.architecture_config = architecture_config
        self.sample_rate = architecture_config["sample_rate"]
        self.segment_samples = architecture_config["segment_samples"]
        if architecture_config["feature_dim"] is None:
            architecture_config["feature_dim"] = self(torch.ones(1, self.segment_samples)).shape[2]
        self.feature_dim = architecture_config["feature_dim"]

    def read_graph(self, path: Path, layer: str | None) -> Graph:
        """Return the model in `path`, with the tensor `layer` as its output."""
        raise NotImplementedError

    def create_runner(self, contents: bytes) -> GraphRunner:
        """Return a function that runs the serialized graph on one thread."""
        raise NotImplementedError

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def forward(self, waveforms: Tensor) -> Tensor:
        segments = pad(waveforms, (0, self.segment_samples - waveforms.shape[1]))
        if peak := self.architecture_config["peak"]:
            segments = segments - segments.mean(dim=1, keepdim=True)
            segments = segments * peak / segments.abs().amax(dim=1, keepdim=True).clamp(min=1e-12)
        run_graph = self._acquire_runner()
        try:
            outputs = [run_graph(segment[None]) for segment in segments.cpu().numpy()]
        finally:
            self._runners[threading.get_ident()] = run_graph
        embeddings = np.stack([output.reshape(-1, output.shape[-1]).mean(axis=0) for output in outputs])
        return torch.from_numpy(embeddings).to(waveforms.device, torch.float32)[:, None]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_runners": {}}

    def _acquire_runner(self) -> GraphRunner:
        """Return an idle runner, or a new one. A TFLite interpreter cannot serve two threads at once."""
        try:
            return self._runners.popitem()[1]
        except KeyError:
            return self.create_runner(self.contents.cpu().numpy().tobytes())

    def _read_file(self, path: Path, layer: str | None) -> Graph:
        if not path.is_file():
            raise InputError(f"{path}: no such model file.")
        try:
            return self.read_graph(path, layer)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except Exception as error:  # each parser has its own exception types
            raise InputError(f"{path} is damaged, or is not in the format of its suffix ({error}).") from None


class OnnxBackbone(GraphBackbone):
    """An ONNX file, such as BirdNET 3 or Perch 2. The nodes after the embedding are removed."""

    def read_graph(self, path: Path, layer: str | None) -> Graph:
        import onnx
        from onnxscript.optimizer import remove_unused_nodes

        model = onnx.load(path)
        graph = model.graph
        weight_names = {weights.name for weights in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weight_names]
        shapes = [_get_onnx_shape(value) for value in inputs]
        _require_waveform_input(shapes)
        outputs = {value.name: value for value in graph.output}
        classifier_inputs = [node.input[0] for node in graph.node if node.op_type in ("Gemm", "MatMul")]
        layer = layer or _select_embedding(list(outputs), classifier_inputs)
        _require_tensor(layer, [name for node in graph.node for name in node.output])
        output = onnx.helper.make_empty_tensor_value_info(layer)
        if layer in outputs:
            output.CopyFrom(outputs[layer])
        del graph.output[:]
        graph.output.append(output)
        remove_unused_nodes(model)
        sample_rate = {entry.key: entry.value for entry in model.metadata_props}.get("sample_rate")
        return Graph(
            bytearray(model.SerializeToString()),
            shapes[0][-1],
            next(reversed(_get_onnx_shape(output)), None),
            round(float(sample_rate)) if sample_rate else None,
        )

    def create_runner(self, contents: bytes) -> GraphRunner:
        import onnx

        if _has_external_data(onnx.load_from_string(contents)):
            raise InputError("The checkpoint's ONNX graph refers to other files, so it is not run.")
        session = create_session(contents)
        (graph_input,) = session.get_inputs()
        shape = [1] * (len(graph_input.shape) - 1) + [-1]
        dtype = np.float16 if graph_input.type == "tensor(float16)" else np.float32
        return lambda segment: session.run(None, {graph_input.name: segment.reshape(shape).astype(dtype)})[0]


class TfliteBackbone(GraphBackbone):
    """A TFLite file, such as BirdNET 2.4. It needs the extra `tflite`."""

    def read_graph(self, path: Path, layer: str | None) -> Graph:
        schema = _import_litert().schema_py_generated
        contents = bytearray(path.stat().st_size)
        with path.open("rb") as file:
            file.readinto(contents)
        if not schema.Model.ModelBufferHasIdentifier(contents, 0):
            raise ValueError("it has no TFLite identifier")
        model = schema.Model.GetRootAs(contents)
        graph = model.Subgraphs(0)
        tensors = [graph.Tensors(index) for index in range(graph.TensorsLength())]
        names = [(tensor.Name() or b"").decode() for tensor in tensors]
        shapes = [tensors[index].ShapeAsNumpy().tolist() for index in graph.InputsAsNumpy()]
        _require_waveform_input(shapes)
        classifier_inputs = [
            names[operator.Inputs(0)]
            for operator in map(graph.Operators, range(graph.OperatorsLength()))
            if model.OperatorCodes(operator.OpcodeIndex()).DeprecatedBuiltinCode()
            == schema.BuiltinOperator.FULLY_CONNECTED
        ]
        outputs = graph.OutputsAsNumpy()
        layer = layer or _select_embedding([names[index] for index in outputs], classifier_inputs)
        _require_tensor(layer, names)
        # This array is a view of `contents`. Keeping every tensor instead would disable the fast kernels.
        outputs[0] = names.index(layer)
        return Graph(contents, shapes[0][-1], int(tensors[outputs[0]].ShapeAsNumpy()[-1]))

    def create_runner(self, contents: bytes) -> GraphRunner:
        interpreter = _import_litert().interpreter.Interpreter(model_content=contents, num_threads=1)
        interpreter.allocate_tensors()
        (graph_input,) = interpreter.get_input_details()
        output_index = interpreter.get_output_details()[0]["index"]

        def run_graph(segment: np.ndarray) -> np.ndarray:
            interpreter.set_tensor(graph_input["index"], segment.reshape(graph_input["shape"]))
            interpreter.invoke()
            return interpreter.get_tensor(output_index)

        return run_graph


def _describe_input(
    graph: Graph, name: str, sample_rate: int | None, segment_seconds: float | None
) -> ArchitectureConfig:
    """Return the `architecture_config` of `graph`. Raises InputError if its input is unknown."""
    published = PUBLISHED_INPUTS.get((graph.input_samples, graph.feature_dim or 0))
    if graph.sample_rate and sample_rate not in (None, graph.sample_rate):
        raise InputError(f"model.audio.sample_rate={sample_rate}: {name} takes {graph.sample_rate} Hz.")
    sample_rate = graph.sample_rate or sample_rate or (published.sample_rate if published else None)
    if sample_rate is None:
        raise InputError(f"{name} does not declare its sample rate. Set model.audio.sample_rate.")
    if (
        graph.input_samples
        and segment_seconds
        and round(segment_seconds * sample_rate) != graph.input_samples
    ):
        raise InputError(
            f"model.audio.segment={segment_seconds:g}: {name} takes only "
            f"{graph.input_samples / sample_rate:g} s. Remove it."
        )
    segment_seconds = segment_seconds or (published.segment_seconds if published else None)
    if not (graph.input_samples or segment_seconds):
        raise InputError(f"{name} takes audio of any length. Set model.audio.segment, in seconds.")
    return {
        "byte_count": len(graph.contents),
        "sample_rate": sample_rate,
        "segment_samples": graph.input_samples or round((segment_seconds or 0) * sample_rate),
        "feature_dim": graph.feature_dim,
        "peak": published.peak if published else None,
    }


def _require_waveform_input(shapes: list[list[int | None]]) -> None:
    if len(shapes) != 1 or not shapes[0] or any(size not in (None, 1) for size in shapes[0][:-1]):
        raise InputError(
            f"its inputs have the shapes {shapes}. Only a graph that takes one waveform [batch, samples] is "
            "supported as a backbone."
        )


def _select_embedding(output_names: list[str], classifier_inputs: list[str]) -> str:
    """Return the output that is named as an embedding, else the input of the last linear layer."""
    if embedding_names := [name for name in output_names if "embed" in name.lower()]:
        return min(embedding_names, key=len)  # Perch also has a `spatial_embedding`
    return classifier_inputs[-1] if classifier_inputs else output_names[0]


def _require_tensor(layer: str, names: list[str]) -> None:
    if layer not in names:
        raise InputError(f"no tensor is named {layer!r}. The last ones are {format_values(names[:-6:-1])}.")


def _get_onnx_shape(value: Any) -> list[int | None]:
    return [dimension.dim_value or None for dimension in value.type.tensor_type.shape.dim]


def _has_external_data(message: Any) -> bool:
    """Return whether any tensor, at any depth of a protobuf `message`, names a file."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            return True
        if field.message_type and any(map(_has_external_data, value if field.is_repeated else [value])):
            return True
    return False


def _import_litert() -> Any:
    try:
        import ai_edge_litert.interpreter
        import ai_edge_litert.schema_py_generated
    except ImportError:
        raise InputError("A TFLite backbone needs LiteRT. Run: pip install ai-edge-litert") from None
    return ai_edge_litert
