import gc
import logging
import math
import os

# Before torch loads: parallel test processes that each use every core mostly wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # on a GPU, fp32 would otherwise keep only 10 bits
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report usage to its vendor

import pytest
import torch
from hypothesis import settings

import chimpbench
from chimpbench.cli import main
from chimpbench.inference import engine
from chimpbench.synthetic.generate import generate_study
from tests.helpers.audio import FAST_OVERRIDES, write_audio_study
from tests.helpers.detection import (
    FLIP_ONLY_OVERRIDES,
    LEARNING_YOLO_OVERRIDES,
    TINY_DETECTOR_OVERRIDES,
    write_blob_study,
)

gc.set_threshold(200_000)  # as in `cli.run`
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # the imported modules are permanent, so garbage collection need not search them


@pytest.fixture(scope="session", autouse=True)
def _use_private_cache(tmp_path_factory):
    os.environ["CHIMPBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _disable_export():
    """Predict in PyTorch, which tests can stub and which needs no export. Yields the replaced function."""
    load_exported_checkpoint = engine.load_exported_checkpoint
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "load_exported_checkpoint", lambda *arguments: None)
        yield load_exported_checkpoint


@pytest.fixture
def default_engine(_disable_export, monkeypatch):
    """Export networks as `predict` does by default, and use a graph even if it is slower than PyTorch."""
    monkeypatch.setattr(engine, "load_exported_checkpoint", _disable_export)
    monkeypatch.setattr(engine, "MAX_SLOWDOWN", math.inf)


@pytest.fixture(autouse=True)
def _restore_root_logger():
    """Hydra's launchers add a handler for this test's captured stdout, which is closed after the test."""
    logger = logging.getLogger()
    handlers = logger.handlers.copy()
    level = logger.level
    yield
    logger.handlers[:] = handlers
    logger.setLevel(level)


@pytest.fixture(scope="session")
def audio_study(tmp_path_factory):
    """Three years of recordings with hoots and knocks. Tests must not change it."""
    return write_audio_study(tmp_path_factory.mktemp("audio_study"))


@pytest.fixture(scope="session")
def audio_run(audio_study, tmp_path_factory):
    """A small audio model that has really learned `audio_study`, with a front end that is not the default."""
    return chimpbench.train(
        *FAST_OVERRIDES,
        {"data.root": audio_study, "trainer.max_epochs": 4, "data.steps_per_epoch": 20, "data.batch_size": 8},
        {"model.audio.mels": 32, "model.audio.high_hz": 6000, "model.optimizer.lr": 0.003},
        out=tmp_path_factory.mktemp("run"),
    )


@pytest.fixture(scope="session")
def video_study(tmp_path_factory):
    """A tiny synthetic video study. Tests must not change it."""
    return generate_study(tmp_path_factory.mktemp("video_study"), recordings_per_year=2, seconds=6).root


@pytest.fixture(scope="session")
def detection_study(tmp_path_factory):
    """Images of blobs with heads. Tests must not change it."""
    return write_blob_study(tmp_path_factory.mktemp("detection_study"))


@pytest.fixture(scope="session")
def yolo_run(detection_study, tmp_path_factory):
    """A small detector that has really learned `detection_study`."""
    return chimpbench.train(
        *LEARNING_YOLO_OVERRIDES, {"data.root": detection_study}, out=tmp_path_factory.mktemp("yolo")
    )


@pytest.fixture(scope="session")
def ssd_run(detection_study, tmp_path_factory):
    overrides = {"data.root": detection_study, "model.optimizer.lr": 0.005, "trainer.max_epochs": 2}
    out = tmp_path_factory.mktemp("ssd")
    return chimpbench.train("model=ssd", *TINY_DETECTOR_OVERRIDES, *FLIP_ONLY_OVERRIDES, overrides, out=out)


@pytest.fixture
def no_report_figures(monkeypatch):
    """Write reports without their figures, which take longer than the runs of a small sweep."""
    monkeypatch.setattr("chimpbench.report.page.render_figure", lambda *arguments, **keywords: None)


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(1)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, and return its exit status and all that it printed."""

    def run_cli(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run_cli
