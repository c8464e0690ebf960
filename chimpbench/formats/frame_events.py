"""Conversion of per-frame behaviour labels to events."""

from collections import defaultdict

from chimpbench.formats.records import AnnotatedRecording
from chimpbench.formats.source import Source


class FrameEventBuilder:
    """Collects the labelled frames of one video. Each labelled frame represents `step` frames."""

    def __init__(self, step: int = 1) -> None:
        self._step = step
        self._frames: dict[tuple[str, str], set[int]] = defaultdict(set)

    def add_frame(self, frame: int, track: str, behaviour: str) -> None:
        if behaviour:
            self._frames[track, behaviour].add(frame)

    def report_events(self, source: Source, recording: AnnotatedRecording) -> None:
        """Add an event to `source` for each run of consecutive frames with the same track and behaviour."""
        for (track, behaviour), frames in self._frames.items():
            first_frames = sorted(frame for frame in frames if frame - self._step not in frames)
            last_frames = sorted(frame for frame in frames if frame + self._step not in frames)
            for first_frame, last_frame in zip(first_frames, last_frames, strict=True):
                source.location = f"frame {first_frame}"
                start = source.get_frame_time(recording, first_frame)
                end = source.get_frame_time(recording, last_frame + self._step)
                duration = recording.media_properties.duration
                if duration and start < duration:
                    end = min(end, duration)
                source.event(recording, start, end, behaviour, {"track": track} if track else {})
