"""Mixing background audio into a training example, in the data loader."""

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from chimpbench.config.constraints import Probability, validate_arguments

# Returns that many samples of background audio.
NoiseSampler = Callable[[int, np.random.Generator], np.ndarray]
# The signature of `AddBackgroundNoise.__call__`.
NoiseTransform = Callable[[np.ndarray, bool, NoiseSampler, np.random.Generator], np.ndarray]
DecibelRange = Annotated[Sequence[Annotated[float, Field(ge=-60)]], Field(min_length=2, max_length=2)]


class AddBackgroundNoise:
    """Adds audio from training intervals that were reviewed and contain no event.

    Args:
        probability: The probability that an example gets noise.
        snr_db: The minimum and maximum of the signal-to-noise ratio, which is drawn uniformly.
        positives_only: Add noise only to examples that contain a behaviour.
    """

    @validate_arguments
    def __init__(
        self, probability: Probability = 0.5, snr_db: DecibelRange = (5, 25), positives_only: bool = False
    ) -> None:
        self.probability = probability
        self.min_snr_db, self.max_snr_db = snr_db
        self.positives_only = positives_only

    def __call__(
        self, waveform: np.ndarray, is_positive: bool, sample_noise: NoiseSampler, rng: np.random.Generator
    ) -> np.ndarray:
        """Return float32 `waveform` [samples], with or without noise. Missing samples stay NaN."""
        if rng.random() >= self.probability or (self.positives_only and not is_positive):
            return waveform
        noise = sample_noise(len(waveform), rng)
        valid_samples = waveform[~np.isnan(waveform)]
        if not len(valid_samples) or not noise.std():
            return waveform
        snr_db = rng.uniform(self.min_snr_db, self.max_snr_db)
        gain = valid_samples.std() / noise.std() * 10 ** (-snr_db / 20)
        return waveform + np.float32(gain) * noise
