"""Records of format 1 describe the same network in format 2. `tests/compat` compares their scores."""

import copy
import tarfile
from pathlib import Path

import pytest
import torch

from chimpbench.checkpoints.io import RECORD_KEY, load_checkpoint, read_checkpoint
from chimpbench.checkpoints.rebuild import build_from_config
from chimpbench.checkpoints.upgrade import upgrade_record
from chimpbench.errors import InputError
from chimpbench.tasks.base import load_task

ARCHIVE_PATH = Path(__file__).parents[1] / "compat" / "format1" / "checkpoints.tar.xz"
TASK_BY_CHECKPOINT = {
    **dict.fromkeys(["audio", "visual", "visual_frozen", "audiovisual"], "BehaviourTask"),
    **dict.fromkeys(["calls", "calls_autoregressive", "calls_transformer"], "CallDetectionTask"),
    **dict.fromkeys(["yolo", "yolo_anchors", "ssd", "mask_rcnn"], "ObjectDetectionTask"),
}


@pytest.fixture(scope="module")
def checkpoint_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    return {path.parent.name: path for path in directory.glob("checkpoints/*/best.ckpt")}


def read_stored_record(path):
    return torch.load(path, weights_only=True)[RECORD_KEY]


@pytest.mark.parametrize("name", TASK_BY_CHECKPOINT)
def test_upgraded_network_has_the_stored_tensors_in_order(checkpoint_paths, name):
    stored = torch.load(checkpoint_paths[name], weights_only=True)
    model = stored[RECORD_KEY]["model"]
    checkpoint = load_checkpoint(checkpoint_paths[name])
    network = checkpoint.network
    assert [f"net.{key}" for key in network.state_dict()] == list(stored["state_dict"])
    assert network.class_names == model["classes"]
    assert network.level == model["level"]
    assert checkpoint.model_name == model["name"]
    assert checkpoint.training_digests == set(stored[RECORD_KEY]["seen"])
    assert type(load_task(checkpoint)).__name__ == TASK_BY_CHECKPOINT[name]
    # A resumed run saves it again, in format 2.
    config = network.export_config()
    assert build_from_config(config).export_config() == config


def test_upgrade_does_not_modify_its_argument(checkpoint_paths):
    record = read_stored_record(checkpoint_paths["audiovisual"])
    original = copy.deepcopy(record)
    assert upgrade_record(record)["format_version"] == 2
    assert record == original


def test_fitted_anchors_are_restored(checkpoint_paths):
    expected = torch.tensor(read_stored_record(checkpoint_paths["yolo_anchors"])["model"]["anchors"])
    network = load_checkpoint(checkpoint_paths["yolo_anchors"]).network
    torch.testing.assert_close(network.head.anchors, expected)
    assert network.anchor_count == 0


def test_waveform_normalization_is_on_unless_stored_as_off(checkpoint_paths):
    record = read_stored_record(checkpoint_paths["calls"])
    assert build_from_config(upgrade_record(record)["network"]).front_end.normalize
    record["model"]["built"]["normalize"] = False
    assert not build_from_config(upgrade_record(record)["network"]).front_end.normalize


def test_incomplete_record_is_reported_as_damaged(checkpoint_paths, tmp_path):
    stored = torch.load(checkpoint_paths["audio"], weights_only=True)
    del stored[RECORD_KEY]["model"]["audio"]["built"]
    torch.save(stored, tmp_path / "best.ckpt")
    with pytest.raises(InputError, match=r"best\.ckpt is damaged"):
        read_checkpoint(tmp_path / "best.ckpt")
