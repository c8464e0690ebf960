"""Object detectors that others have trained, with their classes mapped to labels such as `animal`."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, one_hot, pad
from torchvision.ops import FrozenBatchNorm2d, box_convert

from chimpbench.errors import InputError, format_values
from chimpbench.networks.backbones import (
    convert_to_channels_last,
    get_image_normalization,
    get_pixel_statistics,
    load_transformers_model,
    normalize_images,
    translate_weight_errors,
)
from chimpbench.networks.detector import Detector
from chimpbench.runtime.hub import read_model_config, read_preprocessor_config
from chimpbench.runtime.onnx_sessions import create_session
from chimpbench.study.body_parts import ANIMAL_LABEL, PERSON_LABEL

POSTPROCESSING = {"nms_overlap": 0.6}
DEFAULT_IMAGE_SIZE = 320
MEGADETECTOR_CLASSES = (ANIMAL_LABEL, PERSON_LABEL, "vehicle")
MEGADETECTOR_SIZE = 1280
YOLO_STRIDE = 64
YOLO_PADDING = 114
MAX_END_TO_END_BOXES = 1000
DOWNLOAD_HINT = "Check the name and your connection, or give the directory of the model."


class PretrainedDetector(Detector):
    """Scores each label with the sum of the probabilities of its source classes. It cannot be trained.

    A subclass defines `detect_objects`.

    Args:
        source_names: The model's own classes.
        classes: By label, the source classes that it stands for. Those that the model lacks are ignored.
        person_share: A model with no `animal` class takes many apes for people. So its `person` counts as
            `animal`, except in a box where it has at least this share of the probability of both.
        image_size: See `Detector`.

    Attributes:
        default_threshold: The score from which a box counts as a detection.
    """

    default_threshold = 0.5
    class_matrix: Tensor

    def __init__(
        self,
        source_names: Sequence[str],
        classes: Mapping[str, Sequence[str]],
        person_share: float,
        image_size: int,
    ) -> None:
        names = [name.casefold() for name in source_names]
        columns = {label: np.isin(names, [name.casefold() for name in classes[label]]) for label in classes}
        columns = {label: column for label, column in columns.items() if column.any()}
        if not columns:
            raise InputError(
                f"pretrained.classes names none of the detector's classes: {format_values(source_names)}. "
                'Map them as in "pretrained.classes.animal=[monkey,ape]".'
            )
        super().__init__(list(columns), image_size, parts=[], postprocessing=POSTPROCESSING)
        self.register_buffer("class_matrix", torch.tensor(np.column_stack(list(columns.values()))).float())
        confuses_apes = ANIMAL_LABEL not in names and {ANIMAL_LABEL, PERSON_LABEL} <= columns.keys()
        self.person_share = person_share if confuses_apes else None

    def detect_objects(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return boxes [batch, objects, 4] in pixels, and probabilities [batch, objects, source classes]."""
        raise NotImplementedError

    def extract_feature_maps(self, images: Tensor) -> list[Tensor]:
        return []

    def decode_boxes(self, images: Tensor, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, probabilities = self.detect_objects(images)
        scores = probabilities @ self.class_matrix
        if self.person_share is not None:
            animal_index = self.class_names.index(ANIMAL_LABEL)
            person_index = self.class_names.index(PERSON_LABEL)
            totals = scores[..., animal_index] + scores[..., person_index]
            is_person = scores[..., person_index] >= self.person_share * totals
            scores[..., animal_index] = totals * ~is_person
            scores[..., person_index] = totals * is_person
        return boxes[:, :, None], scores.clamp(max=1.0)


class TransformersDetector(PretrainedDetector):
    """An object detector of `transformers`, such as DETR, RT-DETR or D-FINE.

    Args:
        name: A Hugging Face name or directory.
        classes: See `PretrainedDetector`, also for `person_share`.
        image_size: None is the size that the weights require, if any, and otherwise `DEFAULT_IMAGE_SIZE`.
    """

    def __init__(
        self, name: str, classes: Mapping[str, Sequence[str]], person_share: float, image_size: int | None
    ) -> None:
        from transformers import AutoModelForObjectDetection
        from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

        with translate_weight_errors(name, DOWNLOAD_HINT):
            model_type = read_model_config(name).get("model_type")
            if model_type not in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
                raise InputError(
                    f"detector={name} has the architecture {model_type!r}, which is not an object detector. "
                    "Use one such as DETR, RT-DETR or D-FINE."
                )
            preprocessor = read_preprocessor_config(name, "image_processor")
            model = load_transformers_model(AutoModelForObjectDetection, name, trust_remote_code=False)
        size = preprocessor.get("size")
        self.input_shape = None
        if isinstance(size, dict) and size.get("height") and size.get("width"):
            self.input_shape = (image_size or size["height"], image_size or size["width"])
        names = [model.config.id2label.get(index, "") for index in range(model.config.num_labels)]
        image_size = image_size or max(self.input_shape or [DEFAULT_IMAGE_SIZE])
        super().__init__(names, classes, person_share, image_size)
        _replace_frozen_norms(model)
        convert_to_channels_last(model)
        self.trunk = model
        mean, std = get_pixel_statistics(get_image_normalization(preprocessor))
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)

    def compute_reference_output(self) -> Tensor:
        shape = (1, self.image_size, self.image_size, 3) if self.input_shape else (1, 64, 64, 3)
        image = torch.randint(256, shape, generator=torch.Generator().manual_seed(0))
        # Sorted, since models that select their queries by score may order near ties differently.
        return self.detect_objects(image)[1].flatten().sort().values

    def detect_objects(self, images: Tensor) -> tuple[Tensor, Tensor]:
        height, width = images.shape[1:3]
        pixels = normalize_images(images, self.mean, self.std).permute(0, 3, 1, 2)
        if self.input_shape:  # such models are trained on stretched images
            pixels = interpolate(pixels, self.input_shape, mode="bilinear")
        output = self.trunk(pixel_values=pixels)
        boxes = box_convert(output.pred_boxes, "cxcywh", "xyxy") * pixels.new_tensor([width, height] * 2)
        if output.logits.shape[2] > len(self.class_matrix):  # the last class is "no object"
            return boxes, output.logits.softmax(dim=2)[..., :-1]
        return boxes, output.logits.sigmoid()


class OnnxDetector(PretrainedDetector):
    """An ONNX export of a YOLO model, such as MegaDetector 5 or 6. It runs on the CPU.

    Args:
        path: The file. Without the metadata entry `names`, its classes are MegaDetector's.
        classes: See `PretrainedDetector`, also for `person_share`.
        image_size: None is the size of the graph's input or, if that is variable, MegaDetector's.
    """

    default_threshold = 0.2

    def __init__(
        self, path: Path, classes: Mapping[str, Sequence[str]], person_share: float, image_size: int | None
    ) -> None:
        try:
            session = create_session(str(path))
            metadata = session.get_modelmeta().custom_metadata_map
            names = ast.literal_eval(metadata.get("names", str(MEGADETECTOR_CLASSES)))
        except Exception as error:  # ONNX Runtime has an exception type for each status
            raise InputError(f"{path} is damaged, or is not an ONNX model ({error}).") from None
        shapes = [graph_input.shape for graph_input in session.get_inputs()]
        if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] != 3:
            raise InputError(f"{path} takes {shapes}, and a detector takes [batch, 3, height, width].")
        self.input_shape = shapes[0][2:] if all(isinstance(size, int) for size in shapes[0][2:]) else None
        if self.input_shape and image_size not in (None, max(self.input_shape)):
            raise InputError(
                f"pretrained.size={image_size}: {path} takes only {max(self.input_shape)} pixels."
            )
        names = list(names.values() if isinstance(names, dict) else names)
        image_size = image_size or max(self.input_shape or [MEGADETECTOR_SIZE])
        super().__init__(names, classes, person_share, image_size)
        self.path = path
        self.session = session

    def detect_objects(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = images.cpu().permute(0, 3, 1, 2).float()
        height, width = pixels.shape[2:]
        input_height, input_width = self.input_shape or (
            height + -height % YOLO_STRIDE,
            width + -width % YOLO_STRIDE,
        )
        scale = min(1.0, input_height / height, input_width / width)
        if scale < 1:
            pixels = interpolate(pixels, scale_factor=scale, mode="bilinear", antialias=True)
        padding = (0, input_width - pixels.shape[3], 0, input_height - pixels.shape[2])
        (graph_input,) = self.session.get_inputs()
        dtype = np.float16 if graph_input.type == "tensor(float16)" else np.float32
        batch = (pad(pixels, padding, value=YOLO_PADDING) / 255).numpy().astype(dtype)
        outputs = [self.session.run(None, {graph_input.name: image[None]})[0] for image in batch]
        output = torch.from_numpy(np.concatenate(outputs)).float().to(images.device)
        boxes, probabilities = self._parse_output(output, (input_width, input_height))
        return boxes / scale, probabilities

    def _parse_output(self, output: Tensor, input_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        class_count = len(self.class_matrix)
        row_count, column_count = output.shape[1:] if output.ndim == 3 else (0, 0)
        if column_count == 6 and row_count <= MAX_END_TO_END_BOXES:  # YOLOv10: corners, score and class
            return output[..., :4], one_hot(output[..., 5].long(), class_count) * output[..., 4:5]
        if column_count == 5 + class_count:  # YOLOv5, with an objectness score
            return box_convert(output[..., :4], "cxcywh", "xyxy"), output[..., 5:] * output[..., 4:5]
        if column_count == 4 + class_count:  # RT-DETR, in fractions of the input
            boxes = box_convert(output[..., :4], "cxcywh", "xyxy")
            return boxes * output.new_tensor(input_size * 2), output[..., 4:]
        if row_count == 4 + class_count:  # YOLOv8 and YOLOv9
            rows = output.transpose(1, 2)
            return box_convert(rows[..., :4], "cxcywh", "xyxy"), rows[..., 4:]
        raise InputError(
            f"{self.path} has an output of shape {list(output.shape)}, which is not that of a YOLO model "
            f"with {class_count} classes. List the classes in its metadata entry `names`."
        )


def _replace_frozen_norms(model: nn.Module) -> None:
    """Use torchvision's class, which `optimize_for_inference` folds, in place of each model's own."""
    layer: Any
    for name, layer in list(model.named_modules()):
        if type(layer).__name__.endswith(FrozenBatchNorm2d.__name__):
            norm = FrozenBatchNorm2d(len(layer.weight))
            norm.load_state_dict(layer.state_dict())
            model.set_submodule(name, norm)
