"""The config keys of the audio models that are derived from the training split."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.constraints import Channel
from chimpbench.config.derived_values import DerivedValue
from chimpbench.config.keys import list_references, select_value
from chimpbench.config.schemas import Schema, TrainConfig
from chimpbench.derivation.audio_band import SignalBand, measure_signal_band
from chimpbench.derivation.audio_events import TrainingEvents
from chimpbench.derivation.audio_spectrogram import SpectrogramSettings
from chimpbench.derivation.audio_timing import (
    derive_frame_seconds,
    derive_silence_margin,
    derive_window_and_stride,
)
from chimpbench.media.audio import MAX_SAMPLE_RATE
from chimpbench.media.cache import Cache
from chimpbench.study.splits import Split
from chimpbench.study.validated_study import ValidatedStudy

# By key name, the parameter of `LogMel`.
LOG_MEL_PARAMETERS = {
    "sample_rate": "sample_rate",
    "fft": "n_fft",
    "hop": "hop_length",
    "mels": "n_mels",
    "low_hz": "f_min",
    "high_hz": "f_max",
    "corner_hz": "corner_hz",
    "log_offset": "log_offset",
}
# These take the rate of their weights.
PRETRAINED_AUDIO_TARGETS = (
    "chimpbench.networks.pretrained.load_audio_backbone",
    "chimpbench.networks.StoredEmbeddings",
)
FROZEN_SPECTROGRAM_TARGET = "chimpbench.networks.SpectrogramBackbone"
HOPS_PER_SEGMENT = 1024


class SpectrogramConfig(Schema):
    """The keys of `model.audio` or `model.features` that are derived if they are null."""

    sample_rate: Annotated[int, Field(ge=1000, le=MAX_SAMPLE_RATE)] | None = None
    fft: Annotated[int, Field(ge=16, le=65536)] | None = None
    hop: Annotated[int, Field(ge=1)] | None = None
    mels: Annotated[int, Field(ge=16, le=1024)] | None = None
    low_hz: Annotated[float, Field(ge=0)] | None = None
    high_hz: Annotated[float, Field(ge=1)] | None = None
    corner_hz: Annotated[float, Field(gt=0)] | None = None
    log_offset: Annotated[float, Field(ge=1e-12)] | None = None


class AudioSettings:
    """Derives the null keys of one run. The training audio is measured only if one of them needs it.

    Args:
        config: The run's config.
        study: Its study.
        split: Only its training recordings are used.
        labels: The classes.
        channel: The channel that the model takes.
    """

    def __init__(
        self, config: TrainConfig, study: ValidatedStudy, split: Split, labels: list[str], channel: Channel
    ) -> None:
        self._config = config
        self._values = config.composed.flat_values
        self._events = TrainingEvents(study, tuple(sorted(split.list_files("train"))), tuple(labels))
        self._channel = channel

    def derive_points(
        self, window_seconds: float | None, stride_seconds: float | None, chunk_seconds: float | None
    ) -> dict[str, DerivedValue]:
        """Return `model.window` and `model.stride`. With an `init` run, they are that run's."""
        if window_seconds is None or stride_seconds is None:
            for key, network in self._init_networks.items():
                if network.keys() >= {"window_seconds", "stride_seconds"}:
                    reason = f"as in the run that {key} names"
                    window = DerivedValue(window_seconds or network["window_seconds"], reason)
                    stride = DerivedValue(stride_seconds or network["stride_seconds"], reason)
                    return {"model.window": window, "model.stride": stride}
        window, stride = derive_window_and_stride(
            self._events, self._measure_band, window_seconds, stride_seconds, chunk_seconds
        )
        return {"model.window": window, "model.stride": stride}

    def derive_encoder(self, window_seconds: float, stride_seconds: float) -> dict[str, DerivedValue]:
        """Return the null keys of `model.audio` that the encoder's config interpolates."""
        backbone_target = self._values.get("model.audio_encoder.backbone._target_")
        templates = self._config.composed.flat_templates
        references = {name for key in templates for name in list_references(key, templates[key])}
        names = [name for name in self._list_null_names("model.audio") if f"model.audio.{name}" in references]
        if names == ["corner_hz"]:  # a spectrogram that is given in full is on the mel scale
            names = []
        if backbone_target in PRETRAINED_AUDIO_TARGETS:
            return {}
        derived_values: dict[str, DerivedValue] = {}
        if names and "model.audio.init" in self._init_networks:
            encoder = select_value(self._init_networks["model.audio.init"], "encoders.audio") or {}
            front_end = encoder.get("front_end") or select_value(encoder, "backbone.encoder.front_end") or {}
            reason = "as in the run that model.audio.init names"
            if front_end.keys() >= set(LOG_MEL_PARAMETERS.values()) - {"corner_hz"}:
                derived_values = {
                    name: DerivedValue(front_end.get(LOG_MEL_PARAMETERS[name]), reason) for name in names
                }
        if names and not derived_values:
            settings = self._create_settings("model.audio")
            settings.derive_for_points(window_seconds, stride_seconds)
            derived_values = {name: value for name, value in settings.derived_values.items() if name in names}
            if "model.audio.silence_margin" in references:
                margin = derive_silence_margin(settings.band, settings.durations, window_seconds)
                derived_values["silence_margin"] = margin
        derived_values = _add_node("model.audio", derived_values)
        if backbone_target == FROZEN_SPECTROGRAM_TARGET:
            values = self._values | {key: derived.value for key, derived in derived_values.items()}
            seconds = HOPS_PER_SEGMENT * values["model.audio.hop"] / values["model.audio.sample_rate"]
            derived_values["model.audio.segment"] = DerivedValue(seconds)
        return derived_values

    def derive_call_features(self) -> dict[str, DerivedValue]:
        """Return the null keys of `model/features=log_mel`. With `settings=fixed` they stay null."""
        # A config of format 1 has no sample_rate.
        is_fixed = (
            self._values.get("options.fixed_settings") or "model.features.sample_rate" not in self._values
        )
        if is_fixed or not self._list_null_names("model.features"):
            return {}
        settings = self._create_settings("model.features")
        frame = derive_frame_seconds(
            self._measure_band(), self._events.durations, self._config.onset_tolerance
        )
        settings.derive_for_frames(*frame)
        return _add_node("model.features", settings.derived_values)

    def _measure_band(self) -> SignalBand:
        cache = Cache.from_config(self._config.cache.directory, self._config.cache.max_gb)
        return measure_signal_band(self._events, self._channel, cache)

    def _create_settings(self, node: str) -> SpectrogramSettings:
        explicit_values = self._config.composed.parse(SpectrogramConfig, node).model_dump()
        return SpectrogramSettings(self._measure_band(), self._events.durations, explicit_values)

    def _list_null_names(self, node: str) -> list[str]:
        keys = {name: f"{node}.{name}" for name in SpectrogramConfig.model_fields}
        return [name for name, key in keys.items() if key in self._values and self._values[key] is None]

    @cached_property
    def _init_networks(self) -> dict[str, dict[str, Any]]:
        """By `init` key, the constructor arguments of that run's network."""
        networks = {}
        for modality in ("audio", "visual"):
            key = f"model.{modality}.init"
            if self._values.get(key) and select_value(
                self._config.composed.values, f"model.network.encoders.{modality}"
            ):
                from chimpbench.checkpoints.io import RECORD_KEY, read_checkpoint

                networks[key] = read_checkpoint(find_checkpoint(self._values[key]))[RECORD_KEY].get(
                    "network", {}
                )
        return networks


def _add_node(node: str, derived_values: Mapping[str, DerivedValue]) -> dict[str, DerivedValue]:
    return {f"{node}.{name}": value for name, value in derived_values.items() if value.value is not None}
