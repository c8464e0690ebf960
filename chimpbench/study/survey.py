"""Detections and effort at sites and clock times, which the tables for ecological models are built from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, format_values
from chimpbench.study.detections import get_model_metadata, list_detection_classes
from chimpbench.study.durations import read_durations
from chimpbench.study.labels import get_reviewed_intervals
from chimpbench.study.recording_labels import UNREVIEWED_TOLERANCE_FRACTION, UNREVIEWED_TOLERANCE_SECONDS
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import get_start_timestamps


@dataclass(frozen=True)
class Survey:
    """A study's detections, with each recording's site and start.

    Attributes:
        detections: The events that count, as in `events.csv`.
        unresolved: The detections that await a verdict, which are neither present nor absent.
        site_column: The column of `recordings.csv` that names the sites.
    """

    study: Study
    detections: pd.DataFrame
    unresolved: pd.DataFrame
    site_column: str = "site"

    @cached_property
    def classes(self) -> list[str]:
        return list_detection_classes(self.study, pd.concat([self.detections, self.unresolved]))

    @cached_property
    def recordings(self) -> pd.DataFrame:
        """By file, for those with a site and a start: `site`, `timestamp`, `local_start` and `duration`.

        `timestamp` has the UTC offset, if known, and `local_start` has none. `duration` is NaN if unknown.
        """
        table = pd.DataFrame({"site": self.study.get_metadata(self.site_column)})
        table["timestamp"] = pd.Series(get_start_timestamps(self.study), dtype=object)
        table = table[table["site"].ne("") & table["timestamp"].notna()]
        if table.empty:
            raise InputError(
                f"{self.study.describe_table('recordings')} needs a {self.site_column} and a recorded_at, "
                "such as 2013-01-31 14:05:00, for each recording."
            )
        local_starts = [timestamp.tz_localize(None) for timestamp in table["timestamp"]]
        durations = pd.Series(read_durations(self.study), dtype=float)
        return table.assign(local_start=pd.DatetimeIndex(local_starts).as_unit("us"), duration=durations)

    def list_warnings(self) -> list[str]:
        files = [file for file in self.study.files if file not in self.recordings.index]
        if not files:
            return []
        return [f"{len(files):,} recordings have no site or start, and are left out: {format_values(files)}."]

    def locate_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the `rows` that are in `recordings`, with `site`, and local `start_at` and `end_at`."""
        rows = rows[rows["file"].isin(self.recordings.index)]
        recordings = self.recordings.loc[rows["file"]]
        local_starts = recordings["local_start"].to_numpy()
        times = {
            f"{name}_at": local_starts + (rows[name].to_numpy() * 1e6).round().astype("timedelta64[us]")
            for name in ("start", "end")
        }
        return rows.assign(site=recordings["site"].to_numpy(), **times)

    def list_recording_periods(self) -> pd.DataFrame:
        """Return `locate_rows` of each whole recording, in time order. An unknown duration is 0."""
        durations = self.recordings["duration"].fillna(0.0).rename("end")
        return self.locate_rows(durations.reset_index().assign(start=0.0)).sort_values(
            "start_at", kind="stable"
        )

    def list_examined_files(self, label: str) -> pd.Index:
        """Return the recordings that were searched for `label` from start to end."""
        examined = self.list_examined_intervals(label)
        seconds = (examined["end"] - examined["start"]).groupby(examined["file"]).sum()
        durations = self.recordings["duration"].reindex(seconds.index)
        tolerance = np.maximum(UNREVIEWED_TOLERANCE_SECONDS, UNREVIEWED_TOLERANCE_FRACTION * durations)
        return seconds.index[seconds >= durations - tolerance]

    def list_examined_intervals(self, label: str) -> pd.DataFrame:
        """Return `file`, `start` and `end` of the disjoint intervals that were examined for `label`."""
        reviewed = self._reviewed[self._reviewed["label"].isin([label, ""])]
        previous_ends = reviewed.groupby("file")["end"].cummax().groupby(reviewed["file"]).shift()
        interval_ids = (~(reviewed["start"] <= previous_ends)).cumsum()
        return reviewed.groupby(interval_ids).agg(
            file=("file", "first"), start=("start", "min"), end=("end", "max")
        )

    @cached_property
    def _reviewed(self) -> pd.DataFrame:
        reviewed = get_reviewed_intervals(self.study)
        if "gate" in get_model_metadata(self.study):  # the gate examined the time that it skipped
            reviewed = get_reviewed_intervals(self.study.replace_tables(reviewed=None))
        reviewed = reviewed[reviewed["source"].ne("proposal")]
        durations = self.recordings["duration"].reindex(reviewed["file"]).to_numpy()
        reviewed = reviewed.assign(end=np.minimum(reviewed["end"], durations))
        return reviewed[reviewed["start"] <= reviewed["end"]].sort_values(["file", "start"])


def find_periods(rows: pd.DataFrame, periods: pd.DataFrame, key: str) -> pd.Series:
    """Return the index of the period with its `key` in which each row starts, or NaN. They are disjoint."""
    tables = (rows[[key, "start_at"]], periods[[key, "start_at", "end_at"]].assign(period=periods.index))
    left, right = (table.astype({key: object}).sort_values("start_at") for table in tables)
    matches = pd.merge_asof(left, right, on="start_at", by=key).set_axis(left.index)
    return matches["period"].where(matches["start_at"] < matches["end_at"]).reindex(rows.index)
