"""The interface through which a format's writer reads recordings and writes files."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TextIO

from chimpbench.console import track_progress
from chimpbench.errors import MEDIA_ROOT_HINT, InputError
from chimpbench.formats.diagnostics import Diagnostics, SkippedRow
from chimpbench.formats.exported_boxes import ExportedBoxes
from chimpbench.formats.name_escaping import escape_control_characters, escape_path
from chimpbench.formats.options import Size
from chimpbench.formats.recording_index import remove_media_suffix
from chimpbench.formats.records import AnnotatedRecording, Box

# ASCII, because several of the programs that read these files use the system encoding.
_to_json = json.JSONEncoder(allow_nan=False).encode
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_TABS_AND_LINE_BREAKS = re.compile("[\x00-\x1f\x85\u2028\u2029]+")


@dataclass
class ExportContext:
    """The recordings to export, and the destination of their files.

    Attributes:
        names: Each recording's path without the common prefix. For a file name, use `get_file_stem`.
        output_directory: The final destination, which relative links are resolved against.
        staging_directory: The directory that files are written to before they are published.
        boxes: The boxes to write. A recording has its own only during `iter_recordings`.
        recordings: The recordings to write: those with annotations, and the true negatives.
        failed: The recordings that a model could not read.
    """

    names: dict[AnnotatedRecording, str]
    output_directory: Path
    staging_directory: Path
    boxes: ExportedBoxes
    recordings: list[AnnotatedRecording] = field(default_factory=list)
    failed: list[AnnotatedRecording] = field(default_factory=list)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    def __post_init__(self) -> None:
        self._stem_counts = Counter(remove_media_suffix(name).casefold() for name in self.names.values())

    def iter_recordings(self) -> Iterator[AnnotatedRecording]:
        """Yield `recordings`, each with its `boxes` until the next is requested."""
        for recording in track_progress(self.recordings, "Exporting"):
            recording.boxes = self.boxes.read_boxes(recording.file)
            yield recording
            recording.boxes = []
            recording.media_properties.clear_frame_times()

    def get_file_stem(self, recording: AnnotatedRecording) -> str:
        """Return the stem of the recording's annotation file. `a.wav` keeps its suffix if `a.mp4` exists."""
        name = self.names[recording]
        stem = remove_media_suffix(name)
        return escape_path(stem if self._stem_counts[stem.casefold()] == 1 else name)

    def get_media_location(self, recording: AnnotatedRecording) -> str:
        """Return the media file's absolute path if it exists, or else its `file` in the study."""
        path = recording.media_properties.path
        return escape_control_characters(path.as_posix() if path else recording.file)

    def write(self, name: str, text: str) -> None:
        with self._create_file(name) as file:
            file.write(text)

    def write_json(self, name: str, value: object) -> None:
        self.write(name, _to_json(value) + "\n")

    def stream_json(self, name: str, members: Iterable[tuple[str, object]]) -> None:
        """Write an object of (key, value) `members`. A value that is an iterator becomes an array."""
        with self._create_file(name) as file:
            file.write("{")
            for index, (key, value) in enumerate(members):
                file.write(f"{', ' if index else ''}{_to_json(key)}: ")
                if isinstance(value, Iterator):
                    file.write("[")
                    file.writelines(
                        f"{', ' if index else ''}{_to_json(item)}" for index, item in enumerate(value)
                    )
                    file.write("]")
                else:
                    file.write(_to_json(value))
            file.write("}\n")

    def skip_annotation(self, recording: AnnotatedRecording, reason: str, label: str, count: int = 1) -> None:
        self.diagnostics.add_skipped_rows(SkippedRow("", recording.file, reason, label), count)

    def to_single_line(self, recording: AnnotatedRecording, text: str) -> str:
        """Replace tabs and line breaks with spaces, for a format that cannot escape them."""
        return self._replace_with_spaces(_TABS_AND_LINE_BREAKS, recording, text)

    def to_printable(self, recording: AnnotatedRecording, text: str) -> str:
        """Replace the control characters that XML forbids with spaces."""
        return self._replace_with_spaces(_CONTROL_CHARACTERS, recording, text)

    def get_image_size(self, recording: AnnotatedRecording) -> Size:
        if (size := recording.media_properties.size) is None:
            raise InputError(
                f"Media file {recording.file} was not found. Set its image size with size=WIDTHxHEIGHT. "
                f"{MEDIA_ROOT_HINT}"
            )
        return size

    def get_frame_index(self, recording: AnnotatedRecording, box: Box) -> int:
        """Return the zero-based index of the frame that contains `box`."""
        if not recording.media_properties.has_frame_times and "frame" in box.attributes:
            return box.attributes["frame"]
        return recording.media_properties.get_frame_index(box.time or 0.0)

    def _create_file(self, name: str) -> TextIO:
        path = self.staging_directory / name
        if path.exists():
            raise InputError(f"Two recordings would both be exported as {name}. Rename one of them.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("w", encoding="utf-8", newline="")

    def _replace_with_spaces(self, pattern: re.Pattern[str], recording: AnnotatedRecording, text: str) -> str:
        new_text = pattern.sub(" ", text)
        if new_text != text:
            self.diagnostics.add_warning(
                "a character that this format cannot store became a space", recording.file
            )
        return new_text


def format_seconds(time: float) -> str:
    """Format `time` with a decimal point and without an exponent, which several programs misparse."""
    return re.sub(r"(?<=\d)0+$", "", f"{time:.9f}")


def is_video(recording: AnnotatedRecording) -> bool:
    """Return whether `recording` is a video. Without a known suffix, the times of its boxes decide."""
    if recording.media_properties.is_still:
        return False
    if not recording.boxes and not recording.ignore_regions:
        return True
    return any(box.time is not None for box in chain(recording.boxes, recording.ignore_regions))
