"""The time intervals of a recording that its decoders find damaged or missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Literal, NamedTuple

import numpy as np

DamageKind = Literal["audio", "video", "truncated"]
TIME_DECIMALS = 6
MAX_LISTED_INTERVALS = 5


class Damage(NamedTuple):
    """An interval of damaged or missing audio or video, in seconds from the start of the recording.

    `start` equals `end` where the length is unknown, and for `truncated`, where it is the end of the data.
    """

    kind: DamageKind
    start: float
    end: float


class DamageLog:
    """The damage that was reported for one recording."""

    def __init__(self) -> None:
        self._reports: set[Damage] = set()

    @property
    def intervals(self) -> list[Damage]:
        """The reports sorted by kind and time, with those that overlap or touch merged."""
        with _lock:
            reports = sorted(self._reports)
        merged: list[Damage] = []
        for damage in reports:
            if merged and merged[-1].kind == damage.kind and damage.start <= merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(merged[-1].end, damage.end))
            else:
                merged.append(damage)
        return merged


# Keyed by path and not by thread, because thread pools advance the decoders' generators.
_active_logs: defaultdict[Path, list[DamageLog]] = defaultdict(list)
_lock = Lock()


@contextmanager
def record_damage(path: Path) -> Iterator[DamageLog]:
    """Collect the damage in what any thread decodes from `path`, or reads from its cache entries."""
    key = path.absolute()
    log = DamageLog()
    with _lock:
        _active_logs[key].append(log)
    try:
        yield log
    finally:
        with _lock:
            _active_logs[key].remove(log)
            if not _active_logs[key]:
                del _active_logs[key]


def report_damage(path: Path, kind: DamageKind, start: float, end: float) -> None:
    """Add an interval to every log that `record_damage` has open for `path`."""
    damage = Damage(kind, round(start, TIME_DECIMALS), round(end, TIME_DECIMALS))
    with _lock:
        for log in _active_logs.get(path.absolute(), ()):
            log._reports.add(damage)


def describe_damage(intervals: Sequence[Damage]) -> str:
    """Return one line that names the damaged intervals, or an empty string if there are none."""
    descriptions = []
    for stream in ("audio", "video"):
        times = [_format_interval(start, end) for kind, start, end in intervals if kind == stream]
        if len(times) > MAX_LISTED_INTERVALS:
            times[MAX_LISTED_INTERVALS:] = [f"and {len(times) - MAX_LISTED_INTERVALS:,} more"]
        if times:
            descriptions.append(f"damaged {stream} at {', '.join(times)}")
    data_ends = [end for kind, _, end in intervals if kind == "truncated"]
    if data_ends:
        descriptions.append(
            f"the file is cut off: it ends at {max(data_ends):.2f} s, sooner than its header says"
        )
    return "; ".join(descriptions)


def subtract_damage(intervals: np.ndarray, damages: Sequence[Damage]) -> np.ndarray:
    """Return `damages`, float64 [n, 2] seconds, without the time that `damages` cover."""
    gaps = sorted((start, end) for _, start, end in damages if end > start)
    if not gaps:
        return intervals
    remaining = []
    for start, end in intervals.tolist():
        for gap_start, gap_end in gaps:
            if gap_start < end and gap_end > start:
                if gap_start > start:
                    remaining.append((start, gap_start))
                start = gap_end
        if start < end:
            remaining.append((start, end))
    return np.array(remaining, np.float64).reshape(-1, 2)


def _format_interval(start: float, end: float) -> str:
    return f"{start:.2f}-{end:.2f} s" if end > start else f"{start:.2f} s"
