"""Exporting a trained model, with its preprocessing and post-processing, as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad
from torchvision.ops import batched_nms

from chimpbench.checkpoints.io import LoadedCheckpoint
from chimpbench.console import log_warning
from chimpbench.data.chunk_reader import InputSpec
from chimpbench.errors import InputError
from chimpbench.inference.predictor import select_thresholds
from chimpbench.media.video import compute_scaled_size
from chimpbench.networks.behaviour import BehaviourNetwork
from chimpbench.networks.detector import Detector
from chimpbench.postprocessing.nms import LABEL, SCORE, PostprocessingConfig
from chimpbench.postprocessing.tiling import PADDING_VALUE, SIZE_MULTIPLE
from chimpbench.study.tracks import list_points_between

OPSET_VERSION = 18  # the first in which Resize supports antialiasing


class OnnxWrapper(nn.Module):
    """A network with one input and one output of fixed shape.

    Attributes:
        input_name: The name of the ONNX input.
        output_name: The name of the ONNX output.
        example_input: A tensor of the input's shape and type.
        metadata: Entries for the file's metadata, besides `classes` and `thresholds`.
    """

    input_name: str
    output_name: str
    example_input: Tensor
    metadata: dict[str, Any]


class AudioOnnxWrapper(OnnxWrapper):
    """Maps a float32 waveform [samples] to scores [points, classes], as `predict` does for that duration."""

    input_name = "sound"
    output_name = "scores"

    def __init__(self, network: BehaviourNetwork, duration_seconds: float) -> None:
        super().__init__()
        input_spec = InputSpec.from_network(network)
        timing = network.timings["audio"]
        stride = network.stride_seconds
        self.network = network
        self.example_input = torch.zeros(round(duration_seconds * timing.rate))
        self.metadata = {"sample_rate": timing.rate, "stride": stride, "channel": input_spec.channel}
        self.point_count = len(list_points_between(0, duration_seconds, stride))
        if input_spec.accepts_any_length("audio"):
            chunk_point_count = self.point_count
            self.chunk_bounds = [timing.align_interval(0, len(self.example_input))]
        else:
            chunk_point_count = network.chunk_point_count
            start_points = range(0, self.point_count, chunk_point_count)
            self.chunk_bounds = [timing.get_fixed_interval(point * stride) for point in start_points]
        points = np.arange(chunk_point_count * len(self.chunk_bounds)).reshape(-1, chunk_point_count)
        chunk_starts = np.array(self.chunk_bounds)[:, :1]
        self.point_offsets = torch.tensor(points * stride * timing.rate - chunk_starts).float()

    def forward(self, waveform: Tensor) -> Tensor:
        left_padding = -self.chunk_bounds[0][0]
        right_padding = max(0, self.chunk_bounds[-1][1] - len(waveform))
        padded = pad(waveform, (left_padding, right_padding), value=torch.nan)
        chunks = [padded[left_padding + start : left_padding + stop] for start, stop in self.chunk_bounds]
        scores = self.network({"audio": torch.stack(chunks), "audio_points": self.point_offsets})
        return scores.flatten(0, 1)[: self.point_count]


class DetectorOnnxWrapper(OnnxWrapper):
    """Maps a uint8 RGB image [height, width, 3] to the boxes that reach their thresholds.

    The output is [boxes, 6], by descending score: x1, y1, x2, y2, score and class index.
    """

    input_name = "picture"
    output_name = "boxes"

    def __init__(
        self, network: Detector, image_size: tuple[int, int], thresholds: Mapping[str, float]
    ) -> None:
        super().__init__()
        width, height = image_size
        self.network = network
        self.example_input = torch.zeros(height, width, 3, dtype=torch.uint8)
        self.metadata = {}
        self.scaled_size = compute_scaled_size(image_size, network.image_size)
        self.max_coordinates = torch.tensor([width, height, width, height]).float()
        self.thresholds = torch.tensor([thresholds[label] for label in network.class_names])
        postprocessing = PostprocessingConfig.from_settings(network.postprocessing)
        self.nms_iou_threshold = postprocessing.nms_iou_threshold
        if postprocessing.boost or postprocessing.suppression != "nms":
            log_warning("The ONNX file has plain NMS, without this run's boosting or Soft-NMS.")

    def forward(self, image: Tensor) -> Tensor:
        width, height = self.scaled_size
        images = image.permute(2, 0, 1)[None].float()
        images = interpolate(images, (height, width), mode="bilinear", antialias=True)
        images = pad(images, (0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE), value=PADDING_VALUE)
        candidates = self.network(images.permute(0, 2, 3, 1))[0]
        boxes = candidates[:, :4] * self.max_coordinates / torch.tensor([width, height, width, height])
        boxes = boxes.clamp(min=0).minimum(self.max_coordinates)
        scores = candidates[:, SCORE]
        labels = candidates[:, LABEL].long()
        keep_indices = batched_nms(boxes, scores, labels, self.nms_iou_threshold)
        keep_mask = (scores >= self.thresholds[labels]) & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        return torch.cat([boxes, candidates[:, SCORE:]], dim=1)[keep_indices[keep_mask[keep_indices]]]


def write_onnx(
    checkpoint: LoadedCheckpoint,
    path: Path,
    duration_seconds: float,
    image_size: tuple[int, int],
    min_score: float | None,
) -> None:
    """Export an audio behaviour model, or a detector that predicts no masks. Raises InputError for others.

    Args:
        checkpoint: The model.
        path: The file to write.
        duration_seconds: The duration of an audio model's input.
        image_size: The width and height of a detector's input.
        min_score: Replaces the threshold of every class, unless it is None.
    """
    network = checkpoint.network
    wrapper: OnnxWrapper
    if isinstance(network, BehaviourNetwork) and "visual" not in network.modalities:
        if network.audio.frozen:
            raise InputError(
                "format=onnx does not support a frozen audio backbone, whose features are cached."
            )
        wrapper = AudioOnnxWrapper(network, duration_seconds)
    elif isinstance(network, Detector) and not network.mask_class_names:
        wrapper = DetectorOnnxWrapper(network, image_size, select_thresholds(checkpoint, min_score))
    else:
        raise InputError(
            "format=onnx is for audio behaviour models and for detectors without masks. "
            f"This is model={checkpoint.model_name}."
        )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                wrapper.eval().requires_grad_(False),
                (wrapper.example_input,),
                input_names=[wrapper.input_name],
                output_names=[wrapper.output_name],
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:  # a plug-in may use an operator that ONNX lacks
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise InputError(f"model={checkpoint.model_name} cannot be exported to ONNX: {reason}") from error
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    thresholds = select_thresholds(checkpoint, min_score)
    metadata = wrapper.metadata | {"classes": network.class_names, "thresholds": thresholds}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    program.save(path, external_data=False)
