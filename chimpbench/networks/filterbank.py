"""Mel filterbanks, for speech or for any other band."""

import torch
from torch import Tensor
from torchaudio.transforms import MelScale

from chimpbench.errors import InputError


class WarpedMelScale(torch.nn.Module):
    """Triangular filters that are evenly spaced in log(f + `corner_hz`). HTK's mel scale has 700 Hz.

    The spacing is about constant below `corner_hz`, and proportional to frequency above it. Each side of a
    filter is at least one FFT bin wide, so that no filter is empty.
    """

    fb: Tensor

    def __init__(
        self, n_mels: int, sample_rate: int, n_fft: int, f_min: float, f_max: float, corner_hz: float
    ) -> None:
        super().__init__()
        ratio = (f_max + corner_hz) / (f_min + corner_hz)
        exponents = torch.linspace(0, 1, n_mels + 2, dtype=torch.float64)
        edges = (f_min + corner_hz) * ratio**exponents - corner_hz
        bin_hz = sample_rate / n_fft
        widths = edges.diff().clamp(min=bin_hz)
        offsets = torch.arange(n_fft // 2 + 1)[:, None] * bin_hz - edges[1:-1]
        weights = 1 - torch.maximum(-offsets / widths[:-1], offsets / widths[1:])
        self.register_buffer("fb", weights.clamp(min=0).float())

    def forward(self, spectrogram: Tensor) -> Tensor:
        """Convert [..., bins, frames] to [..., n_mels, frames]."""
        return (spectrogram.transpose(-1, -2) @ self.fb).transpose(-1, -2)


def build_filterbank(
    n_mels: int,
    sample_rate: int,
    n_fft: int,
    f_min: float,
    f_max: float,
    corner_hz: float | None,
    standard_scale: str = "htk",
) -> torch.nn.Module:
    """Return a `WarpedMelScale`, or torchaudio's `standard_scale` if `corner_hz` is None."""
    if not f_min < f_max <= sample_rate / 2:
        raise InputError(
            f"high_hz must be above low_hz, and at most half of sample_rate. They are {f_max:g}, {f_min:g} "
            f"and {sample_rate}."
        )
    if corner_hz is None:
        return MelScale(n_mels, sample_rate, f_min, f_max, n_fft // 2 + 1, mel_scale=standard_scale)
    return WarpedMelScale(n_mels, sample_rate, n_fft, f_min, f_max, corner_hz)
