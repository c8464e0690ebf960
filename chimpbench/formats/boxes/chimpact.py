"""ChimpACT as it is released: a COCO-style file for each clip, in which every tenth frame is labelled."""

from collections import defaultdict
from pathlib import PurePosixPath

from chimpbench.formats import shapes
from chimpbench.formats.boxes.unknowns import add_object, get_ignore_kind
from chimpbench.formats.columns import to_cell_text
from chimpbench.formats.frame_events import FrameEventBuilder
from chimpbench.formats.records import Attributes, ReviewedInterval
from chimpbench.formats.source import Source

SUFFIXES = frozenset({".json"})

FRAME_RATE = 25.0
KEYFRAME_STEP = 10
# ChimpACT's tools apply a keyframe's behaviours to it and the next 5 frames, then use the next keyframe's.
SWITCH_OFFSET_FRAMES = 6
UNKNOWN_INDIVIDUAL = "23"
# In the order of their ids in ChimpACT's ethogram.
_BEHAVIOUR_NAMES = (
    "moving,climbing,resting,sleeping,solitary object playing,eating,manipulating object,grooming,"
    "being groomed,aggressing,embracing,begging,being begged from,taking object,losing object,carrying,"
    "being carried,nursing,being nursed,playing,touching,erection,displaying"
).split(",")
BEHAVIOURS = dict(enumerate(_BEHAVIOUR_NAMES))


def recognises(source: Source) -> bool:
    """Return whether the first annotation has ChimpACT's keys."""
    annotations = source.json["annotations"] if source.is_json_with("images", "annotations") else None
    if not (isinstance(annotations, list) and annotations):
        return False
    return isinstance(annotations[0], dict) and {"bbox_id", "behaviors"} <= annotations[0].keys()


def read(source: Source) -> None:
    """Read each chimpanzee as a track. Its behaviours switch midway between two keyframes."""
    source.require_format(source.is_json_with("images", "annotations"), "a ChimpACT label file")
    recording = source.own_recording()
    recording.media_properties.declared_fps = FRAME_RATE
    keyframes = {}
    for position, image in enumerate(source.json["images"], start=1):
        source.location = f"image {position}"
        keyframes[image["id"]] = int(PurePosixPath(image["file_name"]).stem) * KEYFRAME_STEP
    behaviours: dict[tuple[int, str], list[str]] = defaultdict(list)
    for position, annotation in enumerate(source.json["annotations"], start=1):
        source.location = f"annotation {position}"
        frame = keyframes[annotation["image_id"]]
        track = to_cell_text(annotation["bbox_id"])
        if track == UNKNOWN_INDIVIDUAL:
            track = ""  # all unidentified individuals share this id, so it is not a track
        attributes: Attributes = {"frame": frame}
        if track:
            attributes["track"] = track
        ignore_kind = get_ignore_kind({"iscrowd": annotation.get("iscrowd")})
        add_object(
            source,
            recording,
            shapes.from_size(*annotation["bbox"]),
            "chimpanzee",
            attributes,
            kind=ignore_kind,
        )
        if ignore_kind:
            track = ""
        elif track:
            recording.individuals[track] = track
        behaviours[frame, track] += [BEHAVIOURS[int(behaviour)] for behaviour in annotation["behaviors"]]
    _interpolate_behaviours(behaviours).report_events(source, recording)
    source.mark_frames_reviewed(recording, keyframes.values(), ReviewedInterval(), KEYFRAME_STEP)
    source.mark_frames_reviewed(recording, keyframes.values(), ReviewedInterval(for_boxes=True))


def _interpolate_behaviours(behaviours: dict[tuple[int, str], list[str]]) -> FrameEventBuilder:
    """Label every frame from `behaviours`, which is indexed by keyframe and track."""
    event_builder = FrameEventBuilder()
    for (keyframe, track), current_behaviours in behaviours.items():
        # A track that is absent from the next keyframe keeps its behaviours until then.
        next_behaviours = behaviours.get((keyframe + KEYFRAME_STEP, track), current_behaviours)
        for offset in range(KEYFRAME_STEP):
            for behaviour in current_behaviours if offset < SWITCH_OFFSET_FRAMES else next_behaviours:
                event_builder.add_frame(keyframe + offset, track, behaviour)
    return event_builder
