"""Naming the sites of a drive's recordings after their directories."""

import re
from collections.abc import Sequence
from pathlib import Path

from chimpbench.console import log_info
from chimpbench.errors import format_values
from chimpbench.formats.records import AnnotatedRecording

# Directories that a camera or a recorder creates, and dates.
DEVICE_DIRECTORY_PATTERN = re.compile(
    r"DCIM|[1-9]\d\d[A-Z_]\w{4}|PRIVATE|AVCHD|BDMV|STREAM|M4ROOT|CLIP|Data2?"
    r"|(19|20)\d\d([-_.]?\d\d){0,2}|\d\d[-_.]\d\d[-_.](19|20)\d\d"
)
MONTH_OR_DAY_PATTERN = re.compile(r"[0-3]\d")
YEAR_PATTERN = re.compile(r"(19|20)\d\d")


def add_directory_sites(recordings: Sequence[AnnotatedRecording], media_directory: Path) -> None:
    """Set each `site` to the recording's directories below `media_directory`, unless any has a site."""
    if any(recording.metadata.get("site") for recording in recordings):
        return
    sites = set()
    for recording in recordings:
        path = recording.media_properties.path
        if path and (site := get_site_name(path.relative_to(media_directory).parts[:-1])):
            recording.metadata["site"] = site
            sites.add(site)
    if sites:
        log_info(
            f"The sites are named after the directories: {format_values(sorted(sites))}. "
            'For others, give a pattern such as "path_pattern={site}/*/*".'
        )


def get_site_name(directories: Sequence[str]) -> str:
    """Return the `directories` that are neither dates nor a device's own, joined by slashes."""
    names = []
    follows_year = False
    for name in directories:
        if follows_year and MONTH_OR_DAY_PATTERN.fullmatch(name):
            continue
        follows_year = bool(YEAR_PATTERN.fullmatch(name))
        if not DEVICE_DIRECTORY_PATTERN.fullmatch(name):
            names.append(name)
    return "/".join(names)
