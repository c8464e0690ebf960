"""PanAf500: a JSON file for each video, with every ape's box and behaviour on every frame."""

from chimpbench.formats import shapes
from chimpbench.formats.columns import to_cell_text
from chimpbench.formats.frame_events import FrameEventBuilder
from chimpbench.formats.records import ReviewedInterval
from chimpbench.formats.source import Source

SUFFIXES = frozenset({".json"})

FRAME_RATE = 24.0


def recognises(source: Source) -> bool:
    """Return whether the first frame has `detections` or, without frames, the file has `video`."""
    frames = source.json["annotations"] if source.is_json_with("annotations") else None
    if not isinstance(frames, list):
        return False
    if not frames:
        return "video" in source.json
    return isinstance(frames[0], dict) and "detections" in frames[0]


def read(source: Source) -> None:
    """Read each ape as a track of its species, and each run of a behaviour as an event on that track."""
    source.require_format(recognises(source), "a PanAf500 file")
    video_name = to_cell_text(source.json.get("video")) or source.path.stem
    recording = source.resolve_recording(*source.candidate_names, video_name)
    recording.media_properties.declared_fps = FRAME_RATE
    event_builder = FrameEventBuilder()
    frames = []
    for entry in source.json["annotations"]:
        source.location = f"frame_id {entry['frame_id']}"
        frame = int(entry["frame_id"]) - 1
        frames.append(frame)
        for detection in entry["detections"]:
            track = to_cell_text(detection["ape_id"])
            box_xyxy = shapes.compute_bounding_box(detection["bbox"])
            source.add_box(
                recording, box_xyxy, to_cell_text(detection["species"]), {"frame": frame, "track": track}
            )
            event_builder.add_frame(frame, track, to_cell_text(detection.get("behaviour")))
    event_builder.report_events(source, recording)
    source.mark_frames_reviewed(recording, frames, ReviewedInterval())
    source.mark_frames_reviewed(recording, frames, ReviewedInterval(for_boxes=True))
