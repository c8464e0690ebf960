"""ELAN `.eaf` files."""

import itertools
import mimetypes
import os
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from chimpbench.errors import InputError
from chimpbench.formats.export_context import ExportContext
from chimpbench.formats.recording_index import AmbiguousNameError
from chimpbench.formats.records import AnnotatedRecording, Event, ReviewedInterval, UnknownInterval
from chimpbench.formats.source import Source
from chimpbench.formats.spreadsheet import TABLE_SUFFIXES
from chimpbench.formats.tiers import POINTS_TAG, TierReader, build_named_tiers
from chimpbench.formats.times import elan_text
from chimpbench.formats.xml_parsing import get_child_text, get_element_line

SUFFIXES = frozenset({".eaf"})
HOLDS = ("events",)

# ELAN stores milliseconds and has no point events, so a point is written with this duration.
TIME_RESOLUTION_SECONDS = 0.001

# The start and end in milliseconds, or None for an annotation that is not time-aligned.
Interval = tuple[int, int] | None


def recognises(source: Source) -> bool:
    """Return True: the suffix identifies the format."""
    return True


def read(source: Source) -> None:
    """Read every tier. A reference annotation takes its parent's interval, or a subdivision of it."""
    if source.suffix in TABLE_SUFFIXES and elan_text.recognises(source):
        elan_text.read(source)
        return
    root = source.xml
    source.require_format(root.tag == "ANNOTATION_DOCUMENT", "an ELAN file")
    for header in root.iter("HEADER"):
        source.location = get_element_line(header)
        if (units := header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
            raise InputError(f"{source}: its times are in {units}. Save it from ELAN in milliseconds.")
    recording, origin_ms = _resolve_linked_media(source, root)
    intervals = _read_intervals(source, root)
    reader = TierReader(source, [tier.attrib["TIER_ID"] for tier in root.iter("TIER")])
    participants = _get_participants(root)
    has_annotations = False
    has_selected_annotations = False
    for tier in root.iter("TIER"):
        tier_name = tier.attrib["TIER_ID"]
        for annotation in tier.iterfind("ANNOTATION/*"):
            source.location = get_element_line(annotation)
            if not (parsed := reader.read(tier_name, get_child_text(annotation, "ANNOTATION_VALUE"))):
                continue
            label, attributes = parsed
            has_annotations = True
            if not source.select_annotator(tier.get("ANNOTATOR", "").strip(), label):
                continue
            has_selected_annotations = True
            if (interval := intervals[annotation.attrib["ANNOTATION_ID"]]) is None:
                source.skip_annotation("it is not aligned to a time", label)
                source.mark_unknown(recording, UnknownInterval(label))
                continue
            start_ms, end_ms = interval
            if POINTS_TAG in tier_name and end_ms - start_ms == 1:
                end_ms = start_ms
            if participants[tier_name]:
                attributes["individual"] = participants[tier_name]
            source.event(
                recording, (start_ms + origin_ms) / 1000, (end_ms + origin_ms) / 1000, label, attributes
            )
    if has_selected_annotations or not has_annotations:
        source.review(recording, ReviewedInterval(start=max(origin_ms, 0) / 1000))


def _resolve_linked_media(source: Source, root: Element) -> tuple[AnnotatedRecording, int]:
    """Return the first linked file that is among the media, and its TIME_ORIGIN in milliseconds."""
    links = [
        (elan_text.to_media_path(url), link)
        for link in root.iter("MEDIA_DESCRIPTOR")
        for url in (link.get("RELATIVE_MEDIA_URL"), link.get("MEDIA_URL"))
        if url
    ]
    if not links:
        return source.own_recording(), 0
    matches = []
    ambiguity_errors = []
    for name, link in links:
        try:
            if recording := source.find_recording(name):
                has_other_suffix = Path(recording.file).suffix.lower() != Path(name).suffix.lower()
                matches.append((has_other_suffix, name, link))
        except AmbiguousNameError as error:
            ambiguity_errors.append(error)
    if matches:
        # A video and its audio file often differ only by suffix, and each has a different origin.
        _, name, link = min(matches, key=lambda match: match[0])
    elif ambiguity_errors:
        raise ambiguity_errors[0]
    else:
        name, link = links[0]
    is_renamed = not matches and any(map(source.find_recording, source.candidate_names))
    if is_renamed:
        source.add_warning("its linked media is missing, so it was matched by the name of the .eaf file")
    source.location = get_element_line(link)
    recording = source.own_recording() if is_renamed else source.resolve_recording(name)
    return recording, int(link.get("TIME_ORIGIN") or 0)


def _get_participants(root: Element) -> dict[str, str]:
    """Return each tier's participant. A tier that names none has that of its nearest parent."""
    tiers = {tier.attrib["TIER_ID"]: tier for tier in root.iter("TIER")}
    participants: dict[str, str] = {}
    for name in tiers:
        visited: dict[str, None] = {}
        participant = ""
        while name in tiers and name not in visited and not participant:
            visited[name] = None
            participant = participants.get(name) or tiers[name].get("PARTICIPANT", "").strip()
            name = tiers[name].get("PARENT_REF", "")
        participants |= dict.fromkeys(visited, participant)
    return participants


def _get_subdivisions(source: Source, root: Element) -> dict[str, tuple[int, int]]:
    """Return each referring annotation's index and count among those of its tier with the same parent."""
    subdivisions: dict[str, tuple[int, int]] = {}
    for tier in root.iter("TIER"):
        siblings_by_parent: dict[str, list[Element]] = defaultdict(list)
        for annotation in tier.iter("REF_ANNOTATION"):
            source.location = get_element_line(annotation)
            siblings_by_parent[annotation.attrib["ANNOTATION_REF"]].append(annotation)
        for siblings in siblings_by_parent.values():
            annotation_ids = _sort_siblings(siblings)
            subdivisions |= {
                annotation_id: (index, len(annotation_ids))
                for index, annotation_id in enumerate(annotation_ids)
            }
    return subdivisions


def _sort_siblings(siblings: list[Element]) -> list[str]:
    """Return the ids in the order that PREVIOUS_ANNOTATION gives, or in the file's if that is incomplete."""
    annotation_ids = [annotation.attrib["ANNOTATION_ID"] for annotation in siblings]
    previous_ids = [annotation.get("PREVIOUS_ANNOTATION") or None for annotation in siblings]
    successors = dict(zip(previous_ids, annotation_ids, strict=True))
    sorted_ids: list[str] = []
    annotation_id = successors.pop(None, None)
    while annotation_id is not None:
        sorted_ids.append(annotation_id)
        annotation_id = successors.pop(annotation_id, None)
    return sorted_ids if len(sorted_ids) == len(annotation_ids) else annotation_ids


def _get_subinterval(interval: Interval, index: int, count: int) -> Interval:
    """Return part `index` of `count` equal parts, which is how ELAN displays symbolic subdivisions."""
    if interval is None:
        return None
    start, end = interval
    return start + (end - start) * index // count, start + (end - start) * (index + 1) // count


def _read_intervals(source: Source, root: Element) -> dict[str, Interval]:
    """Return the interval of each annotation, by its id."""
    slots: dict[str, int | None] = {}
    for slot in root.iter("TIME_SLOT"):
        source.location = get_element_line(slot)
        value = slot.get("TIME_VALUE")
        slots[slot.attrib["TIME_SLOT_ID"]] = int(value) if value else None
    intervals: dict[str, Interval] = {}
    for annotation in root.iter("ALIGNABLE_ANNOTATION"):
        source.location = get_element_line(annotation)
        start = slots[annotation.attrib["TIME_SLOT_REF1"]]
        end = slots[annotation.attrib["TIME_SLOT_REF2"]]
        intervals[annotation.attrib["ANNOTATION_ID"]] = None if start is None or end is None else (start, end)
    reference_annotations = {
        annotation.attrib["ANNOTATION_ID"]: annotation for annotation in root.iter("REF_ANNOTATION")
    }
    subdivisions = _get_subdivisions(source, root)
    for annotation_id, annotation in reference_annotations.items():
        source.location = get_element_line(annotation)
        visited: dict[str, None] = {}
        while annotation_id not in intervals:
            if annotation_id in visited:
                raise InputError(f"{source}: the annotation {annotation_id} has a circular ANNOTATION_REF.")
            visited[annotation_id] = None
            annotation_id = reference_annotations[annotation_id].attrib["ANNOTATION_REF"]
        interval = intervals[annotation_id]
        for child in reversed(visited):
            interval = _get_subinterval(interval, *subdivisions[child])
            intervals[child] = interval
    return intervals


def write(export_context: ExportContext) -> None:
    """Write one EAF 3.0 file per recording, linked to its media file."""
    for recording in export_context.recordings:
        name = f"{export_context.get_file_stem(recording)}.eaf"
        document_attributes = {
            "AUTHOR": "",
            "DATE": "1970-01-01T00:00:00Z",  # constant, so that exports are reproducible
            "FORMAT": "3.0",
            "VERSION": "3.0",
            "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
            "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
        }
        root = Element("ANNOTATION_DOCUMENT", document_attributes)
        header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
        SubElement(
            header,
            "MEDIA_DESCRIPTOR",
            _build_media_descriptor(recording, (export_context.output_directory / name).parent),
        )
        SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(recording.events))
        _add_tiers(root, recording.events)
        SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="default-lt", TIME_ALIGNABLE="true")
        indent(root, "    ")
        text = export_context.to_printable(recording, tostring(root, encoding="unicode"))
        export_context.write(name, f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')


def _build_media_descriptor(recording: AnnotatedRecording, directory: Path) -> dict[str, str]:
    """Return the MEDIA_DESCRIPTOR attributes of `recording`, for an `.eaf` file in `directory`."""
    path = recording.media_properties.path
    absolute_url = f"file:///{path.as_posix().lstrip('/')}" if path else recording.file
    relative_url = Path(os.path.relpath(path, directory)).as_posix() if path else Path(recording.file).name
    if not relative_url.startswith("../"):
        relative_url = f"./{relative_url}"
    # ELAN does not percent-encode spaces, so only the escape character itself is encoded.
    return {
        "MEDIA_URL": absolute_url.replace("%", "%25"),
        "MIME_TYPE": mimetypes.guess_type(recording.file)[0] or "unknown",
        "RELATIVE_MEDIA_URL": relative_url.replace("%", "%25"),
    }


def _add_tiers(root: Element, events: list[Event]) -> None:
    """Add to `root` the tiers of `events`, and a TIME_ORDER with one slot per start and end."""
    time_order = SubElement(root, "TIME_ORDER")
    slots: list[tuple[int, Element, str]] = []  # milliseconds, the annotation, and its referring attribute
    annotation_ids = itertools.count(1)
    tiers = list(build_named_tiers(map(_round_event_times, events), 1.5 * TIME_RESOLUTION_SECONDS))
    for name, tier_events in tiers or [("events", [])]:
        tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF="default-lt", TIER_ID=name)
        if tier_events and (individual := tier_events[0].attributes.get("individual")):
            tier.set("PARTICIPANT", individual)
        for start, end, label, _ in tier_events:
            wrapper = SubElement(tier, "ANNOTATION")
            annotation = SubElement(wrapper, "ALIGNABLE_ANNOTATION", ANNOTATION_ID=f"a{next(annotation_ids)}")
            SubElement(annotation, "ANNOTATION_VALUE").text = label
            start_ms = round(start / TIME_RESOLUTION_SECONDS)
            end_ms = max(round(end / TIME_RESOLUTION_SECONDS), start_ms + 1)
            slots += [(start_ms, annotation, "TIME_SLOT_REF1"), (end_ms, annotation, "TIME_SLOT_REF2")]
    slots.sort(key=lambda slot: slot[0])
    for slot_id, (time_ms, annotation, attribute) in enumerate(slots, start=1):
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=f"ts{slot_id}", TIME_VALUE=str(time_ms))
        annotation.set(attribute, f"ts{slot_id}")


def _round_event_times(event: Event) -> Event:
    return event._replace(start=round(max(event.start, 0), 3), end=round(max(event.end, 0), 3))
