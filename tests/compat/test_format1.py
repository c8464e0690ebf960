"""Files that were written by the release of format 1 still open, continue and give the same scores.

These tests use only the public interface, so that no refactoring has a reason to edit them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import chimpbench
from chimpbench.config.composition import ConfigSource
from chimpbench.study.tables import Study

SCORE_TOLERANCE = 5e-4  # across CPUs, in fp32
CHECKPOINTS = """audio visual visual_frozen audiovisual calls calls_autoregressive calls_transformer yolo
    yolo_anchors ssd mask_rcnn""".split()
DETECTORS = ("yolo", "yolo_anchors", "ssd", "mask_rcnn")
# The changed defaults, undone as CHANGELOG.md says.
BAIN_SAMPLING = ["data.max_steps=400", "data.positive_share=0.5"]
UPGRADE_OVERRIDES = {
    "experiment=bain_audio": [*BAIN_SAMPLING, "data.passes=2.0", "data.min_steps=25"],
    **{
        f"experiment=bain_{name}": [*BAIN_SAMPLING, "data.passes=1.4", "data.min_steps=30"]
        for name in ("visual", "audiovisual", "eating")
    },
}


def read_scores(directory, name):
    """Return the stored scores of each recording of a prediction, by file name."""
    scores = {}
    for row in Study.load(directory).recordings.itertuples():
        path = directory / row.scores
        if name in DETECTORS:
            values = np.sort(np.load(path)[:, 4])[-5:]
        elif path.suffix == ".npy":
            values = np.load(path)
        else:
            values = pd.read_csv(path).select_dtypes("number").to_numpy()
        scores[Path(row.file).name] = values
    return scores


def flatten_config(config):
    return pd.json_normalize(config).iloc[0].to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint_gives_stored_scores(name, tmp_path):
    study = "images" if name in DETECTORS else "videos"
    prediction = chimpbench.predict(
        checkpoint=f"checkpoints/{name}", input=study, precision="fp32", device="cpu", out=tmp_path
    )
    actual = read_scores(prediction.out, name)
    expected = read_scores(Path("predictions", name), name)
    assert actual.keys() == expected.keys()
    for file in expected:
        np.testing.assert_allclose(actual[file], expected[file], rtol=0, atol=SCORE_TOLERANCE)


@pytest.mark.parametrize("name", ["audiovisual", "calls_autoregressive", "yolo"])
def test_interrupted_run_continues_with_same_loss(name):
    overrides = json.loads(Path("resumed", name, "overrides.json").read_text())
    run = chimpbench.train(*overrides, out=f"interrupted/{name}")
    actual = pd.read_csv(run.out / "history.csv")
    expected = pd.read_csv(Path("resumed", name, "history.csv"))
    assert actual["seconds"][0] == expected["seconds"][0], "the first epoch was trained again"
    np.testing.assert_allclose(actual["train/loss"], expected["train/loss"], rtol=0.01)


@pytest.mark.slow
def test_sweep_is_reported_and_extended():
    overrides = json.loads(Path("sweep-overrides.json").read_text())
    expected = pd.read_csv("sweep/results.csv")
    columns = ["run", "status", "model.feature_dropout", "test/ap", "test/f1_weighted"]
    chimpbench.make_report(input="sweep")
    pd.testing.assert_frame_equal(pd.read_csv("sweep/results.csv")[columns], expected[columns])

    checkpoints = {path: path.read_bytes() for path in Path("sweep").glob("*/best.ckpt")}
    sweep = chimpbench.sweep(*overrides[:-1], "model.feature_dropout=0.1,0.3,0.5", out="sweep")
    assert sweep.results["run"].tolist() == [*expected["run"], "model.feature_dropout-0.5"]
    assert all(path.read_bytes() == contents for path, contents in checkpoints.items())


@pytest.mark.parametrize(
    ("name", "table"), [("audiovisual", "events"), ("calls", "events"), ("yolo", "boxes")]
)
def test_prediction_opens_and_continues(name, table, tmp_path):
    directory = Path(shutil.copytree(Path("predictions", name), tmp_path / "prediction"))
    study = Path("images" if name in DETECTORS else "videos").resolve()
    expected = getattr(Study.load(directory), table)
    record = json.loads((directory / "run.json").read_text())
    record["identity"]["input"] = str(study)  # the input was at another path when the archive was made
    (directory / "run.json").write_text(json.dumps(record))

    prediction = chimpbench.predict(
        checkpoint=f"checkpoints/{name}", input=study, precision="fp32", out=directory
    )
    actual = getattr(Study.load(prediction.out), table)
    assert not prediction.failed
    assert len(actual) == pytest.approx(len(expected), rel=0.2)  # a score may be at its threshold


@pytest.mark.parametrize("name", ["audiovisual", "calls_autoregressive", "yolo"])
def test_stored_config_can_be_replayed(name, tmp_path):
    run = Path("interrupted", name)
    source = ConfigSource(config_path=run, config_name="config")
    replay = chimpbench.train("trainer.max_epochs=1", config_dir=source, out=tmp_path)
    expected = json.loads((run / "run.json").read_text())["identity"] | {"trainer.max_epochs": 1}
    assert json.loads((replay.out / "run.json").read_text())["identity"] == expected


def test_stored_prediction_gives_stored_metrics(tmp_path):
    run = Path("sweep/model.feature_dropout-0.1")
    expected = json.loads((run / "metrics.json").read_text())
    actual = chimpbench.evaluate({"data.root": "videos"}, predictions=run, out=tmp_path).metrics
    for key in ("test/ap", "test/f1_weighted", "test/event_f1"):
        assert actual[key] == pytest.approx(expected[key])


def test_config_keys_and_fixed_defaults_are_unchanged(cli):
    for choice, snapshot in json.loads(Path("configs.json").read_text()).items():
        overrides = ["settings=fixed"] if choice.startswith("model=") else []
        overrides += UPGRADE_OVERRIDES.get(choice, [])
        _, output = cli("train", *snapshot["overrides"], *overrides, "--cfg", "job")
        actual = flatten_config(yaml.safe_load(output))
        expected = flatten_config(snapshot["config"])
        assert {key: actual.get(key, "absent") for key in expected} == expected, choice


@pytest.mark.slow
def test_finished_run_is_recognised_in_its_default_directory():
    template = Path("sweep/model.feature_dropout-0.3")
    for choice, snapshot in json.loads(Path("configs.json").read_text()).items():
        directory = Path("runs", snapshot["default_directory"])
        shutil.copytree(template, directory, dirs_exist_ok=True)  # two recipes differ only in data.classes
        record = json.loads((directory / "run.json").read_text()) | {"identity": snapshot["identity"]}
        (directory / "run.json").write_text(json.dumps(record))
        run = chimpbench.train(*snapshot["overrides"], *UPGRADE_OVERRIDES.get(choice, []))
        assert run.out == directory.resolve(), choice
        assert run.metrics == json.loads((template / "metrics.json").read_text())
