"""Telling a Hugging Face name or a model's files from a run. This imports no torch."""

import re
from pathlib import Path

from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.constraints import to_absolute_path
from chimpbench.errors import InputError

MODEL_SUFFIXES = (".onnx", ".tflite", ".safetensors", ".pt", ".pth")
HUB_NAME_PATTERN = re.compile(r"\w[\w.-]*/[\w.-]+")


def is_hub_name(name: str) -> bool:
    """Return whether `name` looks like `facebook/detr-resnet-50`, and not like a path that has a typo."""
    owner = name.partition("/")[0]
    return (
        bool(HUB_NAME_PATTERN.fullmatch(name))
        and not name.lower().endswith((".ckpt", *MODEL_SUFFIXES))
        and not Path(owner).exists()
    )


def is_pretrained_detector(name: str) -> bool:
    """Return whether `name` is a Hugging Face name or directory, or an ONNX file."""
    path = to_absolute_path(name)
    return is_hub_name(name) or path.suffix.lower() == ".onnx" or (path / "config.json").is_file()


def list_model_files(name: str) -> list[Path]:
    """Return the local files of a run, a model's directory or a model file. Raises InputError."""
    path = to_absolute_path(name)
    if (path / "config.json").is_file():
        return sorted(file for file in path.iterdir() if file.is_file())
    if path.suffix.lower() in MODEL_SUFFIXES and not path.exists():
        raise InputError(f"{path}: no such model file.")
    return [find_checkpoint(name)]
