"""Writing `mistakes.csv`, with an image of the model's input at each of its largest errors."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from chimpbench.files import write_atomically
from chimpbench.inference.predictor import ErrorExample, Predictor
from chimpbench.study.csv_io import write_csv
from chimpbench.study.labels import Labels
from chimpbench.study.predictions import Predictions
from chimpbench.study.tracks import SCENE, Tracks


def write_error_examples(
    error_examples: pd.DataFrame,
    predictor: Predictor,
    annotations: Labels,
    predictions: Predictions,
    tracks: Mapping[str, Tracks] | None,
    output_directory: Path,
) -> None:
    """Write `mistakes.csv`, and an image centred on each of its rows, so that a report needs no media."""
    row_indices: list[int] = []
    image_names: list[str] = []
    durations: list[float] = []
    for index, row in enumerate(error_examples.itertuples()):
        track = SCENE if tracks is None else row.track
        file_tracks = None if tracks is None else tracks[row.file]
        example = ErrorExample(row.file, row.time, row.label, track, file_tracks, annotations, predictions)
        rendered = predictor.render_error_example(example)
        if rendered is None:
            continue
        image_name = f"mistakes/{index + 1}.jpg"
        with write_atomically(output_directory / image_name) as partial_path:
            rendered.image.save(partial_path, "JPEG", quality=90)
        row_indices.append(index)
        image_names.append(image_name)
        durations.append(rendered.duration_seconds)
    table = error_examples.iloc[row_indices].assign(picture=image_names, seconds=durations)
    write_csv(output_directory / "mistakes.csv", table)
