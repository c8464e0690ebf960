"""Mono waveforms of single audio events. Each starts at its first sample and has a peak amplitude of 1."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import signal

from chimpbench.synthetic.rates import SAMPLE_RATE


class Phase(NamedTuple):
    """The synthesis parameters of a pant-hoot phase. A pair holds the start and end values.

    Attributes:
        pitch: In Hz.
        rate: Calls per second.
        brightness: Each harmonic's amplitude as a fraction of the previous one.
        panting: The loudness of the breaths between calls.
    """

    pitch: tuple[float, float]
    rate: tuple[float, float]
    loudness: tuple[float, float]
    brightness: float
    panting: float


PHASES = {
    "introduction": Phase((380, 420), (1.4, 1.6), (0.6, 0.8), 0.25, 0.0),
    "build_up": Phase((230, 400), (3.5, 6.0), (0.5, 1.0), 0.5, 0.35),
    "climax": Phase((950, 1200), (1.8, 2.0), (1.0, 1.0), 0.7, 0.2),
    "let_down": Phase((560, 260), (4.5, 3.0), (1.0, 0.4), 0.35, 0.08),
}


def apply_bandpass(samples: np.ndarray, low_hz: float, high_hz: float) -> np.ndarray:
    """Return `samples` filtered to `low_hz` to `high_hz`. The filter is causal, so no onset moves earlier."""
    return signal.sosfilt(_build_bandpass_filter(low_hz, high_hz), samples)


def synthesize_strike(rng: Generator, pitch: float) -> np.ndarray:
    """Return the click of a stone on a nut. `pitch` is a factor near 1."""
    return _synthesize_impact(
        rng, np.array([950, 1750, 2900]) * pitch, decay_seconds=0.014, noise_band_hz=(1000, 6500)
    )


def synthesize_beat(rng: Generator, pitch: float) -> np.ndarray:
    """Return the low-frequency impact of a hand on a buttress. `pitch` is a factor near 1."""
    return _synthesize_impact(
        rng, np.array([95, 170, 290]) * pitch, decay_seconds=0.04, noise_band_hz=(100, 900)
    )


def synthesize_twig_snap(rng: Generator) -> np.ndarray:
    """Return a snap, which is a distractor for a single strike."""
    return _synthesize_impact(
        rng, rng.uniform(1500, 4500, 2), decay_seconds=0.006, noise_band_hz=(1000, 6500)
    )


def synthesize_chewing(rng: Generator, seconds: float) -> np.ndarray:
    """Return soft noise bursts, about three a second."""
    times = _make_time_axis(seconds)
    envelope = np.sin(np.pi * times / 0.32) ** 8
    return _normalize_peak(apply_bandpass(rng.standard_normal(len(times)), 1200, 3500) * envelope)


def synthesize_bird(rng: Generator) -> np.ndarray:
    """Return a few rising or falling whistles."""
    note_count = rng.integers(2, 7)
    progress = np.linspace(0, note_count, round(note_count * rng.uniform(0.08, 0.2) * SAMPLE_RATE)) % 1
    pitch = rng.uniform(1800, 3800) * (1 + rng.uniform(-0.3, 0.3) * progress)
    return np.sin(2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE) * np.sin(np.pi * progress) ** 4


def synthesize_call(rng: Generator, name: str, seconds: float, pitch_factor: float) -> np.ndarray:
    """Return one phase of a pant-hoot: a whole number of calls, the last of which ends with the phase."""
    phase = PHASES[name]
    voiced_fraction = 0.72
    sample_count = round(seconds * SAMPLE_RATE)
    cycles = np.cumsum(np.linspace(*phase.rate, sample_count)) / SAMPLE_RATE
    progress = cycles * (max(round(cycles[-1]), 1) - 1 + voiced_fraction) / cycles[-1] % 1
    voiced_envelope = np.sin(np.pi * np.minimum(progress / voiced_fraction, 1)).clip(0)
    pitch = (
        np.linspace(*phase.pitch, sample_count)
        * pitch_factor
        * rng.uniform(0.94, 1.06)
        * (0.88 + 0.16 * voiced_envelope)
    )
    jitter = 0.3 * apply_bandpass(rng.standard_normal(sample_count), 5, 40)
    angle = 2 * np.pi * np.cumsum(pitch * (1 + jitter)) / SAMPLE_RATE
    harmonics = [k for k in range(1, 7) if k * pitch.max() < SAMPLE_RATE / 2]
    tone = sum(phase.brightness ** (k - 1) * np.sin(k * angle) for k in harmonics)
    breath_envelope = np.sin(np.pi * np.maximum(progress - voiced_fraction, 0) / (1 - voiced_fraction))
    breath = (
        2 * phase.panting * breath_envelope * apply_bandpass(rng.standard_normal(sample_count), 400, 1800)
    )
    return _normalize_peak(
        (tone * np.sqrt(voiced_envelope) + breath) * np.linspace(*phase.loudness, sample_count)
    )


def _synthesize_impact(
    rng: Generator, mode_frequencies: np.ndarray, decay_seconds: float, noise_band_hz: tuple[float, float]
) -> np.ndarray:
    times = _make_time_axis(7 * decay_seconds)
    ringing = np.sin(
        2 * np.pi * np.outer(times, mode_frequencies * rng.uniform(0.96, 1.04, len(mode_frequencies)))
    ).mean(axis=1)
    impact = _normalize_peak(apply_bandpass(rng.standard_normal(len(times)), *noise_band_hz)) * np.exp(
        -2 * times / decay_seconds
    )
    return _normalize_peak((ringing + impact) * np.exp(-times / decay_seconds))


@cache
def _build_bandpass_filter(low_hz: float, high_hz: float) -> np.ndarray:
    return signal.butter(2, (low_hz, high_hz), "bandpass", fs=SAMPLE_RATE, output="sos")


def _make_time_axis(seconds: float) -> np.ndarray:
    return np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE


def _normalize_peak(samples: np.ndarray) -> np.ndarray:
    return samples / np.abs(samples).max()
