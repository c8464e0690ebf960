import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import chimpbench
from chimpbench.errors import InputError
from tests.helpers.audio import FAST_OVERRIDES

LABEL = "=<script>$x^$|</script>--&"
GOOD = "lr=0.01"
BAD = "lr=1e-09"


@pytest.fixture(scope="module")
def sweep_result(audio_study, tmp_path_factory):
    """A sweep over a useful and a negligible learning rate, with two seeds on each of two years."""
    study = shutil.copytree(audio_study, tmp_path_factory.mktemp("report") / "study")
    (study / "events.csv").write_text((study / "events.csv").read_text().replace("hoot", LABEL))
    recordings = pd.read_csv(study / "recordings.csv")
    recordings.assign(Camera=["a", "a", "b"] * 3, note="").to_csv(study / "recordings.csv", index=False)
    short_run_overrides = {
        "data.root": study,
        "data.steps_per_epoch": 30,
        "data.batch_size": 4,
        "model.audio.mels": 16,
    }
    swept_overrides = "model.optimizer.lr=1e-9,0.01", "split.test=2012,2013", "seed=0,1"
    return chimpbench.sweep(
        *FAST_OVERRIDES,
        short_run_overrides,
        "model.optimizer.final_lr=1e-9",
        *swept_overrides,
        out=study.with_name("sweep"),
    )


@pytest.fixture
def sweep_directory(sweep_result, tmp_path):
    return shutil.copytree(sweep_result.out, tmp_path / "sweep", ignore=shutil.ignore_patterns("*.ckpt"))


def read_table(sweep_directory, name):
    return pd.read_csv(sweep_directory / "report" / f"{name}.csv")


def test_the_summary_averages_seeds_then_years_and_separates_their_standard_deviations(sweep_result):
    summary = read_table(sweep_result.out, "summary").set_index("setting")
    runs = sweep_result.results
    assert summary.index.tolist() == ["chance", GOOD, BAD]
    aps_by_year = runs[runs["model.optimizer.lr"] == "0.01"].groupby("split.test")["test/ap"]
    assert summary.loc[GOOD, "AP"] == pytest.approx(aps_by_year.mean().mean())
    assert summary.loc[GOOD, "SD of seeds"] == pytest.approx(np.sqrt(aps_by_year.var().mean()))
    assert summary.loc[GOOD, "SD of test sets"] == pytest.approx(aps_by_year.mean().std())
    assert summary.loc["chance", "AP"] == pytest.approx(runs["test/ap_chance"].mean())
    assert summary.loc[BAD, "AP low"] < summary.loc[BAD, "AP"] < summary.loc[BAD, "AP high"]
    assert read_table(sweep_result.out, "test-sets").set_index("setting").loc[
        GOOD, "year 2013"
    ] == pytest.approx(aps_by_year.mean()["2013"])
    assert (runs["test/ap_low"] <= runs["test/ap"] + 1e-6).all()


@pytest.mark.slow
def test_a_verdict_needs_two_seeds_and_a_copied_run_is_not_a_seed(sweep_directory):
    assert read_table(sweep_directory, "differences")["verdict"].tolist() == [f"{GOOD} is better"]
    for run_directory in sweep_directory.glob("*seed-1"):
        shutil.rmtree(run_directory)
    for run_directory in list(sweep_directory.glob("*seed-0")):
        shutil.copytree(run_directory, f"{run_directory} copy")
    chimpbench.make_report(input=sweep_directory)
    (row,) = read_table(sweep_directory, "differences").to_dict("records")
    assert (row["verdict"], row["difference low"] > 0) == ("no verdict from one seed", True)


def test_variants_are_ranked_by_validation_not_test(sweep_directory):
    for path in sweep_directory.glob("*1e-09*/metrics.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"val/score": 2.0}))
    chimpbench.make_report(input=sweep_directory)
    assert read_table(sweep_directory, "summary")["setting"].tolist() == ["chance", BAD, GOOD]
    assert read_table(sweep_directory, "differences")["verdict"].tolist() == [f"{GOOD} is better"]


@pytest.mark.slow
def test_other_test_sets_are_never_pooled_or_paired(sweep_directory):
    for run_directory in sweep_directory.glob("*1e-09*2012*"):
        shutil.rmtree(run_directory)
    chimpbench.make_report(input=sweep_directory)
    summary = read_table(sweep_directory, "summary").set_index("setting")
    assert np.isnan(summary.loc[f"{BAD} (on 1 of 2 test sets)", "AP"])
    assert read_table(sweep_directory, "differences")["test set"].tolist() == ["year 2013"]
    for run_directory in sweep_directory.glob("*0.01*2013*"):
        shutil.rmtree(run_directory)
    chimpbench.make_report(input=sweep_directory)
    assert not list(sweep_directory.glob("report/*differences*"))
    assert len(list(sweep_directory.glob("report/*summary.csv"))) == 2


@pytest.mark.slow
def test_any_column_can_be_resampled_or_broken_down(sweep_result, sweep_directory, tmp_path):
    chimpbench.make_report(input=sweep_directory, by=["camera", "day"], metric="ap_no_collar", baseline=GOOD)
    row = read_table(sweep_directory, "breakdown-1").set_index(["test set", "camera"]).loc["year 2013", "a"]
    assert read_table(sweep_directory, "breakdown-2")["day"].tolist() == ["2012-03-01", "2013-03-01"]
    assert read_table(sweep_directory, "differences")[["setting", "minus"]].to_numpy().tolist() == [
        [BAD, GOOD]
    ]
    study = {
        "data.root": sweep_result.out.with_name("study"),
        "split.by": "file",
        "split.test": ["2013/0.wav", "2013/1.wav"],
    }
    expected = [
        chimpbench.evaluate(
            study, predictions=run_directory, out=tmp_path / "both" / run_directory.name
        ).metrics["test/ap_no_collar"]
        for run_directory in sweep_directory.glob("*1e-09*2013*")
    ]
    assert (row["recordings"], row[BAD]) == (2, pytest.approx(np.mean(expected)))
    assert len(chimpbench.make_report(input=tmp_path / "both")) == 2
    assert len(read_table(tmp_path / "both", "differences")) == 1

    def compute_width(**options):
        chimpbench.make_report(input=sweep_directory, **options)
        return read_table(sweep_directory, "summary").set_index("setting").eval("`AP high` - `AP low`")[BAD]

    assert compute_width(resample="camera") != compute_width()
    assert np.isnan(compute_width(resample="year"))
    with pytest.raises(InputError, match="no column 'site'"):
        compute_width(by="site")


def test_error_examples_disagree_with_the_annotations(sweep_result):
    run_directory = sweep_result.out / "model.optimizer.lr-1e-09_split.test-2013_seed-0"
    examples = pd.read_csv(run_directory / "mistakes.csv")
    events = pd.read_csv(sweep_result.out.with_name("study") / "events.csv")
    assert len(examples)
    for row in examples.itertuples():
        class_events = events[(events["file"] == row.file) & (events["label"] == row.label.lstrip("'"))]
        assert ((class_events["start"] <= row.time) & (row.time <= class_events["end"])).any() == (
            row.kind == "miss"
        )
        assert (run_directory / row.picture).read_bytes().startswith(b"\xff\xd8")


def test_labels_are_escaped_in_every_format(sweep_result):
    page = (sweep_result.out / "report.html").read_text()
    assert "<script" not in page
    assert "=&lt;script&gt;$x^$" in page
    assert "synthetic" not in page
    for figure in re.findall(r"svg\+xml;base64,([^\"]+)", page):
        assert b"<script" not in base64.b64decode(figure)
    assert f"test/ap/{LABEL}" in sweep_result.results
    report_directory = sweep_result.out / "report"
    assert f"\n'{LABEL}," in (report_directory / "classes.csv").read_text()
    assert r"=\<script\>\$x^\$\|\</script\>--\&" in (report_directory / "classes.md").read_text()
    assert r"\$x\textasciicircum \$" in (report_directory / "classes.tex").read_text()
    assert (report_directory / "heat-map.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_every_image_without_horizontal_overflow(sweep_directory, tmp_path):
    (sweep_directory / "probe.html").write_text(
        """<iframe src="report.html" width="800" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.title = JSON.stringify({
            widths: [...page.images].map(image => image.naturalWidth),
            overflow: root.scrollWidth - root.clientWidth,
            headings: [...page.querySelectorAll('h3')].map(heading => heading.textContent)})"></iframe>"""
    )
    flags = "headless no-sandbox disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    process = subprocess.run(
        [*command, (sweep_directory / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    layout = json.loads(re.search("<title>(.*)</title>", process.stdout)[1])
    assert len(layout["widths"]) > 4
    assert (min(layout["widths"]) > 0, layout["overflow"]) == (True, 0)
    assert len(layout["headings"]) == 7
