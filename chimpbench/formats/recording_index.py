"""Resolution of the media names in annotation files to recordings."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from chimpbench.errors import InputError, format_values
from chimpbench.formats.name_escaping import replace_with_underscores, unescape_path
from chimpbench.formats.records import AnnotatedRecording
from chimpbench.media.container import MEDIA_SUFFIXES
from chimpbench.study.table_schemas import clean_path

# The components of a path, with letter case, Unicode form and escaped characters normalized.
PathParts = tuple[str, ...]


class AmbiguousNameError(InputError):
    """A name matches several recordings, or names in different directories match one recording."""


def split_path(path: str | Path) -> PathParts:
    """Return the normalized components of a Windows or POSIX path, for comparison."""
    normalized = unicodedata.normalize("NFC", unescape_path(clean_path(str(path))).casefold())
    return tuple(part for part in normalized.split("/") if part not in ("", ".", ".."))


def remove_media_suffix(name: str) -> str:
    """Return `name` without a media suffix such as `.wav`. Any other suffix is part of the name."""
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in MEDIA_SUFFIXES else name


def restore_integer_name(name: str) -> str:
    """Return `563` for `563.0`, which a spreadsheet can make of a numeric recording name."""
    return re.sub(r"^(\d+)\.0$", r"\1", name)


def is_absolute(name: str) -> bool:
    """Return whether `name` is an absolute Windows or POSIX path, or a URL."""
    return name.startswith(("/", "\\")) or name.replace("\\", "/").partition("/")[0].endswith(":")


class RecordingIndex:
    """Recordings indexed by every suffix of their paths, so that lookup time is independent of their count.

    Args:
        recordings: The recordings that a name can resolve to.
        root: The media directory. Only the directories below it distinguish recordings.
    """

    def __init__(self, recordings: Iterable[AnnotatedRecording], root: Path | None = None) -> None:
        self._by_name: dict[PathParts, list[AnnotatedRecording]] = defaultdict(list)
        self._by_stem: dict[PathParts, list[AnnotatedRecording]] = defaultdict(list)
        self._by_underscored_stem: dict[PathParts, list[AnnotatedRecording]] = defaultdict(list)
        self._directories: dict[AnnotatedRecording, PathParts] = {}
        self._referencing_directories: dict[AnnotatedRecording, dict[str, str]] = defaultdict(dict)
        root_depth = len(split_path(root)) if root else 0
        for recording in recordings:
            path_parts = split_path(recording.media_properties.path or recording.file)
            self._directories[recording] = path_parts[root_depth:-1]
            for start_index in range(len(path_parts)):
                self._by_name[path_parts[start_index:]].append(recording)
                self._by_stem[(*path_parts[start_index:-1], remove_media_suffix(path_parts[-1]))].append(
                    recording
                )
            underscored_name = replace_with_underscores(path_parts[-1])
            if underscored_name != path_parts[-1]:
                self._by_underscored_stem[(remove_media_suffix(underscored_name),)].append(recording)
        self._all_directories = {
            directory for directories in self._directories.values() for directory in directories
        }

    def find_recording(
        self, name: str, base_directory: Path, directories: PathParts = (), still: bool | None = None
    ) -> AnnotatedRecording | None:
        """Return the recording whose path best matches `name`, ignoring the media suffix if none matches.

        Args:
            name: The media name in the annotation file, possibly a path on another computer.
            base_directory: The directory that a relative `name` is resolved against.
            directories: The annotation file's directories, which often mirror those of the media.
            still: Whether to match only still images, or only other media, when the suffix is ignored.
                None matches both.

        Raises:
            AmbiguousNameError: Several recordings match equally well.
        """
        name_parts = split_path(name)
        if not name_parts:
            return None
        path_parts = name_parts if is_absolute(name) else split_path(f"{base_directory}/{name}")
        stem = remove_media_suffix(path_parts[-1])
        matches = (
            _find_longest_match(self._by_name, path_parts, None)
            or _find_longest_match(self._by_stem, (*path_parts[:-1], stem), still)
            or _find_longest_match(self._by_underscored_stem, (stem,), still)
        )
        if len(matches) > 1:
            matches = self._disambiguate_matches(matches, name, {*name_parts[:-1], *directories})
        if len(matches) > 1:
            files = format_values(recording.file for recording in matches)
            raise AmbiguousNameError(
                f"{name!r} could be any of {files}. Set media= to the right directory, or give the "
                "annotations the same directories and full names as the media."
            )
        if not matches or self._is_in_other_directory(matches[0], set(name_parts[:-1] or directories)):
            return None
        return matches[0]

    def _disambiguate_matches(
        self, matches: list[AnnotatedRecording], name: str, directory_hints: set[str]
    ) -> list[AnnotatedRecording]:
        """Narrow `matches` by `directory_hints`, and then, within one directory, by the case of `name`."""
        common_directories = set.intersection(*(set(self._directories[match]) for match in matches))
        hinted_matches = []
        for match in matches:
            distinct_directories = set(self._directories[match]) - common_directories
            if distinct_directories and distinct_directories <= directory_hints:
                hinted_matches.append(match)
        matches = hinted_matches or matches
        if len({self._directories[match] for match in matches}) > 1:
            return matches
        file_name = unescape_path(posixpath.basename(clean_path(name)))
        exact_matches = [
            match for match in matches if file_name in (Path(match.file).name, Path(match.file).stem)
        ]
        return exact_matches or matches

    def _is_in_other_directory(self, recording: AnnotatedRecording, referenced_directories: set[str]) -> bool:
        """Return whether the reference names another media directory than that of `recording`.

        `site1/x.wav` does not match `site2/x.wav` if the media has a `site1` without that file.
        """
        directories = set(self._directories[recording])
        return bool((referenced_directories & self._all_directories) - directories) and bool(
            directories - referenced_directories
        )

    def reserve_recording(self, recording: AnnotatedRecording, referenced_directories: PathParts) -> None:
        """Record that an annotation in `referenced_directories` matched `recording`.

        Raises `AmbiguousNameError` if `site1/x.wav` and `site2/x.wav` both matched the file `site2/x.wav`.
        """
        if referenced_directories and self._directories.get(recording):
            references = self._referencing_directories[recording]
            references.setdefault(referenced_directories[-1], "/".join(referenced_directories))
            if len(references) > 1 and self._directories[recording][-1] in references:
                raise AmbiguousNameError(
                    f"annotations for the directories {format_values(references.values())} all match "
                    f"{recording.file}. Add the missing media, or import one directory at a time "
                    "with add=true."
                )


def _find_longest_match(
    index: dict[PathParts, list[AnnotatedRecording]], path_parts: PathParts, still: bool | None
) -> list[AnnotatedRecording]:
    """Return the recordings under the longest suffix of `path_parts` that has any of the requested type."""
    for start_index in range(len(path_parts)):
        matches = index.get(path_parts[start_index:], [])
        if still is not None:
            matches = [match for match in matches if match.media_properties.is_still == still]
        if matches:
            return matches
    return []
