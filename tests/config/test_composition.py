import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chimpbench.cli import COMMANDS
from chimpbench.config.composition import compose_config
from chimpbench.config.overrides import to_hydra_overrides
from chimpbench.sweeps.search_space import expand_grid, parse_sweep_parameters


def compose_values(*overrides, **keywords):
    return compose_config("train", to_hydra_overrides(["data.root=study", *overrides, keywords])).values


@pytest.mark.parametrize(
    "text",
    [
        "Bossou (2012)",
        "Lautchandé",
        "2012_01",
        "01",
        "1e3",
        "true",
        "epoch=9-step=90.ckpt",
        "C:\\a b\\",
        "it's",
        "a, b",
        "[old] x",
        "京都",
    ],
)
def test_paths_and_group_values_are_literal(text):
    values = compose_values(f"data.root={text}", f"split.by={text}", f"split.test={text}", out=Path(text))
    assert {values["data"]["root"], values["split"]["by"], values["split"]["test"], values["out"]} == {text}


@settings(max_examples=8)
@given(st.text("ab'\"\\ ,=()[]:#é", min_size=1))
def test_any_python_string_arrives_unchanged(text):
    assert compose_values({"split.test": text})["split"]["test"] == text


def test_hydras_quotes_lists_and_sweeps_still_work():
    assert compose_values("split.test='a b'", "split.val=[2012_01, 'x,y',Start (s)]")["split"]["val"] == [
        "2012_01",
        "x,y",
        "Start (s)",
    ]
    typed = ["data.root=s", "model=audio,visual", "split.test=01,[a,b c]", "seed=range(2)"]
    configs = [
        compose_config("train", overrides)
        for overrides in expand_grid(parse_sweep_parameters(to_hydra_overrides(typed, True)))
    ]
    assert len(configs) == 8
    assert [configs[n].values["split"]["test"] for n in (0, 2)] == ["01", ["a", "b c"]]
    assert configs[-1].overrides == {
        "data.root": "s",
        "model": "visual",
        "split.test": "[a,b c]",
        "seed": "1",
    }
    assert not parse_sweep_parameters(to_hydra_overrides([{"split.test": "a,b"}], sweep=True))[0].is_swept


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "train needs data.root="),
        (["data.root=x", "split.tset=1"], "Did you mean split.test?"),
        (["data.root=x", "epochs=3"], "Did you mean trainer.max_epochs?"),
        (["--data.root", "study"], "with no dashes"),
        (["data.root=x", "model=audoi"], "audiovisual"),
        (["data.root=x", "seed=1,2"], "train -m"),
        (["data.root=my", "study"], "'study' is not key=value"),
        (["data.root=x", "model.stride=0"], "model.stride=0: use a value greater than or equal to 0.01"),
        (["data.root=x", "seed=soon"], "seed=soon: use a valid integer"),
        (["data.root=x", "model.optimizer.name=lion"], "Use one of adamw, adam, sgd"),
        (["data.root=nowhere"], "no such"),
        (["-m", "data.root=x", "seed=range(1000000000)"], "more than the limit"),
    ],
)
def test_invalid_override_gets_short_message(cli, arguments, message):
    status, printed = cli("train", *arguments)
    assert (status, message in printed, len(printed) < 400) == (2, True, True), printed


def test_sweep_directory_as_checkpoint_lists_its_runs(cli, tmp_path):
    (tmp_path / "seed-0").mkdir()
    (tmp_path / "seed-0" / "best.ckpt").touch()
    status, printed = cli("predict", f"checkpoint={tmp_path}", "input=.")
    assert (status, str(tmp_path / "seed-0") in printed) == (2, True)


def test_config_dir_adds_options_and_cannot_shadow_shipped_ones(cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\nseed: 77\n")
    assert "seed: 77" in cli("train", "experiment=mine", "--config-dir", tmp_path, "--cfg", "job")[1]
    (tmp_path / "experiment" / "demo.yaml").write_text("")
    assert "Rename it" in cli("train", "--config-dir", tmp_path)[1]


def test_help_shows_examples_without_importing_torch():
    script = (
        "import sys, contextlib; from chimpbench.cli import main, COMMANDS\n"
        "for command in COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): main([command, '--help'])\n"
        "assert not {'torch', 'pandas', 'hydra'} & set(sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert all(f"  chimpbench {command} " in printed for command in COMMANDS)


def test_the_papers_recipes_have_the_papers_settings():
    audio, visual, fused, eating = (
        compose_values(f"experiment=bain_{name}") for name in ("audio", "visual", "audiovisual", "eating")
    )
    ssd = compose_values("experiment=bain_ssd")
    assert ssd["data"]["batch_size"] * ssd["trainer"]["accumulate_grad_batches"] == 32
    assert (ssd["model"]["size"], ssd["model"]["augment"]["zoom"]) == (300, 4)
    assert [audio["model"][key] for key in ("name", "window", "stride", "scoring")] == [
        "audio",
        3,
        0.5,
        "window",
    ]
    assert [audio["model"]["optimizer"][key] for key in ("name", "lr")] == ["adam", 0.005]
    for recipe in (visual, fused, eating):
        visual_config = recipe["model"]["visual"]
        assert (visual_config["window"] * visual_config["fps"], visual_config["size"]) == (40, 128)
        assert (recipe["data"]["batch_size"], recipe["trainer"]["max_epochs"]) == (16, 20)
        assert [recipe["model"]["optimizer"][key] for key in ("name", "lr", "final_lr")] == [
            "sgd",
            0.01,
            1e-8,
        ]
    assert (fused["model"]["head"]["hidden"], eating["data"]["classes"]) == ([], ["eating"])
