"""The baseline of `archives.py`, which its worker processes import."""

from collections import deque
from pathlib import Path

import av

from chimpbench.media.audio import stream_audio


def decode_file(path: Path) -> None:
    """Decode audio to the model's 16 kHz, or video to frames that are neither scaled nor converted."""
    if path.suffix == ".wav":
        deque(stream_audio(path, 16_000), maxlen=0)
        return
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        deque(container.decode(video=0), maxlen=0)
