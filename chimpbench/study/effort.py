"""Recording effort by site and by day."""

from collections.abc import Iterator, Mapping

import pandas as pd

from chimpbench.study.tables import Study
from chimpbench.study.timestamps import get_start_timestamps

SECONDS_PER_DAY = 86_400


def compute_daily_effort(study: Study, durations: Mapping[str, float]) -> pd.DataFrame:
    """Return the `recordings` that start, and the `hours` that were recorded, by `site` and local `day`.

    Args:
        study: Its recordings without a start timestamp are left out.
        durations: In seconds, by file. A recording that is not in it is left out too.
    """
    sites = study.get_metadata("site").to_dict() if study.has_metadata("site") else {}
    rows = [
        (sites.get(file) or "(blank)", day, int(index == 0), seconds / 3600)
        for file, start in get_start_timestamps(study).items()
        if file in durations
        for index, (day, seconds) in enumerate(_split_at_midnight(start, durations[file]))
    ]
    return pd.DataFrame(rows, columns=["site", "day", "recordings", "hours"]).groupby(["site", "day"]).sum()


def compute_site_effort(daily_effort: pd.DataFrame) -> pd.DataFrame:
    """Return each site's first and last day, its days with and without recordings, and its totals."""
    by_site = daily_effort.reset_index("day").groupby("site")
    first_days = by_site["day"].min()
    last_days = by_site["day"].max()
    day_spans = (pd.to_datetime(last_days) - pd.to_datetime(first_days)).dt.days + 1
    return pd.DataFrame(
        {
            "first day": first_days,
            "last day": last_days,
            "days recorded": by_site.size(),
            "days without": day_spans - by_site.size(),
            "recordings": by_site["recordings"].sum(),
            "hours": by_site["hours"].sum(),
        }
    )


def _split_at_midnight(start: pd.Timestamp, duration_seconds: float) -> Iterator[tuple[str, float]]:
    """Yield each ISO date that a recording touches, with its seconds on that date."""
    day = start.tz_localize(None).normalize()
    available_seconds = SECONDS_PER_DAY - (start.tz_localize(None) - day).total_seconds()
    while True:
        yield day.date().isoformat(), min(duration_seconds, available_seconds)
        duration_seconds -= available_seconds
        if duration_seconds <= 0:
            return
        day += pd.Timedelta(days=1)
        available_seconds = SECONDS_PER_DAY
