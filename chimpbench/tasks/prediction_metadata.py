"""What a prediction study records about how it was made.

`metadata` is the `prediction` entry of its `study.json`, which is empty if another program made it.
"""

from collections.abc import Collection, Mapping
from typing import Any

from chimpbench.console import log_info
from chimpbench.errors import format_values
from chimpbench.metrics.boxes import BOX_LEVEL
from chimpbench.study.predictions import Predictions

# Older predictions record the model's name, but not its modalities.
FORMAT_1_MODALITIES = {"audio": ["audio"], "visual": ["visual"], "audiovisual": ["audio", "visual"]}


def is_box_prediction(metadata: Mapping[str, Any]) -> bool:
    """Return whether one of chimpbench's detectors made the prediction."""
    return metadata.get("level") == BOX_LEVEL


def list_input_modalities(metadata: Mapping[str, Any]) -> list[str]:
    """Return the modalities of the network that made the prediction; none for another program."""
    return metadata.get("input_modalities") or FORMAT_1_MODALITIES.get(metadata.get("model", ""), [])


def list_scored_files(predictions: Predictions, files: list[str]) -> list[str]:
    """Return those of `files` whose `status` is not `failed`."""
    return [file for file in files if predictions.rows[file].get("status", "").lower() != "failed"]


def log_unknown_classes(annotated_labels: list[str], model_classes: Collection[str]) -> None:
    """Log the `annotated_labels` that the model was not trained on."""
    if unknown_labels := [label for label in annotated_labels if label not in model_classes]:
        log_info(
            f"The model has no output for the study's classes {format_values(unknown_labels)}, so they are "
            "not evaluated."
        )
