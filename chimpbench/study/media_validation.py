"""Reading the headers of a study's recordings, once for each distinct content."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from chimpbench.errors import MEDIA_ROOT_HINT, MediaError, ValidationIssue
from chimpbench.media.audio import measure_audio_duration
from chimpbench.media.catalog import Catalog
from chimpbench.media.container import MediaInfo, probe_media
from chimpbench.study.limits import MAX_TIME_SECONDS
from chimpbench.study.media_locations import describe_absent_directory, find_absent_directory
from chimpbench.study.tables import Study

# Increment this when a change to probing or decoding alters a `MediaInfo`.
HEADER_VERSION = 1


def probe_recordings(
    study: Study, catalog: Catalog, end_tolerance_seconds: float
) -> tuple[dict[str, MediaInfo], list[ValidationIssue]]:
    """Return the properties of each usable recording, and an issue for each failed or truncated one.

    An audio header's duration can be an estimate, so it is measured if an event ends more than
    `end_tolerance_seconds` after it.
    """
    errors: dict[Path, str] = {}

    def read_header(path: Path) -> str:
        try:
            media_info = probe_media(path)
            if not media_info.duration and not media_info.has_video:
                media_info = replace(media_info, duration=measure_audio_duration(path))
        except (MediaError, OSError) as error:
            errors[path] = str(error)
            return ""
        return json.dumps(vars(media_info))

    location = str(study.root / "recordings.csv")
    files = study.recordings["file"][~study.recordings["file"].isin(study.failed_files)]
    paths = list(map(study.path, files))
    headers = catalog.get_values(f"header-{HEADER_VERSION}", paths, read_header, "Checking recordings")
    media = {}
    issues = []
    missing_paths = {}
    for (line, file), path, header in zip(files.items(), paths, headers, strict=True):
        if not header and not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for an I/O error
            missing_paths[line] = path
            continue
        if not header:
            message = f"{file}: {errors[path]}. Replace the file, or delete the row."
            issues.append(ValidationIssue(location, "unreadable file", message, line=line))
            continue
        media_info = MediaInfo(**json.loads(header))
        duration = media_info.duration
        if duration > MAX_TIME_SECONDS:
            message = (
                f"{file} declares a duration of {duration:g} s, above the limit of {MAX_TIME_SECONDS:,} s. "
                "Replace the file, or delete the row."
            )
            issues.append(ValidationIssue(location, "unreadable file", message, line=line))
            continue
        media[file] = media_info
        if media_info.is_truncated:
            message = f"{file} is cut off: it ends at {duration:.1f} s, sooner than its header says."
            issues.append(ValidationIssue(location, "cut-off file", message, is_fatal=False, line=line))
    media |= _measure_short_audio(study, media, catalog, end_tolerance_seconds)
    return media, [*_describe_missing_files(location, missing_paths), *issues]


def _describe_missing_files(location: str, paths: Mapping[int, Path]) -> Iterator[ValidationIssue]:
    """Yield an issue for each absent directory, and for each other one of `paths`, which are by line."""
    paths_by_directory = defaultdict(list)
    find_for_directory = cache(lambda directory: find_absent_directory(directory / "file"))
    for line, path in paths.items():
        if absent_directory := find_for_directory(path.parent):
            paths_by_directory[absent_directory].append(path)
        else:
            message = f"{path} is missing. Correct the path, or delete the row. {MEDIA_ROOT_HINT}"
            yield ValidationIssue(location, "missing file", message, line=line)
    for directory, directory_paths in paths_by_directory.items():
        yield ValidationIssue(
            location, "missing directory", describe_absent_directory(directory, directory_paths)
        )


def _measure_short_audio(
    study: Study, media: Mapping[str, MediaInfo], catalog: Catalog, tolerance_seconds: float
) -> dict[str, MediaInfo]:
    """Return the properties, with a measured duration, of the audio files that end before an event does."""
    files = [
        file
        for file, last_event_end in study.events.groupby("file")["end"].max().items()
        if file in media
        and not media[file].has_video
        and last_event_end > media[file].duration + tolerance_seconds
    ]
    paths = list(map(study.path, files))
    texts = catalog.get_values(f"duration-{HEADER_VERSION}", paths, _measure_duration, "Measuring durations")
    return {
        file: replace(media[file], duration=float(text))
        for file, text in zip(files, texts, strict=True)
        if text
    }


def _measure_duration(path: Path) -> str:
    try:
        return str(measure_audio_duration(path))
    except MediaError:
        return ""
