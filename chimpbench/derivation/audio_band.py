"""Finding the frequencies at which a study's events can be told from everything else.

A band that omits signal costs far more than one that is too wide, so every rule errs towards width.
"""

import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chimpbench.config.constraints import Channel
from chimpbench.derivation.audio_events import TrainingEvents
from chimpbench.derivation.audio_levels import (
    BAND_EDGES_HZ,
    LEVEL,
    PEAK_RATIO,
    RECORD_DTYPE,
    STATISTICS_SHAPE,
    measure_excerpts,
)
from chimpbench.errors import format_values
from chimpbench.media.cache import Cache

BAND_CENTRES_HZ = np.sqrt(BAND_EDGES_HZ[:-1] * BAND_EDGES_HZ[1:])
MARGIN_FACTOR = 2.0  # an octave at each end, for harmonics and for other individuals
# A band this far below an excerpt's loudest holds only leakage, as above a recorder's low-pass filter.
DYNAMIC_RANGE_DB = 60.0
# A mean excess over the reference counts if it reaches all of these.
MIN_EXCESS_DB = 1.0
MIN_EXCESS_FRACTION = 0.2  # of the class's largest
MIN_T_STATISTIC = 3.5
MAX_EXCESS_DB = 30.0
# A prior on the spread of the excess, worth this many events, so that a class of one or two can be tested.
PRIOR_STD_DB = 2.0
PRIOR_EVENT_COUNT = 2
# A minority of a class's events counts if this many exceed the reference by this much.
MIN_MINORITY_COUNT = 3
MINORITY_EXCESS_DB = 10.0
STATIONARY_PEAK_RATIO_DB = 6.0
MIN_AUDIBLE_HZ = 20.0
# A class's upper decile over its middle. Most octaves of a broadband click are low, yet it is no low sound.
MAX_UPPER_RATIO = 6.0


class SignalBand(NamedTuple):
    """The frequencies that a spectrogram must cover, in Hz, including a margin.

    Attributes:
        centre_hz: The lower quartile of the middles of the classes' evidence.
        noise_density: The median power spectral density in the band, in full scale squared per Hz.
        reason: What was measured.
        silent_fraction: The fraction of the events' audio that is digital silence.
    """

    low_hz: float
    high_hz: float
    centre_hz: float
    noise_density: float
    reason: str
    silent_fraction: float = 0.0


class ClassBand(NamedTuple):
    """The frequencies of one class in Hz, without a margin, and the `source` of that evidence."""

    low_hz: float
    high_hz: float
    centre_hz: float
    source: str


DEFAULT_BAND = SignalBand(125.0, 7500.0, 1000.0, 1.0, "no training event has audio that can be measured")


@lru_cache(maxsize=4)
def measure_signal_band(events: TrainingEvents, channel: Channel, cache: Cache) -> SignalBand:
    """Return the band of `events`, from a sample of their audio and from their annotated frequencies."""
    labels, records, backgrounds = _measure_sample(events, channel, cache)
    statistics = records["statistics"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN|Mean of empty", RuntimeWarning)
        is_occupied = {label: _find_occupied_bands(statistics[labels == label]) for label in set(labels)}
        occupied_bands = np.flatnonzero(np.any([*is_occupied.values()], axis=0))
        if not occupied_bands.size:
            return DEFAULT_BAND
        ceiling_hz = min(int(records["sample_rate"].max()) / 2, float(BAND_EDGES_HZ[occupied_bands[-1] + 1]))
        annotated_bands = events.get_annotated_bands(ceiling_hz)
        bands_by_label = {}
        for label in sorted(is_occupied):
            rows = labels == label
            bands_by_label[events.labels[label]] = _locate_class(
                statistics[rows],
                backgrounds[rows],
                statistics[~rows],
                is_occupied[label],
                annotated_bands.get(label),
            )
        reference = backgrounds if np.isfinite(backgrounds).any() else statistics
        densities = 10 ** (np.nanmedian(reference[:, LEVEL], axis=0) / 10) / np.diff(BAND_EDGES_HZ)
        band = _merge_bands(bands_by_label, ceiling_hz, densities)
    return band._replace(silent_fraction=float(records["silent_fraction"].mean()))


def _measure_sample(
    events: TrainingEvents, channel: Channel, cache: Cache
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sampled events' classes, their `RECORD_DTYPE`, and the statistics of their backgrounds.

    A background is from the event's recording where possible, since recorders, sites and hours differ. It is
    NaN if the training split has none.
    """
    sample = list(events.sample_events())
    unpaired_seconds = [event.end - event.start for _, event, background in sample if background is None]
    pool = events.sample_background(float(np.median(unpaired_seconds))) if unpaired_seconds else []
    excerpts = [excerpt for _, *pair in sample for excerpt in pair if excerpt is not None]
    records = measure_excerpts(events.study.study, [*excerpts, *pool], channel, cache)
    pooled = _compute_median(np.array([records[excerpt]["statistics"] for excerpt in pool]))
    backgrounds = [pooled if excerpt is None else records[excerpt]["statistics"] for *_, excerpt in sample]
    labels = np.array([label for label, *_ in sample], int)
    event_records = np.array([records[event] for _, event, _ in sample], RECORD_DTYPE)
    return labels, event_records, np.reshape(backgrounds, (-1, *STATISTICS_SHAPE))


def _compute_median(statistics: np.ndarray) -> np.ndarray:
    """Return the median of [excerpts, *STATISTICS_SHAPE] without NaN; NaN where no excerpt has a value."""
    if not len(statistics):
        return np.full(STATISTICS_SHAPE, np.nan)
    return np.ma.median(np.ma.masked_invalid(statistics), axis=0).filled(np.nan)


def _find_occupied_bands(statistics: np.ndarray) -> np.ndarray:
    """Return bool [bands]: whether at least a tenth of the excerpts have more than leakage in each."""
    levels = statistics[:, LEVEL]
    return (levels > np.nanmax(levels, axis=1, keepdims=True) - DYNAMIC_RANGE_DB).mean(axis=0) >= 0.1


def _locate_class(
    statistics: np.ndarray,
    backgrounds: np.ndarray,
    other_classes: np.ndarray,
    is_occupied: np.ndarray,
    annotated_band: tuple[float, float] | None,
) -> list[ClassBand]:
    """Return a band for each kind of evidence, best first. The arrays are [events, *STATISTICS_SHAPE]."""
    has_background = np.isfinite(backgrounds).any()
    if has_background:
        bands = _summarize_evidence(
            _test_excess(statistics - backgrounds, is_occupied), "exceed the background"
        )
    else:
        excess = statistics - _compute_median(other_classes)
        bands = _summarize_evidence(_test_excess(excess, is_occupied), "exceed the other classes")
    if annotated_band:
        low_hz, high_hz = annotated_band
        centre_hz = np.sqrt(max(low_hz, high_hz / 32) * high_hz)
        bands.append(ClassBand(low_hz, high_hz, float(centre_hz), "are annotated"))
    elif not (bands and has_background):
        modulation = np.nanmedian(statistics[:, PEAK_RATIO], axis=0) - STATIONARY_PEAK_RATIO_DB
        bands += _summarize_evidence(np.where(is_occupied & (modulation > 0), modulation, 0), "fluctuate")
    return bands


def _test_excess(excess: np.ndarray, is_occupied: np.ndarray) -> np.ndarray:
    """Return [bands]: the mean of `excess` [events, *STATISTICS_SHAPE] in dB, or 0 where it may be chance."""
    excess = excess.clip(-MAX_EXCESS_DB, MAX_EXCESS_DB)
    counts = np.isfinite(excess).sum(axis=0)
    means = np.nan_to_num(np.nanmean(excess, axis=0)) * is_occupied
    squares = np.nansum((excess - means) ** 2, axis=0) + PRIOR_EVENT_COUNT * PRIOR_STD_DB**2
    t_statistics = means * np.sqrt(counts * (counts - 1 + PRIOR_EVENT_COUNT) / squares)
    is_significant = (t_statistics >= MIN_T_STATISTIC) & (means >= MIN_EXCESS_DB)
    is_significant &= means >= MIN_EXCESS_FRACTION * (means * is_significant).max()
    # One label may cover call types in different bands, which the mean would hide.
    above_counts = (excess[:, LEVEL] > MINORITY_EXCESS_DB).sum(axis=0)
    below_counts = (excess[:, LEVEL] < -MINORITY_EXCESS_DB / 2).sum(axis=0)
    has_minority = is_occupied & (above_counts >= MIN_MINORITY_COUNT + 3 * below_counts)
    return np.maximum((means * is_significant).max(axis=0), has_minority * MIN_EXCESS_DB)


def _summarize_evidence(weights: np.ndarray, source: str) -> list[ClassBand]:
    """Return the extent and the middle of the positive `weights` [bands], if there are any."""
    bands = np.flatnonzero(weights)
    if not bands.size:
        return []
    cumulative_weights = np.cumsum(weights**2)
    median_hz, upper_hz = BAND_CENTRES_HZ[
        np.searchsorted(cumulative_weights / cumulative_weights[-1], [0.5, 0.9])
    ]
    low_hz, high_hz = BAND_EDGES_HZ[[bands[0], bands[-1] + 1]].tolist()
    return [ClassBand(low_hz, high_hz, float(max(median_hz, upper_hz / MAX_UPPER_RATIO)), source)]


def _merge_bands(
    bands_by_label: dict[str, list[ClassBand]], ceiling_hz: float, densities: np.ndarray
) -> SignalBand:
    """Return the union of the bands. If a class has none, it might be at any frequency up to `ceiling_hz`."""
    bands = [band for class_bands in bands_by_label.values() for band in class_bands]
    unlocated_labels = [label for label, class_bands in bands_by_label.items() if not class_bands]
    clauses = []
    for source in dict.fromkeys(band.source for band in bands):
        low_hz = min(band.low_hz for band in bands if band.source == source)
        high_hz = min(ceiling_hz, max(band.high_hz for band in bands if band.source == source))
        clauses.append(f"{source} at {low_hz:,.0f} to {high_hz:,.0f} Hz")
    reasons = [f"events {' and '.join(clauses)}"] if bands else []
    lows = [band.low_hz / MARGIN_FACTOR for band in bands]
    highs = [band.high_hz * MARGIN_FACTOR for band in bands]
    if unlocated_labels:
        reasons.append(f"no band stands out for {format_values(unlocated_labels)}")
        lows.append(MIN_AUDIBLE_HZ / MARGIN_FACTOR)
        highs.append(ceiling_hz)
    if max(highs) >= ceiling_hz:
        reasons.append(f"the recordings have nothing above {ceiling_hz:,.0f} Hz")
    high_hz = min(max(highs), ceiling_hz)
    low_hz = min(*lows, high_hz / MARGIN_FACTOR**2)
    centres = [class_bands[0].centre_hz for class_bands in bands_by_label.values() if class_bands]
    centre_hz = float(np.exp(np.quantile(np.log(centres or [np.sqrt(low_hz * high_hz)]), 0.25)))
    density = np.nanmedian(densities[(low_hz <= BAND_CENTRES_HZ) & (high_hz >= BAND_CENTRES_HZ)])
    return SignalBand(low_hz, high_hz, centre_hz, float(np.nan_to_num(density, nan=1.0)), "; ".join(reasons))
