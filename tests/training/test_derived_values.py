"""How derived settings are recorded, resumed and replayed."""

import json

import yaml

from chimpbench.checkpoints.io import read_checkpoint
from chimpbench.config.composition import ConfigSource, compose_config
from chimpbench.training.plan import plan_run

KEY = "model.audio.low_hz"


def test_derived_values_are_stored_with_reasons(audio_run):
    derived = json.loads((audio_run.out / "run.json").read_text())["derived"]
    config = yaml.safe_load((audio_run.out / "config.yaml").read_text())
    assert derived[KEY]["reason"]
    assert "model.audio.mels" not in derived, "it was set explicitly"
    assert config["model"]["audio"]["low_hz"] == config["derived"][KEY] == derived[KEY]["value"]
    assert read_checkpoint(audio_run.out / "best.ckpt")["chimpbench"]["derived"] == derived


def test_replay_derives_values_again_unless_they_were_edited(audio_run, tmp_path):
    config = yaml.safe_load((audio_run.out / "config.yaml").read_text())
    source = ConfigSource(config_path=tmp_path, config_name="config")

    def get_replayed_value(*overrides):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return compose_config("train", overrides, source).flat_values[KEY]

    value = config["derived"][KEY]
    assert get_replayed_value() is None
    assert get_replayed_value(f"{KEY}={value}") == value
    config["model"]["audio"]["low_hz"] = value + 1
    assert get_replayed_value() == value + 1


def test_resumed_run_keeps_its_derived_values(audio_run, tmp_path):
    record = json.loads((audio_run.out / "run.json").read_text())
    record["derived"][KEY]["value"] += 1
    (tmp_path / "run.json").write_text(json.dumps(record))
    source = ConfigSource(config_path=audio_run.out, config_name="config")
    plan = plan_run(compose_config("train", [f"out={tmp_path}"], source), {})
    assert plan.components.flat_values[KEY] == record["derived"][KEY]["value"]
