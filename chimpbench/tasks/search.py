"""From the examples that a `search` config names to a prediction study of their matches."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field

from chimpbench.config.constraints import AbsolutePath, Names, NonNegativeFloat, Text, to_absolute_path
from chimpbench.config.schemas import InferenceConfig, OutputConfig
from chimpbench.errors import InputError, format_values
from chimpbench.files import compute_content_digest, find_files, hash_json
from chimpbench.media.container import MEDIA_SUFFIXES
from chimpbench.retrieval.index import EmbeddingIndex
from chimpbench.retrieval.ranking import find_matches
from chimpbench.study.labels import compute_overlap_seconds, get_reviewed_intervals, merge_intervals
from chimpbench.study.recording_matching import match_recordings
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import format_timestamps, get_start_timestamps
from chimpbench.study.validation import validate_study

SEARCH_INFO_KEY = "search"
MAX_MATCH_COUNT = 1_000_000
STUDY_QUERY_KEYS = ("classes", "include_reviewed")
FILE_QUERY_KEYS = ("negative", "start", "end", "label")


class SearchConfig(InferenceConfig, OutputConfig):
    """The config of `search`."""

    input_path: AbsolutePath = Field(validation_alias="input")
    query: Names = Field(min_length=1)
    negative: Names
    start_seconds: NonNegativeFloat | None = Field(validation_alias="start")
    end_seconds: NonNegativeFloat | None = Field(validation_alias="end")
    label: Text | None
    class_names: Names = Field(validation_alias="classes")
    include_reviewed: bool
    match_count: int = Field(ge=1, le=MAX_MATCH_COUNT, validation_alias="count")


@dataclass(frozen=True)
class Query:
    """The examples of `labels`: either a `study`, or media files of one label."""

    labels: list[str]
    study: Study | None = None
    positive_paths: tuple[Path, ...] = ()
    negative_paths: tuple[Path, ...] = ()

    def compute_digest(self) -> str:
        if self.study:
            return self.study.compute_fingerprint()
        paths = (self.positive_paths, self.negative_paths)
        return hash_json([self.labels, *(list(map(compute_content_digest, group)) for group in paths)])


def find_query(config: SearchConfig) -> Query:
    """Return the examples that `config` names. Raises InputError."""
    first_path = to_absolute_path(config.query[0])
    is_study = len(config.query) == 1 and (first_path / "recordings.csv").is_file()
    for key in FILE_QUERY_KEYS if is_study else STUDY_QUERY_KEYS:
        if config.composed.values[key] not in (None, False):
            raise InputError(
                f"{key}= does not apply if query is {'a study' if is_study else 'media'}. Remove it."
            )
    if is_study:
        report = validate_study(first_path, open_media=False, media_root=config.media_root)
        report.raise_for_errors()
        if unknown_labels := set(config.class_names) - set(report.study.classes):
            raise InputError(f"classes: {first_path} has no event labelled {format_values(unknown_labels)}.")
        if not report.study.classes:
            raise InputError(f"query={first_path} has no events. List the examples in its events.csv.")
        return Query(config.class_names or report.study.classes, report.study)
    positive_paths = _list_media_files("query", config.query)
    if len(positive_paths) > 1 and (config.start_seconds, config.end_seconds) != (None, None):
        raise InputError("start= and end= apply to one file. For parts of several, give a study as query=.")
    if config.end_seconds is not None and config.end_seconds < (config.start_seconds or 0):
        raise InputError(f"end={config.end_seconds:g} is before start={config.start_seconds:g}.")
    negative_paths = _list_media_files("negative", config.negative)
    return Query([config.label or first_path.stem], None, positive_paths, negative_paths)


def search_index(config: SearchConfig, index: EmbeddingIndex, query: Query) -> Study:
    """Return the recordings of `config.input_path`, with the best matches as their events."""
    archive = Study.load(config.input_path, tables=(), media_root=config.media_root)
    metadata = archive.info["prediction"]
    vectors = _embed_query(config, index, query, uses_tracks=index.has_tracks)
    excluded_rows = {}
    if query.study and not config.include_reviewed:
        excluded_rows = _find_reviewed_rows(index, archive, query.study, query.labels)
    max_overlap_count = 2 * math.ceil(metadata["window"] / metadata["stride"]) - 1
    events = find_matches(index, vectors, config.match_count, max_overlap_count, excluded_rows)
    return _build_result(archive, events, index.has_tracks, config)


def _list_media_files(key: str, names: list[str]) -> tuple[Path, ...]:
    paths = []
    for path in map(to_absolute_path, names):
        if not path.exists():
            raise InputError(f"{key}={path}: no such file or directory.")
        media_paths = find_files(path, MEDIA_SUFFIXES) if path.is_dir() else [path]
        if not media_paths:
            raise InputError(f"{key}={path} contains no audio, video or image file.")
        paths += media_paths
    return tuple(paths)


def _embed_query(
    config: SearchConfig, index: EmbeddingIndex, query: Query, uses_tracks: bool
) -> dict[str, np.ndarray]:
    from chimpbench.tasks.embedding import load_embedding_predictor
    from chimpbench.tasks.query_examples import ExampleEmbedder, Examples

    embedder = ExampleEmbedder(load_embedding_predictor(config.input_path, config), index)
    if query.study:
        examples = embedder.embed_study(query.study, query.labels, uses_tracks)
        return {label: label_examples.to_query() for label, label_examples in examples.items()}
    positives = [
        embedder.embed_file(path, config.start_seconds, config.end_seconds) for path in query.positive_paths
    ]
    negatives = [embedder.embed_file(path) for path in query.negative_paths]
    return {query.labels[0]: Examples(positives, negatives).to_query()}


def _find_reviewed_rows(
    index: EmbeddingIndex, archive: Study, study: Study, labels: list[str]
) -> dict[str, np.ndarray]:
    """Return, by label, the sorted rows whose window overlaps time that a person reviewed in `study`."""
    reviewed = get_reviewed_intervals(study).query("source != 'model'")
    reviewed_indices = reviewed.groupby("file").indices
    study_files = match_recordings(archive, study)
    blocks: dict[str, list[np.ndarray]] = {label: [np.empty(0, int)] for label in labels}
    for recording_index, file in enumerate(index.files):
        if study_files.get(file) not in reviewed_indices:
            continue
        file_reviewed = reviewed.iloc[reviewed_indices[study_files[file]]]
        rows = np.array(index.get_row_range(recording_index), int)
        starts, ends = index.read_windows(rows)[["start", "end"]].to_numpy().T
        ends = ends + 1e-3  # an image has no duration
        for label in labels:
            label_reviewed = file_reviewed[file_reviewed["label"].isin(["", label])]
            intervals = merge_intervals(
                *label_reviewed[["start", "end"]].to_numpy().clip(max=ends.max(initial=0)).T
            )
            blocks[label].append(rows[compute_overlap_seconds(starts, ends, intervals) > (ends - starts) / 2])
    return {label: np.concatenate(label_blocks) for label, label_blocks in blocks.items()}


def _build_result(archive: Study, events: pd.DataFrame, has_tracks: bool, config: SearchConfig) -> Study:
    recordings = archive.recordings.drop(columns=["scores", "trained_on"], errors="ignore")
    matched = archive.select_files(set(events["file"]))
    start_timestamps = get_start_timestamps(matched)
    if start_timestamps:
        for column in ("start", "end"):
            events[f"{column}_at"] = [
                format_timestamps(start_timestamps[file], [seconds])[0] if file in start_timestamps else ""
                for file, seconds in zip(events["file"], events[column], strict=True)
            ]
    tables = {}
    if has_tracks:
        tracked = Study.load(archive.root, tables=["boxes", "tracks"]).select_files(set(events["file"]))
        tables = {"boxes": tracked.boxes, "tracks": tracked.tracks}
    is_ok = ~recordings["file"].isin(archive.failed_files)
    reviewed = recordings.loc[is_ok, ["file"]].assign(source="model")
    info = {key: value for key, value in archive.info.items() if key != "prediction"}
    info[SEARCH_INFO_KEY] = {"count": config.match_count, "level": "window"}
    info[SEARCH_INFO_KEY] |= {key: archive.info["prediction"].get(key) for key in ("channel", "band_hz")}
    return Study(archive.root, recordings, events, reviewed=reviewed, info=info, **tables)
