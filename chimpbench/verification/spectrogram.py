"""The spectrogram of a clip, in one frequency band."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

WIDTH = 1200
HEIGHT = 384
TARGET_BIN_COUNT = 256
MIN_WINDOW_COUNT = 60  # in a clip; with fewer, time is not resolved
MAX_FFT_SIZE = 2**15
DYNAMIC_RANGE_DECIBELS = 60
NOISE_PERCENTILE = 30


def draw_band_spectrogram(samples: np.ndarray, sample_rate: int, band_hz: tuple[float, float]) -> Image.Image:
    """Return a greyscale image of float [samples], dark where loud, on a linear frequency axis."""
    low_hz, high_hz = band_hz
    fft_size = min(TARGET_BIN_COUNT * sample_rate / (high_hz - low_hz), len(samples) / MIN_WINDOW_COUNT)
    fft_size = int(np.clip(2 ** np.round(np.log2(max(fft_size, 1))), 64, MAX_FFT_SIZE))
    windows = sliding_window_view(np.pad(samples, fft_size // 2), fft_size)
    # Enough columns that no click falls between two windows.
    column_count = max(WIDTH, 2 * len(samples) // fft_size)
    centres = ((np.arange(column_count) + 0.5) * len(samples) / column_count).astype(int)
    spectra = np.fft.rfft(windows[centres] * np.hanning(fft_size).astype(np.float32))
    # Pixel i of the source covers bins i - 0.5 to i + 0.5.
    bottom, top = (min(hz * fft_size / sample_rate + 0.5, spectra.shape[1]) for hz in band_hz)
    power = Image.fromarray(np.square(np.abs(spectra.T), dtype=np.float32))
    power = power.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR, box=(0, bottom, column_count, top))
    decibels = 10 * np.log10(np.asarray(power)[::-1] + 1e-12)
    floor = max(np.percentile(decibels, NOISE_PERCENTILE), decibels.max() - DYNAMIC_RANGE_DECIBELS)
    darkness = (decibels - floor) / max(decibels.max() - floor, DYNAMIC_RANGE_DECIBELS / 3)
    return Image.fromarray((255 * (1 - darkness.clip(0, 1))).astype(np.uint8))
