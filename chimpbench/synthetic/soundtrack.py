"""The audio of a recording: the apes, the forest and the weather, through the site's microphone."""

import numpy as np
from numpy.random import Generator
from scipy import signal

from chimpbench.synthetic import audio_synthesis
from chimpbench.synthetic.actions import FrameInterval
from chimpbench.synthetic.rates import FPS, SAMPLE_RATE, SAMPLES_PER_FRAME
from chimpbench.synthetic.scene import Scene

PEAK_AMPLITUDES = {
    "strike": 0.5,
    "beat": 0.55,
    "chewing": 0.035,
    "introduction": 0.12,
    "build_up": 0.16,
    "climax": 0.3,
    "let_down": 0.14,
}
# The ranges overlap, so that loudness does not tell whether the ape is in view.
ONSCREEN_GAIN = (0.55, 1.0)
OFFSCREEN_GAIN = (0.35, 0.8)
RAIN_LEVEL = (0.01, 0.028)
BIRDS_PER_SECOND = 0.3
TWIGS_PER_SECOND = 0.12
DRIPS_PER_SECOND = 6


def mix_soundtrack(rng: Generator, scene: Scene) -> np.ndarray:
    """Return mono float32 samples between -1 and 1, exactly as long as the video."""
    mix = np.zeros(scene.frame_count * SAMPLES_PER_FRAME)
    for ape in scene.apes:
        gain = rng.uniform(*ONSCREEN_GAIN)
        _add_ape_audio(rng, mix, ape.action_sequence.audio_events, ape.individual.pitch_factor, gain)
    _add_ape_audio(rng, mix, scene.offscreen.audio_events, pitch_factor=1, gain=rng.uniform(*OFFSCREEN_GAIN))
    for start in _sample_onsets(rng, mix, BIRDS_PER_SECOND):
        _add_waveform(mix, start, rng.uniform(0.01, 0.06) * audio_synthesis.synthesize_bird(rng))
    for start in _sample_onsets(rng, mix, TWIGS_PER_SECOND):
        _add_waveform(mix, start, rng.uniform(0.04, 0.18) * audio_synthesis.synthesize_twig_snap(rng))
    mix = _apply_reverb(rng, mix, scene.site.reverb_seconds)
    mix += _synthesize_ambience(rng, len(mix), scene.site.insect_hz)
    if scene.rain:
        rain_level = rng.uniform(*RAIN_LEVEL)
        mix += rain_level * audio_synthesis.apply_bandpass(rng.standard_normal(len(mix)), 200, 7000)
        for start in _sample_onsets(rng, mix, DRIPS_PER_SECOND):
            _add_waveform(mix, start, rng.uniform(0.02, 0.12) * audio_synthesis.synthesize_twig_snap(rng))
    filtered = audio_synthesis.apply_bandpass(mix, *scene.site.passband_hz)
    self_noise = scene.site.noise_rms * rng.standard_normal(len(mix))
    return np.tanh(filtered + self_noise).astype(np.float32)


def _add_ape_audio(
    rng: Generator, mix: np.ndarray, events: list[FrameInterval], pitch_factor: float, gain: float
) -> None:
    stone_pitch, tree_pitch = rng.uniform(0.8, 1.25, 2)
    for name, start, end, _ in events:
        match name:
            case "strike":
                waveform = audio_synthesis.synthesize_strike(rng, stone_pitch)
            case "beat":
                waveform = audio_synthesis.synthesize_beat(rng, tree_pitch)
            case "chewing":
                waveform = audio_synthesis.synthesize_chewing(rng, (end - start) / FPS)
            case _:
                waveform = audio_synthesis.synthesize_call(rng, name, (end - start) / FPS, pitch_factor)
        _add_waveform(
            mix, start * SAMPLES_PER_FRAME, PEAK_AMPLITUDES[name] * gain * rng.uniform(0.75, 1) * waveform
        )


def _synthesize_ambience(rng: Generator, sample_count: int, insect_hz: float) -> np.ndarray:
    """Return gusts of wind and a chorus of insects."""
    noise = rng.standard_normal(sample_count)
    seconds = np.arange(sample_count) / SAMPLE_RATE
    knots = np.arange(0, seconds[-1] + 2, 2)
    gusts, chorus = (np.interp(seconds, knots, rng.uniform(0.2, 1, len(knots))) for _ in range(2))
    wind = 0.06 * gusts * audio_synthesis.apply_bandpass(noise, 30, 350)
    insect_noise = audio_synthesis.apply_bandpass(noise, insect_hz - 150, insect_hz + 150)
    return wind + 0.03 * chorus * insect_noise


def _apply_reverb(rng: Generator, dry: np.ndarray, reverb_seconds: float) -> np.ndarray:
    decay = np.exp(-np.arange(0, 5, 1 / (reverb_seconds * SAMPLE_RATE)))
    impulse_response = rng.standard_normal(len(decay)) * decay
    return dry + 0.3 * signal.oaconvolve(dry, impulse_response / np.linalg.norm(impulse_response))[: len(dry)]


def _sample_onsets(rng: Generator, mix: np.ndarray, rate_per_second: float) -> np.ndarray:
    return rng.integers(len(mix), size=rng.poisson(rate_per_second * len(mix) / SAMPLE_RATE))


def _add_waveform(mix: np.ndarray, start: int, waveform: np.ndarray) -> None:
    segment = mix[start : start + len(waveform)]
    segment += waveform[: len(segment)]
