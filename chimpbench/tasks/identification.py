"""`predict identifier=`: adding the predicted individual of each track to a prediction's `tracks.csv`."""

from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.checkpoints.io import LoadedCheckpoint, load_checkpoint
from chimpbench.checkpoints.paths import find_checkpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.errors import InputError
from chimpbench.files import compute_content_digest
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.inference.identifier import IdentityPredictor
from chimpbench.inference.input_discovery import list_paths
from chimpbench.inference.prediction_runner import PredictionRunner
from chimpbench.inference.schemas import PredictConfig
from chimpbench.inference.track_gallery import read_tracks_table, write_predicted_identities
from chimpbench.media.cache import Cache
from chimpbench.study.body_parts import PERSON_LABEL
from chimpbench.study.lazy_tracks import LazyTracks
from chimpbench.study.tables import Study
from chimpbench.tracking.identities import (
    IDENTITY_LEVEL,
    PREDICTED_COLUMNS,
    IdentityThresholds,
    identify_tracks,
)

SCORES_PARENT = "identities"  # has a directory for each identifier
TRACK_COLUMNS = ["file", "track", "start", "end", "candidate", "score"]


def load_identifier(config: PredictConfig) -> LoadedCheckpoint:
    """Load the run that `identifier=` names. Raises InputError unless it tells individuals apart."""
    checkpoint = load_checkpoint(find_checkpoint(config.identifier), config.trusted_modules)
    if IDENTITY_LEVEL not in checkpoint.thresholds:
        raise InputError(
            f"identifier={config.identifier} does not tell individuals apart. "
            "Train one with model=visual data.label_column=individual."
        )
    return checkpoint


def build_identity_predictor(checkpoint: LoadedCheckpoint, config: InferenceConfig) -> IdentityPredictor:
    """Return the predictor of the result of `load_identifier`."""
    stage_config = InferenceConfig(device=config.device, precision=config.precision, cache=config.cache)
    inference = BehaviourPredictor.from_checkpoint(checkpoint, stage_config).inference
    return IdentityPredictor(inference, IdentityThresholds(**checkpoint.thresholds[IDENTITY_LEVEL]))


def identify_prediction(
    identifier: LoadedCheckpoint, config: PredictConfig, directory: Path
) -> tuple[pd.Series, dict[str, str]]:
    """Update the `tracks.csv` of the prediction in `directory`. No track is scored twice.

    Returns:
        The predicted individual of each track, and the error of each recording that could not be scored.
    """
    study = Study.load(directory, tables=["boxes"])
    tracks = LazyTracks(study)
    paths = {file: path for file, path in list_paths(study).items() if file in tracks}
    scores_directory = directory
    if config.checkpoint or config.detector:
        scores_directory = (
            directory / SCORES_PARENT / compute_content_digest(find_checkpoint(config.identifier))[:12]
        )
    predictor = build_identity_predictor(identifier, config)
    catalog = Cache.from_config(config.cache.directory).catalog
    runner = PredictionRunner(identifier, predictor, tracks, scores_directory, catalog)
    runner.find_scores(paths)
    runner.verify_scores()
    runner.score_recordings(paths)

    box_summary = study.summarize_boxes()
    people = box_summary.loc[box_summary["label"].eq(PERSON_LABEL), ["file", "track"]]
    excluded_tracks = set(people.itertuples(index=False, name=None))
    rows = []
    embeddings = []
    for file in filter(runner.markers.__contains__, paths):
        segments_by_track = tracks[file]
        loaded = predictor.load_tracks(scores_directory / runner.markers[file].scores)
        for track, scores, embedding in zip(*loaded, strict=True):
            if (file, track) not in excluded_tracks:
                segments = segments_by_track[track]
                candidate = predictor.class_names[scores.argmax()]
                rows.append(
                    (file, track, segments[0][0, 0], segments[-1][-1, 0], candidate, float(scores.max()))
                )
                embeddings.append(embedding)

    table = pd.DataFrame(rows, columns=TRACK_COLUMNS)
    typed_names = read_tracks_table(study.root).set_index(["file", "track"])["individual"].to_dict()
    table["individual"] = [typed_names.get(row[:2], "") for row in rows]
    predicted = pd.DataFrame(columns=PREDICTED_COLUMNS)
    if rows:
        predicted = identify_tracks(table, np.stack(embeddings), predictor.thresholds)
    write_predicted_identities(study.root, table[["file", "track"]].join(predicted))
    return predicted["predicted_individual"], runner.errors
