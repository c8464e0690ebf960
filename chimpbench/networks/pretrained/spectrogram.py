"""An image backbone on a spectrogram, behind the contract of pretrained audio models."""

from torch import Tensor
from torch.nn.functional import pad

from chimpbench.config.constraints import validate_arguments
from chimpbench.networks.audio import AudioEncoder
from chimpbench.networks.pretrained.base import AudioBackbone


class SpectrogramBackbone(AudioBackbone):
    """The front end and the backbone of `encoder`, in segments as long as its training chunks."""

    @validate_arguments
    def __init__(self, encoder: AudioEncoder) -> None:
        super().__init__()
        timing = encoder.timing
        self.encoder = encoder
        self.sample_rate = encoder.sample_rate
        self.feature_dim = timing.geometry.feature_dim
        self.segment_samples = timing.length
        self.frame_samples = timing.cell

    def forward(self, waveforms: Tensor) -> Tensor:
        segments = pad(waveforms, (0, self.segment_samples - waveforms.shape[1]), value=float("nan"))
        spectrograms, _ = self.encoder.prepare_input(segments)
        return self.encoder.extract_features(spectrograms).transpose(1, 2)
