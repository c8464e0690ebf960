"""Which kind of model a `backbone` value names. This imports no torch."""

from contextlib import suppress
from pathlib import Path

from chimpbench.errors import InputError
from chimpbench.runtime.hub import HUB_ERRORS, read_model_config
from chimpbench.study.embedding_files import has_embedding_files

WEIGHT_SUFFIXES = {".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar"}
WAV2VEC2_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
WHISPER = "whisper"
AST = "audio-spectrogram-transformer"
VIDEOMAE = "videomae"
VJEPA2 = "vjepa2"
ONNX = "onnx"
TFLITE = "tflite"
EMBEDDINGS = "embeddings"

AUDIO_TYPES = (WHISPER, AST, *WAV2VEC2_TYPES)
VIDEO_TYPES = (VIDEOMAE, VJEPA2)
GRAPH_FORMATS = (ONNX, TFLITE)
SUPPORTED_BACKBONES = (
    "For audio use Whisper, AST, the wav2vec 2.0 family, or an ONNX or TFLite file. For video use VideoMAE "
    "or V-JEPA 2. For either, use a timm model or an image backbone such as DINOv2."
)


def detect_backbone_format(name: str) -> str | None:
    """Return `ONNX`, `TFLITE`, `EMBEDDINGS` or a Hugging Face `model_type`; None for timm or if unknown."""
    path = Path(name).expanduser()
    if (suffix := path.suffix.lower().lstrip(".")) in GRAPH_FORMATS:
        return suffix
    if path.is_dir() and not (path / "config.json").is_file():
        return EMBEDDINGS if has_embedding_files(path) else None
    source = get_model_source(name)
    if not Path(source).is_dir() and "/" not in source.removeprefix("timm/"):
        return None
    # Loading the weights reports the same failure, and a run that has a checkpoint needs no hub.
    with suppress(*HUB_ERRORS):
        return read_model_config(source).get("model_type")
    return None


def get_model_source(name: str) -> str:
    """Return the hub name or the directory that holds the config files of the model `name`."""
    path = Path(name).expanduser()
    if path.suffix in WEIGHT_SUFFIXES:
        return str(path.parent)
    return str(path) if path.is_dir() else name.removeprefix("hf-hub:").removeprefix("hf_hub:")


def make_unsupported_error(name: str, model_type: str | None, purpose: str) -> InputError:
    """Return the error for a model that cannot be used as `purpose`, such as `an audio backbone`."""
    description = f"{name} has the architecture {model_type!r}, which" if model_type else name
    return InputError(f"{description} is not supported as {purpose}. {SUPPORTED_BACKBONES}")
