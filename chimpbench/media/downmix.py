"""Mixing channels to mono without cancelling the signal."""

import numpy as np

# The power of the channels' sum over the sum of their powers: 1 if they are uncorrelated, 0 if they cancel.
# The two thresholds differ so that the choice does not alternate from block to block.
CANCELLING_POWER_RATIO = 0.5
REINFORCING_POWER_RATIO = 1.0
MIN_DECISION_SECONDS = 1.0
SAMPLE_STEP = 7


class Downmixer:
    """Averages the channels of consecutive blocks, or selects one channel while they are in opposite phase.

    Args:
        sample_rate: The sample rate, in Hz.
    """

    def __init__(self, sample_rate: int) -> None:
        self._min_sample_count = MIN_DECISION_SECONDS * sample_rate
        self._channel_count = 0
        self._selected_index: int | None = None

    def mix_block(self, channels: np.ndarray) -> np.ndarray:
        """Convert float32 [samples, channels] to float32 [samples]."""
        sample_count, channel_count = channels.shape
        if channel_count == 1:
            return channels[:, 0]
        if channel_count != self._channel_count:
            self._channel_count = channel_count
            self._selected_index = None
            self._update_selection(channels)
        elif sample_count >= self._min_sample_count:  # a short block's correlation is mostly chance
            self._update_selection(channels)
        if self._selected_index is not None:
            return np.ascontiguousarray(channels[:, self._selected_index])
        return sum(channels.T[1:], channels[:, 0]) / np.float32(channel_count)

    def _update_selection(self, channels: np.ndarray) -> None:
        sampled = np.nan_to_num(channels[::SAMPLE_STEP].T).astype(np.float64, order="C")
        powers = sampled.var(axis=1)
        summed_power = sampled.sum(axis=0).var()
        if summed_power > REINFORCING_POWER_RATIO * powers.sum():
            self._selected_index = None
        elif summed_power < CANCELLING_POWER_RATIO * powers.sum() and self._selected_index is None:
            # The first strong channel and not the strongest, which noise would decide among equals.
            self._selected_index = int(np.argmax(powers >= powers.max() / 2))
