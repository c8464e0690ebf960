"""Random augmentations of waveforms, spectrograms and frame features, on the batch's device."""

import torch
from torch import Tensor, nn

from chimpbench.config.constraints import NonNegativeFloat, NonNegativeInt, Probability, validate_arguments

MASKS_PER_AXIS = 2


class RandomGain(nn.Module):
    """Scales each waveform of [batch, samples] by up to `max_gain_db` either way."""

    @validate_arguments
    def __init__(self, max_gain_db: NonNegativeFloat = 10) -> None:
        super().__init__()
        self.max_gain_db = max_gain_db

    def forward(self, waveforms: Tensor) -> Tensor:
        gains_db = waveforms.new_empty(len(waveforms), 1).uniform_(-1, 1) * self.max_gain_db
        return waveforms * 10 ** (gains_db / 20)


class RandomMelShift(nn.Module):
    """Shifts each spectrogram of [batch, 1, mels, steps] by up to `max_shift` bands either way."""

    @validate_arguments
    def __init__(self, max_shift: NonNegativeInt = 2) -> None:
        super().__init__()
        self.max_shift = max_shift

    def forward(self, spectrograms: Tensor) -> Tensor:
        batch_size, _, mel_count, _ = spectrograms.shape
        device = spectrograms.device
        shifts = torch.randint(-self.max_shift, self.max_shift + 1, (batch_size, 1), device=device)
        rows = (torch.arange(mel_count, device=device) + shifts).clamp(0, mel_count - 1)
        return spectrograms.gather(2, rows[:, None, :, None].expand_as(spectrograms))


class SpecAugment(nn.Module):
    """Sets two frequency bands and two time intervals of each of [batch, 1, mels, steps] to zero.

    Args:
        max_frequency_fraction: The widest band, as a fraction of the mels.
        max_time_fraction: The longest interval, as a fraction of the steps.
    """

    @validate_arguments
    def __init__(
        self, max_frequency_fraction: Probability = 0.2, max_time_fraction: Probability = 0.1
    ) -> None:
        super().__init__()
        self.max_frequency_fraction = max_frequency_fraction
        self.max_time_fraction = max_time_fraction

    def forward(self, spectrograms: Tensor) -> Tensor:
        mel_mask = _sample_keep_mask(spectrograms, 2, self.max_frequency_fraction)
        step_mask = _sample_keep_mask(spectrograms, 3, self.max_time_fraction)
        return spectrograms * mel_mask[:, None, :, None] * step_mask[:, None, None, :]


class FeatureMasking(nn.Module):
    """`SpecAugment` for the call detector's standardized features, [batch, frames, features]."""

    @validate_arguments
    def __init__(
        self, max_feature_fraction: Probability = 0.2, max_time_fraction: Probability = 0.02
    ) -> None:
        super().__init__()
        self.spec_augment = SpecAugment(max_feature_fraction, max_time_fraction)

    def forward(self, features: Tensor) -> Tensor:
        return self.spec_augment(features.transpose(1, 2)[:, None])[:, 0].transpose(1, 2)


def _sample_keep_mask(batch: Tensor, dim: int, max_fraction: float) -> Tensor:
    """Return bool [batch, length of `dim`]: False in `MASKS_PER_AXIS` random intervals."""
    length = batch.shape[dim]
    centres, widths = torch.rand(2, len(batch), MASKS_PER_AXIS, 1, device=batch.device)
    distances = (torch.arange(length, device=batch.device) - centres * length).abs()
    return (distances >= widths * (max_fraction * length) / 2).all(dim=1)
