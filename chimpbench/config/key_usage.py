"""Finding config keys that nothing reads. A sweep over one would compare a model with itself."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from chimpbench.config.composed_config import ComposedConfig, is_wiring
from chimpbench.config.keys import is_under, list_parent_keys, list_references, select_value
from chimpbench.errors import InputError

# The nodes that a command instantiates. Their keys are constructor arguments, which the constructor checks.
ROOT_COMPONENTS = ("task", "evaluator", "tracker", "data.module", "model.network", "model.module")
LIGHTNING_NODES = ("trainer", "logger", "callbacks")
GRID_SWEEPER_KEYS = ("_target_", "params")
OPTUNA_SWEEPER_KEYS = ("n_trials", "n_startup_trials", "n_jobs", "seed", "params")

VIDEO_AUGMENTATION_KEYS = ("model.visual.augment", "model.transforms.video")
AUDIO_AUGMENTATION_KEYS = ("model.audio.augment", "model.transforms.waveform", "model.transforms.spectrogram")
SPECTROGRAM_AUGMENTATION_KEYS = (
    *(f"model.audio.augment.{name}" for name in ("shift_mels", "mask_mels", "mask_time")),
    "model.transforms.spectrogram",
)
CELL_ENCODERS = ("chimpbench.networks.FrozenAudioEncoder", "chimpbench.networks.StoredAudioEncoder")
FINE_TUNED_ENCODER = "chimpbench.networks.FineTunedAudioEncoder"
INFLATION_KEYS = ("model.visual.still_gain", "model.visual.temporal_head")
BACKGROUND_KEYS = tuple(f"model.audio.augment.background.{name}" for name in ("below_db", "positives_only"))
BOOST_KEYS = tuple(f"model.post.boost_{name}" for name in ("below", "overlap", "measure", "from"))
EPOCH_LENGTH_KEYS = ("data.passes", "data.min_steps", "data.max_steps")
# A controlling key, its values that disable other keys, and those keys.
DISABLING_VALUES: list[tuple[str, tuple[object, ...], tuple[str, ...]]] = [
    ("model.optimizer._target_", ("torch.optim.Adam", "torch.optim.AdamW"), ("model.optimizer.momentum",)),
    ("model.optimizer.schedule", ("constant", "two_stage", "plateau"), ("model.optimizer.final_lr",)),
    ("model.optimizer.schedule", ("plateau",), ("model.optimizer.warmup",)),
    ("model.scoring", ("window",), ("model.chunk",)),
    ("model.visual.temporal", ("per_frame",), INFLATION_KEYS),
    ("model.visual.frozen", (True,), INFLATION_KEYS + VIDEO_AUGMENTATION_KEYS),
    ("model.audio_encoder._target_", CELL_ENCODERS, AUDIO_AUGMENTATION_KEYS),
    ("model.audio_encoder._target_", (FINE_TUNED_ENCODER,), SPECTROGRAM_AUGMENTATION_KEYS),
    ("model.visual_encoder._target_", ("chimpbench.networks.StoredVisualEncoder",), VIDEO_AUGMENTATION_KEYS),
    ("data.module._target_", ("chimpbench.data.RecordingDataModule",), ("data.jitter", "collar")),
    ("model.audio.augment.background.share", (0,), BACKGROUND_KEYS),
    ("model.post.suppression", ("nms",), ("model.post.sigma",)),
    ("model.post.suppression", ("soft_nms",), ("model.post.nms_overlap",)),
    ("model.post.boost", (0,), BOOST_KEYS),
]


def reject_unknown_keys(config: ComposedConfig) -> None:
    """Raise InputError for a key that is not shipped, not a constructor argument and not interpolated."""
    templates = config.flat_templates
    argument_nodes = [*ROOT_COMPONENTS, *LIGHTNING_NODES]
    known_keys = {key for key in argument_nodes if is_under(key, config.templates) and _is_node(config, key)}
    known_keys |= {key.removesuffix("._target_") for key in config.defaults if key.endswith("._target_")}
    known_keys |= {reference for key in templates for reference in list_references(key, templates[key])}
    shipped_nodes = {node for key in config.defaults for node in list_parent_keys(key)[:-1]}
    for key, template in templates.items():
        if key in shipped_nodes and template is not None and not list_references(key, template):
            raise InputError(f"{key}={template}: {key} is a config node. `--cfg job` lists its keys.")
        if key in config.defaults or key in shipped_nodes or is_under(key, ["options"]):
            continue
        if known_keys.isdisjoint(list_parent_keys(key)):
            keys = [key for key, template in config.defaults.items() if not is_wiring(key, template)]
            close_keys = get_close_matches(key, keys, n=1, cutoff=0.8)
            hint = f"Did you mean {close_keys[0]}?" if close_keys else "`--cfg job` lists the settings."
            raise InputError(f"{config.command} has no setting {key}, so it would have no effect. {hint}")


def reject_unknown_sweeper(sweeper: Mapping[str, Any]) -> None:
    """Raise InputError unless the `hydra.sweeper` node is the grid or Optuna's search, with their keys."""
    is_grid = sweeper.get("_target_", "").endswith(".BasicSweeper")
    if not is_grid and ("_target_" in sweeper or "n_trials" not in sweeper):
        raise InputError("This hydra/sweeper is not supported. Use basic or optuna.")
    known_keys = GRID_SWEEPER_KEYS if is_grid else OPTUNA_SWEEPER_KEYS
    if unknown := [key for key, value in sweeper.items() if key not in known_keys and value is not None]:
        raise InputError(f"hydra.sweeper.{unknown[0]} is not read by this sweeper. Remove it.")


def find_inactive_keys(config: ComposedConfig, task_keys: Collection[str]) -> dict[str, str]:
    """Return the reason why each key of a training config has no effect.

    Args:
        config: The config of `train`.
        task_keys: The keys under `model` that the task reads itself.
    """
    read_keys = _find_read_keys(config) | set(task_keys)
    reasons = {}
    for key in config.flat_templates:
        if key.startswith("model.") and key not in read_keys:
            reasons[key] = "no component of this model reads it"
    values = config.flat_values
    disabled_nodes: dict[str, str] = {}
    for controlling_key, disabling_values, keys in DISABLING_VALUES:
        if values.get(controlling_key) in disabling_values:
            disabled_nodes |= dict.fromkeys(keys, controlling_key)
    if values["data.steps_per_epoch"] is not None:
        disabled_nodes |= dict.fromkeys(EPOCH_LENGTH_KEYS, "data.steps_per_epoch")
    for node, controlling_key in disabled_nodes.items():
        reason = f"{controlling_key}={values[controlling_key]} disables it"
        reasons |= {key: reason for key in config.flat_templates if is_under(key, [node])}
    return reasons


def reject_inactive_overrides(
    override_keys: Collection[str], reasons_per_run: Sequence[Mapping[str, str]], config: ComposedConfig
) -> None:
    """Raise InputError if one of `override_keys` is inactive in every run.

    Args:
        override_keys: The keys and config groups that were set on the command line.
        reasons_per_run: The result of `find_inactive_keys` for each run.
        config: That of any of the runs.
    """
    for override_key in override_keys:
        node = override_key.replace("/", ".")
        keys = [key for key in config.flat_templates if is_under(key, [node])]
        if keys and all(set(keys) <= set(reasons) for reasons in reasons_per_run):
            raise InputError(f"{override_key} has no effect, since {reasons_per_run[0][keys[0]]}. Remove it.")


def _is_node(config: ComposedConfig, key: str) -> bool:
    if key in LIGHTNING_NODES:
        return config.command == "train"
    return select_value(config.templates, f"{key}._target_") is not None and (
        config.command == "train" or key in config.choices or f"{key}._target_" in config.defaults
    )


def _find_read_keys(config: ComposedConfig) -> set[str]:
    """Return the leaves that reach a constructor, directly or by interpolation."""
    templates = config.flat_templates
    ignored_keys = _find_ignored_keys(config)
    read_keys: set[str] = set()
    # Each entry is a key, and whether it was interpolated by name.
    pending = [(key, False) for key in (*ROOT_COMPONENTS, *LIGHTNING_NODES)]
    pending += [(key, True) for key in templates if not key.startswith(("model.", "options."))]
    while pending:
        node, is_named = pending.pop()
        leaves = [node] if node in templates else [key for key in templates if key.startswith(f"{node}.")]
        for key in leaves:
            is_ignored = is_under(key, ignored_keys) and not (is_named and key == node)
            if key not in read_keys and not is_ignored:
                read_keys.add(key)
                pending += [(reference, True) for reference in list_references(key, templates[key])]
    return read_keys


def _find_ignored_keys(config: ComposedConfig) -> list[str]:
    """Return the `_optional_` keys that their targets do not take.

    This imports the targets. For the shipped wiring, `DISABLING_VALUES` has the answer without them.
    """
    if not config.find_changed_wiring():
        return []
    nodes = [key.removesuffix("._optional_") for key in config.flat_templates if key.endswith("._optional_")]
    return [f"{node}.{name}" for node in nodes for name in config.get_component(node).list_ignored_keys()]
