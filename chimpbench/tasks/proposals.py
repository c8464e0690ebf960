"""Ranking the windows of an archive, with a model or without, and writing the best as clips to label."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.checkpoints.io import LoadedCheckpoint
from chimpbench.console import log_warning, track_progress
from chimpbench.errors import InputError, MediaError
from chimpbench.files import sanitize_stem, translate_read_errors
from chimpbench.formats.exporting import export_study
from chimpbench.formats.proposals import INFO_KEY, NO_TRACK, UNCHECKED, list_timeline_rows
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.inference.boxes import DetectionPredictor
from chimpbench.inference.pipeline import TrackBehaviourPipeline
from chimpbench.inference.prediction_runner import PredictionRunner
from chimpbench.inference.predictor import Predictor
from chimpbench.inference.proposals import WINDOW_COLUMNS, select_top_windows, select_windows
from chimpbench.inference.schemas import ProposeConfig
from chimpbench.inference.user_cells import STATUS_COLUMNS
from chimpbench.media.audio import measure_audio_duration
from chimpbench.media.container import is_still, probe_media
from chimpbench.metrics.boxes import BOX_LEVEL
from chimpbench.report.clips import write_clips
from chimpbench.report.overlay import Overlay
from chimpbench.study.labels import get_reviewed_intervals, merge_intervals
from chimpbench.study.lazy_tracks import LazyTracks
from chimpbench.study.score_files import PARQUET_SUFFIX
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks
from chimpbench.study.value_parsing import parse_number
from chimpbench.tasks.pipeline import build_predictor, build_survey, load_detector
from chimpbench.tasks.proposal_sources import iter_candidates, require_classes

CLIP_WIDTH = 960
# Subdirectories of the output.
SCORES_DIRECTORY = "heard"
CLIPS_DIRECTORY = "clips"
LABELS_DIRECTORY = "labels"


def write_proposals(
    checkpoint: LoadedCheckpoint | None, config: ProposeConfig, study: Study, output_directory: Path
) -> dict[str, str]:
    """Write the clips, their label files and a study of the proposals. Return each failed file's error."""
    detector = load_detector(config.detector, config)[0] if config.detector else None
    source = study
    if checkpoint is not None:
        require_classes(config, checkpoint.network.class_names)
        scores_directory = output_directory / SCORES_DIRECTORY
        predictor, tracks = _build_predictor(checkpoint, config, study, detector)
        PredictionRunner(checkpoint, predictor, tracks, scores_directory).run(study)
        source = Study.load(scores_directory, tables=())
        source = source.replace_tables(recordings=source.recordings.assign(file=study.files))
    durations, errors = _find_durations(source, study)
    windows = _rank_windows(config, study, source, durations)

    event_tables = []
    box_tables = []
    windows_by_file = windows.groupby("file")
    for file, file_windows in track_progress(windows_by_file, "Cutting clips", len(windows_by_file)):
        try:
            events, boxes = _cut_clips(
                study.path(file), file_windows.sort_values("start"), detector, config, output_directory
            )
        except MediaError as error:
            log_warning(f"{file}: {error}")
            errors[file] = str(error)
            continue
        event_tables.append(events)
        box_tables.append(boxes)
    if not event_tables:
        raise InputError(f"No clip could be cut from {config.input_path}.")

    events = pd.concat(event_tables).sort_values("clip")
    reviewed = events[["file", "start", "end"]].assign(source="model")
    metadata = {"synthetic": True} if study.info.get("synthetic") else {}
    metadata[INFO_KEY] = True
    recordings = study.resolve_paths().recordings
    if "scores" in recordings:  # the input is a prediction, whose own columns describe no proposal
        recordings = recordings.drop(columns=list(STATUS_COLUMNS), errors="ignore")
    proposals = Study(output_directory, recordings, events, pd.concat(box_tables), reviewed, info=metadata)
    proposals.select_files(set(events["file"])).save()
    clip_study = _create_clip_study(proposals, has_tracks=detector is not None)
    export_study(clip_study, config.format_name, output_directory / LABELS_DIRECTORY, None, None, None)
    return errors


def _build_predictor(
    checkpoint: LoadedCheckpoint, config: ProposeConfig, study: Study, detector: DetectionPredictor | None
) -> tuple[Predictor, Mapping[str, Tracks] | None]:
    """Return the predictor, and the tracks that it scores. Without any, a visual model takes whole frames."""
    if checkpoint.network.level == BOX_LEVEL:
        return build_survey(checkpoint, config.model_copy(update={"tracker": None})), None
    predictor = build_predictor(checkpoint, config)
    if checkpoint.network.level != "track" or "visual" not in checkpoint.modalities:
        return predictor, None
    tracks = {} if detector else LazyTracks(study)
    if not (detector or tracks):
        return predictor, None
    assert isinstance(predictor, BehaviourPredictor)
    return TrackBehaviourPipeline(
        predictor, detector, config.detector_fps, None, write_thumbnails=False
    ), tracks


def _find_durations(source: Study, study: Study) -> tuple[dict[str, float], dict[str, str]]:
    """Return the seconds of each audio or video recording, and the error of each that cannot be read."""
    durations = {}
    errors = {}
    rows = source.recordings.reindex(columns=["file", "duration", "error"], fill_value="")
    failed_files = source.failed_files
    for file, duration_text, error in track_progress(rows.to_numpy().tolist(), "Reading durations"):
        if file in failed_files:
            errors[file] = error
        elif not is_still(Path(file)):
            try:
                with translate_read_errors(study.path(file)):
                    has_scores = "scores" in source.recordings
                    durations[file] = (
                        parse_number(duration_text) if has_scores else _read_duration(study.path(file))
                    )
            except MediaError as media_error:
                errors[file] = str(media_error)
    return {file: seconds for file, seconds in durations.items() if seconds > 0}, errors


def _read_duration(path: Path) -> float:
    return probe_media(path).duration or measure_audio_duration(path)


def _rank_windows(
    config: ProposeConfig, study: Study, source: Study, durations: Mapping[str, float]
) -> pd.DataFrame:
    """Return the top-ranked windows that nobody has reviewed, each with its `file` and its clip's `name`."""
    reviewed = get_reviewed_intervals(study).query("source != 'model'")
    if study.reviewed is None:  # without reviewed.csv, those intervals are only assumed
        reviewed = reviewed.head(0)
    reviewed_indices = reviewed.groupby("file").indices
    total_seconds = sum(durations.values())
    clip_count = config.clip_count or math.ceil(config.fraction * total_seconds / config.clip_seconds)
    tables = [pd.DataFrame(columns=["file", *WINDOW_COLUMNS])]
    for file, candidates in iter_candidates(config, source, durations, clip_count) if durations else ():
        file_reviewed = reviewed.iloc[reviewed_indices.get(file, [])]
        excluded_intervals = merge_intervals(
            *file_reviewed[["start", "end"]].to_numpy().clip(0, durations[file]).T
        )
        windows = select_windows(candidates, durations[file], config.clip_seconds, excluded_intervals)
        tables.append(windows.assign(file=file))
    windows = pd.concat(tables, ignore_index=True).infer_objects()
    if windows.empty:
        raise InputError(f"{config.input_path} has no readable audio or video that is not already reviewed.")
    windows = select_top_windows(windows, config.clip_count, config.fraction * total_seconds)
    names = [
        f"{rank:05d}-{sanitize_stem(Path(window.file))}-{window.start:.0f}s"
        for rank, window in enumerate(windows.itertuples(), start=1)
    ]
    return windows.assign(name=names)


def _cut_clips(
    path: Path,
    windows: pd.DataFrame,
    detector: DetectionPredictor | None,
    config: ProposeConfig,
    output_directory: Path,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write one recording's clips. Return its rows of `events.csv` and of `boxes.csv`."""
    intervals = windows[["start", "end"]].to_numpy(float)
    file = path.absolute().as_posix()
    overlay_study = Study(output_directory, pd.DataFrame({"file": [file]}))
    boxes = overlay_study.boxes
    if detector and probe_media(path).has_video:
        scores_path = output_directory / SCORES_DIRECTORY / f"{windows['name'].iloc[0]}{PARQUET_SUFFIX}"
        boxes = detector.detect_tracks(path, scores_path, config.detector_fps, intervals).assign(file=file)
        # Each clip numbers its tracks from 1.
        clip_indices = np.searchsorted(intervals[:, 0], boxes["time"] + 1e-6) - 1
        track_ranks = boxes["track"].astype(int).groupby(clip_indices).rank(method="dense")
        track_ids = track_ranks.astype(int).astype(str)
        boxes = boxes.assign(track=windows["name"].to_numpy()[clip_indices] + "/" + track_ids.astype(object))
        tracks = boxes[["file", "track"]].assign(individual="#" + track_ids).drop_duplicates()
        overlay_study = replace(overlay_study, boxes=boxes.drop(columns="score"), tracks=tracks)
    overlay = Overlay(overlay_study, {}, CLIP_WIDTH) if config.format_name == "via" else None
    clip_stems = [output_directory / CLIPS_DIRECTORY / name for name in windows["name"]]
    starts, clip_paths = zip(*write_clips(path, intervals, clip_stems, overlay), strict=True)
    clip_names = [f"{CLIPS_DIRECTORY}/{clip_path.name}" for clip_path in clip_paths]
    return windows[["end", "label", "score"]].assign(file=file, start=starts, clip=clip_names), boxes


def _create_clip_study(proposals: Study, has_tracks: bool) -> Study:
    """Return a study of the clips, with an `UNCHECKED` event that spans each row of their timelines."""
    tracks_by_file = proposals.boxes.groupby("file")["track"].unique().to_dict()
    last_row = NO_TRACK if has_tracks else ""
    rows = []
    for event in proposals.events.itertuples():
        clip_seconds = round(event.end - event.start, 3)
        timeline_rows = [*list_timeline_rows(event.clip, tracks_by_file.get(event.file, [])), last_row]
        rows += [(event.clip, 0.0, clip_seconds, UNCHECKED, track) for track in timeline_rows]
    events = pd.DataFrame(rows, columns=["file", "start", "end", "label", "track"])
    return Study(proposals.root, pd.DataFrame({"file": proposals.events["clip"]}), events)
