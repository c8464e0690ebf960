"""The manifest of an export: which intervals of each recording were reviewed, and by what source.

Most formats cannot store this, and a file in them reads as a complete review by a person.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chimpbench.errors import InputError
from chimpbench.files import read_json
from chimpbench.formats.export_context import ExportContext
from chimpbench.formats.recording_index import PathParts, remove_media_suffix, split_path
from chimpbench.formats.records import AnnotatedRecording, ReviewLimit
from chimpbench.formats.source import Source
from chimpbench.study.labels import SOURCES

FULL_REVIEW = ReviewLimit(0.0, math.inf, "", "full")

# The reviewed intervals of each exported recording, by every suffix of its path.
ManifestIndex = dict[PathParts, list[ReviewLimit]]


def get_manifest_name(format_name: str) -> str:
    """Return the manifest's file name. No annotation format has its suffix."""
    return f"export-{format_name}.manifest"


def write_manifest(context: ExportContext, format_name: str) -> None:
    """Write the manifest, unless every exported recording was fully reviewed by a person."""
    if all(FULL_REVIEW in (recording.review_limits or ()) for recording in context.recordings):
        return
    entries = {
        context.names[recording]: [
            limit._asdict() | {"end": None if limit.end == math.inf else limit.end}
            for limit in recording.review_limits or ()
        ]
        for recording in context.recordings
    }
    context.write_json(get_manifest_name(format_name), {"reviewed": entries})


def apply_manifest(source: Source, format_name: str) -> None:
    """Limit the review of `source`'s recordings to that of the export which contains `source`, if any."""
    path = _find_manifest(source, source.path.parent, format_name)
    if path is None:
        return
    if path not in source.import_state.shared_file_cache:
        source.import_state.shared_file_cache[path] = _read_manifest(path)
    for recording in source.recordings:
        limits = _find_limits(source.import_state.shared_file_cache[path], recording)
        if limits is not None:
            limit_review(source, recording, limits, f"{path.name} lists. If that is outdated, delete it")


def limit_review(
    source: Source, recording: AnnotatedRecording, limits: Sequence[ReviewLimit], warning_suffix: str
) -> None:
    """Count `recording` as reviewed only within `limits`. `warning_suffix` completes the warning."""
    if FULL_REVIEW in limits and recording.review_limits is None:
        return
    renames = source.options.rename_labels
    renamed_limits = [limit._replace(label=renames.get(limit.label, limit.label)) for limit in limits]
    recording.review_limits = list(dict.fromkeys([*(recording.review_limits or ()), *renamed_limits]))
    if not any(limit[:2] == FULL_REVIEW[:2] for limit in limits):
        source.add_warning(f"the recording is reviewed only in the intervals that {warning_suffix}")


def _find_manifest(source: Source, directory: Path, format_name: str) -> Path | None:
    """Return the nearest manifest in or above `directory`. Each directory is checked once per import."""
    path = directory / get_manifest_name(format_name)
    cache = source.import_state.reader_state.setdefault("manifest_paths", {})
    if path not in cache:
        if path.is_file():
            cache[path] = path
        elif directory.parent == directory:
            cache[path] = None
        else:
            cache[path] = _find_manifest(source, directory.parent, format_name)
    return cache[path]


def _read_manifest(path: Path) -> ManifestIndex:
    try:
        entries = {
            split_path(name): [_parse_limit(row) for row in rows]
            for name, rows in read_json(path)["reviewed"].items()
        }
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{path}: the manifest is damaged. Export again to a new directory, and copy its manifest here."
        ) from None
    index: ManifestIndex = {}
    for path_parts, limits in entries.items():
        for key in _list_keys(path_parts):
            # An ambiguous key, whose recordings have different limits, marks nothing as reviewed.
            index[key] = limits if index.get(key, limits) == limits else []
    return index | entries


def _parse_limit(row: dict[str, Any]) -> ReviewLimit:
    if row["source"] not in SOURCES:
        raise ValueError(row["source"])
    end = math.inf if row["end"] is None else float(row["end"])
    return ReviewLimit(float(row["start"]), end, str(row["label"]), row["source"])


def _find_limits(index: ManifestIndex, recording: AnnotatedRecording) -> list[ReviewLimit] | None:
    return next((index[key] for key in _list_keys(split_path(recording.file)) if key in index), None)


def _list_keys(path_parts: PathParts) -> list[PathParts]:
    """Return every suffix of a path, longest first, with and without the media file's extension."""
    names = path_parts[-1], remove_media_suffix(path_parts[-1])
    return [(*path_parts[start_index:-1], name) for start_index in range(len(path_parts)) for name in names]
