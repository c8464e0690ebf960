"""A prediction's detections: its events or, from a detector alone, its tracks and its images' classes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.errors import InputError, format_values
from chimpbench.files import hash_json
from chimpbench.study.body_parts import map_parts_to_species
from chimpbench.study.tables import Study
from chimpbench.study.tracks import iter_tracks

# The columns that identify a detection in any copy of its prediction.
KEY_COLUMNS = ["file", "start", "end", "label", "track"]
KEY_DECIMALS = 4


def get_model_metadata(study: Study) -> dict[str, Any]:
    """Return what `predict` or `search` recorded in `study.json`. It is empty for any other study."""
    return study.info.get("prediction") or study.info.get("search") or {}


def has_box_detections(study: Study) -> bool:
    """Return whether the study's results are its boxes, and not events."""
    return study.events.empty and get_model_metadata(study).get("level", "box") == "box"


def load_detection_tables(root: Path, media_root: Path | None) -> Study:
    """Load a study, with its boxes only if they are its detections, since they take long to read."""
    study = Study.load(root, ["events", "reviewed", "tracks"], media_root)
    if len(repeated := study.recordings["file"][study.recordings["file"].duplicated()]):
        raise InputError(
            f"{study.describe_table('recordings')} lists {format_values(repeated)} twice. Keep one row."
        )
    return Study.load(root, media_root=media_root) if has_box_detections(study) else study


def list_detections(study: Study) -> pd.DataFrame:
    """Return a table like `events.csv`, indexed from 0, without the failed recordings.

    The boxes of one label and track are one detection, with their highest score. Body parts are left out.
    """
    detections = study.events
    if has_box_detections(study):
        detections = study.replace_tables(events=_summarize_tracks(study)).events
    usable_files = set(study.files) - study.failed_files
    return detections[detections["file"].isin(usable_files)].reset_index(drop=True)


def list_detection_classes(study: Study, detections: pd.DataFrame) -> list[str]:
    """Return the sorted labels of `detections`, and those that the model looked for without finding any."""
    metadata = get_model_metadata(study)
    return sorted({*detections["label"], *metadata.get("classes", [])} - set(metadata.get("parts") or []))


def get_keys(table: pd.DataFrame) -> pd.DataFrame:
    """Return `KEY_COLUMNS`, with the times rounded so that they survive a spreadsheet."""
    text_types = dict.fromkeys(["file", "label", "track"], object)
    keys = table[KEY_COLUMNS].astype(text_types | {"start": float, "end": float})
    return keys.round(KEY_DECIMALS)


def hash_tracks(study: Study) -> dict[tuple[str, str], str]:
    """Return a digest of each (file, track)'s boxes, which identifies it in a study with other track ids."""
    return {
        (file, track): hash_json(np.vstack(segments).round(2).tolist())
        for file, tracks in iter_tracks(study)
        for track, segments in tracks.items()
    }


def select_track_boxes(study: Study, file: str, track: str) -> pd.DataFrame:
    """Return the rows of `boxes.csv` that define one track."""
    boxes = study.select_files([file]).boxes
    return boxes.loc[boxes["track"].eq(track), ["file", "label", *XYXY_COLUMNS, "time", "track", "score"]]


def _summarize_tracks(study: Study) -> pd.DataFrame:
    summaries = [
        batch.fillna({"time": 0.0})
        .groupby(["file", "label", "track"], as_index=False, sort=False)
        .agg(start=("time", "min"), end=("time", "max"), score=("score", "max"))
        for batch in study.iter_batches("boxes", ["label", "track", "time", "score"])
    ]
    detections = pd.concat(summaries)
    parts = get_model_metadata(study).get("parts")
    if parts is None:
        parts = map_parts_to_species(set(detections["label"]), None)
    return detections[~detections["label"].isin(list(parts))]
