"""Detection histories and independent detections, in the layouts of R's unmarked and camtrapR."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, format_values
from chimpbench.media.container import VIDEO_SUFFIXES
from chimpbench.study.deployments import require_listed_sites
from chimpbench.study.survey import Survey, find_periods

MAX_OCCASION_COUNT = 10_000
MAX_CELL_COUNT = 20_000_000
HOUR = np.timedelta64(1, "h")
DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class DetectionHistory:
    """One class's matrices, with a row for each site and the columns `o1`, `o2` and so on.

    Attributes:
        counts: The detections that start in each occasion. NaN if there was no effort, or if there is no
            detection but something unexamined or unresolved.
        effort_hours: NaN where `counts` is.
    """

    label: str
    counts: pd.DataFrame
    effort_hours: pd.DataFrame


class OccasionGrid:
    """Divides a survey into occasions that start at local midnight.

    Args:
        survey: The detections.
        occasion_days: The length of an occasion.
        alignment: Whether the first occasion starts on the first day of the `survey`, or of each `site`.
        deployments: From `read_deployments`. With it, effort is the time in operation, and not that recorded.

    Attributes:
        origins: By site, the start of its first occasion.
        warnings: What was left out.
    """

    def __init__(
        self,
        survey: Survey,
        occasion_days: int,
        alignment: Literal["survey", "site"],
        deployments: pd.DataFrame | None = None,
    ) -> None:
        self.survey = survey
        self.occasion_length = occasion_days * DAY
        self.warnings = survey.list_warnings()
        self._recordings = survey.list_recording_periods()
        self._deployments = None if deployments is None else self._merge_deployments(deployments)
        if deployments is None and any(
            Path(file).suffix.lower() in VIDEO_SUFFIXES for file in survey.study.files
        ):
            self.warnings.append(
                "Effort is the recorded time. If animals trigger the cameras, give deployments=."
            )
        periods = self._recordings if self._deployments is None else self._deployments
        self.origins = periods.groupby("site")["start_at"].min().dt.normalize()
        if alignment == "survey":
            self.origins[:] = self.origins.min()
        self.occasion_count = int(self._find_occasions(periods, _get_last_instants(periods))[1].max()) + 1
        if (
            self.occasion_count > MAX_OCCASION_COUNT
            or self.occasion_count * len(self.origins) > MAX_CELL_COUNT
        ):
            raise InputError(
                f"{periods['start_at'].min():%Y-%m-%d} to {periods['end_at'].max():%Y-%m-%d} at "
                f"{len(self.origins):,} sites is too many occasions. Correct the clocks, or raise occasion=."
            )

    def list_occasion_starts(self) -> pd.DataFrame:
        """Return the ISO date on which each occasion starts, in the layout of a `DetectionHistory`."""
        starts = self.origins.to_numpy()[:, None] + np.arange(self.occasion_count) * self.occasion_length
        return self._to_table(starts.astype("datetime64[D]").astype(str))

    def iter_histories(self) -> Iterator[DetectionHistory]:
        """Yield the history of each class."""
        survey = self.survey
        for label in survey.classes:
            examined = survey.locate_rows(survey.list_examined_intervals(label))
            detections = survey.locate_rows(survey.detections[survey.detections["label"].eq(label)])
            counts = self._count_starts(self._select_deployed(_select_examined(detections, examined)))
            unresolved = survey.locate_rows(survey.unresolved[survey.unresolved["label"].eq(label)])
            is_uncertain = self._count_starts(self._select_deployed(unresolved)) > 0
            effort_hours = self._sum_hours(examined if self._deployments is None else self._deployments)
            if self._deployments is not None:
                unexamined = self._recordings[
                    ~self._recordings["file"].isin(survey.list_examined_files(label))
                ]
                is_uncertain |= self._count_starts(self._select_deployed(unexamined)) > 0
            is_unknown = (effort_hours == 0) | (is_uncertain & (counts == 0))
            tables = (
                self._to_table(np.where(is_unknown, np.nan, values)) for values in (counts, effort_hours)
            )
            yield DetectionHistory(label, *tables)

    def _merge_deployments(self, deployments: pd.DataFrame) -> pd.DataFrame:
        """Return `site`, `start_at` and `end_at` of the disjoint periods of operation."""
        require_listed_sites(deployments, self._recordings["site"])
        periods = _merge_periods(deployments.rename(columns={"start": "start_at", "end": "end_at"}), ["site"])
        periods = periods.agg(site=("site", "first"), start_at=("start_at", "min"), end_at=("end_at", "max"))
        period_indices = find_periods(self._recordings, periods, "site")
        if period_indices.isna().all():
            raise InputError("No recording starts within its site's row of deployments=. Correct the dates.")
        if outside_count := period_indices.isna().sum():
            self.warnings.append(
                f"{outside_count:,} recordings start outside every deployment, and are left out."
            )
        # A camera records at least the people who set it up, so its files are missing, and not its animals.
        has_recordings = periods.index.isin(period_indices)
        if empty_sites := sorted(set(periods.loc[~has_recordings, "site"])):
            self.warnings.append(
                f"A deployment at {format_values(empty_sites)} has no recording, and is left out."
            )
        return periods[has_recordings]

    def _select_deployed(self, rows: pd.DataFrame) -> pd.DataFrame:
        return (
            rows if self._deployments is None else rows[find_periods(rows, self._deployments, "site").notna()]
        )

    def _find_occasions(self, rows: pd.DataFrame, times: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the site index and the occasion index of each of `rows` at `times`."""
        site_indices = self.origins.index.get_indexer(pd.Index(rows["site"]))
        return site_indices, (
            times.to_numpy() - self.origins.to_numpy()[site_indices]
        ) // self.occasion_length

    def _count_starts(self, rows: pd.DataFrame) -> np.ndarray:
        site_indices, occasions = self._find_occasions(rows, rows["start_at"])
        counts = np.zeros((len(self.origins), self.occasion_count))
        np.add.at(counts, (site_indices, occasions.clip(0, self.occasion_count - 1)), 1)
        return counts

    def _sum_hours(self, periods: pd.DataFrame) -> np.ndarray:
        """Return [sites, occasions]: the hours by which `periods` overlap each occasion."""
        site_indices, first_occasions = self._find_occasions(periods, periods["start_at"])
        spans = self._find_occasions(periods, _get_last_instants(periods))[1] - first_occasions + 1
        rows = np.repeat(np.arange(len(periods)), spans)
        occasions = np.arange(len(rows)) + (first_occasions - spans.cumsum() + spans)[rows]
        occasion_starts = self.origins.to_numpy()[site_indices[rows]] + occasions * self.occasion_length
        starts = np.maximum(periods["start_at"].to_numpy()[rows], occasion_starts)
        ends = np.minimum(periods["end_at"].to_numpy()[rows], occasion_starts + self.occasion_length)
        hours = np.zeros((len(self.origins), self.occasion_count))
        np.add.at(hours, (site_indices[rows], occasions), (ends - starts) / HOUR)
        return hours.round(9)

    def _to_table(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            values, self.origins.index, [f"o{index + 1}" for index in range(self.occasion_count)]
        )


def list_independent_detections(survey: Survey, min_gap_seconds: float) -> pd.DataFrame:
    """Return a row for each run of detections of one class at one site with gaps below `min_gap_seconds`."""
    detections = survey.locate_rows(survey.detections)
    table = _merge_periods(detections, ["site", "label"], min_gap_seconds).agg(
        site=("site", "first"),
        label=("label", "first"),
        start_at=("start_at", "min"),
        end_at=("end_at", "max"),
        detections=("label", "size"),
        score=("score", "max"),
        file=("file", "first"),
        start=("start", "first"),
    )
    for name in ("start_at", "end_at"):
        table[name] = table[name].dt.strftime("%Y-%m-%d %H:%M:%S")
    return table


def _merge_periods(
    periods: pd.DataFrame, keys: list[str], min_gap_seconds: float = 0.0
) -> "pd.api.typing.DataFrameGroupBy":
    """Group the `periods` with equal `keys` that overlap, or are less than `min_gap_seconds` apart."""
    periods = periods.sort_values([*keys, "start_at"], kind="stable")
    latest_ends = periods.assign(latest_end=periods.groupby(keys)["end_at"].cummax())
    gap_seconds = (periods["start_at"] - latest_ends.groupby(keys)["latest_end"].shift()).dt.total_seconds()
    return periods.groupby((~(gap_seconds < min_gap_seconds)).cumsum().to_numpy())


def _select_examined(detections: pd.DataFrame, examined: pd.DataFrame) -> pd.DataFrame:
    """Return the `detections` whose middle was examined. The others are from a biased sample."""
    middles = detections["start_at"] + (detections["end_at"] - detections["start_at"]) / 2
    tolerance = pd.Timedelta(milliseconds=1)  # an image has no duration
    periods = examined.assign(end_at=(examined["end_at"] + tolerance).dt.as_unit("us"))
    return detections[find_periods(detections.assign(start_at=middles), periods, "file").notna()]


def _get_last_instants(periods: pd.DataFrame) -> pd.Series:
    """Return the time just before each end, so that a period that ends at midnight adds no occasion."""
    return (periods["end_at"] - pd.Timedelta(microseconds=1)).clip(lower=periods["start_at"])
