"""Detecting the beats of drumming bouts: a Butterworth low-pass filter, then librosa's onset detection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import librosa
import numpy as np
from pydantic import Field
from scipy.signal import butter, sosfiltfilt

from chimpbench.config.constraints import Channel
from chimpbench.config.schemas import Schema
from chimpbench.media.audio_readers import StreamingAudioReader

SAMPLE_RATE = 8000
WINDOW_SAMPLES = 192
HOP_SAMPLES = 32
MEL_COUNT = 10
LAG_HOPS = 3  # over which an increase in level is measured
AVERAGING_SECONDS = 0.1  # on each side of an onset
CONTEXT_SECONDS = 0.1  # read on each side of the search interval, so that its ends are not onsets
PARAMETER_GRID = {
    "range_db": (10, 15, 20, 25, 30, 40),
    "onset_threshold": (0.05, 0.1, 0.15, 0.2, 0.3, 0.4),
    "min_interval_seconds": (0.03, 0.06, 0.1),
}


@dataclass(frozen=True)
class BoutAudio:
    """Float32 `samples` at `SAMPLE_RATE` from `start_time`, with `CONTEXT_SECONDS` extra at each end."""

    start_time: float
    samples: np.ndarray


class BeatDetector(Schema):
    """The parameters of beat detection. An alias is the key under `beats`, in the config and in `run.json`.

    Attributes:
        cutoff_hz: The cutoff of the low-pass filter, which has order 4 and no delay.
        margin_seconds: How far the search extends on each side of a bout.
        range_db: Levels this far below the bout's maximum are ignored.
        onset_threshold: By how much an onset must exceed its local mean, as a fraction of the strongest.
        min_interval_seconds: The minimum time between beats.
    """

    cutoff_hz: float = Field(default=800, ge=50, le=3900)
    margin_seconds: float = Field(default=0.25, ge=0, le=10, alias="margin")
    range_db: float = Field(default=20, ge=1, le=100)
    onset_threshold: float = Field(default=0.2, ge=0.001, le=1, alias="rise")
    min_interval_seconds: float = Field(default=0.03, ge=0.004, le=10, alias="min_interval")

    def read_bouts(self, path: Path, intervals: np.ndarray, channel: Channel) -> Iterator[BoutAudio]:
        """Yield the audio around each of `intervals` [n, 2], in seconds and sorted by start."""
        reader = StreamingAudioReader(path, SAMPLE_RATE, channel)
        padding_seconds = self.margin_seconds + CONTEXT_SECONDS
        padded_intervals = intervals + np.array([-padding_seconds, padding_seconds])
        for start_sample, stop_sample in np.rint(padded_intervals * SAMPLE_RATE).astype(int).tolist():
            yield BoutAudio(start_sample / SAMPLE_RATE, reader.read(start_sample, stop_sample - start_sample))

    def detect_beats(self, bout: BoutAudio) -> np.ndarray:
        """Return the time of each beat, in seconds from the start of the recording."""
        return self._find_onsets(bout, self._compute_levels(bout))

    def fit_parameters(self, bouts: Sequence[BoutAudio], beat_counts: Sequence[int]) -> "BeatDetector":
        """Return the detector in `PARAMETER_GRID` that best gives `beat_counts`. Ties go to the nearest."""
        levels_by_bout = [self._compute_levels(bout) for bout in bouts]

        def compute_cost(candidate: BeatDetector) -> tuple[int, float]:
            count_error = sum(
                abs(len(candidate._find_onsets(bout, levels)) - beat_count)
                for bout, levels, beat_count in zip(bouts, levels_by_bout, beat_counts, strict=True)
            )
            ratios = (getattr(candidate, name) / getattr(self, name) for name in PARAMETER_GRID)
            return count_error, sum(abs(np.log(ratio)) for ratio in ratios)

        candidates = [
            self.model_copy(update=dict(zip(PARAMETER_GRID, values, strict=True)))
            for values in product(*PARAMETER_GRID.values())
        ]
        return min([self, *candidates], key=compute_cost)

    def _compute_levels(self, bout: BoutAudio) -> np.ndarray:
        """Return the mel spectrogram [mels, hops], in decibels relative to its maximum."""
        low_pass = butter(4, self.cutoff_hz, fs=SAMPLE_RATE, output="sos")
        power = librosa.feature.melspectrogram(
            y=sosfiltfilt(low_pass, np.nan_to_num(bout.samples)),
            sr=SAMPLE_RATE,
            n_fft=2 * WINDOW_SAMPLES,
            win_length=WINDOW_SAMPLES,
            hop_length=HOP_SAMPLES,
            n_mels=MEL_COUNT,
            fmax=min(SAMPLE_RATE / 2, max(600, 1.25 * self.cutoff_hz)),
        )
        return librosa.power_to_db(power, ref=np.max, amin=1e-20, top_db=None)

    def _find_onsets(self, bout: BoutAudio, levels: np.ndarray) -> np.ndarray:
        clipped_levels = np.maximum(levels, -self.range_db)
        envelope = librosa.onset.onset_strength(S=clipped_levels, lag=LAG_HOPS, center=False)
        context_hops = _to_hops(CONTEXT_SECONDS)
        envelope[:context_hops] = 0
        envelope[-context_hops:] = 0
        peak_options: dict[str, Any] = {
            **dict.fromkeys(("pre_max", "post_max", "wait"), _to_hops(self.min_interval_seconds)),
            **dict.fromkeys(("pre_avg", "post_avg"), _to_hops(AVERAGING_SECONDS)),
            "delta": self.onset_threshold,
        }
        hop_indices = librosa.onset.onset_detect(
            onset_envelope=envelope, sr=SAMPLE_RATE, hop_length=HOP_SAMPLES, **peak_options
        )
        return (bout.start_time + hop_indices * HOP_SAMPLES / SAMPLE_RATE).clip(min=0).round(4)


def _to_hops(seconds: float) -> int:
    return max(1, round(seconds * SAMPLE_RATE / HOP_SAMPLES))
