"""The mutable state that all annotation files of one import share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from chimpbench.errors import InputError, TableError
from chimpbench.files import find_files
from chimpbench.formats.box_index import BoxIndex
from chimpbench.formats.diagnostics import Diagnostics
from chimpbench.formats.duplicates import resolve_duplicates
from chimpbench.formats.media_properties import MediaProperties
from chimpbench.formats.options import ImportOptions
from chimpbench.formats.recording_index import PathParts, RecordingIndex, split_path
from chimpbench.formats.records import AnnotatedRecording, Box, Event, EventOrigin, ReviewedInterval
from chimpbench.media.container import MEDIA_SUFFIXES
from chimpbench.study.tables import Study


def find_input_files(root: Path, suffixes: frozenset[str] | None, output_directory: Path) -> list[Path]:
    """Return the result of `find_files`, without the files in an `output_directory` nested in `root`."""
    is_nested = output_directory != root and output_directory.is_relative_to(root)
    return [
        path
        for path in find_files(root, suffixes)
        if not (is_nested and path.is_relative_to(output_directory))
    ]


@dataclass
class ImportedAnnotationIndex:
    """The annotation identities and track ids that the files read so far added to one recording."""

    identities: set[tuple[object, ...]] = field(default_factory=set)
    tracks: set[str] = field(default_factory=set)
    _event_count: int = 0
    _box_count: int = 0

    def update_index(self, recording: AnnotatedRecording) -> None:
        """Index the annotations added since the last call.

        This runs only when another file references the recording, so most rows are never indexed.
        """
        events = recording.events[self._event_count :]
        boxes = recording.boxes[self._box_count :]
        self.identities.update(event.identity for event in events)
        self.identities.update(box.identity for box in boxes)
        self.tracks.update(box.attributes["track"] for box in boxes if box.attributes.get("track"))
        self._event_count = len(recording.events)
        self._box_count = len(recording.boxes)


class ImportState:
    """The recordings, annotations and diagnostics of an import in progress.

    Args:
        options: The import's options.
        study: The study being added to, if any. Its `file` value for each recording is preserved.

    Attributes:
        root: The directory that the names of annotation files are relative to.
        media: The recordings under media=, or else those of `study`.
        annotated_recordings: The recordings that an annotation file references.
        rows_by_path: By recording and annotation file, every reported row, including duplicates of another
            file's rows. Provenance is built from it.
        events_by_origin: By recording, and by file, sheet and annotator, only the accepted events.
            `list_recordings` consumes it to resolve duplicates.
        images: By `file`, a function that returns the bytes of an image embedded in an annotation file.
        labels: The number of occurrences of each label, before renaming.
        formats: The number of files read in each format.
        shared_file_cache: By path, the parsed files that annotation files share, such as a class list.
        reader_state: By key, the state that a reader retains between files.
        reviewed_labels_by_recording: For labels of whole recordings, those that each recording is reviewed
            for. None means every label.
        supports_label_option: Whether any file read so far has a format to which label= applies.
    """

    def __init__(self, options: ImportOptions, study: Study | None = None) -> None:
        self.options = options
        self.root = options.annotations if options.annotations.is_dir() else options.annotations.parent
        self.diagnostics = Diagnostics()
        self.annotated_recordings: dict[AnnotatedRecording, ImportedAnnotationIndex] = defaultdict(
            ImportedAnnotationIndex
        )
        self.rows_by_path: dict[AnnotatedRecording, dict[Path, list[Event | Box | ReviewedInterval]]] = (
            defaultdict(dict)
        )
        self.events_by_origin: dict[AnnotatedRecording, dict[EventOrigin, list[Event]]] = defaultdict(dict)
        self.images: dict[str, Callable[[], bytes]] = {}
        self.labels: Counter[str] = Counter()
        self.formats: Counter[str] = Counter()
        self.shared_file_cache: dict[Path, Any] = {}
        self.reader_state: dict[str, Any] = {}
        self.reviewed_labels_by_recording: dict[AnnotatedRecording, set[str] | None] = {}
        self.box_index = BoxIndex()
        self.supports_label_option = False
        self._placeholder_recordings: dict[PathParts, AnnotatedRecording] = {}

        self._study_paths = {file: study.path(file) for file in study.files} if study else {}
        if options.media:
            self.media = [
                self.create_recording(path)
                for path in _find_media_files(options.media, options.output_directory)
            ]
        elif options.proposals:
            self.media = []  # annotations of clips never reference the study's recordings
        else:
            self.media = [
                self._build_recording(file, path if path.is_file() else None)
                for file, path in self._study_paths.items()
            ]
        self.media_directory = options.media and (
            options.media if options.media.is_dir() else options.media.parent
        )
        self.recording_index = RecordingIndex(self.media, self.media_directory)

    def create_recording(self, path: Path) -> AnnotatedRecording:
        """Return a new recording for `path`, with the study's `file` value if the study lists it."""
        study_file = self._study_files_by_path and self._study_files_by_path.get(path.resolve())
        return self._build_recording(
            study_file or self._format_study_path(path), path if path.is_file() else None
        )

    def get_recording_at(self, path: Path) -> AnnotatedRecording:
        """Return the one recording of the file `path`, which need not be in `media`."""
        key = path.resolve()
        recording = self._recordings_by_path.get(path) or self._recordings_by_path.get(key)
        if recording is None:
            recording = self._recordings_by_path[key] = self.create_recording(path)
        return recording

    @cached_property
    def _recordings_by_path(self) -> dict[Path, AnnotatedRecording]:
        return {path: recording for recording in self.media if (path := recording.media_properties.path)}

    @cached_property
    def media_among_annotations(self) -> list[Path]:
        """The media files under the annotation directory. Empty if annotations= is a file."""
        if not self.options.annotations.is_dir():
            return []
        return find_input_files(self.options.annotations, MEDIA_SUFFIXES, self.options.output_directory)

    def exclude_media(self, paths: Collection[Path]) -> None:
        """Keep the media files `paths` out of `recordings.csv`, unless an annotation references them."""
        self.media = [recording for recording in self.media if recording.media_properties.path not in paths]

    @cached_property
    def _study_files_by_path(self) -> dict[Path, str]:
        return {path.resolve(): file for file, path in self._study_paths.items()}

    def get_missing_recording(self, name: str) -> AnnotatedRecording:
        """Return the placeholder recording for a `name` that matches no media file."""
        key = split_path(name)
        if key not in self._placeholder_recordings:
            recording = self._build_recording(name, None)
            recording.missing = self.options.media is not None and self.options.missing_media != "keep"
            self._placeholder_recordings[key] = recording
        return self._placeholder_recordings[key]

    def list_recordings(self) -> list[AnnotatedRecording]:
        """Resolve duplicate events, and return the recordings for `recordings.csv`.

        Unannotated still images are omitted if only audio or video is annotated, and vice versa.
        Raises `TableError` if two annotators coded the same event.
        """
        for recording, events in self.events_by_origin.items():
            resolve_duplicates(recording, events, self.diagnostics)
        self.events_by_origin.clear()
        if self.diagnostics.issues:
            raise TableError(self.diagnostics.issues)
        annotated = [recording for recording in self.annotated_recordings if not recording.missing]
        is_still_values = {recording.media_properties.is_still for recording in annotated}
        media = self.media if self.options.media else []
        matching_media = [
            recording
            for recording in media
            if not is_still_values or recording.media_properties.is_still in is_still_values
        ]
        return sorted({*annotated, *matching_media}, key=lambda recording: recording.file)

    def _build_recording(self, file: str, path: Path | None) -> AnnotatedRecording:
        options = self.options
        media_properties = MediaProperties(
            file, path, options.fps, declared_size=options.size, declared_duration=options.duration
        )
        return AnnotatedRecording(file, media_properties)

    def _format_study_path(self, path: Path) -> str:
        """Return the `file` value for `path`: relative if it is inside the study, and otherwise absolute."""
        output_directory = self.options.output_directory
        if path.is_relative_to(output_directory):
            path = path.relative_to(output_directory)
        return path.as_posix()


def _find_media_files(media: Path, output_directory: Path) -> list[Path]:
    paths = find_input_files(media, MEDIA_SUFFIXES, output_directory) if media.is_dir() else [media]
    if not paths:
        raise InputError(f"media={media}: there is no audio, video or image file in this directory.")
    return paths
