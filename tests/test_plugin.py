"""The example package, installed outside the checkout and used through `--config-dir` alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from chimpbench.study.tables import Study
from tests.helpers.audio import FAST_OVERRIDES

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples/plugin"
EXPECTED_TARGETS = {
    "model.network": "NormalizedNetwork",
    "model.audio_encoder": "ConvEncoder",
    "model.module": "SmoothModule",
    "model.loss": "DiceLoss",
    "model.fusion": "SumFusion",
    "model.transforms.waveform.white_noise": "AddWhiteNoise",
    "evaluator": "BrierEvaluator",
}


@pytest.mark.slow
def test_plugin_is_swept_reported_and_predicted_with(cli, video_study, tmp_path, monkeypatch):
    source = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "source")
    site = tmp_path / "site"
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    baseline = "# @package _global_\ndefaults: [{override /model: audiovisual}]"
    (source / "conf/experiment/baseline.yaml").write_text(baseline)

    sweep = tmp_path / "sweep"
    status, output = cli(
        *(
            "train",
            "-m",
            "--config-dir",
            source / "conf",
            "experiment=baseline,mylab",
            "hydra/launcher=joblib",
        ),
        *(*FAST_OVERRIDES, "model.visual.backbone=test_resnet", "model.visual.fps=4"),
        *(f"data.root={video_study}", f"out={sweep}"),
    )
    assert status == 0, output
    results = pd.read_csv(sweep / "results.csv").set_index("experiment")
    assert results["status"].tolist() == ["finished", "finished"]
    assert 0 < results["test/brier"]["mylab"] < 1
    assert "experiment=mylab" in (sweep / "report.html").read_text()
    run = sweep / "experiment-mylab"
    identity = json.loads((run / "run.json").read_text())["identity"]
    for node, class_name in EXPECTED_TARGETS.items():
        assert identity[f"{node}._target_"] == f"mylab.{class_name}"

    test_file = Study.load(run / "predictions").files[0]
    predict = [
        "predict",
        f"checkpoint={run}",
        f"input={test_file}",
        "level=scene",
        f"out={tmp_path / 'scores'}",
    ]
    status, output = cli(*predict)
    assert status == 2
    assert "trusted_modules" in output
    subprocess.run([sys.executable, "-m", "chimpbench", *predict, "trusted_modules=[mylab]"], check=True)
    assert Study.load(tmp_path / "scores").recordings["status"].tolist() == ["ok"]
