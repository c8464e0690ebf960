"""A pretrained audio model as the call detector's front end."""

import math

import torch
from torch import Tensor

from chimpbench.config.constraints import validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.front_ends import FrontEnd
from chimpbench.networks.pretrained.base import AudioBackbone
from chimpbench.networks.wav2vec2 import CONTEXT_FRAMES
from chimpbench.study.frame_labels import FRAME_SAMPLES, SAMPLE_RATE


class BackboneFrontEnd(FrontEnd):
    """Gives each 20 ms frame the features of the backbone's frame that contains its centre."""

    context = CONTEXT_FRAMES

    @validate_arguments
    def __init__(self, backbone: AudioBackbone) -> None:
        super().__init__()
        if backbone.frame_samples is None or backbone.sample_rate != SAMPLE_RATE:
            raise InputError(
                f"model=calls needs frames of {SAMPLE_RATE} Hz audio, which {type(backbone).__name__} does "
                "not give. Use it with model=audio."
            )
        self.backbone = backbone
        self.feature_dim = backbone.feature_dim
        self._frame_samples = backbone.frame_samples

    def freeze_weights(self) -> None:
        self.backbone.freeze_weights()

    def forward(self, waveform: Tensor) -> Tensor:
        frame_count = math.ceil(len(waveform) / self._frame_samples)
        segment_count = math.ceil(frame_count / max(1, self.backbone.segment_samples // self._frame_samples))
        # Equal segments, since a short remainder would have little context.
        segment_frames = math.ceil(frame_count / segment_count)
        segments = waveform[None].split(segment_frames * self._frame_samples, dim=1)
        features = torch.cat([self.backbone.embed_segments(segment)[0] for segment in segments])
        centres = torch.arange(FRAME_SAMPLES // 2, len(waveform), FRAME_SAMPLES, device=waveform.device)
        return features[centres // self._frame_samples].float()
