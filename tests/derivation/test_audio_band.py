"""The band that is measured from a study's training audio."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, sosfilt

from chimpbench.derivation import audio_levels
from chimpbench.derivation.audio_band import measure_signal_band
from chimpbench.derivation.audio_events import TrainingEvents
from chimpbench.derivation.audio_levels import BAND_EDGES_HZ, LEVEL, PEAK_RATIO, compute_band_statistics
from chimpbench.media.audio import stream_audio
from chimpbench.media.audio_excerpts import iter_excerpts
from chimpbench.media.cache import Cache
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from tests.helpers.audio import generate_tone, write_audio


def generate_call(seconds, hz, rate, level=0.05):
    tone = generate_tone(seconds, hz, rate, level)
    return tone * np.hanning(len(tone))


@pytest.fixture
def measure_band(tmp_path):
    """Measure a study of (samples, rate, events) recordings. An event is (start, end, label, extra cells)."""

    def measure(recordings, extra_columns=(), reviewed=None):
        rows = []
        for index, (samples, rate, events) in enumerate(recordings):
            write_audio(tmp_path / "study" / f"{index}.wav", samples, rate)
            rows += [(f"{index}.wav", *event) for event in events]
        files = [f"{index}.wav" for index in range(len(recordings))]
        events = pd.DataFrame(rows, columns=["file", "start", "end", "label", *extra_columns])
        Study(tmp_path / "study", pd.DataFrame({"file": files}), events, reviewed=reviewed).save()
        study = ValidatedStudy(tmp_path / "study")
        training_events = TrainingEvents(study, tuple(files), tuple(study.study.classes))
        return measure_signal_band(training_events, "mix", Cache(tmp_path / "cache"))

    return measure


def generate_recording(seed, rate, calls, call_seconds, noise_rms=0.01):
    """Return white noise with a call in every third `call_seconds`, for each (label, Hz) of `calls`."""
    call_length = round(call_seconds * rate)
    samples = np.random.default_rng(seed).normal(0, noise_rms, 3 * call_length * len(calls))
    events = []
    for index, (label, hz) in enumerate(calls):
        start = (3 * index + 1) * call_length
        samples[start : start + call_length] += generate_call(call_seconds, hz, rate)
        events.append((start / rate, start / rate + call_seconds, label))
    return samples, rate, events


@pytest.mark.parametrize(
    ("hz", "rate", "call_seconds"), [(18, 8000, 3), (900, 44_100, 0.3), (70_000, 384_000, 0.005)]
)
def test_band_surrounds_calls_in_broadband_noise(measure_band, hz, rate, call_seconds):
    band = measure_band([generate_recording(seed, rate, [("a", hz)] * 4, call_seconds) for seed in range(3)])
    assert hz / 4 < band.low_hz <= hz / 2
    assert 2 * hz <= band.high_hz < 4 * hz
    assert band.centre_hz == pytest.approx(hz, rel=0.3)
    assert band.noise_density == pytest.approx(0.01**2 / (rate / 2), rel=0.6)


def test_engine_noise_that_differs_between_recordings_is_ignored(measure_band):
    recordings = []
    for seed in range(4):
        samples, rate, events = generate_recording(seed, 8000, [("rumble", 30)] * (1 + 2 * seed), 2)
        engine = generate_tone(len(samples) / rate, 1500, rate, level=0.1 * seed)
        recordings.append((samples + engine, rate, events))
    assert measure_band(recordings).high_hz < 120


@pytest.mark.parametrize(("rare_label", "rare_count"), [("rare", 1), ("common", 4)])
def test_rare_calls_in_another_band_are_covered(measure_band, rare_label, rare_count):
    calls = [("common", 200)] * 36 + [(rare_label, 3000)] * rare_count
    band = measure_band([generate_recording(0, 16_000, calls, 0.2, noise_rms=0.003)])
    assert band.low_hz <= 100
    assert band.high_hz >= 6000


def test_class_that_stands_out_nowhere_keeps_all_frequencies(measure_band):
    band = measure_band([generate_recording(0, 22_050, [("loud", 200), ("inaudible", 0)] * 6, 0.3)])
    assert band.high_hz == 22_050 / 2
    assert band.centre_hz == pytest.approx(200, rel=0.3)
    assert "inaudible" in band.reason


def test_broadband_clicks_are_not_taken_for_low_sounds(measure_band):
    samples, rate, events = generate_recording(0, 16_000, [("click", 0)] * 4, 1.0)
    for start, end, _ in events:
        samples[round(start * rate) : round(end * rate)] *= 10
    assert measure_band([(samples, rate, events)]).centre_hz > 500


def test_clips_without_background_are_located(measure_band):
    recordings = []
    for seed, hz in enumerate([40, 90] * 4):
        noise = np.random.default_rng(seed).normal(0, 0.01, 3 * 8000)
        recordings.append((noise + generate_call(3, hz, 8000), 8000, [(0, 3, str(hz))]))
    band = measure_band(recordings)
    assert 10 < band.low_hz <= 20
    assert 180 <= band.high_hz < 400


def test_point_events_are_located(measure_band):
    samples, rate, events = generate_recording(0, 96_000, [("a", 20_000)] * 5, 0.8)
    points = [((start + end) / 2, (start + end) / 2, label) for start, end, label in events]
    assert measure_band([(samples, rate, points)]).centre_hz == pytest.approx(20_000, rel=0.3)


def test_recordings_with_a_lower_rate_do_not_hide_high_calls(measure_band):
    high = generate_recording(0, 96_000, [("bat", 30_000)] * 5, 0.05)
    low = [generate_recording(seed, 8000, [("frog", 800)] * 5, 0.2) for seed in (1, 2, 3)]
    band = measure_band([high, *low])
    assert band.low_hz <= 400
    assert band.high_hz == 48_000


def test_band_ends_at_a_low_pass_filter(measure_band):
    samples, rate, events = generate_recording(0, 48_000, [("a", 3000)] * 5, 0.3, noise_rms=0.1)
    filtered = sosfilt(butter(30, 3500, fs=rate, output="sos"), samples)
    assert 3500 <= measure_band([(filtered, rate, events)]).high_hz <= 5100


def test_annotated_frequencies_are_covered_unless_they_span_everything(measure_band):
    samples, rate, events = generate_recording(0, 16_000, [("boxed", 0), ("unboxed", 300)] * 4, 0.3)
    bounds = {"boxed": ("15,0", 60), "unboxed": (0, 8000)}
    events = [(*event, *bounds[event[2]]) for event in events]
    band = measure_band([(samples, rate, events)], ["low_hz", "high_hz"])
    assert band.low_hz == 7.5
    assert 600 <= band.high_hz < 1200


def test_unreviewed_audio_is_not_background(measure_band):
    samples, rate, events = generate_recording(0, 8000, [("a", 500)] * 4, 0.5)
    reviewed = pd.DataFrame(
        [("0.wav", start, end) for start, end, _ in events], columns=["file", "start", "end"]
    )
    assert "background" not in measure_band([(samples, rate, events)], reviewed=reviewed).reason


def test_second_measurement_decodes_nothing(measure_band, monkeypatch, tmp_path):
    expected = measure_band([generate_recording(0, 8000, [("a", 500)] * 4, 0.5)])
    monkeypatch.delattr(audio_levels, "iter_excerpts")
    events = TrainingEvents(ValidatedStudy(tmp_path / "study"), ("0.wav",), ("a",))
    assert measure_signal_band(events, "mix", Cache(tmp_path / "cache")) == expected


def test_band_statistics_of_a_tone_in_noise():
    noise = np.random.default_rng(0).normal(0, 0.01, 32_000)
    statistics = compute_band_statistics(noise + generate_tone(2, 1100, level=0.5), 16_000)
    tone_band, noise_band, absent_band = np.searchsorted(BAND_EDGES_HZ, [1100, 5500, 9000]) - 1
    assert statistics[LEVEL, tone_band] == pytest.approx(10 * np.log10(0.5**2 / 2), abs=0.1)
    assert statistics[PEAK_RATIO, noise_band] < 5
    assert np.isnan(statistics[:, absent_band]).all()


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a", ".opus"])
def test_excerpts_are_aligned_with_the_decoded_stream(tmp_path, suffix):
    rate = 48_000
    times = np.arange(4 * rate) / rate
    path = write_audio(tmp_path / f"chirp{suffix}", 0.5 * np.sin(2 * np.pi * 200 * times**2), rate)
    expected = np.concatenate(list(stream_audio(path, rate)))
    excerpts = list(iter_excerpts(path, [(2.5, 3.0), (0.0, 2.0), (9.0, 9.5)], "mix", rate))
    np.testing.assert_allclose(excerpts[0][0], expected[120_000:144_000], atol=0.05)
    np.testing.assert_allclose(excerpts[1][0], expected[24_000:72_000], atol=0.05)
    assert len(excerpts[2][0]) == 0
