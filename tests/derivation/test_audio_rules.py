"""The rules that turn a band and event durations into settings."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchaudio.transforms import MelScale

from chimpbench.derivation.audio_band import SignalBand
from chimpbench.derivation.audio_events import EventDurations
from chimpbench.derivation.audio_spectrogram import SpectrogramSettings
from chimpbench.derivation.audio_timing import derive_frame_seconds, derive_window_and_stride
from chimpbench.networks import LogMel, SpectrogramFrontEnd
from chimpbench.networks.filterbank import WarpedMelScale
from chimpbench.tasks.audio_settings import LOG_MEL_PARAMETERS

EXPLICIT_VALUES = [
    *({}, {"sample_rate": 1000}, {"sample_rate": 44_100}, {"low_hz": 0.0}, {"low_hz": 20_000.0}),
    *({"high_hz": 500.0}, {"high_hz": 150_000.0}, {"fft": 64}, {"fft": 8192}, {"hop": 1000}, {"mels": 128}),
]


def make_band(centre_hz):
    return SignalBand(centre_hz / 4, centre_hz * 4, centre_hz, 1e-8, "measured")


def derive_timing(band, durations, has_video=False, window=None, stride=None):
    events = SimpleNamespace(durations=durations, has_video=has_video)
    return [value for value, _ in derive_window_and_stride(events, lambda: band, window, stride)]


def get_arguments(settings):
    return {LOG_MEL_PARAMETERS[name]: value for name, value in settings.values.items()}


@given(st.floats(2.5, 11.4), st.none() | st.floats(-7, 7), st.sampled_from(EXPLICIT_VALUES))
def test_settings_are_consistent_with_explicit_values(log_hz, log_seconds, explicit_values):
    band = make_band(float(np.exp(log_hz)))
    durations = None if log_seconds is None else EventDurations(np.exp(log_seconds), np.exp(log_seconds) / 2)
    window, stride = derive_timing(band, durations)
    assert 2 * stride <= window

    points = SpectrogramSettings(band, durations, explicit_values)
    points.derive_for_points(window, stride)
    frames = SpectrogramSettings(band, durations, explicit_values)
    frames.derive_for_frames(*derive_frame_seconds(band, durations, 0.05))
    for settings in (points, frames):
        assert settings.values.items() >= explicit_values.items()
        assert settings.derived_values.keys().isdisjoint(explicit_values)
        assert settings.values["hop"] <= settings.values["fft"]
        if not explicit_values:
            assert settings.values["low_hz"] <= 1.05 * band.low_hz
            assert settings.values["high_hz"] >= 0.9 * band.high_hz
    assert (LogMel(**get_arguments(points)).mel.fb.sum(dim=0) > 0).all()
    front_end = SpectrogramFrontEnd(**get_arguments(frames))
    waveform = torch.zeros(3 * front_end.frame_samples + 2 * front_end.margin)
    assert front_end(waveform).shape == (3, front_end.feature_dim)


@pytest.mark.parametrize("speed", [1 / 8, 1 / 4, 4, 8])
def test_settings_follow_a_change_of_speed(speed):
    def derive_settings(speed):
        band = make_band(500 * speed)
        durations = EventDurations(6 / speed, 5 / speed)
        window, stride = derive_timing(band, durations)
        settings = SpectrogramSettings(band, durations, {})
        settings.derive_for_points(window, stride)
        rate, fft, hop, mels = (settings.values[name] for name in ("sample_rate", "fft", "hop", "mels"))
        return [window * speed, stride * speed, fft / rate * speed, hop / rate * speed, mels]

    assert derive_settings(speed) == pytest.approx(derive_settings(1), rel=0.1)


@pytest.mark.parametrize(
    ("centre_hz", "seconds", "has_video", "expected"),
    [
        (1500, 120, False, [6, 1]),
        (40, 120, True, [3, 0.5]),
        (1000, 0.01, True, [0.375, 0.125]),
        (50_000, 5, False, [0.375, 0.125]),
        (1000, None, False, [3, 0.5]),
    ],
)
def test_window_is_limited_by_the_band_and_by_video(centre_hz, seconds, has_video, expected):
    durations = seconds and EventDurations(seconds, seconds)
    assert derive_timing(make_band(centre_hz), durations, has_video) == expected


def test_explicit_window_or_stride_constrains_the_other():
    arguments = (make_band(1000), EventDurations(3, 2))
    assert derive_timing(*arguments, window=0.3) == [0.3, 0.125]
    assert derive_timing(*arguments, stride=4) == [8, 4]
    assert derive_timing(*arguments, stride=0.1) == [1.2, 0.1]


@pytest.mark.parametrize(
    ("centre_hz", "seconds", "onset_tolerance", "expected"),
    [
        (2000, 0.05, 0.05, 0.02),
        (600, 5, 0.05, 0.02),
        (40_000, 0.003, 0.05, 0.00125),
        (60, 2, 0.05, 0.08),
        (60, 2, 0.5, 0.32),
    ],
)
def test_frames_change_only_for_short_or_low_calls(centre_hz, seconds, onset_tolerance, expected):
    frame = derive_frame_seconds(make_band(centre_hz), EventDurations(seconds, seconds), onset_tolerance)
    assert frame.value == pytest.approx(expected)


def test_quiet_background_lowers_the_log_offset():
    settings = SpectrogramSettings(make_band(1000)._replace(noise_density=1e-14), None, {})
    settings.derive_for_points(3, 0.5)
    assert settings.values["log_offset"] == pytest.approx(1e-5)


def test_corner_of_700_hz_is_the_mel_scale():
    expected = MelScale(64, 16_000, 125, 7500, 513).fb
    torch.testing.assert_close(
        WarpedMelScale(64, 16_000, 1024, 125, 7500, 700).fb, expected, atol=1e-4, rtol=0
    )
