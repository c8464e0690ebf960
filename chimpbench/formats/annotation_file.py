"""The current location in one annotation file, and the recordings that its names resolve to."""

import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from chimpbench.errors import InputError
from chimpbench.formats.diagnostics import SkippedRow
from chimpbench.formats.document import Document
from chimpbench.formats.import_state import ImportedAnnotationIndex, ImportState
from chimpbench.formats.recording_index import (
    AmbiguousNameError,
    PathParts,
    is_absolute,
    remove_media_suffix,
    split_path,
)
from chimpbench.formats.records import (
    AnnotatedRecording,
)
from chimpbench.study.table_schemas import clean_path

# Suffixes that programs append to a recording's name to name its annotation file.
_ANNOTATION_NAME_SUFFIX = re.compile(
    r"(\.table\.\d+)?\.selections$|\.birdnet\..*$|\.audacity$|[._ -](labels?|annotations?)$", re.IGNORECASE
)


class AnnotationFile(Document):
    """One file of an import. It matches names to recordings, and attaches its location to diagnostics.

    Attributes:
        name: The file's path relative to the annotation directory.
        location: The reader's current line number, or a description such as `annotation 12`.
        sheet: The current sheet's name, if the workbook has several sheets.
    """

    def __init__(self, path: Path, import_state: ImportState) -> None:
        super().__init__(path, import_state.options.encoding)
        self.import_state = import_state
        self.options = import_state.options
        self.diagnostics = import_state.diagnostics
        self.name = path.relative_to(import_state.root).as_posix()
        self.location: int | str = ""
        self.sheet = ""
        self._recordings_by_names: dict[tuple[str, ...], AnnotatedRecording] = {}
        self._referenced_directories: dict[AnnotatedRecording, PathParts] = {}
        self._previous_annotations: dict[AnnotatedRecording, ImportedAnnotationIndex] = {}

    def __str__(self) -> str:
        return f"{self.path} {self._location_text}".rstrip()

    @property
    def _location_text(self) -> str:
        location = f"line {self.location}" if isinstance(self.location, int) else self.location
        return f"sheet {self.sheet!r} {location}" if self.sheet else location

    @contextmanager
    def translate_parser_errors(self, format_name: str) -> Iterator[None]:
        """Convert a reader's exception on a malformed file to an `InputError` with the current location."""
        try:
            yield
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{self}: cannot be read as {format_name} ({reason[:200]}).") from None

    def find_recording(self, name: str, still: bool | None = False) -> AnnotatedRecording | None:
        """Return the media file that matches `name`, or None. See `RecordingIndex.find_recording`."""
        directories = split_path(self.name)[:-1]
        return self.import_state.recording_index.find_recording(name, self.path.parent, directories, still)

    def resolve_recording(self, *names: str, still: bool | None = False) -> AnnotatedRecording:
        """Register and return the first match of `names`, or else a placeholder with the last name."""
        if names not in self._recordings_by_names:
            for name in names:
                if recording := self.find_recording(name, still):
                    self._check_match(name, recording)
                    break
            else:
                recording = self.import_state.get_missing_recording(self._add_directory_prefix(names[-1]))
            self._recordings_by_names[names] = self.register_recording(recording)
        return self._recordings_by_names[names]

    def resolve_path(self, name: str, path: Path) -> AnnotatedRecording:
        """Register and return the recording of the media file `path`, which this file calls `name`."""
        recording = self.register_recording(self.import_state.get_recording_at(path))
        self._recordings_by_names[name,] = recording
        return recording

    @property
    def candidate_names(self) -> tuple[str, str]:
        """The recording names implied by this file's name: its stem, with and without a program's suffix."""
        return self.path.stem, _ANNOTATION_NAME_SUFFIX.sub("", self.path.stem) or self.path.stem

    def own_recording(self, still: bool | None = False) -> AnnotatedRecording:
        """Return the recording that this file is named after, for a format that stores no media name."""
        if self.options.annotations.is_file() and self.options.media and self.options.media.is_file():
            return self.register_recording(self.import_state.media[0])
        return self.resolve_recording(*self.candidate_names, still=still)

    def register_recording(self, recording: AnnotatedRecording) -> AnnotatedRecording:
        """Mark `recording` as annotated by this file, index its previous annotations, and return it."""
        if recording not in self._previous_annotations:
            previous_annotations = self.import_state.annotated_recordings[recording]
            previous_annotations.update_index(recording)
            self._previous_annotations[recording] = previous_annotations
            self.import_state.rows_by_path[recording].setdefault(self.path, [])
            if previous_annotations.identities:
                self.add_warning("its recording is annotated in another file too, and the two were merged")
        return recording

    @property
    def recordings(self) -> list[AnnotatedRecording]:
        """The recordings that this file has referenced so far."""
        return list(self._previous_annotations)

    @property
    def sole_recording(self) -> AnnotatedRecording | None:
        """The only recording that this file has referenced so far, or None if there is not exactly one."""
        return next(iter(self._previous_annotations)) if len(self._previous_annotations) == 1 else None

    def get_resolved_recording(self, name: str) -> AnnotatedRecording | None:
        """Return the recording that `name` has already resolved to in this file, or None."""
        return self._recordings_by_names.get((name,))

    def skip_annotation(self, reason: str, label: str = "") -> None:
        """Add a row for the current location to `skipped.csv`."""
        self.diagnostics.skipped.append(SkippedRow(self.name, self._location_text, reason, label))

    def warn_about_unread_sheets(self, read_names: Collection[str], missing_part: str) -> None:
        """Warn that each sheet outside `read_names` lacks `missing_part`. A sole sheet is named ""."""
        if not self.workbook or self.options.sheet or "" in read_names:
            return
        for name in self.workbook.sheet_names:
            if name not in read_names:
                message = f"the sheet has no {missing_part}, and was not read"
                self.diagnostics.add_warning(message, f"{self.path} {name!r}")

    def add_warning(self, text: str) -> None:
        self.diagnostics.add_warning(text, self)

    def _add_directory_prefix(self, name: str) -> str:
        """Prefix a bare `name` with this file's directory, so that `site1/x` and `site2/x` are distinct."""
        name = clean_path(name)
        if is_absolute(name) or ("/" in name and not name.startswith("..")):
            return name
        return clean_path(posixpath.join(posixpath.dirname(self.name), name))

    def _check_match(self, name: str, recording: AnnotatedRecording) -> None:
        """Warn if `name` has another suffix than `recording`. Raise if two directories map to it."""
        path_parts = split_path(name)
        directories = path_parts[:-1]
        file_name = path_parts[-1]
        self.import_state.recording_index.reserve_recording(
            recording, directories or split_path(self.name)[:-1]
        )
        if file_name not in (remove_media_suffix(file_name), split_path(recording.file)[-1]):
            self.add_warning("it was matched to a recording of the same name with another suffix")
        previous_directories = self._referenced_directories.setdefault(recording, directories)
        if directories and previous_directories and directories[-1] != previous_directories[-1]:
            raise AmbiguousNameError(
                f"{self}: {name!r} and a file of that name in {'/'.join(previous_directories)!r} both match "
                f"{recording.file}. Put the media in directories with these names."
            )
