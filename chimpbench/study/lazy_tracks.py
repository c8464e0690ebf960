"""The tracks of a study whose boxes may not fit in memory."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from threading import Lock

from chimpbench.study.table_store import BATCH_ROWS
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks, group_tracks_by_file

CACHED_BATCH_COUNT = 2


class LazyTracks(Mapping[str, Tracks]):
    """Equals `group_tracks_by_file(study)`, but builds a batch of consecutive recordings at a time."""

    def __init__(self, study: Study) -> None:
        self._study = study
        summary = study.summarize_boxes()
        tracked = summary[summary["track"].ne("") & (summary["timed_count"] > 0)]
        box_counts = tracked.groupby("file")["count"].sum().reindex(study.files).dropna().astype(int)
        self._batch_indices: dict[str, int] = ((box_counts.cumsum() - box_counts) // BATCH_ROWS).to_dict()
        self._get_batch = lru_cache(CACHED_BATCH_COUNT)(self._build_batch)
        self._lock = Lock()

    def __getitem__(self, file: str) -> Tracks:
        with self._lock:
            return self._get_batch(self._batch_indices[file])[file]

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch_indices)

    def __len__(self) -> int:
        return len(self._batch_indices)

    def _build_batch(self, batch_index: int) -> dict[str, Tracks]:
        files = [file for file, index in self._batch_indices.items() if index == batch_index]
        return group_tracks_by_file(self._study.select_files(files))
