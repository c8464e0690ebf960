"""Call detection: one label for every frame of audio."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field

from chimpbench.config.composed_config import ComposedConfig
from chimpbench.config.constraints import Channel, Text
from chimpbench.config.derived_values import DerivedValue
from chimpbench.config.schemas import EvaluationConfig, InferenceConfig, Schema, TrainConfig
from chimpbench.config.task_options import GroupOption, ValueGetter
from chimpbench.errors import InputError
from chimpbench.metrics.calls import FRAME_LEVEL
from chimpbench.metrics.evaluation_result import EvaluationResult
from chimpbench.runtime.backbone_formats import AST, GRAPH_FORMATS, WHISPER, detect_backbone_format
from chimpbench.study.frame_labels import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE
from chimpbench.study.labels import get_reviewed_intervals
from chimpbench.study.predictions import Predictions
from chimpbench.study.recording_labels import has_recording_labels
from chimpbench.study.splits import Split
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.tasks.audio_settings import AudioSettings
from chimpbench.tasks.base import ResolvedModel, Task, require_audio
from chimpbench.tasks.event_evaluation import evaluate_calls, list_test_labels, select_event_level

if TYPE_CHECKING:
    from chimpbench.checkpoints.io import LoadedCheckpoint
    from chimpbench.inference.predictor import Predictor

# For estimating the size of the cache before the front end is built.
TYPICAL_FEATURE_DIMS = {
    "wav2vec2": 768,
    "pretrained": 768,
    "waveform": 320,
    "spectrogram": 201,
    "log_mel": 64,
}
BACKBONE_KEYS = ("model.backbone", "model.layer", "model.pretrained")
DEFAULT_BACKBONE_VALUES = ("facebook/wav2vec2-base-960h", 0, True)
FRAMES_PER_CHUNK = {"model.chunk": 300, "model.feature_chunk": 500}


class NamedComponentConfig(Schema):
    """A component's `name`, which stands for its shipped `_target_` in a run's identity."""

    name: Text = ""


class CallModelConfig(Schema):
    """The keys of the `model` node from which other values are derived."""

    name: Text
    binary: bool
    frozen: bool | None = None
    channel: Channel
    chunk_seconds: float | None = Field(ge=0.1, le=600, validation_alias="chunk")
    features: NamedComponentConfig
    sequence: NamedComponentConfig


class CallDetectionTask(Task):
    """The task of Jiang et al.: frame classification, decoded into calls."""

    levels = (FRAME_LEVEL,)
    model_schema = CallModelConfig

    def select_options(self, get_value: ValueGetter) -> list[GroupOption]:
        options = []
        is_fine_tuned = get_value("model.frozen") is False
        backbone_format = detect_backbone_format(str(get_value("model.backbone")))
        if is_fine_tuned or backbone_format in (WHISPER, AST, *GRAPH_FORMATS):
            options.append(GroupOption("model/features", "log_mel", "pretrained"))
        # Any key of the speech model asks for it, even with its default value.
        is_changed = tuple(map(get_value, BACKBONE_KEYS)) != DEFAULT_BACKBONE_VALUES
        is_required = is_changed or get_value("options.fixed_settings")
        required_keys = () if is_required else (*BACKBONE_KEYS, "model.features._target_")
        options.append(GroupOption("model/features", "log_mel", "wav2vec2", if_overridden=required_keys))
        if is_fine_tuned:
            options.append(GroupOption("model/preset", None, "fine_tuned_calls"))
        return options

    def list_unused_keys(self, config: ComposedConfig) -> tuple[str, ...]:
        has_backbone = any(key.startswith("model.features.backbone") for key in config.flat_values)
        return ("collar", "data.jitter", *(() if has_backbone else BACKBONE_KEYS))

    def resolve_model(
        self, config: TrainConfig, study: ValidatedStudy, split: Split, labels: list[str]
    ) -> ResolvedModel:
        model = config.composed.parse(CallModelConfig, "model")
        if config.level == "auto" and (has_recording_labels(study.study) or study.label_column):
            raise InputError(
                "model=calls needs the times of calls, and these labels have none. Use model=audio."
            )
        derived_values = {}
        values = {}
        if model.features.name == "log_mel":
            derived_values = AudioSettings(config, study, split, labels, model.channel).derive_call_features()
            values = config.composed.flat_values | {key: value for key, (value, _) in derived_values.items()}
        sample_rate = values.get("model.features.sample_rate") or SAMPLE_RATE
        frame_seconds = (values.get("model.features.hop") or FRAME_SAMPLES) / sample_rate
        for key, frame_count in FRAMES_PER_CHUNK.items():
            reason = "" if frame_seconds == FRAME_SECONDS else "as many frames as with frames of 20 ms"
            seconds = min(max(frame_count * frame_seconds, 0.1), 600)
            derived_values[key] = DerivedValue(round(seconds, 6), reason)
        chunk_seconds = model.chunk_seconds or derived_values["model.chunk"].value

        reviewed = get_reviewed_intervals(study.study.select_files(split.list_files("train")))
        padded_seconds = reviewed["end"] - reviewed["start"] + 2 * chunk_seconds
        media = study.validation_report.media
        seconds_by_file = padded_seconds.groupby(reviewed["file"]).sum()
        cached_seconds = sum(min(seconds, media[file].duration) for file, seconds in seconds_by_file.items())
        feature_count = cached_seconds / frame_seconds * TYPICAL_FEATURE_DIMS.get(model.features.name, 0)
        require_audio(config, study, split, sample_rate, feature_count)
        arguments = {"call_labels": labels, "frozen": model.frozen is not False}
        return ResolvedModel(labels, {FRAME_LEVEL: None}, arguments, derived_values)

    def build_predictor(
        self, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> Predictor:
        from chimpbench.inference.calls import CallPredictor

        return CallPredictor.from_checkpoint(checkpoint, config, stream)

    def list_test_labels(
        self, config: EvaluationConfig, metadata: Mapping[str, Any], study: Study
    ) -> list[str]:
        return list_test_labels(config, metadata, study, [])

    def can_evaluate(self, config: EvaluationConfig, study: Study, predictions: Predictions) -> bool:
        return select_event_level(config, study, predictions) == FRAME_LEVEL

    def evaluate_predictions(
        self, config: EvaluationConfig, study: ValidatedStudy, predictions: Predictions, files: list[str]
    ) -> EvaluationResult:
        return evaluate_calls(config, study, predictions, files)
