"""Tables in which a state takes two rows: one for its start and one for its stop."""

import math
import re
from typing import NamedTuple

from chimpbench.formats.records import AnnotatedRecording, Attributes
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import AnnotationTable

STATUSES = {
    **dict.fromkeys(["start", "begin", "onset", "on", "state start"], "start"),
    **dict.fromkeys(["stop", "end", "offset", "off", "state stop"], "stop"),
    **dict.fromkeys(["point", "point event", "", "na"], "point"),
}

_STATUS_SUFFIX = re.compile(r"(.*[^ _.:-])[ _.:-]+(start|begin|onset|stop|end|offset)s?", re.IGNORECASE)
_STATUS_PREFIX = re.compile(r"(start|begin|stop|end)(?: of)?[ _.:-]+(.+)", re.IGNORECASE)


class _StateRow(NamedTuple):
    """A row with a single time, in seconds. `status` is None if the table has no status column."""

    time: float
    line: int | str
    recording: AnnotatedRecording
    annotator: str
    label: str
    status: str | None
    attributes: Attributes


def find_status_column(table: AnnotationTable) -> str | None:
    """Return the column that marks each row as the start or stop of a state, or None."""
    for column, cells in table.texts.items():
        statuses = [STATUSES.get(cell.casefold()) for cell in set(cells)]
        # A mistyped status is reported at its row, and must not hide the column.
        if {"start", "stop"} <= set(statuses) and statuses.count(None) < 2:
            return column
    return None


def split_status(label: str) -> tuple[str, str]:
    """Split a label such as `grooming start` into the label and the status, which is `point` by default."""
    if match := _STATUS_SUFFIX.fullmatch(label):
        return match[1], STATUSES[match[2].lower()]
    if match := _STATUS_PREFIX.fullmatch(label):
        return match[2], STATUSES[match[1].lower()]
    return label, "point"


class StatePairer:
    """Collects rows that have a single time, and makes one event of each start and its stop."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._rows: list[_StateRow] = []

    def add_row(
        self,
        recording: AnnotatedRecording,
        time: float,
        label: str,
        status: str | None,
        attributes: Attributes,
    ) -> None:
        """Add a row. With `status` None, the status is parsed from the label."""
        source = self._source
        if status is not None and status.casefold() not in STATUSES:
            source.report_invalid_row(
                "unknown status", f"{status[:40]!r} is not START, STOP or POINT.", recording, label
            )
        elif math.isnan(time):
            source.event(recording, time, time, label, attributes)
        else:
            self._rows.append(
                _StateRow(time, source.location, recording, source.annotator, label, status, attributes)
            )

    def add_events(self) -> None:
        """Add the paired states and the points to the source, and report each unpaired start or stop."""
        source = self._source
        split_labels = {row.label: split_status(row.label) for row in self._rows}
        label_statuses = set(split_labels.values())
        start_rows: dict[tuple[AnnotatedRecording, str, str, str, str], _StateRow] = {}
        for row in sorted(self._rows, key=lambda row: row.time):
            time, line, recording, annotator, label, status, attributes = row
            source.location = line
            source.annotator = annotator
            base_label, label_status = split_labels[label]
            if status is not None:
                status = STATUSES[status.casefold()]
            elif {(base_label, "start"), (base_label, "stop")} <= label_statuses:
                label = base_label
                status = label_status
            key = recording, label, annotator, attributes.get("individual", ""), attributes.get("track", "")
            if status not in ("start", "stop"):
                source.event(recording, time, time, label, attributes)
            elif status == "start":
                if key in start_rows:
                    self._report_unpaired(recording, start_rows[key].line, label, "start has no stop")
                start_rows[key] = row
            elif start_row := start_rows.pop(key, None):
                source.location = start_row.line
                source.event(recording, start_row.time, time, label, attributes | start_row.attributes)
            else:
                self._report_unpaired(recording, line, label, "stop has no start")
        for (recording, label, *_), start_row in start_rows.items():
            self._report_unpaired(recording, start_row.line, label, "start has no stop")

    def _report_unpaired(
        self, recording: AnnotatedRecording, line: int | str, label: str, reason: str
    ) -> None:
        self._source.location = line
        if self._source.accepts_label(label):
            self._source.report_invalid_row("unpaired state", f"this {label!r} {reason}.", recording, label)
        else:
            self._source.skip_annotation("its label is dropped", label)
