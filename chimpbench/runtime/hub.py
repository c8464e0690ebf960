"""Downloads from the Hugging Face hub, and reads what a model's files say about its input."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, HTTPError

from chimpbench.errors import InputError
from chimpbench.files import read_json

# What a name that is invalid or unknown, or a failed connection, raises.
HUB_ERRORS = (OSError, HTTPError, HFValidationError)


def disable_hub_telemetry() -> None:
    """Restrict the hub's clients to the downloads that they are asked for."""
    # For a model with only .bin weights, transformers would ask a web service to convert them.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    # The environment variable of this name is read on import, which may already have happened.
    constants.HF_HUB_DISABLE_TELEMETRY = True


def read_model_config(source: str) -> dict[str, Any]:
    """Return the config.json of a hub model or a local model directory. Raises FileNotFoundError."""
    path = _find_model_file(source, "config.json")
    if path is None:
        raise FileNotFoundError(f"{source} has no config.json.")
    config = read_json(path)
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a JSON object. Download the model again.")
    return config


def read_preprocessor_config(source: str | Path, section: str) -> dict[str, Any]:
    """Return the preprocessor config of a hub model or a local model directory, or {} if it has none.

    Args:
        source: The model's name or directory.
        section: Its key in a combined `processor_config.json`: `feature_extractor`, `image_processor` or
            `video_processor`.
    """
    if section == "video_processor" and (path := _find_model_file(source, "video_preprocessor_config.json")):
        return read_json(path)
    if path := _find_model_file(source, "preprocessor_config.json"):
        return read_json(path)
    if path := _find_model_file(source, "processor_config.json"):
        return read_json(path).get(section, {})
    return {}


def _find_model_file(source: str | Path, filename: str) -> Path | None:
    """Return None only if the model has no such file. A failed download raises an exception."""
    if Path(source).is_dir():
        path = Path(source, filename)
        return path if path.is_file() else None
    return _download_model_file(str(source), filename)


@cache  # the runs of a sweep would each ask the hub again
def _download_model_file(name: str, filename: str) -> Path | None:
    disable_hub_telemetry()
    try:
        return Path(hf_hub_download(name, filename))
    except EntryNotFoundError as error:
        # FileNotFoundError means that the hub was unreachable. The cache also records a file's absence.
        if isinstance(error, FileNotFoundError) and try_to_load_from_cache(name, filename) is None:
            raise
        return None
