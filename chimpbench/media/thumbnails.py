"""Spectrogram and timeline thumbnails for manual inspection."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFont

WIDTH = 384
SPECTROGRAM_HEIGHT = 96
TIMELINE_HEIGHT = 30
FFT_SIZE = 256
DYNAMIC_RANGE_DECIBELS = 60


def draw_spectrogram(samples: np.ndarray, width: int = WIDTH) -> Image.Image:
    """Return the spectrogram of float [samples], NaN in gaps, from 0 Hz (bottom) to the Nyquist frequency."""
    windows = sliding_window_view(np.pad(np.nan_to_num(samples), FFT_SIZE // 2), FFT_SIZE)
    frames = windows[:: max(1, min(FFT_SIZE // 2, len(samples) // width))] * np.hanning(FFT_SIZE)
    decibels = 10 * np.log10(np.abs(np.fft.rfft(frames)).T[::-1] ** 2 + 1e-12)
    intensity = 1 + (decibels - max(decibels.max(), -DYNAMIC_RANGE_DECIBELS)) / DYNAMIC_RANGE_DECIBELS
    colours = colormaps["magma"](intensity.clip(0, 1), bytes=True)[..., :3]
    return Image.fromarray(colours).resize((width, SPECTROGRAM_HEIGHT), Image.Resampling.BOX)


def draw_timeline(title: str, intervals: Sequence[tuple[float, float, int, str]]) -> Image.Image:
    """Return a timeline of (start, end, colour index, name) `intervals`, timed in fractions of its width."""
    image = Image.new("RGB", (WIDTH, TIMELINE_HEIGHT), "white")
    font = ImageFont.load_default(11)
    draw = ImageDraw.Draw(image)
    draw.text((1, 0), title, "dimgrey", font)
    for start, end, colour_index, name in intervals:
        left = max(0, round(start * WIDTH))
        right = min(WIDTH, round(end * WIDTH))
        colour = to_hex(colormaps["Set3"](colour_index % 12))
        draw.rectangle(
            (left, TIMELINE_HEIGHT // 2, max(left, right - 1), TIMELINE_HEIGHT - 1), colour, "grey"
        )
        character_count = max(
            (length for length in range(len(name) + 1) if font.getlength(name[:length]) <= right - left - 2),
            default=0,
        )
        draw.text(
            ((left + right) / 2, TIMELINE_HEIGHT * 0.75), name[:character_count], "black", font, anchor="mm"
        )
    return image


def stack_images(images: list[Image.Image]) -> Image.Image:
    """Return `images` stacked vertically, each scaled to the largest width, or to `WIDTH` if that is more."""
    width = max(WIDTH, *(image.width for image in images))
    scaled = [image.resize((width, round(image.height * width / image.width))) for image in images]
    return Image.fromarray(np.vstack([np.asarray(image) for image in scaled]))
