"""Whisper, AST and the wav2vec 2.0 family as audio backbones."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad
from torchaudio.compliance import kaldi
from torchaudio.transforms import MelSpectrogram

from chimpbench.config.constraints import Text, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.backbones import ArchitectureConfig
from chimpbench.networks.pretrained.base import AudioBackbone, Layers, SegmentSeconds
from chimpbench.networks.pretrained.transformers_model import TransformersModel
from chimpbench.networks.wav2vec2 import compute_receptive_field, remove_weight_norm
from chimpbench.runtime.backbone_formats import AST, WAV2VEC2_TYPES, WHISPER

DEFAULT_SAMPLE_RATE = 16000
WAV2VEC2_SEGMENT_SECONDS = 10.0  # its config has no length; utterances of about this long trained it
WHISPER_MAX_HZ = 8000
WHISPER_DYNAMIC_RANGE = 8.0  # in units of 10 dB
KALDI_HOP_SECONDS = 0.01
KALDI_WINDOW_SECONDS = 0.025
AUDIOSET_MEAN = -4.2677393
AUDIOSET_STD = 4.5689974


class AudioTransformer(TransformersModel, AudioBackbone):
    """An audio model from `transformers`. A subclass defines `configure_input`.

    Args:
        backbone: A Hugging Face name, a model's directory, or a weights file beside its config.json.
        layer: The layer whose output is used, or several. 0 is the input of the first, and None the last.
        segment_seconds: The longest input. None is the length that the weights were trained on.
        pretrained: Whether to load the weights.
        architecture_config: From a checkpoint, to rebuild the model offline in place of `backbone`.
    """

    frame_samples: int
    has_length_limit: ClassVar[bool] = True

    @validate_arguments
    def __init__(
        self,
        backbone: Text,
        layer: Layers | None = None,
        segment_seconds: SegmentSeconds | None = None,
        pretrained: bool = True,
        architecture_config: ArchitectureConfig | None = None,
    ) -> None:
        super().__init__()
        self.load_model(backbone, layer, pretrained, architecture_config)
        self.sample_rate = self.preprocessor.get("sampling_rate", DEFAULT_SAMPLE_RATE)
        self.feature_dim = self.net.config.hidden_size * len(self.layers)
        self.configure_input()
        if segment_seconds is not None:
            max_seconds = self.segment_samples / self.sample_rate
            if self.has_length_limit and segment_seconds > max_seconds:
                raise InputError(f"segment={segment_seconds:g}: {backbone} takes up to {max_seconds:g} s.")
            self.segment_samples = round(segment_seconds * self.sample_rate)

    def configure_input(self) -> None:
        """Create the preprocessing layers, and set `segment_samples` and `frame_samples`."""
        raise NotImplementedError


class WhisperBackbone(AudioTransformer):
    """Whisper's encoder. Input under 30 s is not padded, which would cost time and dilute the features."""

    model_types = (WHISPER,)
    layer_count_key = "encoder_layers"

    def configure_input(self) -> None:
        hop_length = self.preprocessor.get("hop_length", 160)
        self.n_fft = self.preprocessor.get("n_fft", 400)
        self.mel = MelSpectrogram(
            self.sample_rate,
            self.n_fft,
            hop_length=hop_length,
            f_max=WHISPER_MAX_HZ,
            n_mels=self.net.config.num_mel_bins,
            norm="slaney",
            mel_scale="slaney",
        )
        self.frame_samples = hop_length * self.net.conv2.stride[0]
        self.segment_samples = self.net.config.max_source_positions * self.frame_samples
        self.net.embed_positions.requires_grad_(False)

    def get_model_class(self, config: Any) -> Any:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        return WhisperEncoder

    def get_loading_options(self) -> dict[str, object]:
        return {"key_mapping": {r"^(?:model\.)?encoder\.": ""}}

    def remove_final_norm(self) -> None:
        self.net.layer_norm = nn.Identity()

    def forward(self, waveforms: Tensor) -> Tensor:
        with torch.autocast(waveforms.device.type, enabled=False):
            log_mel = self.mel(_pad_to_length(waveforms, self.n_fft))[..., :-1].clamp(min=1e-10).log10()
            floor = log_mel.amax(dim=(1, 2), keepdim=True) - WHISPER_DYNAMIC_RANGE
            log_mel = torch.maximum(log_mel, floor) / 4 + 1
        # The encoder's own `forward` accepts only 30 s.
        features = gelu(self.net.conv2(gelu(self.net.conv1(log_mel)))).transpose(1, 2)
        hidden_states = [features + self.net.embed_positions.weight[: features.shape[1]]]
        for layer in self.net.layers:
            hidden_states.append(layer(hidden_states[-1], None))
        hidden_states[-1] = self.net.layer_norm(hidden_states[-1])
        return self.select_layers(hidden_states)


class AstBackbone(AudioTransformer):
    """The Audio Spectrogram Transformer. A frame is the mean of one column of its patches."""

    model_types = (AST,)

    def configure_input(self) -> None:
        config = self.net.config
        hop_samples = round(KALDI_HOP_SECONDS * self.sample_rate)
        self.frame_samples = config.time_stride * hop_samples
        self.segment_samples = config.max_length * hop_samples

    def remove_final_norm(self) -> None:
        self.net.layernorm = nn.Identity()

    def forward(self, waveforms: Tensor) -> Tensor:
        with torch.autocast(waveforms.device.type, enabled=False):
            spectrograms = torch.stack([self._compute_spectrogram(waveform) for waveform in waveforms])
        row_count, column_count = self.net.embeddings.get_shape(self.net.config)
        patches = self.run_layers(spectrograms)[:, -row_count * column_count :]
        return patches.unflatten(1, (row_count, column_count)).mean(dim=1)

    def _compute_spectrogram(self, waveform: Tensor) -> Tensor:
        """Return [max_length, mels], padded and normalized as in pretraining."""
        config = self.net.config
        waveform = _pad_to_length(waveform[None], math.ceil(KALDI_WINDOW_SECONDS * self.sample_rate))
        spectrogram = kaldi.fbank(
            waveform,
            sample_frequency=self.sample_rate,
            window_type="hanning",
            num_mel_bins=config.num_mel_bins,
        )
        spectrogram = pad(spectrogram, (0, 0, 0, config.max_length - len(spectrogram)))
        if not self.preprocessor.get("do_normalize", True):
            return spectrogram
        mean = self.preprocessor.get("mean", AUDIOSET_MEAN)
        return (spectrogram - mean) / (2 * self.preprocessor.get("std", AUDIOSET_STD))


class Wav2Vec2Backbone(AudioTransformer):
    """wav2vec 2.0, HuBERT, WavLM and related models. Input is never padded, which would change the output."""

    model_types = WAV2VEC2_TYPES
    config_overrides: ClassVar[Mapping[str, object]] = {
        "mask_time_prob": 0.0,
        "mask_feature_prob": 0.0,
        "layerdrop": 0.0,
        "add_adapter": False,
    }
    has_length_limit = False

    def configure_input(self) -> None:
        config = self.net.config
        self.frame_samples = math.prod(config.conv_stride)
        self.segment_samples = round(WAV2VEC2_SEGMENT_SECONDS * self.sample_rate)
        # Group norm needs more than one frame.
        self.min_samples = (
            compute_receptive_field(config.conv_kernel, config.conv_stride) + self.frame_samples
        )
        remove_weight_norm(self.net)
        # As in the papers' fine-tuning. Their activations would also take most of the memory.
        self.net.feature_extractor._freeze_parameters()

    def remove_final_norm(self) -> None:
        if getattr(self.net.config, "do_stable_layer_norm", False):
            self.net.encoder.layer_norm = nn.Identity()

    def forward(self, waveforms: Tensor) -> Tensor:
        if self.preprocessor.get("do_normalize", True):
            variance, mean = torch.var_mean(waveforms, dim=1, correction=0, keepdim=True)
            waveforms = (waveforms - mean) / (variance + 1e-7).sqrt()
        return self.run_layers(_pad_to_length(waveforms, self.min_samples))


def _pad_to_length(waveforms: Tensor, min_samples: int) -> Tensor:
    return pad(waveforms, (0, max(0, min_samples - waveforms.shape[1])))
