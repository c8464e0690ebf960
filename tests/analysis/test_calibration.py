import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest

import chimpbench
from chimpbench.analysis.corrected_rates import estimate_corrected_rate
from chimpbench.postprocessing.calibration import (
    ClassCalibration,
    assign_strata,
    compute_stratum_edges,
    find_strata,
    select_sample,
)
from chimpbench.study.csv_io import write_csv
from chimpbench.study.decisions import DECISION_COLUMNS
from chimpbench.study.tables import Study
from tests.helpers.review import serve_review, write_prediction

# The probability that a detection with a score is correct.
ERROR_MODELS = {
    "logistic": lambda scores: expit(2 * logit(scores) - 2),
    "mostly right": lambda scores: 0.8 + 0.19 * scores,
    "a confident false alarm": lambda scores: np.where(scores > 0.95, 0.4, scores),
}


def draw_scores(rng, count):
    return 0.5 + 0.499 * rng.beta(0.8, 1.2, count)


def calibrate_sample(scores, is_correct, per_stratum):
    edges = compute_stratum_edges(scores)
    strata = find_strata(edges, scores)
    samples = [is_correct[strata == index][:per_stratum] for index in range(len(edges))]
    return ClassCalibration(
        edges.tolist(), np.bincount(strata).tolist(), list(map(len, samples)), list(map(sum, samples))
    )


@pytest.mark.parametrize("per_stratum", [5, 20])
@pytest.mark.parametrize("name", ERROR_MODELS)
def test_intervals_cover_the_true_rate_and_precision(name, per_stratum):
    rng = np.random.default_rng(0)
    true_precision = ERROR_MODELS[name](draw_scores(rng, 10**6)).mean()
    hours = np.ones(60)
    covers = []
    for _ in range(500):
        clusters = np.repeat(np.arange(len(hours)), rng.poisson(rng.gamma(8, 20 / 8, len(hours))))
        scores = draw_scores(rng, len(clusters))
        calibration = calibrate_sample(
            scores, rng.random(len(scores)) < ERROR_MODELS[name](scores), per_stratum
        )
        _, low, high = estimate_corrected_rate(
            calibration, scores, np.zeros(len(scores), bool), clusters, hours
        )
        precision = calibration.estimate_precision_from(0)
        covers.append([low <= 20 * true_precision <= high, precision.low <= true_precision <= precision.high])
    rate_coverage, precision_coverage = np.mean(covers, axis=0)
    assert 0.90 <= rate_coverage <= 0.98
    assert 0.90 <= precision_coverage <= 0.99


def test_a_stratums_interval_is_wilsons():
    expected = binomtest(17, 20).proportion_ci(method="wilson")
    assert ClassCalibration([0.5], [99], [20], [17]).estimate_stratum_precision(0) == pytest.approx(
        (0.85, *expected)
    )


def test_decisions_in_another_order_do_not_bias_the_sample():
    scores = draw_scores(np.random.default_rng(0), 5000)
    detections = pd.DataFrame(
        {"file": "a.wav", "start": range(5000), "end": 0, "label": "x", "track": "", "score": scores}
    )
    strata = assign_strata(detections)
    ranks = strata.groupby("stratum")["sampling_key"].rank().to_numpy()
    is_top = scores > np.quantile(scores, 0.99)
    is_decided = is_top | (ranks <= 10)
    is_in_sample = select_sample(strata, is_decided, is_decided & ~is_top)
    assert is_in_sample[ranks <= 10].all()
    assert not is_in_sample[ranks > 15].any()


def write_decisions(root, prediction, indices, verdicts):
    """Write the study that `review` would, for a sample that is too large to send request by request."""
    study = Study.load(prediction)
    Study(root, study.recordings[["file"]], reviewed=pd.DataFrame()).save()
    decisions = study.events.iloc[indices].assign(verdict=verdicts, sampled=True, decision=indices)
    write_csv(root / "decisions.csv", decisions.reindex(columns=DECISION_COLUMNS))


def test_a_reviewed_sample_gives_thresholds_and_corrected_rates(tmp_path, cli):
    rng = np.random.default_rng(0)
    files = [f"/archive/{index}.wav" for index in range(20)]
    starts = np.arange(2000) // 20 * 30.0
    events = pd.DataFrame({"file": files * 100, "start": starts, "end": starts + 1, "label": "hoot"})
    events["score"] = draw_scores(rng, 2000).round(6)
    is_correct = rng.random(2000) < expit(3 * logit(events["score"]) - 3)
    recordings = {"file": files, "duration": 3600, "site": ["north", "south"] * 10}
    prediction = write_prediction(tmp_path / "prediction", recordings, events)
    with serve_review(prediction, tmp_path / "checked", sample_size=200) as client:
        indices = [item["index"] for item in client.list_items(order="stratified")]
    write_decisions(
        tmp_path / "checked", prediction, indices, np.where(is_correct[indices], "accepted", "rejected")
    )

    result = chimpbench.calibrate(input=prediction, review=tmp_path / "checked", out=tmp_path / "calibrated")
    assert result.tables["precision"]["reviewed"].tolist() == [20] * 10
    threshold = result.tables["thresholds"].iloc[0]
    is_retained = events["score"] >= threshold["threshold"]
    assert threshold["detections"] == is_retained.sum()
    assert threshold["low"] < is_correct[is_retained].mean() < threshold["high"]
    assert "Precision against score" in (result.out / "calibration.html").read_text()

    keywords = {"input": prediction, "review": tmp_path / "checked", "calibration": result.out}
    rates = chimpbench.analyze(keywords, by="site", out=tmp_path / "analysis").tables["corrected_rates"]
    true_rates = np.array([is_correct[0::2].sum(), is_correct[1::2].sum()]) / 10
    assert (rates["low"] < true_rates).all()
    assert (true_rates < rates["high"]).all()
    assert (rates["high"] < 60).all()  # the uncorrected rate is 100

    chimpbench.export(keywords, format="parquet", out=tmp_path / "tables")
    is_sampled = events.index.isin(indices)
    expected_count = np.where(is_sampled, is_correct, is_retained).sum()
    assert len(pd.read_parquet(tmp_path / "tables/events.parquet")) == expected_count

    write_decisions(tmp_path / "top", prediction, events["score"].nlargest(50).index.tolist(), "accepted")
    status, printed = cli(
        "calibrate", f"input={prediction}", f"review={tmp_path / 'top'}", f"out={tmp_path / 'x'}"
    )
    assert status == 2
    assert "order=stratified" in printed


def test_predict_applies_a_calibration_of_the_same_detections(audio_study, audio_run, tmp_path, cli):
    keywords = {"checkpoint": audio_run.out, "input": audio_study, "out": tmp_path / "predicted"}
    prediction = chimpbench.predict(keywords).out
    events = Study.load(prediction).events.reset_index(drop=True)
    is_correct = events["score"] >= events.groupby("label")["score"].transform("max")
    write_decisions(
        tmp_path / "checked", prediction, events.index.tolist(), np.where(is_correct, "accepted", "rejected")
    )
    calibration = chimpbench.calibrate(
        input=prediction, review=tmp_path / "checked", min_precision=0.3, out=tmp_path / "c"
    )
    thresholds = calibration.tables["thresholds"].set_index("label")["threshold"]
    chimpbench.predict(keywords, calibration=calibration.out)
    expected_scores = events["score"][~(events["score"] < events["label"].map(thresholds))]
    assert Study.load(prediction).events["score"].tolist() == expected_scores.tolist()
    assert len(expected_scores) < len(events)
    overrides = [f"{key}={value}" for key, value in keywords.items()]
    status, printed = cli("predict", *overrides, f"calibration={calibration.out}", "threshold=0.1")
    assert (status, "threshold differs" in printed) == (2, True)
    chimpbench.predict(keywords)
    assert len(Study.load(prediction).events) == len(events)
