"""The config group options that suit a behaviour model's backbones, level and study."""

from contextlib import suppress
from pathlib import Path

from chimpbench.config.constraints import to_absolute_path, to_string_list
from chimpbench.config.task_options import GroupOption, ValueGetter
from chimpbench.errors import InputError
from chimpbench.files import read_json_object
from chimpbench.media.container import is_still
from chimpbench.runtime.backbone_formats import (
    AUDIO_TYPES,
    EMBEDDINGS,
    GRAPH_FORMATS,
    VIDEO_TYPES,
    detect_backbone_format,
    make_unsupported_error,
)
from chimpbench.study.csv_io import read_csv_table
from chimpbench.study.label_column import is_track_column
from chimpbench.study.recording_labels import LABEL_LEVEL_KEY, RECORDING_LEVEL
from chimpbench.study.tables import INFO_FILE, Study

DEFAULT_ENCODERS = {"audio": "spectrogram", "visual": "crops"}
SHIPPED_TARGETS = {"audio": "chimpbench.networks.AudioEncoder", "visual": "chimpbench.networks.VisualEncoder"}
DEFAULT_VIDEO_BACKBONE = "resnet18.a1_in1k"
DEFAULT_IMAGE_BACKBONE = "facebook/dinov2-small"
TRANSFORMER_ENCODERS = ("fine_tuned", "video_model")
ALWAYS_FROZEN_ENCODERS = ("frozen", "embeddings")


def select_behaviour_options(get_value: ValueGetter) -> list[GroupOption]:
    """Return the options for `Task.select_options`."""
    roots = [to_absolute_path(root) for root in to_string_list(get_value("data.root"))]
    modalities = [name for name in DEFAULT_ENCODERS if get_value(f"model.{name}_encoder._target_")]
    has_only_images = modalities == ["visual"] and bool(roots) and all(map(_has_only_images, roots))
    label_column = get_value("data.label_column")
    has_track_labels = label_column is not None and any(
        _has_track_column(root, label_column) for root in roots
    )
    lacks_times = (label_column is not None and not has_track_labels) or any(
        map(_has_recording_labels, roots)
    )
    level = get_value("level")
    is_recording_level = level == RECORDING_LEVEL or (level == "auto" and (lacks_times or has_only_images))

    options = []
    if is_recording_level:
        options += [GroupOption(group, "behaviour", "recording") for group in ("task", "data", "evaluator")]
        options.append(GroupOption("model/module", "".join(modalities), "recording"))
    elif has_track_labels:
        options.append(GroupOption("task", "behaviour", "track_labels"))
    takes_images = has_only_images or has_track_labels
    encoders = {modality: _select_encoder(modality, get_value, takes_images) for modality in modalities}
    for modality, encoder in encoders.items():
        if encoder is not None:
            options.append(GroupOption(f"model/{modality}_encoder", DEFAULT_ENCODERS[modality], encoder))

    trained_encoders = [
        encoder
        for modality, encoder in encoders.items()
        if not get_value(f"model.{modality}.frozen") and encoder not in ALWAYS_FROZEN_ENCODERS
    ]
    # Alone, the default visual encoder keeps its settings when it is frozen, since it has temporal layers.
    if not trained_encoders and any(encoders.values()):
        has_clips = is_recording_level and not has_only_images
        options.append(GroupOption("model/preset", None, "frozen_recordings" if has_clips else "frozen"))
    elif any(encoder in TRANSFORMER_ENCODERS for encoder in trained_encoders):
        options.append(GroupOption("model/preset", None, "fine_tuned"))
    elif trained_encoders == ["image"]:
        # The image encoder replaces the default backbone, unless the user has named one.
        backbone = get_value("model.visual.backbone")
        if backbone == DEFAULT_IMAGE_BACKBONE:
            options.append(GroupOption("model/preset", None, "images_dinov2"))
        elif backbone == DEFAULT_VIDEO_BACKBONE:
            options.append(GroupOption("model/preset", None, "images_dinov2", "model.visual.backbone"))
        options.append(GroupOption("model/preset", None, "images"))
    return options


def _select_encoder(modality: str, get_value: ValueGetter, takes_images: bool) -> str | None:
    """Return the option of the modality's encoder group, or None to leave it as it is."""
    if get_value(f"model.{modality}_encoder._target_") != SHIPPED_TARGETS[modality]:
        return None
    name = str(get_value(f"model.{modality}.backbone"))
    frozen = get_value(f"model.{modality}.frozen")
    backbone_format = detect_backbone_format(name)
    if modality == "audio" and backbone_format in (EMBEDDINGS, *GRAPH_FORMATS):
        for key in ("model.audio.frozen", "model.audio.pretrained"):
            if get_value(key) is False:
                raise InputError(f"{key}=false: {name} cannot be trained or initialized again. Remove it.")
    if backbone_format == EMBEDDINGS:
        return "embeddings"
    if modality == "visual":
        if backbone_format in (*AUDIO_TYPES, *GRAPH_FORMATS):
            raise make_unsupported_error(name, backbone_format, "a visual backbone")
        if backbone_format in VIDEO_TYPES:
            return "video_model"
        return "image" if takes_images else None
    if backbone_format in GRAPH_FORMATS:
        return "frozen"
    if backbone_format in AUDIO_TYPES:
        return "frozen" if frozen else "fine_tuned"
    return "frozen_spectrogram" if frozen else None


def _has_recording_labels(root: Path) -> bool:
    return read_json_object(root / INFO_FILE).get(LABEL_LEVEL_KEY) == RECORDING_LEVEL


def _has_track_column(root: Path, column: object) -> bool:
    with suppress(InputError):  # validating the study reports these
        return is_track_column(Study.load(root, tables=["tracks"]), str(column))
    return False


def _has_only_images(root: Path) -> bool:
    with suppress(InputError, OSError):  # validating the study reports these
        files = read_csv_table(root / "recordings.csv", ["file"]).cells["file"]
        return len(files) > 0 and all(is_still(Path(file)) for file in files)
    return False
