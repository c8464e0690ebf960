"""Small detectors in other programs' formats."""

import numpy as np
import onnx
import torch

from tests.helpers.backbones import save_model

COCO_NAMES = ["N/A", "person", "dog", "car", "bear"]


def save_transformers_detector(directory, model_type):
    """Save a random DETR, RT-DETR or D-FINE for 64 pixels. Return the model and its image processor."""
    import transformers

    options = {"id2label": dict(enumerate(COCO_NAMES)), "d_model": 32, "num_queries": 6, "decoder_layers": 2}
    options |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_layers": 1}
    stages = {"hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4, "embedding_size": 8, "layer_type": "basic"}
    if model_type == "detr":
        options["backbone_config"] = transformers.ResNetConfig(**stages, out_indices=[4])
        processor = transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96})
    else:
        options["backbone_config"] = transformers.RTDetrResNetConfig(**stages, out_indices=[2, 3, 4])
        options |= {
            "encoder_in_channels": [16] * 3,
            "encoder_hidden_dim": 32,
            "decoder_in_channels": [32] * 3,
        }
        processor = transformers.RTDetrImageProcessor(size={"height": 64, "width": 64})
    config = transformers.AutoConfig.for_model(model_type, **options)
    return save_model(
        directory, transformers.AutoModelForObjectDetection.from_config, config, processor
    ), processor


class ColourDetector(torch.nn.Module):
    """Finds the red, the green and the blue pixels, as MegaDetector's classes, in a YOLO output `layout`."""

    def __init__(self, layout):
        super().__init__()
        self.layout = layout

    def forward(self, images):
        masks = ((images > 0.6) & (images.sum(dim=1, keepdim=True) < 1.3)).float()
        positions = torch.arange(64.0)
        covered = torch.stack([masks.amax(dim=2), masks.amax(dim=3)], dim=2)
        starts = (positions + 64 * (1 - covered)).amin(dim=3)
        ends = ((positions + 1) * covered).amax(dim=3)
        scores = 0.9 * covered.amax(dim=(2, 3))[..., None]
        centre_boxes = torch.cat([(starts + ends) / 2, ends - starts], dim=2)
        classes = torch.eye(3)[None]
        if self.layout == "v5":
            return torch.cat([centre_boxes, scores, classes], dim=2)
        if self.layout == "v8":
            return torch.cat([centre_boxes, scores * classes], dim=2).transpose(1, 2)
        if self.layout == "rtdetr":
            return torch.cat([centre_boxes / 64, scores * classes], dim=2)
        return torch.cat([starts, ends, scores, torch.arange(3.0).view(1, 3, 1)], dim=2)


def save_colour_detector(path, layout="v5"):
    """Export a `ColourDetector` for 64 pixels, as Ultralytics does: with `names`, except for YOLOv5."""
    torch.onnx.export(ColourDetector(layout), (torch.zeros(1, 3, 64, 64),), path, dynamo=False)
    if layout != "v5":
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"names": str({0: "animal", 1: "person", 2: "vehicle"})})
        onnx.save(model, path)
    return path


def draw_squares(squares):
    """Return a 128 x 64 image with a square of 32 pixels at each (x, colour)."""
    image = np.zeros((64, 128, 3), np.uint8)
    for x, colour in squares:
        image[16:48, x : x + 32] = colour
    return image
