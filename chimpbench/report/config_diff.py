"""Finding the config keys in which runs differ, and naming each variant after them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from chimpbench.config.keys import is_under
from chimpbench.files import hash_json
from chimpbench.report.runs import Run

# Runs that differ only in these keys are repeats of one variant, on the same test set or on another.
REPEAT_KEYS = ("seed", "split.seed", "split.test")
# The config groups that come first in a name.
LEADING_GROUPS = ("model", "experiment", "debug", "tracker", "trainer", "callbacks")
# The groups whose options may set any key.
GLOBAL_GROUPS = ("experiment", "debug")
# The keys that a model lacks if it has no such encoder.
OPTIONAL_KEY_PREFIXES = ("model.audio.", "model.visual.", "model.modality_", "model.backbone", "model.layer")
# The groups that a behaviour model ignores unless its identity has this key or node.
GROUP_REQUIREMENTS = {
    "model/fusion": "model.modality_dropout",
    "model/transforms/waveform": "model.audio",
    "model/transforms/spectrogram": "model.audio",
    "model/transforms/video": "model.visual",
}
# The keys whose values are clear without them.
UNLABELLED_KEYS = ("model", "backbone", "features", "sequence")
# The keys that limit the training labels. A run without them has all labels.
LABEL_AMOUNT_KEYS = ("data.train_fraction", "data.examples_per_class")
# A model on the Hugging Face Hub is `owner/name`, so one slash alone does not show that a value is a path.
LOCAL_PATH_PATTERN = re.compile(
    r"^(~|\.\.?|[A-Za-z]:)?[/\\]|/.*/|\\|\.(onnx|tflite|safetensors|ckpt|pth?|bin)$"
)
TARGET_SUFFIX = "._target_"
FINGERPRINT_PREFIX = "fingerprint."
# The config key that names the files of each fingerprint.
FINGERPRINT_KEYS = {
    "the study": "data.root",
    "the checkpoint": "checkpoint",
    "the predictions": "predictions",
}

ConfigValues = Mapping[str, str]


def diff_run_configs(runs: Sequence[Run]) -> dict[Run, dict[str, str]]:
    """Return each run's values, blank where it has none, for few keys that show how all the runs differ.

    Those are the config groups and overrides that differ, then any other key that differs between runs that
    would have the same name.
    """
    choices = _infer_choices(runs)
    values = {run: _format_identity(run) | choices[run] for run in runs}
    groups = {group for run_choices in choices.values() for group in run_choices}
    candidate_keys = [*(group for group in LEADING_GROUPS if group in groups), *sorted(groups)]
    for run in runs:
        for key in run.record["typed"]:
            if key not in groups:
                candidate_keys += [key, key + TARGET_SUFFIX]  # as in `~model.transforms.waveform.gain`
    keys = [
        key for key in dict.fromkeys(candidate_keys) if _has_difference(key, values.values(), key in groups)
    ]

    # A different class explains why the parameters under it differ, so the outermost targets go first.
    all_keys = list(dict.fromkeys(key for run_values in values.values() for key in run_values))
    target_keys = [key for key in all_keys if key.endswith(TARGET_SUFFIX)]
    for depth in sorted({key.count(".") for key in target_keys}):
        candidate_keys = [key for key in target_keys if key.count(".") == depth]
        keys += _find_distinguishing_keys(candidate_keys, keys, values.values())
    keys += _find_distinguishing_keys(all_keys, keys, values.values())
    return {run: {key: run_values.get(key, "") for key in keys} for run, run_values in values.items()}


def get_variant_names(
    config_differences: Mapping[Run, ConfigValues], omitted_keys: Collection[str] = ()
) -> dict[Run, str]:
    """Return names such as `audio, loss=focal, window=1.5`, from the result of `diff_run_configs`."""
    keys = [
        key for key in next(iter(config_differences.values())) if key not in (*REPEAT_KEYS, *omitted_keys)
    ]
    labels = _get_key_labels(keys)
    targets = {
        values[key] for values in config_differences.values() for key in keys if key.endswith(TARGET_SUFFIX)
    }
    class_names = _get_class_names(targets)
    file_names = {
        key: get_short_path_names({values[key] for values in config_differences.values()}) for key in keys
    }
    labelled_keys = [key for key in keys if labels[key] not in UNLABELLED_KEYS]
    preset_keys = _find_preset_keys(config_differences, labelled_keys)
    names = {}
    for run, values in config_differences.items():
        terms = []
        for key in keys:
            if key in preset_keys.get(run, ()):
                continue
            value = class_names[values[key]] if key.endswith(TARGET_SUFFIX) else file_names[key][values[key]]
            if value:
                terms.append(value if labels[key] in UNLABELLED_KEYS else f"{labels[key]}={value}")
        if terms:
            names[run] = ", ".join(terms)
        elif not keys:
            names[run] = run.record["choices"].get("model", run.directory.name)
        else:
            names[run] = "all labels" if set(keys) <= set(LABEL_AMOUNT_KEYS) else "default"
    return names


def get_short_path_names(values: Collection[str]) -> dict[str, str]:
    """Return each of the distinct `values`, with a local path cut to its shortest end that no other has."""
    parts = {value: re.split(r"[/\\]", value.rstrip("/\\")) for value in values}
    names = {value: value for value in values}
    for value in values:
        if value.startswith("[") or not LOCAL_PATH_PATTERN.search(value):
            continue
        for length in range(1, len(parts[value])):
            suffix = parts[value][-length:]
            if not any(parts[other][-length:] == suffix for other in values if other != value):
                names[value] = "/".join(suffix)
                break
    return names


def _find_preset_keys(
    config_differences: Mapping[Run, ConfigValues], keys: Sequence[str]
) -> dict[Run, set[str]]:
    """Return, for each run with a preset, those of `keys` that only runs without that preset override."""
    runs_by_preset = defaultdict(list)
    for run in config_differences:
        if preset := run.record.get("preset"):
            runs_by_preset[preset].append(run)
    overridden_keys = {key for run in config_differences for key in run.record["typed"]}.intersection(keys)
    preset_keys: dict[Run, set[str]] = {}
    for runs in runs_by_preset.values():
        default_keys = overridden_keys.difference(*(run.record["typed"] for run in runs))
        constant_keys = {
            key for key in default_keys if len({config_differences[run][key] for run in runs}) == 1
        }
        preset_keys |= dict.fromkeys(runs, constant_keys)
    return preset_keys


def _infer_choices(runs: Sequence[Run]) -> dict[Run, dict[str, str]]:
    """Return each run's option in each config group that affects it.

    A run records a component's group only if it was overridden, and format 1 and replayed configs record
    fewer still. Such a run gets the option of the runs that have the same values under that group.
    """
    choices: dict[Run, dict[str, str]] = {run: {} for run in runs}
    for group in {group for run in runs for group in run.record["choices"]} - {"logger"}:
        digests = {run: _hash_group_values(run, group) for run in runs if _uses_group(run, group)}
        options_by_digest = defaultdict(set)
        for run, digest in digests.items():
            if group in run.record["choices"]:
                options_by_digest[digest].add(run.record["choices"][group])
        for run, digest in digests.items():
            options = options_by_digest[digest]
            inferred_option = next(iter(options)) if len(options) == 1 else None
            if option := run.record["choices"].get(group, inferred_option):
                choices[run][group] = str(option)
    return choices


def _uses_group(run: Run, group: str) -> bool:
    if group not in GROUP_REQUIREMENTS:
        return True
    nodes = [GROUP_REQUIREMENTS[group], group.replace("/", ".")]
    return any(is_under(key, nodes) for key in run.record["identity"])


def _hash_group_values(run: Run, group: str) -> str:
    """Return a digest of the run's model and of the values that an option of `group` can set."""
    identity = run.record["identity"]
    if group in GLOBAL_GROUPS:
        keys = [key for key in identity if key not in REPEAT_KEYS]
    else:
        nodes = ["model.name", group.replace("/", ".")]
        keys = [key for key in identity if is_under(key, nodes)]
    return hash_json([(key, identity[key]) for key in sorted(keys)])


def _format_identity(run: Run) -> dict[str, str]:
    """Return the run's identity as text. A fingerprint becomes its file's name and the end of its digest."""
    values = {}
    for key, value in run.record["identity"].items():
        if key.startswith(FINGERPRINT_PREFIX):
            source = key.removeprefix(FINGERPRINT_PREFIX)
            source_key = FINGERPRINT_KEYS.get(source, source)
            values[source_key] = f"{run.record['sources'].get(source_key, '')}#{value[-6:]}"
        elif isinstance(value, list):
            values[key] = f"[{','.join(map(str, value))}]"
        else:
            values[key] = str(value)
    return values


def _find_distinguishing_keys(
    candidate_keys: Sequence[str], selected_keys: Sequence[str], runs: Iterable[ConfigValues]
) -> list[str]:
    """Return the `candidate_keys` that differ between runs that are equal in all of `selected_keys`."""
    runs_by_name = defaultdict(list)
    for values in runs:
        runs_by_name[tuple(values.get(key) for key in selected_keys if key not in REPEAT_KEYS)].append(values)
    return [
        key
        for key in candidate_keys
        if key not in selected_keys
        and any(_has_difference(key, named_runs, absence_counts=True) for named_runs in runs_by_name.values())
    ]


def _has_difference(key: str, runs: Iterable[ConfigValues], absence_counts: bool) -> bool:
    """Return whether `key` has several values. Without `absence_counts`, lacking an encoder is not one."""
    distinct_values = {values.get(key) for values in runs}
    if key.startswith(OPTIONAL_KEY_PREFIXES) and not absence_counts:
        distinct_values.discard(None)
    return len(distinct_values) > 1


def _get_key_labels(keys: Sequence[str]) -> dict[str, str]:
    """Return each key's last name where that is unique. A `_target_` is named after its node."""
    nodes = {key: key.removesuffix(TARGET_SUFFIX) for key in keys}
    last_names = {}
    for key, node in nodes.items():
        if key.startswith("model/transforms/"):
            last_names[key] = key.removeprefix("model/")  # `batch` or `video` alone would be unclear
        else:
            last_names[key] = re.split("[./]", node)[-1]
    counts = Counter(last_names.values())
    return {key: name if counts[name] == 1 else nodes[key] for key, name in last_names.items()}


def _get_class_names(targets: Iterable[str]) -> dict[str, str]:
    """Return each target's class name where that is unique, and otherwise the whole target."""
    class_names = {target: target.rpartition(".")[2] for target in targets}
    counts = Counter(class_names.values())
    return {target: name if counts[name] == 1 else target for target, name in class_names.items()}
