import pandas as pd
import pytest

import chimpbench
from chimpbench.checkpoints.io import load_checkpoint
from chimpbench.config.composition import compose_config
from chimpbench.config.overrides import to_hydra_overrides
from chimpbench.errors import InputError
from chimpbench.files import read_json
from chimpbench.study.tables import Study
from chimpbench.study.validated_study import ValidatedStudy
from chimpbench.training.plan import plan_run
from tests.helpers.audio import FAST_OVERRIDES


def make_plan(root, *overrides):
    return plan_run(compose_config("train", to_hydra_overrides([{"data.root": root}, *overrides])), {})


def test_a_subset_with_no_test_set_trains_and_stays_finished(cli, audio_study, tmp_path):
    arguments = ["train", *FAST_OVERRIDES, f"data.root={audio_study}", f"out={tmp_path}"]
    arguments += ["split.test=[]", "data.train_fraction=0.5"]
    status, output = cli(*arguments)
    assert status == 0
    assert "val/score" in output
    counts = pd.read_csv(tmp_path / "split.csv")["split"].value_counts().to_dict()
    assert counts == {"train": 3, "unused": 3, "val": 3}
    metrics = read_json(tmp_path / "metrics.json")
    assert {key.partition("/")[0] for key in metrics} == {"train", "val"}
    assert (metrics["train/recordings"], metrics["train/hours"]) == (3, 0.01)
    assert not (tmp_path / "predictions").exists()
    assert len(load_checkpoint(tmp_path / "best.ckpt").training_digests) == 2 * 6
    assert "has already finished" in cli(*arguments)[1]


def test_every_run_records_its_amount_of_labels(audio_run):
    assert (audio_run.metrics["train/recordings"], audio_run.metrics["train/hours"]) == (5, 0.016667)


def test_with_no_test_set_a_predefined_test_split_is_trained_on(audio_study, tmp_path):
    study = Study.load(audio_study).resolve_paths()
    names = ["train"] * 4 + ["val", "val", "test", "test", "excluded"]
    Study(tmp_path, study.recordings.assign(split=names), study.events).save()
    assignments = make_plan(tmp_path, "split.test=[]").split.assignments
    assert assignments.tolist() == ["train"] * 4 + ["val", "val", "train", "train"]


def test_a_detector_trains_on_a_subset_and_rejects_a_label_column(detection_study):
    plan = make_plan(detection_study, "model=yolo", "data.examples_per_class=2")
    assert 2 <= len(plan.split.list_files("train")) <= 6
    assert plan.model.labels == sorted(set(ValidatedStudy(detection_study).study.boxes["label"]))
    with pytest.raises(InputError, match="a detector cannot use it"):
        make_plan(detection_study, "model=yolo", "data.label_column=file")


def test_contradictory_keys_are_rejected(audio_study, tmp_path):
    with pytest.raises(InputError, match="not both"):
        make_plan(audio_study, "data.train_fraction=0.5", "data.examples_per_class=2")
    with pytest.raises(InputError, match="nothing to evaluate"):
        chimpbench.evaluate("split.test=[]", {"data.root": audio_study}, predictions=tmp_path)


def test_a_tree_of_embeddings_is_fingerprinted_recursively(audio_study, tmp_path):
    (tmp_path / "2011").mkdir()
    identities = []
    for name, contents in [("2011/0.npy", b"a"), ("2011/.DS_Store", b"b"), ("2011/0.npy", b"cc")]:
        (tmp_path / name).write_bytes(contents)
        identities.append(make_plan(audio_study, {"model.audio.backbone": tmp_path}).run_directory.identity)
    assert identities[0] == identities[1] != identities[2]
