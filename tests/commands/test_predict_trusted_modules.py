"""`trusted_modules=` in the commands that run a checkpoint, with plug-in network and task classes."""

import json
import sys
import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import chimpbench
from chimpbench.checkpoints.io import RECORD_KEY, read_checkpoint
from chimpbench.commands.worker import execute_job
from chimpbench.errors import InputError
from chimpbench.sweeps.launcher import Job
from tests.helpers.audio import SAMPLE_RATE, generate_background_audio, write_audio
from tests.helpers.detection import draw_blob_image

CHECKPOINT_ARCHIVE = Path(__file__).parents[1] / "compat/format1/checkpoints.tar.xz"
MODULE_NAME = "fieldlab_models"
MODULE_SOURCE = """
from {network_package} import {network_class}
from {task_package} import {task_class}

class LabNetwork({network_class}): ...
class LabTask({task_class}): ...
"""


@pytest.fixture
def write_plugin_checkpoint(tmp_path, monkeypatch):
    """A function that rewrites a shipped model's checkpoint to name subclasses in `MODULE_NAME`."""

    def write_checkpoint(model_name):
        with tarfile.open(CHECKPOINT_ARCHIVE) as archive:
            archive.extract(f"checkpoints/{model_name}/best.ckpt", tmp_path, filter="data")
        path = tmp_path / "checkpoints" / model_name / "best.ckpt"
        checkpoint = read_checkpoint(path)
        record = checkpoint[RECORD_KEY]
        names = {}
        for kind, target in (("network", record["network"]["_target_"]), ("task", record["task_target"])):
            names[f"{kind}_package"], _, names[f"{kind}_class"] = target.rpartition(".")
        (tmp_path / f"{MODULE_NAME}.py").write_text(MODULE_SOURCE.format(**names))
        monkeypatch.syspath_prepend(tmp_path)
        record["network"]["_target_"] = f"{MODULE_NAME}.LabNetwork"
        record.update(task_target=f"{MODULE_NAME}.LabTask", model_name="lab")
        torch.save(checkpoint, path)
        return path

    yield write_checkpoint
    sys.modules.pop(MODULE_NAME, None)


@pytest.fixture
def archive_directory(tmp_path):
    write_audio(tmp_path / "archive/a.wav", generate_background_audio(0, [(1.0, 2.0, "hoot")], seconds=3))
    Image.fromarray(draw_blob_image([(10, 10, 30)])[0]).save(tmp_path / "archive/b.png")
    return tmp_path / "archive"


@pytest.mark.parametrize(
    ("command", "model_name"), [("predict", "calls"), ("propose", "audio"), ("autolabel", "mask_rcnn")]
)
def test_command_imports_plugin_only_if_trusted(
    write_plugin_checkpoint, archive_directory, tmp_path, command, model_name
):
    options = {"checkpoint": write_plugin_checkpoint(model_name), "input": archive_directory}
    run_command = getattr(chimpbench, command)
    with pytest.raises(InputError, match=rf"trusted_modules=\[{MODULE_NAME}\]"):
        run_command(options, out=tmp_path / "out")
    assert MODULE_NAME not in sys.modules
    result = run_command(options, trusted_modules=[MODULE_NAME], out=tmp_path / "out")
    assert result.failed == {}
    assert (result.out / "recordings.csv").is_file()


def test_export_imports_plugin_only_if_trusted(write_plugin_checkpoint, tmp_path):
    options = {"input": write_plugin_checkpoint("visual"), "format": "onnx", "out": tmp_path / "out"}
    with pytest.raises(InputError, match="trusted_modules="):
        chimpbench.export(options)
    with pytest.raises(InputError, match="This is model=lab"):
        chimpbench.export(options, trusted_modules=[MODULE_NAME])


def test_load_model_imports_plugin_only_if_trusted(write_plugin_checkpoint):
    path = write_plugin_checkpoint("audio")
    with pytest.raises(InputError, match="trusted_modules="):
        chimpbench.load_model(path)
    model = chimpbench.load_model(path, trusted_modules=[MODULE_NAME])
    assert model.predict_scores(np.zeros(SAMPLE_RATE), SAMPLE_RATE).times[-1] == 1


def test_shard_inherits_trusted_modules(write_plugin_checkpoint, archive_directory, tmp_path, monkeypatch):
    def run_jobs_in_process(jobs, output_directory):
        monkeypatch.chdir(archive_directory)  # so that relative paths in a job would fail
        for job in jobs:
            job_path = tmp_path / "job.json"
            job_path.write_text(json.dumps(asdict(job)))
            loaded_job = Job.from_file(job_path)
            execute_job(loaded_job)

    monkeypatch.setattr("chimpbench.commands.archive_job.launch_jobs", run_jobs_in_process)
    monkeypatch.chdir(tmp_path)
    checkpoint_path = write_plugin_checkpoint("audio").relative_to(tmp_path)
    options = {"checkpoint": checkpoint_path, "input": "archive", "out": "out"}
    assert chimpbench.predict("hydra/launcher=joblib", options, trusted_modules=[MODULE_NAME]).failed == {}
