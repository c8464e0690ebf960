"""The rules for a spectrogram's band, sample rate, FFT size, hop and filterbank."""

import math
from collections.abc import Mapping
from typing import Any

from chimpbench.config.derived_values import DerivedValue
from chimpbench.derivation.audio_band import SignalBand
from chimpbench.derivation.audio_events import EventDurations
from chimpbench.derivation.audio_timing import SPECTRUM_PERIODS, select_at_most, select_nearest

# Each gives an even number of samples to the call detector's frames.
SAMPLE_RATES = tuple(
    1000 * khz for khz in (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
)
FFT_SIZES = tuple(sorted(factor * 2**exponent for factor in (2, 3) for exponent in range(4, 15)))
PASSBAND_FRACTION = 15 / 32  # of the sample rate; the resampler attenuates and aliases above it
MIN_BAND_RATIO = 4
CORNER_FRACTION = 0.7  # of the band's centre, as the mel scale's 700 Hz is of speech's
# The natural logarithm of the ratio of the band's ends, each plus the corner frequency, that 32 bands cover.
WIDTH_PER_32_BANDS = 1.4
MIN_HOP_SAMPLES = 8
MIN_HOP_FRACTION = 5 / 16  # of the FFT size
HOPS_PER_WINDOW = 192
HOPS_PER_EVENT = 256
HOPS_PER_STRIDE_RANGE = (8, 32)
MAX_FFT_STRETCH = 4  # for long events, whose spectrogram then has fewer steps
FFTS_PER_SHORT_EVENT = 4
FFT_FRAMES_RANGE = (1.25, 4)  # the call detector's FFT size, in frames
LOG_OFFSET_RANGE = (1e-6, 1e-3)
LOG_OFFSET_FRACTION = 0.25  # of the background's magnitude
WINDOW_POWER = 0.4  # the mean square of a Hamming or Hann window


class SpectrogramSettings:
    """Derives a spectrogram's keys one by one, each from the final values of those before it.

    Args:
        band: The band of the training events.
        durations: Their durations.
        explicit_values: By key name, the user's values, which are kept. None or absent is derived.

    Attributes:
        values: The final value of each key so far.
        derived_values: Those that were derived.
    """

    def __init__(
        self, band: SignalBand, durations: EventDurations | None, explicit_values: Mapping[str, Any]
    ) -> None:
        self.band = band
        self.durations = durations
        self.values = {name: value for name, value in explicit_values.items() if value is not None}
        self.derived_values: dict[str, DerivedValue] = {}
        self._derive_band()

    def derive_for_points(self, window_seconds: float, stride_seconds: float) -> None:
        """Derive the remaining keys for a behaviour model with this window and stride."""
        rate = self.values["sample_rate"]
        max_fft = min(self._get_max_fft(), window_seconds / 2 * rate)
        min_fft = self.values.get("fft") or self._select_fft(self._get_spectrum_samples(), max_fft)
        max_fft = self.values.get("fft") or min(max_fft, MAX_FFT_STRETCH * min_fft)
        # The cost of a second of audio is inversely proportional to the hop.
        min_count, max_count = HOPS_PER_STRIDE_RANGE
        event_seconds = self.durations.typical if self.durations else math.inf
        hop = rate * min(
            window_seconds / HOPS_PER_WINDOW, event_seconds / HOPS_PER_EVENT, stride_seconds / max_count
        )
        hop = min(max(hop, MIN_HOP_FRACTION * min_fft), max_fft / 2, stride_seconds / min_count * rate)
        reason = f"to resolve sounds around {self._centre_hz:,.0f} Hz in a window of {window_seconds:g} s"
        hop = self._set_default("hop", max(MIN_HOP_SAMPLES, math.floor(hop + 1e-6)), reason)
        self._set_default("fft", max(min_fft, self._select_fft(2 * hop, math.inf)), reason)
        self._derive_filterbank(reason)

    def derive_for_frames(self, frame_seconds: float, frame_reason: str) -> None:
        """Derive the remaining keys for a call detector whose frames should last `frame_seconds`."""
        min_frames, max_frames = FFT_FRAMES_RANGE
        hop = min(frame_seconds * self.values["sample_rate"], self.values.get("fft", math.inf))
        hop = self._set_default("hop", max(MIN_HOP_SAMPLES, 2 * math.floor(hop / 2 + 1e-6)), frame_reason)
        fft = self._select_fft(self._get_spectrum_samples(), min(self._get_max_fft(), max_frames * hop))
        frame_milliseconds = 1000 * hop / self.values["sample_rate"]
        reason = (
            f"to resolve sounds around {self._centre_hz:,.0f} Hz in frames of {frame_milliseconds:.3g} ms"
        )
        self._set_default("fft", max(fft, 2 * math.ceil(min_frames * hop / 2)), reason)
        self._derive_filterbank(reason)

    @property
    def _centre_hz(self) -> float:
        """The band's centre, moved into any band that the user has set."""
        return min(max(self.band.centre_hz, self.values["low_hz"]), self.values["high_hz"] / 2)

    def _set_default(self, name: str, value: float, reason: str) -> Any:
        if name not in self.values:
            self.values[name] = value
            self.derived_values[name] = DerivedValue(value, reason)
        return self.values[name]

    def _derive_band(self) -> None:
        reason = self.band.reason
        high_hz = max(self.band.high_hz, MIN_BAND_RATIO * self.values.get("low_hz", 0))
        nyquist_hz = self.values.get("high_hz", high_hz)
        rate = next((rate for rate in SAMPLE_RATES if rate / 2 >= nyquist_hz * (1 - 1e-9)), SAMPLE_RATES[-1])
        rate = self._set_default("sample_rate", rate, reason)
        high_hz = self.values.get("high_hz") or min(_round_hz(high_hz), PASSBAND_FRACTION * rate)
        self._set_default("low_hz", _round_hz(min(self.band.low_hz, high_hz / MIN_BAND_RATIO)), reason)
        self._set_default("high_hz", high_hz, reason)

    def _derive_filterbank(self, reason: str) -> None:
        rate, fft, low_hz, high_hz = (
            self.values[name] for name in ("sample_rate", "fft", "low_hz", "high_hz")
        )
        corner_hz = self._set_default("corner_hz", _round_hz(CORNER_FRACTION * self._centre_hz), reason)
        width = math.log((high_hz + corner_hz) / (low_hz + corner_hz))
        band_count = 32 * min(4, max(2, round(width / WIDTH_PER_32_BANDS)))
        bin_count = (high_hz - low_hz) * fft / rate
        self._set_default("mels", min(band_count, 32 * max(1, round(bin_count / 32))), reason)

        magnitude = math.sqrt(self.band.noise_density * rate / 2 * WINDOW_POWER * fft)
        min_offset, max_offset = LOG_OFFSET_RANGE
        offset = 10.0 ** math.floor(math.log10(max(min_offset, LOG_OFFSET_FRACTION * magnitude)))
        offset_reason = "to stay below a quiet background" if offset < max_offset else ""
        self._set_default("log_offset", min(offset, max_offset), offset_reason)

    def _get_spectrum_samples(self) -> float:
        return SPECTRUM_PERIODS / self._centre_hz * self.values["sample_rate"]

    def _get_max_fft(self) -> float:
        if self.durations is None:
            return math.inf
        return self.durations.short / FFTS_PER_SHORT_EVENT * self.values["sample_rate"]

    @staticmethod
    def _select_fft(sample_count: float, max_sample_count: float) -> int:
        return int(min(select_nearest(FFT_SIZES, sample_count), select_at_most(FFT_SIZES, max_sample_count)))


def _round_hz(hz: float) -> float:
    """Round to two significant digits."""
    return float(f"{hz:.2g}")
