"""Statistics of audio excerpts in third-octave bands, from infrasound to ultrasound."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from chimpbench.config.constraints import Channel
from chimpbench.console import track_progress
from chimpbench.derivation.audio_events import Excerpt
from chimpbench.errors import MediaError
from chimpbench.media.audio_excerpts import iter_excerpts
from chimpbench.media.cache import Cache
from chimpbench.study.tables import Study

# From 3.9 Hz to 406 kHz.
BAND_EDGES_HZ = 1000 * 2 ** (np.arange(-24, 27) / 3)
# The rows of an excerpt's statistics, both in dB: a band's power relative to full scale, and its peak power
# over its median power in time.
LEVEL = 0
PEAK_RATIO = 1
STATISTICS_SHAPE = (2, len(BAND_EDGES_HZ) - 1)
RECORD_DTYPE = np.dtype(
    [("sample_rate", "<i4"), ("silent_fraction", "<f4"), ("statistics", "<f4", STATISTICS_SHAPE)]
)
RECORD_VERSION = 3  # increment this when a change alters the cached records

MAX_EXCERPT_SAMPLES = 2**20
MIN_BIN_COUNT = 2
TAPER_FRACTION = 0.16
# A band's envelope is averaged over this many independent values, so that stationary noise has a peak ratio
# of at most about 4 dB in every band.
ENVELOPE_SMOOTHING = 16
MIN_ENVELOPE_LENGTH = 4 * ENVELOPE_SMOOTHING
MAX_PEAK_RATIO = 1e4
MIN_POWER = 1e-20
MAX_SILENT_AMPLITUDE = 2e-5  # less than one step of 16 bits
SILENCE_BLOCK_COUNT = 10


def measure_excerpts(
    study: Study, excerpts: Iterable[Excerpt], channel: Channel, cache: Cache
) -> dict[Excerpt, np.void]:
    """Return a `RECORD_DTYPE` for each excerpt. Its statistics are NaN if the recording cannot be decoded."""
    excerpts_by_file = defaultdict(list)
    for excerpt in sorted(set(excerpts)):
        excerpts_by_file[excerpt.file].append(excerpt)
    records_by_excerpt: dict[Excerpt, np.void] = {}
    for file in track_progress(list(excerpts_by_file), "Measuring the training audio"):
        intervals = [(start, end) for _, start, end in excerpts_by_file[file]]
        path = study.path(file)
        key = {"band_statistics": RECORD_VERSION, "channel": channel, "intervals": intervals}
        try:
            with cache.open_entry(path, key, partial(_write_records, path, intervals, channel)) as entry:
                records = np.frombuffer(entry.read(), RECORD_DTYPE)
        except MediaError:  # training reports it
            records = np.array([(0, 0.0, np.nan)] * len(intervals), RECORD_DTYPE)
        records_by_excerpt |= dict(zip(excerpts_by_file[file], records, strict=True))
    return records_by_excerpt


def compute_band_statistics(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return float32 `STATISTICS_SHAPE`. NaN is above the Nyquist frequency, or too low for the duration."""
    from scipy.fft import ifft, next_fast_len, rfft
    from scipy.ndimage import uniform_filter1d

    statistics = np.full(STATISTICS_SHAPE, np.nan, np.float32)
    if len(samples) < MIN_ENVELOPE_LENGTH or not np.isfinite(samples).all():
        return statistics
    positions = np.linspace(0, 1, len(samples), dtype=np.float32)
    ramp = np.minimum(1, np.minimum(positions, 1 - positions) / (TAPER_FRACTION / 2))
    taper = np.sin(np.pi / 2 * ramp) ** 2
    fft_size = next_fast_len(len(samples), real=True)
    spectrum = rfft((samples - samples.mean()) * taper, fft_size)
    density_scale = 2 / (sample_rate * float(np.sum(taper**2)))
    edge_bins = np.ceil(BAND_EDGES_HZ * fft_size / sample_rate).astype(int)
    for band in range(STATISTICS_SHAPE[1]):
        bins = spectrum[edge_bins[band] : min(edge_bins[band + 1], fft_size // 2)]
        if len(bins) < MIN_BIN_COUNT:
            continue
        density = density_scale * float(np.mean(np.abs(bins) ** 2))
        bandwidth_hz = BAND_EDGES_HZ[band + 1] - BAND_EDGES_HZ[band]
        statistics[LEVEL, band] = 10 * np.log10(density * bandwidth_hz + MIN_POWER)
        if len(bins) >= MIN_ENVELOPE_LENGTH:
            envelope = np.abs(ifft(bins, next_fast_len(len(bins)))) ** 2
            envelope = uniform_filter1d(envelope, ENVELOPE_SMOOTHING)[:: ENVELOPE_SMOOTHING // 4]
            peak = float(envelope.max()) + MIN_POWER
            median = max(float(np.median(envelope)) + MIN_POWER, peak / MAX_PEAK_RATIO)
            statistics[PEAK_RATIO, band] = 10 * np.log10(peak / median)
    return statistics


def _compute_silent_fraction(samples: np.ndarray) -> float:
    """Return the fraction that is digital silence, without the ends, which may lie outside the event."""
    blocks = np.array_split(np.abs(samples), SILENCE_BLOCK_COUNT)[1:-1]
    return float(np.mean([len(block) and block.max() < MAX_SILENT_AMPLITUDE for block in blocks]))


def _write_records(
    path: Path, intervals: list[tuple[float, float]], channel: Channel, file: BinaryIO
) -> None:
    for samples, sample_rate in iter_excerpts(path, intervals, channel, MAX_EXCERPT_SAMPLES):
        record = (
            sample_rate,
            _compute_silent_fraction(samples),
            compute_band_statistics(samples, sample_rate),
        )
        file.write(np.array(record, RECORD_DTYPE).tobytes())
