"""The short-time power spectrum, as a layer that an ONNX export can replace."""

import torch
from torch import Tensor, nn


class PowerSpectrum(nn.Module):
    """Converts waveforms [batch, samples] to squared magnitudes [batch, n_fft // 2 + 1, frames].

    Args:
        n_fft: The length of a frame, in samples.
        hop_length: The number of samples between frames.
        center: Whether frame i is centred on sample i * `hop_length`, by reflection, or starts there.
        window: [n_fft]; by default rectangular.
    """

    window: Tensor | None

    def __init__(
        self, n_fft: int, hop_length: int, center: bool = False, window: Tensor | None = None
    ) -> None:
        super().__init__()
        self.n_fft = n_fft
        self.hop_length = hop_length
        self.center = center
        self.register_buffer("window", window)

    def forward(self, waveforms: Tensor) -> Tensor:
        window = waveforms.new_ones(self.n_fft) if self.window is None else self.window
        spectrum = torch.stft(
            waveforms, self.n_fft, self.hop_length, window=window, center=self.center, return_complex=True
        )
        # Several times as fast on a CPU as the absolute value of complex numbers.
        squares = torch.view_as_real(spectrum).square()
        return squares[..., 0] + squares[..., 1]
