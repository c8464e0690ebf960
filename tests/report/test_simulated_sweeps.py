"""Reports of runs at recording level, with several amounts of labels, and without a test set."""

import json
import shutil
from itertools import product

import pandas as pd
import pytest

import chimpbench
from chimpbench.report import page
from chimpbench.report.config_diff import get_short_path_names
from chimpbench.report.terminal import print_metrics
from tests.helpers.simulated_runs import write_simulated_run


@pytest.fixture(autouse=True)
def omit_slow_figures(monkeypatch):
    monkeypatch.setattr(page, "PLOT_FUNCTIONS", {"confusion": page.PLOT_FUNCTIONS["confusion"]})


def read_table(directory, name):
    return pd.read_csv(directory / "report" / f"{name}.csv")


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def read_terminal(capsys):
    return " ".join(capsys.readouterr().out.split())


def test_label_efficiency_has_a_line_for_each_backbone_and_a_panel_for_each_key(tmp_path):
    amounts = [
        {"data.examples_per_class": 16},
        {"data.examples_per_class": 4},
        {"data.train_fraction": 0.1},
        {},
    ]
    separations = {"/models/birdnet.tflite": 3, "openai/whisper-tiny": 1}
    for backbone, amount, seed in product(separations, amounts, [0, 1]):
        config = {"model.backbone": backbone, "seed": seed, **amount}
        write_simulated_run(tmp_path, config, separations[backbone])
    results = chimpbench.make_report(input=tmp_path)

    table = read_table(tmp_path, "label-efficiency")
    birdnet = table[table["setting"] == "birdnet.tflite"]
    assert set(table["setting"]) == {"birdnet.tflite", "openai/whisper-tiny"}
    assert birdnet["amount"].tolist() == ["0.1", "all", "4", "16", "all"]
    assert birdnet["training recordings"].tolist() == [20, 200, 8, 32, 200]
    is_selected = results["model.backbone"].eq("/models/birdnet.tflite") & results[
        "data.examples_per_class"
    ].eq("4")
    assert birdnet["AP"].iloc[2] == pytest.approx(results.loc[is_selected, "test/ap"].mean())
    assert (table["AP low"] < table["AP"]).all()
    assert set(table["chance"]) == {0.5}
    figure = (tmp_path / "report/label-efficiency.svg").read_text()
    for text in ("birdnet.tflite", "chance", "all", "examples per class", "fraction of the training data"):
        assert f">{text}<" in figure
    assert (tmp_path / "report/label-efficiency.png").read_bytes().startswith(b"\x89PNG")
    assert "/models/" not in (tmp_path / "report.html").read_text()


def test_recording_level_has_balanced_accuracy_and_no_collar_or_frames(tmp_path, capsys):
    run_directory = write_simulated_run(tmp_path, {"collar": 0.5}, 3, recording_count=30, class_count=3)
    metrics = read_metrics(run_directory)
    print_metrics(metrics)
    terminal = read_terminal(capsys)
    assert f"balanced_accuracy {metrics['test/balanced_accuracy']:.3f}" in terminal
    assert f"class 2 0.750 {metrics['test/precision/class 2']:.3f}" in terminal
    chimpbench.make_report(input=tmp_path)
    html = (tmp_path / "report.html").read_text()
    assert "<dt>Balanced accuracy</dt>" in html
    for text in (terminal, html.split("</style>")[1].split("<img")[0]):
        assert "collar" not in text.lower()
        assert "frames" not in text
    assert pd.read_csv(run_directory / "confusion.csv")["recordings"].sum() == 30
    assert "label's recordings" in (tmp_path / "report/confusion.svg").read_text()
    assert not list(tmp_path.glob("report/label-efficiency*"))


def test_metric_that_an_older_run_lacks_is_not_averaged_over_the_other_runs(tmp_path):
    run_directories = [write_simulated_run(tmp_path, {"seed": seed}, 2) for seed in (0, 1)]
    old_metrics, new_metrics = map(read_metrics, run_directories)
    old_metrics = {
        key: value for key, value in old_metrics.items() if "alarms" not in key and "threshold" not in key
    }
    (run_directories[0] / "metrics.json").write_text(json.dumps(old_metrics))
    chimpbench.make_report(input=tmp_path)
    table = read_table(tmp_path, "thresholds")
    assert table.columns.tolist() == ["setting", "class", "precision", "recall"]
    recall_key = "test/recall/class 0"
    assert table["recall"][0] == pytest.approx((old_metrics[recall_key] + new_metrics[recall_key]) / 2)


@pytest.mark.parametrize("has_tested_run", [False, True])
def test_run_without_a_test_set_shows_its_validation_metrics(tmp_path, capsys, has_tested_run):
    run_directory = write_simulated_run(tmp_path, {"split.test": []}, 2)
    metrics = {
        key.replace("test/", "val/"): value
        for key, value in read_metrics(run_directory).items()
        if "_low" not in key and "_high" not in key
    }
    (run_directory / "metrics.json").write_text(json.dumps(metrics))
    shutil.rmtree(run_directory / "tallies")
    if has_tested_run:
        write_simulated_run(tmp_path, {"split.test": "a"}, 2)
    print_metrics(metrics)
    terminal = read_terminal(capsys)
    assert "There is no test set" in terminal
    assert f"mean {metrics['val/ap']:.3f} 0.500" in terminal

    assert set(chimpbench.make_report(input=tmp_path)["status"]) == {"finished"}
    assert "There is no test set" in read_terminal(capsys)
    assert read_table(tmp_path, "validation")["AP"].tolist() == pytest.approx([metrics["val/ap"]])
    assert read_table(tmp_path, "validation-thresholds")["threshold"][0] == 0.75
    assert (tmp_path / "report/summary.csv").exists() == has_tested_run
    html = (tmp_path / "report.html").read_text()
    assert (html.count("<dt>AP</dt>"), html.count("<dt>95% interval</dt>")) == (1, has_tested_run)


def test_paths_are_cut_to_their_shortest_unique_end():
    expected = {
        "/weights/perch/model.onnx": "perch/model.onnx",
        "/weights/birdnet/model.onnx": "birdnet/model.onnx",
        "weights/birdnet.tflite": "birdnet.tflite",
        "~/weights/videomae/": "videomae",
        "C:\\weights\\ast": "ast",
        "openai/whisper-tiny": "openai/whisper-tiny",
        "[/a/b.ckpt,/a/c.ckpt]": "[/a/b.ckpt,/a/c.ckpt]",
        "0.5": "0.5",
        "": "",
    }
    assert get_short_path_names(expected) == expected
