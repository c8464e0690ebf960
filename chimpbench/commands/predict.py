"""`chimpbench predict`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.commands.archive_job import ArchiveJob, PredictionResult, report_prediction
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.overrides import Override
from chimpbench.console import log_warning, print_table
from chimpbench.errors import InputError
from chimpbench.inference.input_discovery import compute_model_fingerprints, load_checkpoint_for_input
from chimpbench.inference.prediction_directory import compute_output_digest
from chimpbench.inference.schemas import PredictConfig
from chimpbench.postprocessing.calibration_file import DECODING_KEYS, Calibration, describe_model
from chimpbench.runs.run_directory import RunDirectory
from chimpbench.study.tables import Study
from chimpbench.tracking.tracker import describe_tracker

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint
    from chimpbench.inference.prediction_plan import PredictionPlan
    from chimpbench.inference.predictor import Predictor


class PredictJob(ArchiveJob[PredictConfig]):
    """Scores with `checkpoint`; without one, with `detector`; and without either, with `identifier`."""

    @cached_property
    def checkpoint(self) -> "LoadedCheckpoint":
        return self._exported_checkpoint or self._torch_checkpoint

    @cached_property
    def _torch_checkpoint(self) -> "LoadedCheckpoint":
        if self.config.checkpoint:
            return load_checkpoint_for_input(self.config)
        from chimpbench.tasks.identification import load_identifier
        from chimpbench.tasks.pretrained_detectors import load_detector_checkpoint

        if self.config.detector:
            return load_detector_checkpoint(self.config.detector, self.config)
        return load_identifier(self.config)

    @cached_property
    def _exported_checkpoint(self) -> "LoadedCheckpoint | None":
        """The only model of the job, if it runs without PyTorch."""
        config = self.config
        names = [*config.checkpoint, *filter(None, [config.detector])]
        needs_torch = (
            config.has_pretrained_detector or config.gate or config.identifier or config.embeddings_directory
        )
        if len(names) != 1 or needs_torch or config.level != "auto":
            return None
        from chimpbench.inference.engine import load_exported_checkpoint

        path = find_checkpoint(names[0])
        checkpoint = load_exported_checkpoint(path, config, lambda: self._torch_checkpoint)
        if checkpoint and config.detector and "audio" in checkpoint.modalities:
            return None  # loading it with PyTorch explains the error
        return checkpoint

    @cached_property
    def calibration(self) -> Calibration | None:
        config = self.config
        if config.calibration_path is None:
            return None
        identity = compute_model_fingerprints(config.find_model_files()) | config.list_hub_models()
        model = describe_model(identity, config.composed.values)
        return Calibration.load(config.calibration_path, model)

    def list_input_kinds(self) -> Sequence[str]:
        return self.checkpoint.network.input_kinds

    def list_input_tables(self) -> Sequence[str]:
        if self._exported_checkpoint:
            return ()
        from chimpbench.tasks.pipeline import list_input_tables

        return list_input_tables(self.checkpoint, self.config)

    def build_plan(
        self, config: PredictConfig, study: Study, directory: Path, is_shard: bool
    ) -> "PredictionPlan":
        if checkpoint := self._exported_checkpoint:
            from chimpbench.inference.prediction_plan import PredictionPlan

            plan = PredictionPlan(checkpoint, _build_exported_predictor(checkpoint, config), None, study)
        else:
            from chimpbench.tasks.pipeline import build_prediction_plan

            plan = build_prediction_plan(self.checkpoint, config, study, is_shard)
        if self.calibration and not is_shard:
            if plan.predictor.table_name != "events.csv":
                raise InputError(
                    "calibration= selects events, and a detector gives boxes. Give it to `export`."
                )
            for warning in self.calibration.list_warnings(plan.predictor.metadata.get("classes", [])):
                log_warning(warning)
            plan.predictor.calibration = self.calibration
        return plan

    def list_excluded_keys(self) -> list[str]:
        unused_keys = [] if self.config.has_pretrained_detector else ["pretrained"]
        return [*super().list_excluded_keys(), "identifier", "calibration", "engine", *unused_keys]

    def get_table_settings(self) -> dict[str, object]:
        values = self.config.composed.values
        settings = {key: values[key] for key in DECODING_KEYS} | super().get_table_settings()
        settings["calibration"] = self.calibration and self.calibration.thresholds
        # Between a detector and a behaviour model, the tracker determines what is scored.
        if not (self.config.detector and self.config.checkpoint):
            settings["tracker"] = describe_tracker(self.config.tracker)
            settings["appearance"] = values["appearance"]
        return settings


def _build_exported_predictor(checkpoint: "LoadedCheckpoint", config: PredictConfig) -> "Predictor":
    if "audio" in checkpoint.modalities:
        from chimpbench.inference.behaviour import BehaviourPredictor

        return BehaviourPredictor.from_checkpoint(checkpoint, config)
    from chimpbench.inference.boxes import DetectionPredictor
    from chimpbench.inference.survey import DetectorSurvey

    predictor = DetectionPredictor.from_checkpoint(checkpoint, config)
    return DetectorSurvey(predictor, config.detector_fps) if config.detector else predictor


def predict(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> PredictionResult:
    """Run a model over a file, a directory tree or a study. See `chimpbench predict --help`."""
    config = load_config("predict", PredictConfig, overrides, keywords, config_dir)
    config.validate_tracker()
    identifier = None
    if config.identifier:  # loaded first, so that an error comes before the long work
        from chimpbench.tasks.identification import load_identifier

        identifier = load_identifier(config)
    run_directory, summary = PredictJob(config).run()
    result = report_prediction(run_directory.path, summary)
    if identifier is None:
        return result
    return PredictionResult(result.out, _identify_tracks(config, identifier, run_directory) | result.failed)


def _identify_tracks(
    config: PredictConfig, identifier: "LoadedCheckpoint", run_directory: RunDirectory
) -> dict[str, str]:
    """Add the predicted individuals to `tracks.csv`. Return the error of each recording that failed."""
    from chimpbench.tasks.identification import identify_prediction

    with run_directory.lock_directory():
        names, errors = identify_prediction(identifier, config, run_directory.path)
        run_directory.record_table_hash("tracks.csv")
        run_directory.update_record(output_digest=compute_output_digest(run_directory.path))
    print_table(["predicted individual", "tracks"], names.value_counts().items())
    return errors
