import json

import pandas as pd
import pytest

import chimpbench
from chimpbench.training import fit
from tests.helpers.audio import FAST_OVERRIDES
from tests.helpers.processes import kill_process_when

pytestmark = pytest.mark.usefixtures("no_report_figures")


def read_splits(sweep):
    """Return each run's files by split."""
    splits = {name: pd.read_csv(sweep.out / name / "split.csv") for name in sweep.results["run"]}
    return {name: split.groupby("split")["file"].agg(set).to_dict() for name, split in splits.items()}


@pytest.mark.slow
def test_a_killed_sweep_ends_with_five_results_and_one_failure(cli, audio_study, tmp_path):
    rates = "model.optimizer.lr=0.001,1e30,0.002,0.003,0.004,0.005"
    command = [
        "train",
        "-m",
        *FAST_OVERRIDES,
        "trainer.max_epochs=3",
        rates,
        f"data.root={audio_study}",
        f"out={tmp_path}",
    ]
    kill_process_when((tmp_path / "model.optimizer.lr-0.003/last.ckpt").exists, *command)
    assert chimpbench.make_report(input=tmp_path)["status"].tolist() == (
        "finished failed finished unfinished waiting waiting".split()
    )
    finished = [tmp_path / f"model.optimizer.lr-{rate}/last.ckpt" for rate in ("0.001", "0.002")]
    written = [path.stat().st_mtime_ns for path in finished]
    status, printed = cli(*command)
    assert (status, "Continuing from" in printed) == (1, True)
    assert [path.stat().st_mtime_ns for path in finished] == written
    results = pd.read_csv(tmp_path / "results.csv")
    assert results["status"].tolist() == ["finished", "failed"] + ["finished"] * 4
    assert "Training diverged" in results["error"][1]
    assert "Training diverged" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_failed_run_is_retried_and_extended_sweep_trains_only_new_runs(
    cli, audio_study, tmp_path, monkeypatch
):
    trained = []
    fit_model = fit.fit_model
    errors_by_seed = {2: RuntimeError("disk on fire"), 4: KeyboardInterrupt()}

    def fit_or_fail(plan, *arguments):
        if error := errors_by_seed.get(plan.config.seed):
            raise error
        trained.append(plan.config.seed)
        return fit_model(plan, *arguments)

    monkeypatch.setattr(fit, "fit_model", fit_or_fail)
    command = ["train", "-m", *FAST_OVERRIDES, f"data.root={audio_study}", f"out={tmp_path}"]
    assert cli(*command, "seed=range(6)")[0] == 130
    del errors_by_seed[4]
    assert cli(*command, "seed=range(6)")[0] == 1
    results = pd.read_csv(tmp_path / "results.csv")
    assert trained == [0, 1, 3, 4, 5]
    assert results["status"].tolist() == ["finished"] * 2 + ["failed"] + ["finished"] * 3
    assert results["test/ap"].isna().tolist() == [seed == 2 for seed in results["seed"]]
    assert "RuntimeError: disk on fire" in (tmp_path / "seed-2/error.txt").read_text()
    assert "disk on fire" in (tmp_path / "report.html").read_text()

    errors_by_seed.clear()
    assert cli(*command, "seed=2,3", "model.pooling=centred,mean")[0] == 0
    assert trained[5:] == [2, 2, 3]
    assert pd.read_csv(tmp_path / "results.csv")["model.pooling"].value_counts().to_dict() == {
        "centred": 6,
        "mean": 2,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("split.test=2013,2031", "no reviewed recording has year '2031'"),
        ("model.audio.backbone=test_resnet,resnet81", "timm has no backbone 'resnet81'"),
        ("model.audio.backbone=test_resnet,resnet18.a9_in1k", "a9_in1k"),
        ("model.audio.init=null,nowhere", "no such checkpoint"),
        ("+trainer.acumulate=1,2", "acumulate"),
        ("model.audio.channel=mix,0", "model.audio.channel=0: use 'mix', or use a value greater"),
        ("model.head.dropout=0.1,2", "model.head.dropout=2: use a value less than or equal to 1"),
        ("model.optimizer.lr=0.1,-1", "model.optimizer"),
        ("+model.loss.gama=1,2", "has no parameter gama"),
        ("model/fusion=concat,gated", "model/fusion has no effect"),
        ("model.loss._target_=lab.Missing", "cannot be imported"),
        ("callbacks.early_stopping.mode=max,most", "most"),
        ("monitor=val/ap,test/ap", "use one of val/score"),
        ("trainer.devices=1,3", "multiple of that"),
        ("trainer.strategy=auto,fsdp", "trainer=ddp"),
        ("split.folds=3,30", "only 9"),
        ("seed=interval(0,5)", "needs hydra/sweeper=optuna"),
        ("hydra/sweeper=optuna", "something to vary"),
        ("hydra/launcher=basic,joblib", "A sweep has one"),
        ("hydra.sweep.dir=x", "Use out="),
    ],
)
def test_invalid_run_is_rejected_before_any_training(cli, audio_study, tmp_path, override, message):
    base_overrides = *FAST_OVERRIDES, "trainer=cpu", f"data.root={audio_study}"
    status, printed = cli("train", "-m", *base_overrides, override, f"out={tmp_path / 'sweep'}")
    assert (status, message in printed) == (2, True), printed
    assert not (tmp_path / "sweep").exists()


@pytest.mark.slow
def test_each_group_is_held_out_in_turn_whatever_the_seed(cli, audio_study, tmp_path):
    sweep = chimpbench.sweep(
        *FAST_OVERRIDES, {"data.root": audio_study}, "split.test=each", "seed=0,1", out=tmp_path
    )
    splits = read_splits(sweep)
    for year in ("2011", "2012", "2013"):
        assert splits[f"split.test-{year}_seed-0"] == splits[f"split.test-{year}_seed-1"]
        assert splits[f"split.test-{year}_seed-0"]["test"] == {f"{year}/{n}.wav" for n in range(3)}
    record = json.loads((tmp_path / "split.test-2011_seed-0/run.json").read_text())
    assert record["identity"]["fingerprint.the study"]
    assert {"torch", "python"} <= set(record["versions"])
    assert min(*record["seconds"].values(), record["speed"], record["parameters"]) > 0
    assert "use `train -m`" in cli("train", *FAST_OVERRIDES, f"data.root={audio_study}", "split.test=each")[1]

    single_run = chimpbench.train(
        *FAST_OVERRIDES, {"data.root": audio_study}, "split.test=2012", seed=1, out=tmp_path / "single_run"
    )
    assert single_run.metrics == json.loads((tmp_path / "split.test-2012_seed-1/metrics.json").read_text())


def test_folds_test_every_recording_once(audio_study, tmp_path):
    sweep = chimpbench.sweep(*FAST_OVERRIDES, {"data.root": audio_study}, "split.folds=2", out=tmp_path)
    first, second = (splits["test"] for splits in read_splits(sweep).values())
    assert (sorted([len(first), len(second)]), first & second) == ([4, 5], set())


def test_a_setting_that_a_model_ignores_adds_no_run(audio_study, tmp_path):
    sweep = chimpbench.sweep(
        *FAST_OVERRIDES, {"data.root": audio_study}, "model.visual.size=32,48", out=tmp_path
    )
    assert sweep.results["run"].tolist() == ["run"]


@pytest.mark.slow
def test_a_search_picks_by_validation_and_continues(cli, audio_study, tmp_path):
    command = [
        "train",
        "-m",
        *FAST_OVERRIDES,
        f"data.root={audio_study}",
        f"out={tmp_path}",
        "hydra/sweeper=optuna",
    ]
    command += ["model.optimizer.lr=tag(log,interval(1e-4,1e-1))", "model.pooling=centred,mean"]
    command += ["hydra.sweeper.n_startup_trials=2"]
    assert cli(*command, "hydra.sweeper.n_trials=3")[0] == 0
    status, printed = cli(*command, "hydra.sweeper.n_trials=4")
    results = pd.read_csv(tmp_path / "results.csv")
    assert (status, len(results), printed.count("epoch 1/1")) == (0, 4, 1)
    assert results["model.optimizer.lr"].between(1e-4, 1e-1).all()
    best = results.loc[results["val/score"].idxmax()]
    assert f"({best['val/score']:.3f}): model.optimizer.lr={best['model.optimizer.lr']} " in printed


@pytest.mark.slow
def test_wandb_gets_a_run_for_each_run_in_one_group(audio_study, tmp_path, monkeypatch):
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    offline = ("logger=wandb", "logger.wandb.offline=true")
    sweep = chimpbench.sweep(
        *FAST_OVERRIDES, *offline, {"data.root": audio_study}, "seed=0,1", out=tmp_path / "my-sweep"
    )
    for seed in (0, 1):
        (log,) = sweep.out.glob(f"seed-{seed}/wandb/offline-run-*/*.wandb")
        sent = log.read_bytes()
        for expected in (
            f"seed-{seed}",
            "my-sweep",
            "test_resnet",
            "val/ap",
            "precision/hoot",
            "test/ap_low",
        ):
            assert expected.encode() in sent
        assert str(audio_study).encode() not in sent
        assert b".wav" not in sent
