"""Detecting audio that holds no signal: digital silence, or a recorder's faint white noise.

A network's output is arbitrary on such input, which its training data seldom has. A level threshold alone
would also reject quiet real recordings, so a window is silent only if no part of its spectrogram exceeds the
noise level by more than chance allows.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from chimpbench.networks.spectrum import PowerSpectrum

# RMS amplitudes, where full scale is 1. Louder white noise may be a sound of interest, such as rain.
MAX_NOISE_RMS = 0.007
# That of 16-bit rounding. Below it, quantised noise is sparse impulses and not Gaussian.
MIN_NOISE_RMS = 1e-5
# (frames, frequency bins) over which power is averaged: for tones, for short calls and for clicks.
TILE_SHAPES = ((64, 1), (16, 4), (8, 8), (2, 32))
# Standard deviations. White noise exceeds it in fewer than one tile in 10**10.
MAX_Z_SCORE = 6.5


def detect_silence(audio: Tensor, spectrum: PowerSpectrum, window_frames: int, margin_frames: int) -> Tensor:
    """Return bool [batch, frames]: whether a frame and its neighbours each lie in some silent window.

    A frame's result depends on the audio within `window_frames + margin_frames` of it.

    Args:
        audio: Float32 [batch, samples], NaN where there is no audio.
        spectrum: With rectangular frames that do not overlap, the first of which starts at sample 0.
        window_frames: The length of the shortest silence, which is rounded up to an odd number.
        margin_frames: The number of neighbours on each side.
    """
    radius = window_frames // 2
    with torch.autocast(audio.device.type, enabled=False):
        # Without the DC bin, and scaled so that white noise gives its variance.
        power = spectrum(audio).transpose(1, 2)[..., 1:-1] / spectrum.n_fft
        is_in_silent_window = _dilate_mask(_find_silent_windows(power, radius), radius)
    is_signal = power[..., 0].isfinite() & ~is_in_silent_window
    return ~_dilate_mask(is_signal, margin_frames)


def _find_silent_windows(power: Tensor, radius: int) -> Tensor:
    """Return bool [batch, frames]: whether the window of `radius` frames on each side is silent."""
    window_frames = 2 * radius + 1
    bin_count = int(power.shape[2])
    is_present = power[..., 0].isfinite()
    power = pad(power.masked_fill(~is_present[..., None], 0.0), (0, 0, radius, radius))
    present_count = _reduce_sliding(pad(is_present.float(), (radius, radius)), window_frames, 1, torch.add)
    # Only the lowest bins give the level, since codecs and low sample rates empty the highest ones.
    level_bins = max(1, bin_count // 4)
    level = _reduce_sliding(power[..., :level_bins].mean(dim=2), window_frames, 1, torch.add)
    level = (level / present_count.clamp(min=1)).clamp(min=MIN_NOISE_RMS**2)
    is_silent = is_present & (level < MAX_NOISE_RMS**2)
    if not (torch.compiler.is_compiling() or torch.jit.is_tracing()) and not is_silent.any():
        return is_silent
    for tile_frames, tile_bins in TILE_SHAPES:
        tile_frames = min(tile_frames, window_frames)
        tile_bins = min(tile_bins, bin_count)
        tile_size = tile_frames * tile_bins
        sums = _reduce_sliding(_reduce_sliding(power, tile_bins, 2, torch.add), tile_frames, 1, torch.add)
        peak = _reduce_sliding(
            sums.amax(dim=2) / tile_size, window_frames - tile_frames + 1, 1, torch.maximum
        )
        is_silent = is_silent & (peak < level * _compute_max_ratio(tile_size, window_frames * level_bins))
    return is_silent


def _reduce_sliding(
    values: Tensor, width: int, dim: int, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Combine every `width` consecutive values along `dim`, in log(`width`) passes; pooling takes `width`."""
    if width == 1:
        return values
    count = values.shape[dim] - width + 1
    halves = _reduce_sliding(values, width // 2, dim, combine)
    combined = combine(halves.narrow(dim, 0, count), halves.narrow(dim, width // 2, count))
    return combine(combined, values.narrow(dim, width - 1, count)) if width % 2 else combined


def _dilate_mask(mask: Tensor, radius: int) -> Tensor:
    """Return bool [batch, frames]: whether `mask` is set within `radius` frames."""
    return _reduce_sliding(pad(mask.float(), (radius, radius)), 2 * radius + 1, 1, torch.maximum) > 0


def _compute_max_ratio(tile_size: int, level_size: int) -> float:
    """Return a tile's power over the level at `MAX_Z_SCORE`, by the Wilson-Hilferty approximation.

    The sizes are the numbers of spectrogram values that are averaged.
    """
    spread = math.sqrt(1 / tile_size + 1 / level_size)
    return (1 + MAX_Z_SCORE * spread / 3) ** 3
