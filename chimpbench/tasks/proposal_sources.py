"""The times that `propose` may cut clips at: from scores, from scored events, or as a diverse sample."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.console import log_info
from chimpbench.errors import InputError, format_values
from chimpbench.inference.embeddings import EMBEDDING_LEVEL
from chimpbench.inference.proposals import CANDIDATE_COLUMNS, prioritize_points
from chimpbench.inference.schemas import ProposeConfig
from chimpbench.metrics.boxes import BOX_LEVEL
from chimpbench.metrics.calls import FRAME_LEVEL
from chimpbench.retrieval.diversity import sample_distant_windows, shuffle_within_strata
from chimpbench.retrieval.index import EmbeddingIndex
from chimpbench.study.detection_annotations import load_detections
from chimpbench.study.score_files import load_array
from chimpbench.study.scores import Scores
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import get_start_timestamps
from chimpbench.study.tracks import SCENE

SAMPLE_LABEL = "sample"
HOURS_PER_STRATUM = 3
CALL_STEPS_PER_CLIP = 12
# Each recording with its `CANDIDATE_COLUMNS`.
Candidates = Iterator[tuple[str, pd.DataFrame]]


def iter_candidates(
    config: ProposeConfig, source: Study, durations: Mapping[str, float], clip_count: int
) -> Candidates:
    """Yield the candidates of the recordings in `durations`, from the best information that `source` has.

    Args:
        config: The command's config.
        source: A prediction, a search result, the output of `embed` or any other study.
        durations: In seconds, by file.
        clip_count: About how many clips will be cut.
    """
    level = source.info.get("prediction", {}).get("level")
    if level not in (None, EMBEDDING_LEVEL):
        return _iter_scored_points(config, source, durations)
    if config.strategy == "uncertain":
        raise InputError("pick=uncertain needs a model's thresholds. Give a checkpoint=, or its prediction.")
    candidates = _list_scored_rows(source)
    if len(candidates):
        require_classes(config, set(candidates["label"]))
        if config.class_names:
            candidates = candidates[candidates["label"].isin(config.class_names)]
    else:
        require_classes(config, ())
        candidates = _sample_windows(config, source, durations, clip_count, has_embeddings=level is not None)
    return (
        (str(file), rows[CANDIDATE_COLUMNS]) for file, rows in candidates.groupby("file") if file in durations
    )


def require_classes(config: ProposeConfig, labels: Collection[str]) -> None:
    """Raise InputError unless `labels` has every class that `classes=` names."""
    if unknown_names := set(config.class_names) - set(labels):
        known_names = format_values(sorted(labels)) or "none"
        raise InputError(f"classes: the model has no {format_values(unknown_names)}. It has {known_names}.")


def _iter_scored_points(
    config: ProposeConfig, prediction: Study, durations: Mapping[str, float]
) -> Candidates:
    metadata = prediction.info["prediction"]
    classes = metadata["classes"]
    require_classes(config, classes)
    labels = config.class_names or classes
    all_thresholds = metadata.get("thresholds") or dict.fromkeys(classes, metadata["rule"]["threshold"])
    thresholds = {label: all_thresholds[label] for label in labels}
    columns = [classes.index(label) for label in labels]
    readers: dict[str, Callable[..., tuple[np.ndarray, np.ndarray]]] = {
        BOX_LEVEL: _read_box_scores,
        FRAME_LEVEL: _read_call_scores,
    }
    read_scores = readers.get(metadata["level"], _read_behaviour_scores)
    for file, scores_name in zip(prediction.files, prediction.recordings["scores"], strict=True):
        if file in durations:
            times, scores = read_scores(prediction.root / scores_name, metadata, config.clip_seconds)
            yield (
                file,
                prioritize_points(times, scores[:, columns], thresholds, config.strategy == "uncertain"),
            )


def _read_behaviour_scores(
    path: Path, metadata: Mapping[str, Any], _: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times [points] and the scores [points, classes]: the highest of any track."""
    scores = Scores.load(path, metadata["stride"], metadata["classes"])
    points = scores.list_points()
    return points * scores.stride, scores.get_values(SCENE, points)


def _read_call_scores(
    path: Path, metadata: Mapping[str, Any], clip_seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest scores in each of a few steps per clip, since most frames are between calls."""
    scores = load_array(path, 1 + len(metadata["classes"]))[:, 1:]
    step_frames = max(1, round(clip_seconds / CALL_STEPS_PER_CLIP / metadata["stride"]))
    starts = np.arange(0, len(scores), step_frames)
    return (starts + step_frames / 2) * metadata["stride"], np.fmax.reduceat(scores, starts)


def _read_box_scores(path: Path, metadata: Mapping[str, Any], _: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest score of each class in each frame that has a detection."""
    scores = load_detections(path, metadata["classes"]).groupby(["time", "label"])["score"].max().unstack()
    return scores.index.to_numpy(float), scores.reindex(columns=metadata["classes"]).fillna(0.0).to_numpy(
        float
    )


def _list_scored_rows(study: Study) -> pd.DataFrame:
    """Return `file` and the `CANDIDATE_COLUMNS` of the events, or else the boxes, that have a score."""
    rows = study.events.dropna(subset="score")
    rows = rows.assign(time=(rows["start"] + rows["end"]) / 2)
    if rows.empty:
        rows = study.boxes.dropna(subset=["score", "time"])
    # Another program's scores may have any scale. All priorities are positive, so the labels take turns.
    return rows.assign(priority=rows["score"].rank(pct=True))[["file", *CANDIDATE_COLUMNS]]


def _sample_windows(
    config: ProposeConfig, study: Study, durations: Mapping[str, float], count: int, has_embeddings: bool
) -> pd.DataFrame:
    """Return `file` and the `CANDIDATE_COLUMNS` of a diverse sample."""
    rng = np.random.default_rng(config.seed or 0)
    if has_embeddings:
        log_info("With no model, the clips are those whose embeddings differ the most.")
        windows = sample_distant_windows(EmbeddingIndex(study.root), count, rng)
        windows["time"] = (windows["start"] + windows["end"]) / 2
    else:
        log_info("With no model, the clips are spread over sites, times of day and recordings.")
        windows = shuffle_within_strata(
            _list_windows(study, durations, config.clip_seconds), ["site", "period", "file"], rng
        )
    return windows.assign(label=SAMPLE_LABEL, score=np.nan, priority=-np.arange(len(windows), dtype=float))


def _list_windows(study: Study, durations: Mapping[str, float], clip_seconds: float) -> pd.DataFrame:
    """Return the `file`, centre `time`, `site` and `period` of the day of consecutive windows."""
    sites = study.get_metadata("site").to_dict() if study.has_metadata("site") else {}
    timestamps = get_start_timestamps(study)
    recordings = pd.DataFrame({"file": list(durations)}, dtype=object)
    recordings["site"] = [sites.get(file) or str(Path(file).parent) for file in durations]
    recordings["hour"] = [timestamps[file].hour if file in timestamps else np.nan for file in durations]
    counts = [max(1, int(seconds // clip_seconds)) for seconds in durations.values()]
    windows = recordings.loc[recordings.index.repeat(counts)]
    times = (windows.groupby(level=0).cumcount().to_numpy() + 0.5) * clip_seconds
    periods = (windows["hour"] + times / 3600) % 24 // HOURS_PER_STRATUM
    return windows.assign(time=times, period=periods.fillna(-1)).reset_index(drop=True)
