"""The ground-truth events, boxes and tracks of a recording, as rows of a study's tables."""

from typing import Any

import numpy as np
import pandas as pd

from chimpbench.synthetic.actions import FrameInterval
from chimpbench.synthetic.ape_rendering import ApeSprite, compute_boxes
from chimpbench.synthetic.rates import FPS
from chimpbench.synthetic.scene import Scene


def build_event_rows(scene: Scene) -> pd.DataFrame:
    """Return the rows of events.csv. Distractors have none."""
    rows: list[dict[str, Any]] = [
        _build_event_row(event) | {"track": ape.track, "individual": ape.individual.code, "offscreen": False}
        for ape in scene.apes
        for event in ape.action_sequence.events
    ]
    rows += [_build_event_row(event) | {"offscreen": True} for event in scene.offscreen.events]
    return pd.DataFrame(sorted(rows, key=lambda row: row["start"]))


def build_box_rows(scene: Scene, sprites: list[ApeSprite]) -> pd.DataFrame:
    """Return the rows of boxes.csv: each animal and body part, on every frame in which it is visible."""
    times = np.arange(scene.frame_count) / FPS
    tables = [
        pd.DataFrame(boxes, columns=["x1", "y1", "x2", "y2"]).assign(time=times, label=label, track=ape.track)
        for ape, sprite in zip(scene.apes, sprites, strict=True)
        for label, boxes in compute_boxes(sprite)
    ]
    return pd.concat(tables).dropna().sort_values("time", kind="stable")


def build_track_rows(scene: Scene) -> pd.DataFrame:
    """Return the rows of tracks.csv."""
    return pd.DataFrame(
        {"track": ape.track, "individual": ape.individual.code, "age": ape.age, "sex": ape.individual.sex}
        for ape in scene.apes
    )


def _build_event_row(event: FrameInterval) -> dict[str, Any]:
    times = " ".join(f"{frame / FPS:.2f}" for frame in event.beats)
    return {
        "start": event.start / FPS,
        "end": event.end / FPS,
        "label": event.name,
        "beats": times if event.name == "drumming" else "",
        "strikes": times if event.name == "nut_cracking" else "",
    }
