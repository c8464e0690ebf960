"""The rules for a behaviour model's window and stride, and for the frames of the call detector."""

import math
from collections.abc import Callable, Sequence

from chimpbench.config.derived_values import DerivedValue
from chimpbench.derivation.audio_band import SignalBand
from chimpbench.derivation.audio_events import EventDurations, TrainingEvents
from chimpbench.study.frame_labels import FRAME_SECONDS

# Steps of about two, so that the folds of a study mostly agree.
WINDOWS_SECONDS = (0.05, 0.1, 0.2, 0.375, 0.75, 1.5, 3.0, 6.0, 12.0, 24.0, 48.0, 96.0, 192.0)
STRIDES_SECONDS = (0.01, 0.025, 0.05, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
FRAMES_SECONDS = tuple(FRAME_SECONDS * 2**exponent for exponent in range(-5, 6))
DEFAULT_WINDOW_SECONDS = 3.0
# Video needs several frames in a stride, and movements are as fast in a long bout as in a short one.
VIDEO_WINDOW_RANGE_SECONDS = (0.375, DEFAULT_WINDOW_SECONDS)
# A long bout of high sounds is still made of short ones. So the limit on the window is higher only for low
# sounds, and lower for high ones; both are in periods of the band's centre.
MAX_WINDOW_SECONDS = 6.0
LONG_WINDOW_PERIODS = 3000
MAX_WINDOW_PERIODS = 16_000
STRIDES_PER_WINDOW = 6
STRIDES_PER_WINDOW_RANGE = (2, 12)
SHORT_WINDOW_STRIDE_SECONDS = 0.125  # a shorter stride costs much more, so short windows get only three
SPECTRUM_PERIODS = 24  # of the band's centre, in the window of one FFT
MIN_LOW_SPECTRUM_SECONDS = 4 * FRAME_SECONDS
MIN_SILENT_FRACTION = 0.02


def derive_window_and_stride(
    events: TrainingEvents,
    measure_band: Callable[[], SignalBand],
    window_seconds: float | None,
    stride_seconds: float | None,
    chunk_seconds: float | None = None,
) -> tuple[DerivedValue, DerivedValue]:
    """Return the window and the stride, in seconds. Those that are given are kept, and constrain the other.

    They depend on no encoder, so that the models of one sweep are scored on the same points.
    """
    durations = events.durations
    reason = _describe_durations(durations)
    if window_seconds is None:
        target_seconds = durations.typical if durations else DEFAULT_WINDOW_SECONDS
        if events.has_video:
            min_seconds, max_seconds = VIDEO_WINDOW_RANGE_SECONDS
            limit_reason = ", and the study has video"
        else:
            centre_hz = measure_band().centre_hz
            min_seconds = 0.0
            max_seconds = min(MAX_WINDOW_SECONDS, MAX_WINDOW_PERIODS / centre_hz)
            max_seconds = max(max_seconds, LONG_WINDOW_PERIODS / centre_hz)
            limit_reason = f", and sounds around {centre_hz:,.0f} Hz need no longer window"
        window_seconds = select_nearest(WINDOWS_SECONDS, min(max(target_seconds, min_seconds), max_seconds))
        if window_seconds != select_nearest(WINDOWS_SECONDS, target_seconds):
            reason += limit_reason
        if stride_seconds is not None:
            min_count, max_count = STRIDES_PER_WINDOW_RANGE
            window_seconds = min(max(window_seconds, min_count * stride_seconds), max_count * stride_seconds)
        window_seconds = round(max(WINDOWS_SECONDS[0], min(window_seconds, chunk_seconds or math.inf)), 6)
    if stride_seconds is None:
        stride_seconds = _select_stride(window_seconds, durations, events.has_video)
    return DerivedValue(window_seconds, reason), DerivedValue(stride_seconds, reason)


def derive_frame_seconds(
    band: SignalBand, durations: EventDurations | None, onset_tolerance_seconds: float
) -> DerivedValue:
    """Return the call detector's frame length: 20 ms, unless the calls are shorter, or long and low."""
    max_seconds = FRAME_SECONDS
    if durations:
        spectrum_seconds = SPECTRUM_PERIODS / band.centre_hz
        if spectrum_seconds >= MIN_LOW_SPECTRUM_SECONDS:
            # An onset is rounded by up to half a frame.
            limit_seconds = min(spectrum_seconds, durations.short / 4, 2 * onset_tolerance_seconds)
            max_seconds = max(FRAME_SECONDS, limit_seconds)
        max_seconds = min(max_seconds, durations.short / 2)
    return DerivedValue(select_at_most(FRAMES_SECONDS, max_seconds), _describe_durations(durations))


def derive_silence_margin(
    band: SignalBand, durations: EventDurations | None, window_seconds: float
) -> DerivedValue:
    """Return a margin in seconds if the events include silence, as zero-padded clips do; otherwise None."""
    if durations is None or band.silent_fraction < MIN_SILENT_FRACTION:
        return DerivedValue(None)
    return DerivedValue(window_seconds, f"{band.silent_fraction:.0%} of the events' audio is digital silence")


def select_nearest(values: Sequence[float], target: float) -> float:
    """Return the one of the positive `values` whose ratio to `target` is nearest to 1."""
    return min(values, key=lambda value: abs(math.log(value / target)))


def select_at_most(values: Sequence[float], limit: float) -> float:
    """Return the largest of the sorted `values` that is at most `limit`, or else the smallest."""
    return max((value for value in values if value <= limit * (1 + 1e-6)), default=values[0])


def _select_stride(window_seconds: float, durations: EventDurations | None, has_video: bool) -> float:
    seconds = max(window_seconds / STRIDES_PER_WINDOW, min(window_seconds / 3, SHORT_WINDOW_STRIDE_SECONDS))
    stride_seconds = select_nearest(STRIDES_SECONDS, seconds)
    if durations:  # most events of the shortest class must contain a point
        min_seconds = max(
            window_seconds / STRIDES_PER_WINDOW_RANGE[1], SHORT_WINDOW_STRIDE_SECONDS * has_video
        )
        stride_seconds = min(
            stride_seconds, select_at_most(STRIDES_SECONDS, max(durations.short, min_seconds))
        )
    return stride_seconds


def _describe_durations(durations: EventDurations | None) -> str:
    if durations is None:
        return "the events have no duration"
    return f"a typical event lasts {durations.typical:.3g} s and a short one {durations.short:.3g} s"
