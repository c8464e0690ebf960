"""Tiers for formats, such as ELAN and TextGrid, whose rows cannot overlap and have only a name.

The track and individual of a tier's events are stored as tags in its name.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from chimpbench.errors import InputError, format_values
from chimpbench.formats.columns import join_label_fields, select_label_fields
from chimpbench.formats.records import Attributes, Event
from chimpbench.formats.source import Source

POINTS_TAG = "[points]"

_TIER_NAME_REPLACEMENTS = str.maketrans('[]#"', "() '")
_TAG = re.compile(r" ?\[(?:(track|individual) ([^\[\]]+)|offscreen)\]")


def format_tags(attributes: Attributes, names: Iterable[str] = ("individual", "track")) -> str:
    """Return the tags to append to a name, such as ` [individual Fana] [track 3]`."""
    text = "".join(
        f" [{name} {_escape_tag_value(attributes[name])}]" for name in names if attributes.get(name)
    )
    return text + (" [offscreen]" if attributes.get("offscreen") else "")


def parse_tags(name: str) -> tuple[str, Attributes]:
    """Return `name` without its tags, and the attributes that the tags encode."""
    tags = _TAG.findall(name)
    attributes: Attributes = {key or "offscreen": unquote(value) if key else True for key, value in tags}
    return _TAG.sub("", name).strip(), attributes


def assign_lanes(events: Iterable[Event], gap_seconds: float = 0.0) -> list[list[Event]]:
    """Partition `events` into the fewest time-ordered lanes with `gap_seconds` between neighbours."""
    lanes: list[list[Event]] = []
    lane_ends: list[tuple[float, int]] = []
    for event in sorted(events, key=lambda event: event[:2]):
        if lane_ends and lane_ends[0][0] + gap_seconds <= event.start:
            lane_index = heapq.heappop(lane_ends)[1]
        else:
            lane_index = len(lanes)
            lanes.append([])
        lanes[lane_index].append(event)
        heapq.heappush(lane_ends, (event.end, lane_index))
    return lanes


def build_named_tiers(events: Iterable[Event], point_gap_seconds: float) -> Iterator[tuple[str, list[Event]]]:
    """Yield (name, events) for each label and subject, with extra tiers for point and overlapping events."""
    groups: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        name = " ".join(event.label.translate(_TIER_NAME_REPLACEMENTS).split()) + format_tags(
            event.attributes
        )
        groups[f"{name} {POINTS_TAG}" if event.start == event.end else name].append(event)
    for name, group in sorted(groups.items()):
        lanes = assign_lanes(group, point_gap_seconds if name.endswith(POINTS_TAG) else 0.0)
        for lane_number, lane in enumerate(lanes, start=1):
            yield name if lane_number == 1 else f"{name} #{lane_number}", lane


class TierReader:
    """Reads annotations that have a value and a tier, either of which can be the label."""

    def __init__(self, source: Source, tier_names: Iterable[str]) -> None:
        self._source = source
        self._label_fields = select_label_fields(source, source.path, ["value", "text", "tier"], ["value"])
        requested_tiers = source.options.tiers
        names = list(tier_names)
        if requested_tiers and names and not set(requested_tiers) & set(names):
            raise InputError(
                f"{source.path}: no tier named {format_values(requested_tiers)}. "
                f"It has {format_values(names)}."
            )

    def read(self, tier: str, value: str) -> tuple[str, Attributes] | None:
        """Return an annotation's label and attributes, or None after skipping one that tiers= excludes."""
        name, attributes = parse_tags(tier) if "[" in tier else (tier.strip(), {})
        label = join_label_fields({"value": value, "text": value, "tier": name}, self._label_fields)
        if self._source.options.tiers and tier not in self._source.options.tiers:
            self._source.skip_annotation("its tier is not among tiers=", label)
            return None
        attributes["tier"] = tier
        if label != value:
            attributes["value"] = value
        return label, attributes


def _escape_tag_value(value: str) -> str:
    return re.sub(r"[\[\]%\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", value)
