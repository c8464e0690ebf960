"""`chimpbench autolabel`."""

from pydantic import Field

from chimpbench.commands.archive_job import PredictionResult, report_prediction
from chimpbench.config.composition import ConfigDir, load_config
from chimpbench.config.overrides import Override
from chimpbench.console import print_result
from chimpbench.errors import InputError
from chimpbench.inference.archive_prediction import update_prediction
from chimpbench.inference.input_discovery import (
    compute_model_fingerprints,
    find_recordings,
    list_paths,
    load_checkpoint_for_input,
)
from chimpbench.inference.prediction_directory import INPUT_KEY, follow_moved_input
from chimpbench.inference.recording_metadata import MetadataOptions
from chimpbench.inference.schemas import ModelInputConfig
from chimpbench.media.cache import Cache
from chimpbench.runs.run_directory import RunDirectory

IDENTITY_EXCLUDED_KEYS = ("checkpoint", "input", "device")


class AutolabelConfig(ModelInputConfig):
    """The config of `autolabel`."""

    min_frame_interval_seconds: float = Field(ge=0.01, validation_alias="frame_gap")


def autolabel(*overrides: Override, config_dir: ConfigDir = None, **keywords: object) -> PredictionResult:
    """Segment the animals in unlabelled images with a Mask R-CNN. See `chimpbench autolabel --help`."""
    config = load_config("autolabel", AutolabelConfig, overrides, keywords, config_dir)
    checkpoint = load_checkpoint_for_input(config)

    from chimpbench.inference.boxes import DetectionPredictor
    from chimpbench.inference.prediction_runner import PredictionRunner
    from chimpbench.inference.segmentation import SegmentationPredictor
    from chimpbench.tasks.pipeline import build_predictor

    detector = build_predictor(checkpoint, config)
    if not isinstance(detector, DetectionPredictor) or not detector.network.mask_class_names:
        raise InputError(
            f"checkpoint={config.checkpoint[0]} is of model={checkpoint.model_name}, which predicts no "
            "masks. Use a run of model=mask_rcnn."
        )
    study = find_recordings(config.input_path, checkpoint.network.modalities, config.media_root, tables=())
    paths = list_paths(study)
    model_files = config.find_model_files()
    fingerprints = compute_model_fingerprints(model_files) | {INPUT_KEY: str(config.input_path)}
    run_directory = RunDirectory.from_config(
        config, IDENTITY_EXCLUDED_KEYS, fingerprints, config.input_path, model_files
    )
    catalog = Cache.from_config(config.cache.directory).catalog
    run_directory = follow_moved_input(run_directory, config.output_directory is None, paths, None, catalog)
    predictor = SegmentationPredictor(
        detector, checkpoint.training_digests, config.min_frame_interval_seconds, run_directory.path
    )
    runner = PredictionRunner(checkpoint, predictor, None, run_directory.path, catalog)
    summary = update_prediction(run_directory, runner, study, paths, MetadataOptions(), {})
    result = report_prediction(run_directory.path, summary, "Labelled")
    print_result("Delete incorrect images from its cutouts directory, and compose skips them.")
    return result
