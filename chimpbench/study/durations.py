"""The durations of a study's recordings, without opening those that state one."""

from contextlib import suppress

from chimpbench.errors import InputError, MediaError
from chimpbench.media.container import probe_media
from chimpbench.study.limits import MAX_TIME_SECONDS
from chimpbench.study.tables import Study
from chimpbench.study.value_parsing import parse_number


def read_durations(study: Study) -> dict[str, float]:
    """Return seconds by file, from recordings.csv or else the media. Unreadable ones are left out."""
    failed_files = study.failed_files
    durations = {}
    for file, text in study.recordings.reindex(columns=["file", "duration"], fill_value="").to_numpy():
        if file not in failed_files:
            with suppress(MediaError, ValueError):
                declared = parse_number(text, clock=True)
                durations[file] = declared if declared >= 0 else probe_media(study.path(file)).duration
    for file, seconds in durations.items():
        if seconds > MAX_TIME_SECONDS:
            raise InputError(
                f"{file} states a duration of {seconds:g} s, above the limit of {MAX_TIME_SECONDS:,} s. "
                "Give its true duration in a duration column of recordings.csv."
            )
    return durations
