"""The start time of a recording, from its recorder's metadata or its file name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from zoneinfo import ZoneInfo

from PIL import ExifTags

from chimpbench.errors import InputError, MediaError
from chimpbench.formats.media_properties import MediaProperties
from chimpbench.media.container import is_still, open_image, open_media
from chimpbench.media.wav_metadata import read_wav_tags

# An unset clock reports 1904, 1970 or 1980.
EARLIEST_YEAR = 1990
MAX_OFFSET_HOURS = 14

_UTC_OFFSET = re.compile(r"(?:UTC|GMT|Z)? ?(?:([+-]?)(\d\d?)(?::?([0-5]\d)|(\.\d+))?)?", re.IGNORECASE)
_TIME_AND_OFFSET = re.compile(r"(.*\d:\d\d(?:[.,]\d+)?) ?\(?((?:UTC|GMT|Z|[+-])[^)]*)\)?", re.IGNORECASE)
_YEAR_FIRST_TIME = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T](\d\d?)(:.*)")
_AUDIOMOTH_COMMENT = re.compile(r"Recorded at (\S+) (\d\d)/(\d\d)/(\d{4}) \((UTC[^)]*)\)")
_DERIVED_COMMENT = re.compile(r"(?:Split|Expanded) from (.+?) as file")
_GUANO_TIMESTAMP = re.compile(r"^\s*Timestamp\s*:\s*(.*?)\s*$", re.MULTILINE)
_WAMD_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d?:\d\d)?)")
# The minutes of an offset are a quarter of an hour, so that a counter such as `-0001` is not parsed as one.
_DATED_NAME = re.compile(
    r"(?<!\d)(?P<date>(?:19|20)\d\d(?:\d{4}|-\d\d-\d\d))[_T -]"
    r"(?P<time>\d\d(?P<separator>[-_:.]?)\d\d(?P=separator)\d\d)(?!\d)(?P<fraction>\.\d+(?=[Z+-]))?"
    r"(?:[_ -]?\(?(?P<offset>(?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?|(?<=\d)Z|[+-][01]\d:?(?:00|30|45))"
    r"(?![A-Za-z0-9]))?"
)
_MILLISECOND_SUFFIX = re.compile(r"_\d{6}_(\d{3})(?!\d)")
# Seconds since 1970. One without a letter is more likely a plain number.
_HEXADECIMAL_NAME = re.compile(r"(?=.*[A-F])[56][0-9A-F]{7}")


class Timestamp(NamedTuple):
    """A candidate for a recording's start time.

    Attributes:
        time: Timezone-aware if its source states a UTC offset.
        is_camera_tag: Whether it comes from a container or EXIF tag, which transcoding can reset.
        needs_offset: Whether it is naive and from an AudioMoth, whose clock can be UTC or local.
    """

    time: datetime
    is_camera_tag: bool = False
    needs_offset: bool = False


def parse_time(text: str, location: object) -> datetime:
    """Parse a user's `recorded_at`. Only ISO dates, because 01/02/2012 could be either of two days."""
    try:
        return _parse_datetime(text)
    except ValueError:
        raise InputError(
            f"{location}: recorded_at is {text[:40]!r}. Write it like 2012-01-31 14:05:00."
        ) from None


def parse_timezone(text: str) -> tzinfo:
    """Parse an IANA name, or a UTC offset such as `UTC+3`, `-03:30` or `5.5`. Raises `ValueError`."""
    if not (match := _UTC_OFFSET.fullmatch(text.strip())):
        try:
            return ZoneInfo(text)
        except (KeyError, OSError):
            raise ValueError(text) from None
    sign, hours, minutes, fraction = match.groups()
    offset = timedelta(hours=int(hours or 0) + float(fraction or 0), minutes=int(minutes or 0))
    if offset > timedelta(hours=MAX_OFFSET_HOURS):
        raise ValueError(text)
    return timezone(-offset if sign == "-" else offset)


class TimestampReader:
    """Reads recordings' timestamps, and caches the UTC offsets of the AudioMoth files in each directory."""

    def __init__(self) -> None:
        self._offsets: dict[Path, dict[str, set[tzinfo]]] = {}

    def read_timestamps(self, media_properties: MediaProperties) -> list[Timestamp]:
        """Return every timestamp of a recording, the most reliable first."""
        tags = _read_tags(media_properties.path) if media_properties.path else {}
        name = PurePosixPath(media_properties.name)
        timestamps = [Timestamp(time) for time in (*_parse_recorder_tags(tags), *_parse_name(name))]
        derived_match = _DERIVED_COMMENT.match(tags.get("comment", ""))
        if (
            media_properties.path
            and derived_match
            and timestamps
            and not any(timestamp.time.tzinfo for timestamp in timestamps)
        ):
            zone = self._find_original_offset(media_properties.path, derived_match[1], tags.get("artist", ""))
            time = timestamps[0].time.replace(tzinfo=zone)
            timestamps = [Timestamp(time, needs_offset=zone is None)]
        if derived_match and timestamps and (milliseconds := _MILLISECOND_SUFFIX.search(name.stem)):
            time = timestamps[0].time.replace(microsecond=1000 * int(milliseconds[1]))
            timestamps[0] = timestamps[0]._replace(time=time)
        return timestamps + [Timestamp(time, is_camera_tag=True) for time in _parse_camera_tags(tags)]

    def _find_original_offset(self, path: Path, original_name: str, device: str) -> tzinfo | None:
        """Return the UTC offset that splitting removed: the original file's, else that of the same device."""
        for directory in path.absolute().parents[:2]:
            original = directory / PurePosixPath(original_name).name
            tags = _read_tags(original)
            if tags.get("artist", "") == device and (zone := _find_offset(tags)):
                return zone
        if path.parent not in self._offsets:
            by_device = self._offsets.setdefault(path.parent, {})
            for sibling in path.parent.glob(f"*{path.suffix}"):
                tags = _read_tags(sibling)
                if zone := _find_offset(tags):
                    by_device.setdefault(tags.get("artist", ""), set()).add(zone)
        zones = self._offsets[path.parent].get(device, set())
        return next(iter(zones)) if len(zones) == 1 else None


def _parse_datetime(text: str) -> datetime:
    """Parse ISO 8601, and the offsets that R and recorders write: ` UTC`, `-5:00`, `(UTC+8)`."""
    if fields := _YEAR_FIRST_TIME.fullmatch(text):
        text = "{}-{:0>2}-{:0>2} {:0>2}{}".format(*fields.groups())
    if match := _TIME_AND_OFFSET.fullmatch(text):
        return datetime.fromisoformat(match[1]).replace(tzinfo=parse_timezone(match[2]))
    return datetime.fromisoformat(text)


def _find_offset(tags: dict[str, str]) -> tzinfo | None:
    return next((time.tzinfo for time in _parse_recorder_tags(tags) if time.tzinfo), None)


def _parse_recorder_tags(tags: dict[str, str]) -> Iterator[datetime]:
    """Yield the times in an AudioMoth comment, a GUANO chunk and a Wildlife Acoustics `wamd` chunk."""
    with suppress(ValueError):
        if comment := _AUDIOMOTH_COMMENT.search(tags.get("comment", "")):
            time, day, month, year, offset = comment.groups()
            yield _parse_datetime(f"{year}-{month}-{day} {time} {offset}")
    for name, expression in (("guano", _GUANO_TIMESTAMP), ("wamd", _WAMD_TIMESTAMP)):
        with suppress(ValueError):
            match = expression.search(tags.get(name, ""))
            if match and (start := _parse_datetime(match[1])).year >= EARLIEST_YEAR:
                yield start


def _parse_name(name: PurePosixPath) -> Iterator[datetime]:
    with suppress(ValueError):
        if match := _DATED_NAME.search(name.stem):
            digits = re.sub(r"\D", "", match["date"] + match["time"])
            time = datetime.strptime(digits, "%Y%m%d%H%M%S")
            time += timedelta(seconds=float(match["fraction"] or 0))
            with suppress(ValueError):
                time = time.replace(tzinfo=parse_timezone(match["offset"]) if match["offset"] else None)
            yield time
    if _HEXADECIMAL_NAME.fullmatch(name.stem) and name.suffix.lower() in (".wav", ".flac"):
        yield datetime.fromtimestamp(int(name.stem, 16), UTC)


def _parse_camera_tags(tags: dict[str, str]) -> Iterator[datetime]:
    creation_time = tags.get("creation_time", "").partition(";")[0]  # FFmpeg joins repeated tags
    # `creation_time` claims to be UTC. That is true on phones, but cameras write their local clock in it.
    if not any(name.startswith("com.android.") for name in tags):
        creation_time = creation_time.removesuffix("Z")
    date = tags.get("date", "")
    date_with_offset = date if _TIME_AND_OFFSET.fullmatch(date) else ""
    for text in (tags.get("com.apple.quicktime.creationdate", ""), date_with_offset, creation_time):
        with suppress(ValueError):
            if (time := _parse_datetime(text)).year >= EARLIEST_YEAR:
                yield time


def _read_tags(path: Path) -> dict[str, str]:
    """Return a file's tags by lower-case name; empty if the file cannot be read."""
    with suppress(MediaError, OSError, ValueError):
        if path.suffix.lower() == ".wav":  # much faster than FFmpeg, for archives of thousands of files
            return read_wav_tags(path)
        if not is_still(path):
            with open_media(path) as container:
                return {name.lower(): value for name, value in container.metadata.items()}
        with open_image(path) as image:
            exif = image.getexif().get_ifd(ExifTags.IFD.Exif) if "exif" in image.info else {}
            time = str(exif.get(ExifTags.Base.DateTimeOriginal, "")).replace(":", "-", 2).strip(" \0")
            offset = exif.get(ExifTags.Base.OffsetTimeOriginal) or exif.get(ExifTags.Base.OffsetTime, "")
            return {"creation_time": time + str(offset).strip(" :\0")}
    return {}
