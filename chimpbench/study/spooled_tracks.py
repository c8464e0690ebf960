"""The tracks of any number of recordings, in bounded memory."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from chimpbench.study.array_spool import ArraySpool
from chimpbench.study.tracks import Tracks


class SpooledTracks(Mapping[str, Tracks]):
    """Maps a file to its tracks, whose boxes are in an `ArraySpool`."""

    def __init__(self, recordings: Iterable[tuple[str, Tracks]]) -> None:
        spool = ArraySpool()
        self._entries = {}
        for file, tracks in recordings:
            segments = [segment for track_segments in tracks.values() for segment in track_segments]
            segment_counts = {track: len(track_segments) for track, track_segments in tracks.items()}
            boundaries = np.cumsum([len(segment) for segment in segments])[:-1]
            self._entries[file] = (spool.store_array(np.vstack(segments)), boundaries, segment_counts)

    def __getitem__(self, file: str) -> Tracks:
        load_boxes, boundaries, segment_counts = self._entries[file]
        segments = iter(np.split(load_boxes(), boundaries))
        return {track: list(islice(segments, count)) for track, count in segment_counts.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
