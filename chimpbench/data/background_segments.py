"""The audio of training recordings in which no behaviour occurs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from chimpbench.data.chunk_reader import ChunkReader, split_consecutive
from chimpbench.media.audio_readers import AudioReader
from chimpbench.study.labels import NEGATIVE, Labels
from chimpbench.study.tracks import list_points_between

EVENT_MARGIN_SECONDS = 0.5  # an event's audio may last longer than its annotation
MIN_SEGMENT_SECONDS = 1.0


class AudioSegment(NamedTuple):
    """A range of samples of one recording."""

    reader: AudioReader
    start_sample: int
    sample_count: int


class BackgroundSegments:
    """Audio segments that were reviewed for every class and contain no event."""

    def __init__(self, segments: Sequence[AudioSegment]) -> None:
        self.segments = segments
        cumulative_counts = np.cumsum([segment.sample_count for segment in segments])
        self._cumulative_fractions = cumulative_counts / cumulative_counts[-1]

    @classmethod
    def from_recordings(cls, readers: Mapping[str, ChunkReader], labels: Labels) -> Self | None:
        """Return the background of the recordings in `readers`, or None if they have none."""
        segments = []
        for file, chunk_reader in readers.items():
            reader = chunk_reader.audio_reader
            if reader is None:
                continue
            stride = chunk_reader.inputs.stride
            points = np.array(list_points_between(0, reader.count_samples() / reader.rate, stride))
            margin_seconds = max(EVENT_MARGIN_SECONDS, stride)
            targets = labels.get_subject_labels(file).get_targets(points * stride, stride, margin_seconds)
            for run in split_consecutive(points[(targets == NEGATIVE).all(axis=1)]):
                seconds = (len(run) - 1) * stride
                if seconds >= MIN_SEGMENT_SECONDS:
                    start_sample = int(run[0] * stride * reader.rate)
                    segments.append(AudioSegment(reader, start_sample, int(seconds * reader.rate)))
        return cls(segments) if segments else None

    def sample_noise(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return float32 [sample_count] from a random position. A short segment is extended by reflection."""
        segment = self.segments[int(np.searchsorted(self._cumulative_fractions, rng.random()))]
        read_count = min(segment.sample_count, sample_count)
        offset = int(rng.integers(segment.sample_count - read_count + 1))
        noise = np.nan_to_num(segment.reader.read(segment.start_sample + offset, read_count))
        # Repeating it would add a click at each discontinuity.
        return np.pad(noise, (0, sample_count - read_count), mode="reflect")
