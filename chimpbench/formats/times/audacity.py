"""Audacity label files."""

import math
import re

from chimpbench.formats.export_context import ExportContext, format_seconds
from chimpbench.formats.lines import first_line, lines_of
from chimpbench.formats.records import Attributes
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import parse_decimal, warn_if_truncated

SUFFIXES = frozenset({".txt"})
HOLDS = ("events",)
MAY_BE_EMPTY = True

_LABEL_LINE = re.compile(r" *-?[\d.,]+(e-?\d+)? *\t *-?[\d.,]+(e-?\d+)? *(\t|$)")
# BirdNET writes its confidence after the label.
_SCORED_LABEL = re.compile(r"(?P<label>[^\t]*)\t *(?P<score>[01][.,]\d+)")


def recognises(source: Source) -> bool:
    """Return whether the first line is a tab-separated start, end, optional label and optional score."""
    line = first_line(source)
    label = line.rstrip().split("\t", 2)[-1]
    return bool(_LABEL_LINE.match(line) and ("\t" not in label or _SCORED_LABEL.fullmatch(label)))


def read(source: Source) -> None:
    """Read each label line, and the frequency range on the backslash line that may follow it."""
    source.require_format(
        not source.text.strip() or "\t" in source.first_lines, "a tab-separated Audacity label file"
    )
    recording = source.own_recording()
    attributes: Attributes = {}
    labels: list[str] = []
    is_unterminated = not source.text.endswith(("\n", "\r"))
    for line in lines_of(source):
        cells = [*line.split("\t", 2), "", ""]
        try:
            if cells[0].strip() == "\\":
                # The previous event holds a reference to `attributes`.
                band = {"low_hz": parse_decimal(cells[1]), "high_hz": parse_decimal(cells[2])}
                attributes.update({name: frequency for name, frequency in band.items() if frequency >= 0})
                continue
            start = parse_decimal(cells[0])
            end = parse_decimal(cells[1])
        except ValueError as error:
            message = f"{error}. Expected start, end and label, separated by tabs."
            source.report_invalid_row("unreadable number", message, recording)
            continue
        has_label_cell = line.count("\t") >= 2
        if is_unterminated and not has_label_cell and labels and all(labels) and source.text.endswith(line):
            end = math.nan  # the file is truncated inside this number
        attributes = {}
        label = cells[2]
        if match := _SCORED_LABEL.fullmatch(label.rstrip()):
            label = match["label"]
            attributes["score"] = parse_decimal(match["score"])
        labels.append(label.strip())
        source.event(recording, start, end, labels[-1], attributes)
    if is_unterminated and labels:
        warn_if_truncated(source, labels)
    source.review(recording)


def write(export_context: ExportContext) -> None:
    """Write one label file per recording."""
    for recording in export_context.recordings:
        lines = []
        for start, end, label, attributes in recording.events:
            label = export_context.to_single_line(recording, label)
            lines.append(f"{format_seconds(start)}\t{format_seconds(end)}\t{label}\n")
            if attributes.keys() & {"track", "individual", "offscreen"}:
                export_context.diagnostics.add_warning(
                    "Audacity cannot store track, individual or offscreen, so they were omitted",
                    recording.file,
                )
        export_context.write(f"{export_context.get_file_stem(recording)}.txt", "".join(lines))
