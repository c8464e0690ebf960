"""The names that a report gives to variants."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from chimpbench.config.composition import compose_config
from chimpbench.report.config_diff import diff_run_configs, get_variant_names
from chimpbench.report.runs import Run
from chimpbench.runs.identity import compute_run_identity, describe_run
from chimpbench.study.tables import Study


@cache
def make_record(command_line):
    config = compose_config("train", ["data.root=study", *command_line.split()])
    unused_keys = config.get_component("task").instantiate().list_unused_keys(config)
    description = describe_run(config, Study(Path("study"), pd.DataFrame({"file": []})), "2013")
    return description | {"identity": compute_run_identity(config, unused_keys)}


def list_names(*records):
    runs = [Run(Path(str(index)), record, {}) for index, record in enumerate(records)]
    return list(get_variant_names(diff_run_configs(runs)).values())


@pytest.mark.parametrize(
    "expected",
    [
        {"model/loss=bce": "loss=bce", "model/loss=focal": "loss=focal", "seed=1": "loss=bce"},
        {"": "default", "model/loss=focal": "loss=focal"},
        {
            "model/loss=focal": "loss=focal, gamma=2.0",
            "model/loss=focal model.loss.gamma=1": "loss=focal, gamma=1",
            "model/loss=bce": "loss=bce",
        },
        {
            "model/fusion=concat": "audio",
            "model=audiovisual model/fusion=concat": "audiovisual, fusion=concat",
            "model=audiovisual model/fusion=gated": "audiovisual, fusion=gated",
        },
        {
            "": "default",
            "model/transforms/batch=mixup": "transforms/batch=mixup",
            "~model.transforms.waveform.gain": "gain=none",
            "model/module=visual model/network=audio": "module=visual",
        },
        {"": "default", "evaluator=calls": "evaluator=calls", "model.network._target_=a.Net": "network=Net"},
        {"model.loss._target_=a.Loss": "loss=a.Loss", "model.loss._target_=b.Loss": "loss=b.Loss"},
    ],
)
def test_variants_are_named_after_the_components_that_differ(expected):
    assert list_names(*map(make_record, expected)) == list(expected.values())


def test_component_from_a_config_file_is_named_by_its_class_alone():
    default = make_record("")
    focal = default | {"identity": make_record("model/loss=focal")["identity"]}
    assert list_names(default, focal) == ["default", "loss=FocalLoss"]


def test_replayed_run_is_a_repeat_of_its_original():
    replayed = make_record("seed=1") | {"choices": {"model": "audio"}}
    assert list_names(make_record(""), replayed) == ["audio", "audio"]


def test_values_of_a_preset_are_named_only_if_its_runs_override_them():
    frozen = "model.audio.frozen=true"
    fine_tuned = make_record("model.audio.frozen=false data.max_steps=9")
    assert list_names(make_record(frozen), fine_tuned) == ["frozen=True", "frozen=False, max_steps=9"]
    names = list_names(make_record(frozen), make_record(f"{frozen} data.max_steps=9"))
    assert names == ["max_steps=200", "max_steps=9"]
