"""Detection of objects that are boxed twice, so that duplicates are not summed."""

from typing import TYPE_CHECKING

from chimpbench.formats.records import AnnotatedRecording, Box
from chimpbench.formats.shapes import Corners, compute_iou

if TYPE_CHECKING:
    from chimpbench.formats.source import Source

SAME_OBJECT_MIN_IOU = 0.5
# One box in two formats differs by rounding, and by VOC's origin at 1.
SAME_BOX_TOLERANCE_PIXELS = 1.01


class BoxIndex:
    """The imported boxes and the names of their annotation files, indexed by recording, time and label."""

    def __init__(self) -> None:
        self._entries: dict[tuple[AnnotatedRecording, float | None, str], list[tuple[str, Box]]] = {}

    def try_add(self, source: "Source", recording: AnnotatedRecording, box: Box) -> bool:
        """Add `box` and return True, or report it to `source` as a duplicate and return False."""
        entries = self._entries.setdefault((recording, box.time, box.label), [])
        for source_name, other_box in entries:
            if source_name == source.name:
                # A detector's repeated boxes are its own false positives, which AP must count.
                if box.xyxy == other_box.xyxy and box.identity == other_box.identity and not _has_score(box):
                    source.skip_annotation("the same as an earlier box in this file", box.label)
                    return False
            elif _has_score(box) == _has_score(other_box) and _is_same_box(box.xyxy, other_box.xyxy):
                source.skip_annotation("the same as an annotation in another file", box.label)
                return False
        for source_name, other_box in entries:
            if source_name != source.name and compute_iou(box.xyxy, other_box.xyxy) >= SAME_OBJECT_MIN_IOU:
                message = (
                    f"{source_name} has a box on the same {box.label!r} in {recording.file}, which "
                    "would count it twice. Select one of the two files with annotations=."
                )
                source.report_invalid_row("object boxed in two files", message)
                return False
        entries.append((source.name, box))
        return True


def _has_score(box: Box) -> bool:
    return "score" in box.attributes


def _is_same_box(xyxy_a: Corners, xyxy_b: Corners) -> bool:
    return all(abs(a - b) <= SAME_BOX_TOLERANCE_PIXELS for a, b in zip(xyxy_a, xyxy_b, strict=True))
