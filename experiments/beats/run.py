"""Fit the beat detector to some bouts and evaluate it on others: `run.py SYNTHETIC DRUMS`. See README.md."""

import sys
from pathlib import Path

import mir_eval
import numpy as np
import pandas as pd

from chimpbench.analysis.beats import BeatDetector
from chimpbench.analysis.bouts import build_bout_table, find_beats, fit_beat_detector
from chimpbench.study.tables import Study

BOUT_SECONDS = 3.0
SIMULTANEOUS_SECONDS = 0.03
PADDING_SECONDS = 0.04
TOLERANCE_SECONDS = 0.05


def split_synthetic_bouts(study: Study) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return 30 bouts from before the last year, and the last year's bouts in rain.

    Their boundaries are jittered, to imitate manual annotation.
    """
    bouts = build_bout_table(study).query("label == 'drumming'")
    start_jitter, end_jitter = np.random.default_rng(0).uniform(-0.15, 0.15, (2, len(bouts)))
    bouts = bouts.assign(
        true_times=[np.array(text.split(), float) for text in bouts["beats"]],
        start=bouts["start"] + start_jitter,
        end=bouts["end"] + end_jitter.clip(min=0),
    )
    bouts = bouts.sort_values(["file", "start"])
    return bouts[bouts["year"] != "2013"].head(30), bouts.query("year == '2013' and weather == 'rain'")


def split_drum_bouts(study: Study) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the segments of the first four pieces, and of the others. Simultaneous hits are one beat."""
    rows = []
    for file, hits in study.events[study.events["label"].isin(["KD", "SD", "TT"])].groupby("file"):
        times = np.unique(hits["start"])
        times = times[np.diff(times, prepend=-1) > SIMULTANEOUS_SECONDS]
        for _, bout_times in pd.Series(times).groupby(times // BOUT_SECONDS):
            start = bout_times.min() - PADDING_SECONDS
            end = bout_times.max() + PADDING_SECONDS
            rows.append({"file": file, "start": start, "end": end, "true_times": bout_times.to_numpy()})
    bouts = pd.DataFrame(rows).assign(seconds=BOUT_SECONDS).rename_axis("bout").reset_index()
    training_mask = bouts["file"].isin(sorted(study.files)[:4])
    return bouts[training_mask], bouts[~training_mask]


def evaluate_detector(study: Study, bouts: pd.DataFrame, detector: BeatDetector) -> str:
    """Return the metrics as Markdown table cells. A bout with under two detected beats has duration 0."""
    beats = find_beats(study, bouts, detector, "mix").table
    match_count = 0
    beat_count = 0
    duration_errors = []
    for bout_id, true_times in zip(bouts["bout"], bouts["true_times"], strict=True):
        detected_times = beats.loc[beats["bout"] == bout_id, "time"].to_numpy(float)
        match_count += len(mir_eval.util.match_events(true_times, detected_times, TOLERANCE_SECONDS))
        beat_count += len(true_times) + len(detected_times)
        detected_duration = np.ptp(detected_times) if len(detected_times) else 0
        duration_errors.append(abs(np.ptp(true_times) - detected_duration))
    f_measure = 2 * match_count / beat_count
    return (
        f"{len(bouts)} | {f_measure:.3f} | {np.mean(duration_errors):.3f} | {np.median(duration_errors):.3f}"
    )


def main(synthetic_root: str, drums_root: str) -> None:
    """Print a Markdown table of the default and the fitted detector on each study."""
    print("| Data | Detector | Bouts | Onset F | Mean error (s) | Median |\n|---|---|--:|--:|--:|--:|")
    cases = [
        (synthetic_root, split_synthetic_bouts, BeatDetector()),
        # The drum segments are adjacent, so a margin would include the beats of their neighbours.
        (drums_root, split_drum_bouts, BeatDetector(margin=0.0)),
    ]
    for root, split_bouts, default_detector in cases:
        study = Study.load(root)
        training_bouts, test_bouts = split_bouts(study)
        training_bouts = training_bouts.assign(count=training_bouts["true_times"].map(len).astype(str))
        fitted_detector = fit_beat_detector(study, training_bouts, "count", default_detector, "mix")
        fitted_name = (
            f"fitted: {fitted_detector.range_db:g}, {fitted_detector.onset_threshold:g}, "
            f"{fitted_detector.min_interval_seconds:g}"
        )
        for name, detector in (("default", default_detector), (fitted_name, fitted_detector)):
            print(f"| {Path(root).name} | {name} | {evaluate_detector(study, test_bouts, detector)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
