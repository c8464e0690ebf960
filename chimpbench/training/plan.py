"""Planning a training run: everything that can be decided, or rejected, before torch is imported."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from chimpbench.checkpoints.paths import resolve_checkpoint_path
from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.constraints import to_absolute_path
from chimpbench.config.derived_values import DERIVED_KEY, DerivedValue
from chimpbench.config.key_usage import find_inactive_keys, reject_inactive_overrides
from chimpbench.config.keys import is_under
from chimpbench.config.schemas import SplitConfig, TrainConfig, list_schema_keys
from chimpbench.errors import InputError, format_values
from chimpbench.files import compute_content_digest, find_files, get_file_signature, hash_json
from chimpbench.media.cache import Cache
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.labels import Labels
from chimpbench.study.splits import Split, list_groups
from chimpbench.study.training_subsets import subsample_training_split
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks import ResolvedModel, Task, TrainingPlan
from chimpbench.tasks.evaluation import require_event_task

IDENTITY_EXCLUDED_KEYS = (
    *("data.root", "data.workers", "logger"),
    *("trainer.enable_progress_bar", "trainer.profiler", "trainer.strategy", "trainer.num_nodes"),
)
EACH_GROUP = "each"


@dataclass
class CachedStudy:
    """A validated study, with what the runs of a sweep would each derive from it again.

    Attributes:
        annotations: By task and classes.
        splits: By annotations and `split` node.
        valid_test_sets: Those that have passed `validate_test_set`.
    """

    study: ValidatedStudy
    annotations: dict[Hashable, Labels] = field(default_factory=dict)
    splits: dict[Hashable, Split] = field(default_factory=dict)
    valid_test_sets: set[Hashable] = field(default_factory=set)

    def get_split(self, annotations: Labels, config: SplitConfig) -> Split:
        key = (annotations, config.model_dump_json())
        if key not in self.splits:
            self.splits[key] = self.study.create_split(annotations, config)
        return self.splits[key]

    def validate_test_set(
        self, task: Task, labels: list[str], files: list[str], sources: Sequence[str]
    ) -> None:
        """Raise InputError if none of `files` was reviewed for `labels` with one of `sources`."""
        key = (type(task), hash_json([labels, files, sources]))
        if key not in self.valid_test_sets:
            task.get_test_labels(self.study, labels, files, sources)
            self.valid_test_sets.add(key)


# By `data.root`, `data.label_column` and `media_root`. The runs of a sweep share one.
StudyCache = dict[Hashable, CachedStudy]


def plan_run(composed: ComposedConfig, studies: StudyCache) -> TrainingPlan:
    """Validate the config, the study and the split, and return the plan. Raises InputError."""
    config, task = _parse_config(composed)
    cached, annotations = _open_study(config, task, studies)
    study = cached.study
    run_directory = _build_run_directory(config, task, study)
    split = study.load_split(run_directory.path, run_directory.record, requires_test=config.split.test != [])
    split = split or subsample_training_split(
        cached.get_split(annotations, config.split),
        annotations,
        config.seed,
        config.data.train_fraction,
        config.data.examples_per_class,
    )
    table = task.get_annotations(study.study)
    training_labels = set(table.loc[table["file"].isin(split.list_files("train")), "label"])
    labels = [label for label in annotations.classes if label in training_labels]
    if not labels:
        raise InputError(
            f"No training recording has any of {format_values(annotations.classes)}. {split.description}"
        )
    if test_files := split.list_files("test"):
        cached.validate_test_set(task, labels, test_files, config.data.test_sources)
    model = _resolve_model(config, task, study, split, labels, run_directory)
    untrained_labels = [label for label in annotations.classes if label not in training_labels]
    return TrainingPlan(config, task, study, split, model, untrained_labels, run_directory)


def find_run_directory(composed: ComposedConfig, studies: StudyCache) -> RunDirectory:
    """Return the directory that `plan_run` would use."""
    config, task = _parse_config(composed)
    cached, _ = _open_study(config, task, studies)
    return _build_run_directory(config, task, cached.study)


def list_test_groups(composed: ComposedConfig, studies: StudyCache) -> list[str]:
    """Return the values of `split.test` to sweep, if it is `each` or only `split.folds` is set."""
    config, task = _parse_config(composed)
    split = config.split
    if split.test != [EACH_GROUP] and (split.test is not None or split.folds is None):
        return []
    cached, annotations = _open_study(config, task, studies)
    groups = list_groups(cached.study.study, annotations.files, split.by, split.folds)
    if EACH_GROUP in groups:
        raise InputError(
            f"One of the groups is named {EACH_GROUP!r}. List the groups in split.test= instead."
        )
    return [group for group in groups if group not in split.val]


def find_inactive_plan_keys(plan: TrainingPlan) -> dict[str, str]:
    """Return the reason why each key has no effect on this run."""
    return find_inactive_keys(plan.config.composed, list_schema_keys(plan.task.model_schema, "model"))


def compute_effective_identity(plan: TrainingPlan) -> Mapping[str, Any]:
    """Return the part of the run's identity that affects its results."""
    inactive_keys = find_inactive_plan_keys(plan)
    return {key: value for key, value in plan.run_directory.identity.items() if key not in inactive_keys}


def require_effective_overrides(plans: Sequence[TrainingPlan]) -> None:
    """Raise InputError if an override affects none of the runs. Existing runs can always be continued."""
    config = plans[0].config.composed
    if config.choices.get("debug") or any(plan.run_directory.record for plan in plans):
        return
    # A model accepts the keys of the encoder that it lacks, so that one command line suits every model.
    unused_keys = plans[0].task.list_unused_keys(config)
    override_keys = [key for key in config.overrides if not is_under(key, unused_keys)]
    reject_inactive_overrides(override_keys, [find_inactive_plan_keys(plan) for plan in plans], config)


def _resolve_model(
    config: TrainConfig,
    task: Task,
    study: ValidatedStudy,
    split: Split,
    labels: list[str],
    run_directory: RunDirectory,
) -> ResolvedModel:
    """Resolve the model. A run that has been planned before keeps the values that were derived then."""
    stored = {key: DerivedValue(**entry) for key, entry in run_directory.record.get(DERIVED_KEY, {}).items()}
    values = config.composed.flat_values
    if stored:
        stored_values = {key: derived.value for key, derived in stored.items()}
        config = config.composed.replace_values(stored_values).parse(TrainConfig)
    model = task.resolve_model(config, study, split, labels)
    derived_values = {
        key: derived for key, derived in model.derived_values.items() if values.get(key) is None
    }
    return replace(model, derived_values=derived_values | stored)


def _parse_config(composed: ComposedConfig) -> tuple[TrainConfig, Task]:
    config = composed.parse(TrainConfig)
    task = composed.get_component("task").instantiate()
    composed.parse(task.model_schema, "model")
    if config.level not in ("auto", *task.levels):
        raise InputError(f"level={config.level}: use one of auto, {', '.join(task.levels)}.")
    return config, task


def _open_study(config: TrainConfig, task: Task, studies: StudyCache) -> tuple[CachedStudy, Labels]:
    data = config.data
    study_key = (*data.roots, data.label_column, config.media_root)
    if study_key not in studies:
        media_cache = Cache.from_config(config.cache.directory, config.cache.max_gb)
        studies[study_key] = CachedStudy(
            ValidatedStudy(
                data.roots, cache=media_cache, label_column=data.label_column, media_root=config.media_root
            )
        )
    cached = studies[study_key]
    study = cached.study
    require_event_task(task, study)
    available_labels = sorted(set(task.get_annotations(study.study)["label"]))
    labels = list(dict.fromkeys(config.data.classes)) or available_labels
    if unknown := set(labels) - set(available_labels):
        raise InputError(
            f"data.classes: nothing is labelled {format_values(unknown)}. "
            f"The labels are {format_values(available_labels)}."
        )
    annotations_key = (type(task), *labels)
    if annotations_key not in cached.annotations:
        cached.annotations[annotations_key] = task.get_labels(study, labels)
    return cached, cached.annotations[annotations_key]


def _build_run_directory(config: TrainConfig, task: Task, study: ValidatedStudy) -> RunDirectory:
    unused_keys = task.list_unused_keys(config.composed)
    model_files = _find_model_files(config.composed, unused_keys)
    fingerprints = {"fingerprint.the study": study.fingerprint}
    for name, paths in model_files.items():
        digests = [_compute_cached_digest(get_file_signature(path)) for path in paths]
        fingerprints[f"fingerprint.the {name}"] = hash_json(digests)
    excluded_keys = IDENTITY_EXCLUDED_KEYS + unused_keys
    return RunDirectory.from_config(config, excluded_keys, fingerprints, study.study.roots, model_files)


def _find_model_files(config: ComposedConfig, unused_keys: Sequence[str]) -> dict[str, list[Path]]:
    """Return the local weights that each `backbone` or `init` key names."""
    model_files = {}
    for key, value in (config.list_hyperparameters() | config.find_changed_wiring()).items():
        is_model_key = key.startswith("model.") and key.endswith((".backbone", ".init"))
        if not value or not is_model_key or is_under(key, unused_keys):
            continue
        path = resolve_checkpoint_path(value) if key.endswith(".init") else to_absolute_path(value)
        if paths := _list_weight_files(path):
            model_files[f"file {key}"] = paths
    return model_files


def _list_weight_files(path: Path) -> list[Path]:
    """Return the file `path`, the top level of a Hugging Face directory, or a whole tree of embeddings."""
    if path.is_dir() and not (path / "config.json").is_file():
        return find_files(path, suffixes=None)
    return [file for file in (path, *sorted(path.glob("*"))) if file.is_file()]


@cache
def _compute_cached_digest(signature: tuple[str, int, int]) -> str:
    """Return the digest of a file, once per `get_file_signature` for all the runs of a sweep."""
    return compute_content_digest(Path(signature[0]))
