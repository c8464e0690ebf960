"""Audio encoders: the base class, and an image backbone on a log-mel spectrogram."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from chimpbench.config.constraints import (
    Channel,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Text,
    validate_arguments,
)
from chimpbench.media.audio import MAX_SAMPLE_RATE
from chimpbench.networks.backbones import (
    ArchitectureConfig,
    cast_for_backbone,
    convert_to_channels_last,
    fetch_backbone,
    make_offline_arguments,
    rebuild_backbone,
)
from chimpbench.networks.base import Configurable
from chimpbench.networks.encoder import (
    DEFAULT_CHUNK_POINT_COUNT,
    Encoder,
    InputTiming,
    Pooling,
    StrideSeconds,
    WindowSeconds,
)
from chimpbench.networks.filterbank import build_filterbank
from chimpbench.networks.silence import detect_silence
from chimpbench.networks.spectrum import PowerSpectrum
from chimpbench.networks.temporal_geometry import (
    TemporalGeometry,
    measure_backbone_geometry,
    measure_geometry,
)

SampleRate = Annotated[int, Field(ge=1000, le=MAX_SAMPLE_RATE)]
MelCount = Annotated[int, Field(ge=16, le=1024)]
FftSize = Annotated[int, Field(ge=16, le=65536)]
LogOffset = Annotated[float, Field(ge=1e-12)]

GEOMETRY_PROBE_STEPS = 2048
STRIDE_PROBE_STEPS = 256
MAX_CHUNK_STEPS = 6000  # memory follows the spectrogram's steps, whatever time they cover
MIN_SILENCE_SECONDS = 0.5
SILENCE_FRAME_SECONDS = 0.01
# Constants, since statistics of the input would make a score depend on the rest of its chunk.
LOG_MEL_MEAN = -2.0
LOG_MEL_STD = 2.5


class BaseAudioEncoder(Encoder):
    """The base class of audio encoders. A subclass creates its layers and defines `extract_features`.

    That takes waveforms [batch, 1, samples] of any length, with a full scale of 1, and returns
    [batch, feature_dim, steps]. Its output stride and its receptive field are measured.

    Args:
        sample_rate: The rate in Hz to which audio is resampled.
        channel: `mix`, or a channel's number from 1.
        window_seconds: See `Encoder`, also for the remaining parameters.

    Attributes:
        silence_margin_seconds: A point is silent only if this much on each side is. None is half a stride.
    """

    accepts_input_transform = False  # those of audio are for spectrograms
    silence_margin_seconds: float | None = None

    @validate_arguments
    def __init__(
        self,
        sample_rate: SampleRate = 16000,
        channel: Channel = "mix",
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
    ) -> None:
        super().__init__(window_seconds, stride_seconds, pooling, chunk_point_count)
        self.sample_rate = sample_rate
        self.channel = channel
        frame_samples = round(SILENCE_FRAME_SECONDS * sample_rate)
        self.silence_spectrum = PowerSpectrum(frame_samples, frame_samples)

    def measure_timing(self) -> InputTiming:
        window_samples = round(self.window_seconds * self.sample_rate)
        geometry = measure_geometry(self, lambda probe: self.extract_features(probe[:, None]), window_samples)
        # Pooling takes time in proportion to the input steps in a window, so each is made one output step.
        hop = geometry.output_stride
        geometry = replace(geometry, output_stride=1, centre=geometry.centre / hop)
        return self._build_timing(self.sample_rate, hop, geometry)

    def prepare_input(self, inputs: Tensor, valid_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Convert waveforms [batch, samples], NaN where there is no audio, to [batch, 1, samples]."""
        return inputs.nan_to_num(0.0, 0.0, 0.0)[:, None], inputs[:, :: self.timing.hop].isfinite()

    def find_silent_points(self, waveforms: Tensor, points: Tensor) -> Tensor:
        """Return bool [batch, points]: whether the audio around each point (in samples) is silent."""
        frame_samples = self.silence_spectrum.n_fft
        frame_rate = self.sample_rate / frame_samples
        # The longest silence that can be judged from the point's window, which every chunk holds.
        silence_seconds = max(MIN_SILENCE_SECONDS, (self.window_seconds - self.stride_seconds) / 2)
        margin_frames = round((self.silence_margin_seconds or self.stride_seconds / 2) * frame_rate)
        is_silent = detect_silence(
            waveforms, self.silence_spectrum, int(silence_seconds * frame_rate), margin_frames
        )
        # Rounded to a sample first, or float32 error would choose the frame at a boundary.
        frame_indices = (points.round().long() // frame_samples).clamp(0, is_silent.shape[1] - 1)
        return is_silent.gather(1, frame_indices)


class LogMel(Configurable):
    """A log-magnitude mel spectrogram with a Hamming window. Frame i is centred on sample i * `hop_length`.

    Args:
        sample_rate: The rate of the audio, in Hz.
        n_fft: The length of the window, in samples.
        hop_length: The number of samples between frames.
        n_mels: The number of mel bands.
        f_min: The lowest frequency, in Hz.
        f_max: The highest frequency, in Hz.
        log_offset: Added to the magnitudes before the logarithm.
        corner_hz: See `WarpedMelScale`. None is HTK's mel scale.
    """

    @validate_arguments
    def __init__(
        self,
        sample_rate: SampleRate = 16000,
        n_fft: FftSize = 512,
        hop_length: PositiveInt = 160,
        n_mels: MelCount = 64,
        f_min: NonNegativeFloat = 125,
        f_max: NonNegativeFloat = 7500,
        log_offset: LogOffset = 0.001,
        corner_hz: PositiveFloat | None = None,
    ) -> None:
        super().__init__()
        self.sample_rate = sample_rate
        self.hop_length = hop_length
        self.n_mels = n_mels
        self.band_hz = (f_min, f_max)
        self.log_offset = log_offset
        self.spectrum = PowerSpectrum(n_fft, hop_length, center=True, window=torch.hamming_window(n_fft))
        self.mel = build_filterbank(n_mels, sample_rate, n_fft, f_min, f_max, corner_hz)

    def forward(self, waveforms: Tensor) -> Tensor:
        """Convert [batch, samples] to [batch, n_mels, samples // hop_length]. NaN spreads to its frames."""
        with torch.autocast(waveforms.device.type, enabled=False):
            magnitudes = self.spectrum(waveforms)[..., :-1].sqrt()
            return (self.mel(magnitudes) + self.log_offset).log()


class AudioEncoder(BaseAudioEncoder):
    """An image backbone on a spectrogram.

    Args:
        front_end: Computes the spectrogram. By default `LogMel()`.
        backbone: A timm or Hugging Face name, or a weights file.
        architecture: The timm model that a weights file is for.
        pretrained: Whether to load the backbone's weights.
        channel: See `BaseAudioEncoder`, also for the next four parameters.
        architecture_config: From a checkpoint, to rebuild the backbone offline in place of `backbone`.
        silence_margin_seconds: See `BaseAudioEncoder`.
    """

    accepts_input_transform = True

    @validate_arguments
    def __init__(
        self,
        front_end: LogMel | None = None,
        backbone: Text = "resnet18.a1_in1k",
        architecture: Text | None = None,
        pretrained: bool = True,
        channel: Channel = "mix",
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
        architecture_config: ArchitectureConfig | None = None,
        silence_margin_seconds: Annotated[float, Field(gt=0, le=3600)] | None = None,
    ) -> None:
        front_end = front_end or LogMel()
        rate = front_end.sample_rate
        hop = front_end.hop_length
        super().__init__(rate, channel, window_seconds, stride_seconds, pooling, chunk_point_count)
        self.front_end = front_end
        self.silence_margin_seconds = silence_margin_seconds
        self.silence_spectrum = PowerSpectrum(hop, hop)
        self.max_chunk_seconds = MAX_CHUNK_STEPS * hop / rate
        input_size = (front_end.n_mels, self._count_chunk_steps(rate, hop))
        if architecture_config:
            self.trunk = rebuild_backbone(architecture_config["backbone"], 1, input_size)
            self._set_time_stride(architecture_config["unstrided_layers"], 1)
        else:
            self.trunk = fetch_backbone(backbone, architecture, pretrained, 1, input_size)
            architecture_config = self._configure_backbone(input_size[1])
        self.architecture_config = architecture_config
        self.timing = self._build_timing(rate, hop, TemporalGeometry(**architecture_config["geometry"]))
        convert_to_channels_last(self.trunk)

    def get_constructor_arguments(self) -> dict[str, Any]:
        return make_offline_arguments(super().get_constructor_arguments(), self.architecture_config)

    def list_backbones(self) -> list[nn.Module]:
        return [self.trunk]

    def prepare_input(self, inputs: Tensor, valid_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Convert waveforms [batch, samples], NaN where there is no audio, to [batch, 1, mels, steps]."""
        spectrogram = (self.front_end(inputs) - LOG_MEL_MEAN) / LOG_MEL_STD
        return spectrogram.nan_to_num(0.0, 0.0, 0.0)[:, None], spectrogram[:, 0].isfinite()

    def extract_features(self, inputs: Tensor) -> Tensor:
        return self.trunk(cast_for_backbone(inputs, self.trunk)).float().mean(dim=2)

    def compute_reference_output(self) -> Tensor:
        """Return the backbone's output for a fixed random input, to verify Conv-BN folding."""
        has_fixed_size = self.trunk.architecture_config["fixed_size"]
        step_count = self.timing.length // self.timing.hop if has_fixed_size else 64
        generator = torch.Generator().manual_seed(0)
        return self.extract_features(
            torch.randn(1, 1, self.front_end.n_mels, step_count, generator=generator)
        )

    def _run_probe(self, probe: Tensor) -> Tensor:
        return self.extract_features(probe[:, None, None].expand(-1, 1, self.front_end.n_mels, -1))

    def _configure_backbone(self, chunk_step_count: int) -> ArchitectureConfig:
        """Limit a new backbone's output stride and measure it. Return the encoder's `architecture_config`."""
        has_fixed_size = self.trunk.architecture_config["fixed_size"]
        unstrided_layers = [] if has_fixed_size else self._limit_output_stride()
        step_count = chunk_step_count if has_fixed_size else GEOMETRY_PROBE_STEPS
        geometry = measure_backbone_geometry(self.trunk, self._run_probe, step_count, has_fixed_size)
        return {
            "backbone": self.trunk.architecture_config,
            "unstrided_layers": unstrided_layers,
            "geometry": asdict(geometry),
        }

    @torch.no_grad()
    def _limit_output_stride(self) -> list[str]:
        """Remove the time stride of layers that would merge neighbouring points. Return their names."""
        max_stride = self._compute_max_output_stride(self.sample_rate, self.front_end.hop_length)
        probe = torch.zeros(1, STRIDE_PROBE_STEPS)
        names: list[str] = []

        def record_layer(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if STRIDE_PROBE_STEPS / inputs[0].shape[-1] >= max_stride:
                names.append(name)

        self.trunk.eval()
        hooks = [
            layer.register_forward_pre_hook(partial(record_layer, name))
            for name, layer in self.trunk.named_modules()
            if _has_stride_two(layer)
        ]
        self._run_probe(probe)
        for hook in hooks:
            hook.remove()
        self._set_time_stride(names, 1)
        try:
            is_valid = not names or self._run_probe(probe).shape[-1] * max_stride == STRIDE_PROBE_STEPS
        except RuntimeError:  # branches of unequal length
            is_valid = False
        if not is_valid:
            self._set_time_stride(names, 2)
        self.trunk.train()
        return names if is_valid else []

    def _set_time_stride(self, layer_names: Sequence[str], stride: int) -> None:
        for name in layer_names:
            layer: Any = self.trunk.get_submodule(name)
            layer.stride = (2, stride)


def _has_stride_two(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d) and layer.stride in (2, (2, 2))
