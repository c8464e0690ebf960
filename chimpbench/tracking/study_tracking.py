"""Running a tracker over every video of a study, with one batch of its boxes in memory at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from chimpbench.config.schemas import AppearanceConfig
from chimpbench.console import log_warning, track_progress
from chimpbench.errors import MediaError
from chimpbench.files import translate_read_errors
from chimpbench.study.table_schemas import SCHEMAS, normalize_table
from chimpbench.study.table_store import TableStore
from chimpbench.study.tables import Study
from chimpbench.study.value_parsing import BOOLEAN_VALUES
from chimpbench.tracking.linking import (
    FILLED_COLUMN,
    SORT_COLUMNS,
    BoxArrays,
    Links,
    fill_gaps,
    format_numbers,
    link_boxes,
)
from chimpbench.tracking.moving_points import MovingPointTracker
from chimpbench.tracking.saved_links import SavedLinks
from chimpbench.tracking.tracker import Tracker

PREVIOUS_TRACK_COLUMN = "_previous_track"


class StudyTracker:
    """Links the boxes of a study. Its interpolated boxes from a previous run are discarded.

    Args:
        study: The boxes and their videos.
        tracker: See `track_boxes`.
        appearance: The embedding network, which is loaded only if the tracker `uses_appearance`.
        parts: The result of `map_parts_to_species`.
        fill: Whether to add the rows of `fill_gaps`.

    Attributes:
        failed: The error of each video that could not be read. Its boxes keep their tracks.
        filled_count: The number of interpolated boxes.
        untracked_count: The number of detected animals that have no track.
        resumed_count: The number of videos whose saved links were used.
    """

    def __init__(
        self, study: Study, tracker: Tracker, appearance: AppearanceConfig, parts: dict[str, str], fill: bool
    ) -> None:
        self.study = study
        self.tracker = tracker
        self.parts = parts
        self.fill = fill
        self.failed: dict[str, str] = {}
        self.filled_count = 0
        self.untracked_count = 0
        self.resumed_count = 0
        self._embedder = None
        if tracker.uses_appearance:
            from chimpbench.tracking.appearance import AppearanceEmbedder  # imports torch

            self._embedder = AppearanceEmbedder(appearance)

    def track_videos(
        self, saved_links: SavedLinks | None = None, on_batch: Callable[[pd.DataFrame], None] | None = None
    ) -> Study:
        """Return the study with its new boxes, which stay on disk. It must have at least one box.

        Args:
            saved_links: Where each video's result is saved, and read from if it is already there.
            on_batch: Receives the detected animals of each batch of videos, in order of time, with their
                new `track` and their `PREVIOUS_TRACK_COLUMN`.
        """
        store = TableStore.from_blocks(self._iter_tracked_batches(saved_links, on_batch), self.study.files)
        if not self.filled_count:
            store = store.drop_column(FILLED_COLUMN)
        return self.study.replace_tables(boxes=pd.DataFrame()).attach_boxes(store)

    def _iter_tracked_batches(
        self, saved_links: SavedLinks | None, on_batch: Callable[[pd.DataFrame], None] | None
    ) -> Iterator[pd.DataFrame]:
        file_count = self.study.summarize_boxes()["file"].nunique()
        batches = (_Batch(boxes, self.tracker) for boxes in self.study.iter_batches("boxes"))
        recordings = ((batch, file) for batch in batches for file in batch.files)
        row_count = 0
        for batch, pairs in groupby(track_progress(recordings, "Tracking", file_count), itemgetter(0)):
            for _, file in pairs:
                if file in batch.rows_by_file and (links := self._link_video(batch, file, saved_links)):
                    batch.set_links(file, links)
            boxes = batch.build_table()
            animals = boxes[~boxes["label"].isin(self.parts)]
            self.untracked_count += int(animals["track"].eq("").sum())
            if on_batch:
                on_batch(animals)
            if self.fill:
                filled = fill_gaps(boxes[~boxes["file"].isin(self.failed)], self.parts)
                self.filled_count += len(filled)
                boxes = pd.concat([boxes, filled], ignore_index=True).sort_values(["file", "time"])
            table = pd.concat([batch.untimed_boxes, boxes]).reindex(columns=batch.output_columns)
            table.index = pd.RangeIndex(row_count, row_count + len(table))
            row_count += len(table)
            yield normalize_table(table, SCHEMAS["boxes"])

    def _link_video(self, batch: "_Batch", file: str, saved_links: SavedLinks | None) -> Links | None:
        """Return the links of the video `file`, or None if it cannot be read."""
        if saved_links and (links := saved_links.load_links(file)):
            self.resumed_count += 1
            return links
        path = self.study.path(file)
        boxes = batch.arrays.select_rows(batch.rows_by_file[file])
        embed_crops = partial(self._embedder.embed_crops, path) if self._embedder else None
        thresholds = self.study.info.get("prediction", {}).get("thresholds", {})
        try:
            with translate_read_errors(path):
                links = link_boxes(boxes, self.tracker, self.parts, embed_crops, thresholds)
        except MediaError as error:
            log_warning(f"{file}: {error}")
            self.failed[file] = str(error)
            return None
        if saved_links:
            saved_links.save_links(file, links)
        return links


class _Batch:
    """The boxes of some recordings as arrays, because a data frame for each short video is slow."""

    def __init__(self, boxes: pd.DataFrame, tracker: Tracker) -> None:
        self.files = sorted(boxes["file"].unique())
        if FILLED_COLUMN in boxes:
            boxes = boxes[~boxes[FILLED_COLUMN].map(lambda text: BOOLEAN_VALUES.get(text.lower(), False))]
        boxes = boxes.drop(
            columns=[FILLED_COLUMN, *MovingPointTracker.columns, *tracker.columns], errors="ignore"
        )
        self.output_columns = [*boxes, *tracker.columns, FILLED_COLUMN]
        self.untimed_boxes = boxes[boxes["time"].isna()]
        self._boxes = boxes[boxes["time"].notna()].sort_values(["file", *SORT_COLUMNS])
        self.arrays = BoxArrays.from_table(self._boxes)
        self.rows_by_file = self._boxes.groupby("file").indices
        self._tracks = self._boxes["track"].to_numpy(object, copy=True)
        self._tracker_columns = tracker.columns
        self._column_values = np.full((len(self._boxes), len(tracker.columns)), np.nan)

    def set_links(self, file: str, links: Links) -> None:
        self._tracks[self.rows_by_file[file]] = format_numbers(links.track_numbers)
        self._column_values[self.rows_by_file[file]] = links.column_values

    def build_table(self) -> pd.DataFrame:
        """Return the timed boxes with their new `track`, the tracker's columns and their previous track."""
        columns = dict(zip(self._tracker_columns, self._column_values.T, strict=True))
        return self._boxes.assign(
            **{PREVIOUS_TRACK_COLUMN: self._boxes["track"], "track": self._tracks}, **columns
        )
