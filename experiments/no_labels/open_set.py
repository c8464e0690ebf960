"""Train on 19 of the 24 chimpanzees, and measure how the other five are called unknown.

usage: open_set.py FACE_STUDY OUT [OVERRIDE ...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import chimpbench
from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.study.tables import Study

UNKNOWN_COUNT = 5


def measure_open_set(root: Path, directory: Path, overrides: list[str]) -> None:
    """Print the results of one run with `overrides`."""
    study = Study.load(root).resolve_paths()
    faces = study.recordings
    unknown_names = np.random.default_rng(0).choice(
        sorted(set(faces["individual"])), UNKNOWN_COUNT, replace=False
    )
    is_known = ~faces["individual"].isin(unknown_names)
    is_test = faces["split"].eq("test")
    replace(study.select_files(faces["file"][is_known & ~is_test]), root=directory / "known").save()
    Study(directory / "test", faces.loc[is_test, ["file"]]).save()
    arguments = {"data.root": directory / "known", "data.label_column": "individual", "split.test": []}
    run = chimpbench.train("model=visual", arguments, *overrides, out=directory / "run")
    prediction_directory = chimpbench.predict(
        checkpoint=run.out, input=directory / "test", out=directory / "found"
    ).out

    # A still image is a track of one frame, so its score is the one that `identifier=` would threshold.
    min_score = read_checkpoint(run.out / "best.ckpt")["chimpbench"]["thresholds"]["identity"]["min_score"]
    table = pd.read_csv(prediction_directory / "recording_scores.csv").merge(faces.assign(is_known=is_known))
    scores = table.filter(like="score/").max(axis=1)
    is_named = scores >= min_score
    is_correct = table["label"].eq(table["individual"])
    known_mask = table["is_known"]
    print(f"Left out: {', '.join(unknown_names)}. The threshold is {min_score:.3f}.")
    print(f"{known_mask.sum()} known faces: most probable name correct {is_correct[known_mask].mean():.3f},")
    print(f"  named correctly {(is_named & is_correct)[known_mask].mean():.3f},")
    print(f"  named wrongly {(is_named & ~is_correct)[known_mask].mean():.3f}")
    print(f"{(~known_mask).sum()} other faces: called unknown {1 - is_named[~known_mask].mean():.3f}")
    print(f"Area under the ROC curve of known against other: {roc_auc_score(known_mask, scores):.3f}")


if __name__ == "__main__":
    measure_open_set(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), sys.argv[3:])
