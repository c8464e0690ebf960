"""Praat TextGrids, in the long or the short text form."""

import math
import re
from collections.abc import Iterator

from chimpbench.errors import InputError
from chimpbench.formats.export_context import ExportContext, format_seconds
from chimpbench.formats.records import Event, ReviewedInterval
from chimpbench.formats.source import END_TOLERANCE_SECONDS, Source
from chimpbench.formats.spreadsheet import parse_decimal
from chimpbench.formats.tiers import TierReader, build_named_tiers

SUFFIXES = frozenset({".textgrid"})
HOLDS = ("events",)

# Praat keeps one point per time in a tier.
MIN_POINT_GAP_SECONDS = 1e-9

_SIZE_HINT = "Check the preceding `size` fields."
# Both forms are the same stream of strings, numbers and flags. The last three branches are comments.
_TOKEN = re.compile(
    r'"(?P<string>(?:[^"]++|"")*+)"|(?P<flag><\w+>)|(?P<number>[-+.\d][^\s!"]*)|(?P<unclosed>")'
    r'|![^\r\n]*|\[[^\]\r\n]{0,20}\]|[^\s"=!\[]+'
)


class _Tokenizer:
    """Reads the tokens of a TextGrid in order, and keeps `source.location` at the current line."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._text = re.sub(r"\r\n?", "\n", source.text)
        self._matches = (match for match in _TOKEN.finditer(self._text) if match.lastgroup)
        self._line = 1
        self._position = 0

    def read_token(self, kind: str | None) -> str:
        """Return the next token, which must be of `kind`. None expects the end of the file."""
        match = next(self._matches, None)
        position = match.start() if match else len(self._text.rstrip())
        self._line += self._text.count("\n", self._position, position)
        self._position = position
        self._source.location = self._line
        if match and match.lastgroup == kind:
            return match[kind or 0]
        if kind and (not match or match.lastgroup == "unclosed"):
            raise InputError(f"{self._source}: unexpected end of the TextGrid. The file may be truncated.")
        if match:
            expected = f"a {kind}" if kind else "the end"
            raise InputError(f"{self._source}: expected {expected}, not {match[0][:40]}. {_SIZE_HINT}")
        return ""

    def read_string(self) -> str:
        return self.read_token("string").replace('""', '"')

    def read_number(self) -> float:
        return parse_decimal(self.read_token("number"))


def recognises(source: Source) -> bool:
    """Return True: the suffix identifies the format."""
    return True


def read(source: Source) -> None:
    """Read intervals and points. Blank intervals are the gaps between events."""
    source.require_format('"textgrid"' in source.first_lines[:200], "a TextGrid saved as a text file")
    tokenizer = _Tokenizer(source)
    tokenizer.read_string()  # file type
    tokenizer.read_string()  # object class
    grid_start = tokenizer.read_number()
    grid_end = tokenizer.read_number()
    tier_count = int(tokenizer.read_number()) if tokenizer.read_token("flag") == "<exists>" else 0
    tiers = [_read_tier(source, tokenizer) for _ in range(tier_count)]
    tokenizer.read_token(None)

    recording = source.own_recording()
    reader = TierReader(source, [name for name, _ in tiers])
    for name, annotations in tiers:
        for source.location, start, end, text in annotations:
            if parsed := reader.read(name, text):
                label, attributes = parsed
                source.event(recording, start, end, label, attributes)
    # A grid can cover only an extract of its recording.
    is_extract = grid_end < (recording.media_properties.duration or 0.0) - END_TOLERANCE_SECONDS
    source.review(recording, ReviewedInterval(max(grid_start, 0.0), grid_end if is_extract else math.inf))


def _read_tier(
    source: Source, tokenizer: _Tokenizer
) -> tuple[str, list[tuple[int | str, float, float, str]]]:
    """Return the next tier's name, and the line, start, end and text of each of its annotations."""
    tier_class = tokenizer.read_string()
    name = tokenizer.read_string()
    if tier_class not in ("IntervalTier", "TextTier"):
        raise InputError(f"{source}: expected a tier, not {tier_class[:40]!r}. {_SIZE_HINT}")
    tokenizer.read_number()  # xmin
    tokenizer.read_number()  # xmax
    annotations = []
    for _ in range(int(tokenizer.read_number())):
        start = tokenizer.read_number()
        line = source.location
        end = tokenizer.read_number() if tier_class == "IntervalTier" else start
        text = tokenizer.read_string().strip()
        if text or tier_class == "TextTier":
            annotations.append((line, start, end, text))
    return name, annotations


def write(export_context: ExportContext) -> None:
    """Write one long-form TextGrid per recording."""
    for recording in export_context.recordings:
        grid_start = min([0.0, *(event.start for event in recording.events)])
        duration = recording.media_properties.duration or 0.0
        grid_end = max([duration, *(event.end for event in recording.events)]) or 1.0
        tiers = list(build_named_tiers(recording.events, MIN_POINT_GAP_SECONDS)) or [("events", [])]
        lines = [
            'File type = "ooTextFile"',
            'Object class = "TextGrid"',
            "",
            *_format_interval(grid_start, grid_end),
        ]
        lines += ["tiers? <exists> ", f"size = {len(tiers)} ", "item []: "]
        for tier_number, (name, events) in enumerate(tiers, start=1):
            lines.append(f"    item [{tier_number}]:")
            lines += [f"        {line}" for line in _format_tier(name, events, grid_start, grid_end)]
        export_context.write(f"{export_context.get_file_stem(recording)}.TextGrid", "\n".join(lines) + "\n")


def _format_tier(name: str, events: list[Event], grid_start: float, grid_end: float) -> Iterator[str]:
    """Yield the lines of one tier. Praat requires blank intervals in the gaps between events."""
    is_point_tier = bool(events) and events[0].start == events[0].end
    yield f'class = "{"TextTier" if is_point_tier else "IntervalTier"}" '
    yield f"name = {_format_string(name)} "
    yield from _format_interval(grid_start, grid_end)
    entries = []
    previous_end = grid_start
    for start, end, label, _ in events:
        if is_point_tier:
            entries.append([f"number = {format_seconds(start)} ", f"mark = {_format_string(label)} "])
            continue
        if start > previous_end:
            entries.append([*_format_interval(previous_end, start), 'text = "" '])
        entries.append([*_format_interval(start, end), f"text = {_format_string(label)} "])
        previous_end = end
    if not is_point_tier and previous_end < grid_end:
        entries.append([*_format_interval(previous_end, grid_end), 'text = "" '])
    entry_type = "points" if is_point_tier else "intervals"
    yield f"{entry_type}: size = {len(entries)} "
    for entry_number, fields in enumerate(entries, start=1):
        yield f"{entry_type} [{entry_number}]:"
        yield from (f"    {field}" for field in fields)


def _format_interval(start: float, end: float) -> list[str]:
    return [f"xmin = {format_seconds(start)} ", f"xmax = {format_seconds(end)} "]


def _format_string(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
