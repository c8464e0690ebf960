"""What `predict` and `embed` share: running a model over an archive, resumably and in shards."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from chimpbench.config.constraints import to_absolute_path, to_string_list
from chimpbench.console import log_info, log_warning, print_result
from chimpbench.errors import InputError
from chimpbench.inference.archive_prediction import PredictionSummary, read_current_summary, update_prediction
from chimpbench.inference.drive_access import get_file_size
from chimpbench.inference.input_discovery import (
    compute_model_fingerprints,
    find_recordings,
    list_paths,
    require_input,
)
from chimpbench.inference.prediction_directory import (
    INPUT_KEY,
    compute_input_digest,
    find_adopted_directory,
    follow_moved_input,
    restore_recorded_input,
)
from chimpbench.inference.prediction_summary import print_class_counts
from chimpbench.inference.recording_metadata import MetadataOptions
from chimpbench.inference.schemas import ArchiveConfig
from chimpbench.media.cache import Cache
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.tables import Study
from chimpbench.sweeps.launcher import Job, check_launcher, get_max_concurrent_jobs, launch_jobs

if TYPE_CHECKING:
    from chimpbench.inference.prediction_plan import PredictionPlan
    from chimpbench.inference.prediction_runner import PredictionRunner

ConfigT = TypeVar("ConfigT", bound=ArchiveConfig)

IDENTITY_EXCLUDED_KEYS = ("input", "batch_size", "chunk", "device", "shards")
METADATA_KEYS = ("path_pattern", "timezone", "recorder_timezone")


@dataclass(frozen=True)
class PredictionResult:
    """The result of `predict`, `autolabel`, `embed` and `search`.

    Attributes:
        out: The directory of the prediction study, which `Study.load` reads.
        failed: The error of each recording that could not be scored.
    """

    out: Path
    failed: dict[str, str]


class ArchiveJob(ABC, Generic[ConfigT]):
    """One command's run over `config.input_path`. A rerun with nothing to do calls no abstract method."""

    def __init__(self, config: ConfigT) -> None:
        self.config = config

    @abstractmethod
    def list_input_kinds(self) -> Sequence[str]:
        """Return the model's `Network.input_kinds`."""

    @abstractmethod
    def list_input_tables(self) -> Sequence[str]:
        """Return the tables, besides `recordings`, that `build_plan` needs of an input study."""

    @abstractmethod
    def build_plan(self, config: ConfigT, study: Study, directory: Path, is_shard: bool) -> "PredictionPlan":
        """Return what scores `study` into `directory`. `config` may have another device than the job's."""

    def list_excluded_keys(self) -> list[str]:
        """Return the keys that are not part of the identity, besides those of `get_table_settings`."""
        return [*IDENTITY_EXCLUDED_KEYS, *self.config.model_keys]

    def get_table_settings(self) -> dict[str, object]:
        """Return the values that affect the tables but not the scores: the `events` entry of `run.json`."""
        return {key: self.config.composed.values[key] for key in METADATA_KEYS}

    def prepare_directory(self, directory: Path) -> None:
        """Write what must be in the locked output directory before any recording is scored."""

    def run(self) -> tuple[RunDirectory, PredictionSummary]:
        """Score what is new or changed, and write the tables."""
        config = self.config
        check_launcher(config.composed)
        uses_launcher = config.composed.uses_launcher
        if config.shard_count and not uses_launcher:
            raise InputError("shards= needs hydra/launcher=joblib or hydra/launcher=submitit_slurm.")
        table_settings = self.get_table_settings()
        run_directory = self._find_run_directory()

        # Loading the model imports torch, which a rerun with nothing to do avoids.
        input_kinds = run_directory.record.get("input_kinds") or self.list_input_kinds()
        study = find_recordings(config.input_path, input_kinds, config.media_root, tables=())
        paths = list_paths(study)
        input_digest = compute_input_digest(config.input_path, paths, table_settings)
        summary = read_current_summary(run_directory, input_digest)
        retried_paths = {file: paths[file] for file in summary.list_retried_files()} if summary else {}
        if summary and not retried_paths:
            log_info("Nothing has changed since the last run.")
            return run_directory, summary

        if tables := self.list_input_tables():  # boxes take long to read
            study = find_recordings(config.input_path, input_kinds, config.media_root, study.files, tables)
        # The process that only merges shards may be on a machine with no GPU.
        local_config = config.model_copy(update={"device": "cpu"}) if uses_launcher else config
        plan = self.build_plan(local_config, study, run_directory.path, is_shard=False)
        catalog = Cache.from_config(config.cache.directory).catalog
        is_default = config.output_directory is None
        run_directory = follow_moved_input(run_directory, is_default, paths, plan.tracks, catalog)
        runner = plan.create_runner(run_directory.path, catalog)
        if summary and not uses_launcher:
            with run_directory.lock_directory():
                runner.score_recordings(retried_paths)
            if not runner.markers:
                return run_directory, summary
        options = MetadataOptions(config.path_pattern, config.timezone, config.recorder_timezone)
        score_function = partial(self._score_recordings, runner)
        summary = update_prediction(
            run_directory, runner, plan.study, paths, options, table_settings, input_digest, score_function
        )
        run_directory.update_record(input_kinds=list(input_kinds))
        return run_directory, summary

    def score_shard(self, files: Sequence[str]) -> None:
        """Score `files`, for the process that launched this job to merge."""
        config = self.config
        assert config.output_directory is not None
        # With its files given, the kinds do not select any.
        study = find_recordings(config.input_path, (), config.media_root, files, self.list_input_tables())
        plan = self.build_plan(config, study.select_files(files), config.output_directory, is_shard=True)
        runner = plan.create_runner(
            config.output_directory, Cache.from_config(config.cache.directory).catalog
        )
        runner.score_recordings(list_paths(plan.study))
        runner.save_errors()

    def _find_run_directory(self) -> RunDirectory:
        config = self.config
        model_files = config.find_model_files()
        require_input(config.input_path)
        fingerprints = compute_model_fingerprints(model_files) | config.list_hub_models()
        fingerprints[INPUT_KEY] = str(config.input_path)
        excluded_keys = [*self.list_excluded_keys(), *self.get_table_settings()]
        run_directory = RunDirectory.from_config(
            config, excluded_keys, fingerprints, config.input_path, model_files
        )
        if config.output_directory is None:
            run_directory = find_adopted_directory(run_directory)
        restore_recorded_input(run_directory).check_contents()
        return run_directory

    def _score_recordings(self, runner: "PredictionRunner", paths: Mapping[str, Path]) -> None:
        directory = runner.output_directory
        self.prepare_directory(directory)
        if not self.config.composed.uses_launcher:
            runner.score_recordings(paths)
        elif unscored_paths := {file: paths[file] for file in runner.list_unscored_files(paths)}:
            launch_jobs(_create_shard_jobs(self.config, directory, unscored_paths), directory)
            runner.collect_shard_results(unscored_paths)


def report_prediction(directory: Path, summary: PredictionSummary, verb: str = "Scored") -> PredictionResult:
    """Print what the prediction in `directory` holds, and return it as a result."""
    scored_count = summary.recording_count - len(summary.failed)
    print_result(f"{verb} {scored_count:,} of {summary.recording_count:,} recordings into {directory}")
    print_class_counts(summary.class_counts, summary.table_name)
    if summary.offline_count:
        log_warning(
            f"{summary.offline_count:,} of them cannot be reached, so their earlier results are kept. "
            "If they are gone for good, delete their rows from recordings.csv, and run this again."
        )
    if summary.failed:
        failed_count = len(summary.failed)
        log_warning(
            f"{failed_count:,} failed; recordings.csv gives the reasons. Running this again retries them."
        )
    return PredictionResult(directory, summary.failed)


def _create_shard_jobs(config: ArchiveConfig, output_directory: Path, paths: Mapping[str, Path]) -> list[Job]:
    """Split the recordings at `paths` into jobs with about the same number of bytes each."""
    # The paths are made absolute, since a job may start in another working directory.
    values = config.composed.values | {"input": str(config.input_path), "out": str(output_directory)}
    values["media_root"] = config.media_root and str(config.media_root)
    for key in config.find_model_files():
        names = [str(to_absolute_path(name)) for name in to_string_list(values[key])]
        values[key] = names if len(names) > 1 else names[0]
    job_config = replace(config.composed, values=values)
    shard_count = min(len(paths), config.shard_count or get_max_concurrent_jobs(config.composed))
    files = sorted(paths, key=lambda file: -get_file_size(paths[file]))
    return [
        Job(f"shard-{index + 1}", "shard", job_config, files[index::shard_count], index)
        for index in range(shard_count)
    ]
