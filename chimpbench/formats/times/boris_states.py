"""Row parsing common to BORIS projects and exports: attributes, time offsets and START/STOP pairing."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from chimpbench.errors import InputError
from chimpbench.formats.file_sequence import FileSequence
from chimpbench.formats.records import Attributes
from chimpbench.formats.source import Source
from chimpbench.formats.tiers import parse_tags

NO_SUBJECT = "No focal subject"
NO_MEDIA_REASON = "its observation is live or of images, so it has no time in a recording"
# About three years. A larger time is a Unix timestamp.
MAX_MEDIA_SECONDS = 1e8

# The comment in which an exported project stores a model's score.
_SCORE_COMMENT = re.compile(r"score (-?\d+\.\d{3})\b")


class BorisEventRow(NamedTuple):
    """One coded row. `kind` is POINT, START, STOP, or TOGGLE (a start or stop, depending on row order)."""

    location: int | str
    time: float
    kind: str
    subject: str
    behaviour: str
    modifiers: str
    label: str
    attributes: Attributes


def build_attributes(observation: str, subject: str, modifiers: str, comment: str) -> Attributes:
    """Return an event's attributes. `subject` is the individual, with a track tag if `write` added one."""
    name, attributes = parse_tags(subject) if "[" in subject else (subject, {})
    texts = {
        "individual": "" if name == NO_SUBJECT else name,
        "observation": observation,
        "modifiers": modifiers,
        "comment": comment,
    }
    attributes |= {key: text for key, text in texts.items() if text}
    if match := _SCORE_COMMENT.match(comment):
        attributes["score"] = float(match[1])
    return attributes


def to_media_time(source: Source, time: float, offset: float) -> float:
    """Return `time` minus the observation's `offset`, in seconds. Raise InputError for a Unix timestamp."""
    if time - offset > MAX_MEDIA_SECONDS:
        raise InputError(
            f"{source}: {time:.0f} s is a date. In BORIS, turn off the media creation time as an offset."
        )
    return time - offset


def pair_event_rows(
    source: Source, event_rows: Iterable[BorisEventRow], file_sequence: FileSequence | None
) -> list[tuple[BorisEventRow, float]]:
    """Return each event's first row and its end time in seconds, and report unpaired rows as invalid.

    The rows of a state are paired by subject, behaviour and modifiers.
    """
    intervals = []
    rows_by_state = defaultdict(list)
    for row in event_rows:
        if row.kind == "POINT" or math.isnan(row.time):
            intervals.append((row, row.time))
        else:
            rows_by_state[row.subject, row.behaviour, row.modifiers].append(row)
    for state_rows in rows_by_state.values():
        start_row = None
        # The table may be sorted by another column. The sort is stable, so adjacent states keep their order.
        for row in sorted(state_rows, key=lambda row: row.time):
            if start_row and row.kind != "START":
                intervals.append((start_row, row.time))
            elif start_row:
                _report_unpaired(source, start_row, file_sequence, start_row.time, row.time)
            elif row.kind == "STOP":
                _report_unpaired(source, row, file_sequence, 0.0, row.time)
            is_start = row.kind == "START" or (row.kind == "TOGGLE" and not start_row)
            start_row = row if is_start else None
        if start_row:
            # A missing toggle inverts every later state, and its position is unknown.
            unknown_start = 0.0 if start_row.kind == "TOGGLE" else start_row.time
            _report_unpaired(source, start_row, file_sequence, unknown_start, math.inf)
    return intervals


def _report_unpaired(
    source: Source, row: BorisEventRow, file_sequence: FileSequence | None, start: float, end: float
) -> None:
    """Report an unpaired row, and mark its label unknown from `start` to `end` seconds."""
    source.location = row.location
    if file_sequence is None:
        source.skip_annotation(f"an unpaired state, and {NO_MEDIA_REASON}", row.label)
    elif not source.accepts_label(row.label):
        source.skip_annotation("its label is dropped", row.label)
    else:
        reason = "STOP has no START" if row.kind == "STOP" else "START has no STOP"
        description = f"{row.behaviour!r} by {row.subject or NO_SUBJECT!r} at {row.time:g} s"
        source.report_invalid_row(
            "unpaired state", f"{description} is unpaired: its {reason}.", label=row.label
        )
        file_sequence.mark_unknown(row.label, start, end)
