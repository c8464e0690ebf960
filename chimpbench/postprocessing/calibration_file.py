"""`calibration.json`: the result of `calibrate`, which `predict`, `analyze` and `export` read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ValidationError

from chimpbench.errors import InputError
from chimpbench.files import read_json, write_json
from chimpbench.postprocessing.calibration import ClassCalibration

CALIBRATION_FILE = "calibration.json"
# These keys of `predict` change which detections there are, but not the scores, so a rerun may change them.
DECODING_KEYS = ("threshold", "merge_gap", "min_length", "smoothing")


def describe_model(identity: Mapping[str, Any], table_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that a calibration depends on, from the `identity` and `events` of `run.json`."""
    description = {
        key.removeprefix("fingerprint."): value
        for key, value in identity.items()
        if key == "detector" or (key.startswith("fingerprint.") and "input" not in key)
    }
    return description | {key: table_settings[key] for key in DECODING_KEYS if table_settings.get(key)}


class Calibration(BaseModel, defer_build=True):
    """The calibration of one model.

    Attributes:
        model: From `describe_model`.
        classes: Those that have a complete sample.
        thresholds: The lowest score that gives `min_precision`, for the classes that reach it.
    """

    format_version: Literal[1] = 1
    model: dict[str, Any]
    min_precision: float
    classes: dict[str, ClassCalibration]
    thresholds: dict[str, float]

    @classmethod
    def load(cls, path: Path, model: Mapping[str, Any]) -> Self:
        """Read the file or directory `path`. Raises InputError unless it is a calibration of `model`."""
        file_path = path / CALIBRATION_FILE if path.is_dir() else path
        if not file_path.is_file():
            raise InputError(f"calibration={path} has no {CALIBRATION_FILE}. Run `chimpbench calibrate`.")
        try:
            calibration = cls.model_validate(read_json(file_path))
        except ValidationError:
            raise InputError(f"{file_path} is not a calibration. Run `chimpbench calibrate` again.") from None
        if model and calibration.model:
            for key in {**calibration.model, **model}:
                if calibration.model.get(key) != model.get(key):
                    raise InputError(
                        f"calibration={path} is of other detections: {key} differs. Use the same model and "
                        "settings, or review a sample of these."
                    )
        return calibration

    def save(self, directory: Path) -> None:
        write_json(directory / CALIBRATION_FILE, self.model_dump())

    def find_retained(self, detections: pd.DataFrame) -> pd.Series:
        """Return whether each of `detections` reaches its class's threshold, or its class has none."""
        return ~(detections["score"] < detections["label"].map(self.thresholds).astype(float))

    def list_warnings(self, labels: list[str]) -> list[str]:
        """Return a warning for each of `labels` that has no threshold."""
        return [
            f"The calibration has no threshold for {label!r}, so all its detections are kept."
            for label in labels
            if label not in self.thresholds
        ]
