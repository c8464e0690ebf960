"""Checkpoints rebuild their network offline, and import only shipped or trusted classes."""

import json
import shutil
import sys
from types import ModuleType

import pytest
import torch

from chimpbench.checkpoints.io import RECORD_KEY, load_checkpoint, make_record
from chimpbench.checkpoints.rebuild import require_trusted_targets
from chimpbench.checkpoints.targets import import_trusted_class
from chimpbench.errors import InputError
from chimpbench.tasks import BehaviourTask, Task
from tests.helpers.detection import TINY_DETECTOR_OVERRIDES, TINY_YOLO_OVERRIDES
from tests.helpers.networks import (
    build_call_network,
    build_network,
    build_random_network,
    make_random_batch,
    save_tiny_speech_model,
)

TINY_AUDIO = "model.audio.backbone=test_resnet"
PLUGIN_SOURCE = """
from torch.nn import Linear
from chimpbench.networks import Lstm
from chimpbench.networks.pyramid import MultiScaleBackbone

class CustomLstm(Lstm):
    pass
"""


def save_checkpoint(path, network, edit_config=lambda config: None):
    record = make_record(network, "name", "chimpbench.tasks.BehaviourTask", {"scene": {"a": 0.5}}, {}, {"x"})
    edit_config(record["network"])
    weights = {f"net.{name}": tensor for name, tensor in network.state_dict().items()}
    torch.save({RECORD_KEY: record, "state_dict": weights | {"loss.weights": torch.ones(2)}}, path)
    return path


@pytest.fixture(scope="module")
def call_network():
    return build_call_network("model/features=log_mel", "model.sequence.width=4")


@pytest.fixture
def save_with_target(tmp_path, call_network):
    """Return a function that saves `call_network` with another `_target_` for its sequence model."""

    def save_file(target):
        return save_checkpoint(
            tmp_path / "best.ckpt",
            call_network,
            lambda config: config["sequence_model"].update(_target_=target),
        )

    return save_file


@pytest.fixture
def plugin_module(tmp_path, monkeypatch):
    """The name of an importable module that has not been imported."""
    (tmp_path / "examplelab").mkdir()
    (tmp_path / "examplelab" / "__init__.py").touch()
    (tmp_path / "examplelab" / "layers.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield "examplelab.layers"
    sys.modules.pop("examplelab", None)
    sys.modules.pop("examplelab.layers", None)


@pytest.mark.parametrize("fusion", ["concat", "score_average", "gated", "attention"])
@torch.no_grad()
def test_behaviour_network_round_trips(tmp_path, fusion):
    overrides = [TINY_AUDIO, "model.visual.backbone=test_resnet", f"model/fusion={fusion}"]
    network = build_random_network("model=audiovisual", *overrides, chunk_points=1)
    checkpoint = load_checkpoint(save_checkpoint(tmp_path / "best.ckpt", network))
    batch = make_random_batch(network)
    torch.testing.assert_close(checkpoint.network(batch), network(batch), atol=0, rtol=0)
    assert checkpoint.network.export_config() == network.export_config()
    assert checkpoint.thresholds == {"scene": {"a": 0.5}}
    assert checkpoint.training_digests == {"x"}


@pytest.mark.parametrize(
    "overrides",
    [
        [*TINY_YOLO_OVERRIDES, "model.neck.bottom_up=true", "model.post.boost=0.2", "model.parts=[head]"],
        ["model=ssd", *TINY_DETECTOR_OVERRIDES],
        ["model=mask_rcnn", *TINY_DETECTOR_OVERRIDES],
    ],
)
@torch.no_grad()
def test_detector_round_trips(tmp_path, overrides):
    network = build_network(*overrides, class_names=["ape", "head"], mask_class_names=["ape"]).eval()
    loaded = load_checkpoint(save_checkpoint(tmp_path / "best.ckpt", network)).network
    images = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8)
    torch.testing.assert_close(loaded(images), network(images), atol=0, rtol=0)
    for name in ("postprocessing", "parts", "mask_class_names", "image_size"):
        assert getattr(loaded, name) == getattr(network, name)


@torch.no_grad()
def test_checkpoint_neither_stores_nor_reads_the_backbone_directory(tmp_path):
    directory = save_tiny_speech_model(tmp_path / "site_name" / "model")
    network = build_call_network({"model.backbone": directory}, "model.binary=true")
    assert "site_name" not in json.dumps(network.export_config())
    path = save_checkpoint(tmp_path / "best.ckpt", network)
    shutil.rmtree(directory)
    loaded = load_checkpoint(path).network
    waveform = torch.randn(3280)
    torch.testing.assert_close(loaded.front_end(waveform), network.front_end(waveform))
    assert loaded.class_names == ["call"]
    assert loaded.call_labels == ["a", "b"]


def test_stored_backbone_arguments_are_ignored_or_rejected(tmp_path):
    network = build_random_network(TINY_AUDIO)
    missing_file = {"backbone": str(tmp_path / "missing.pth"), "pretrained": True}
    path = tmp_path / "best.ckpt"
    save_checkpoint(path, network, lambda config: config["encoders"]["audio"].update(missing_file))
    assert load_checkpoint(path).network.modalities == ("audio",)
    save_checkpoint(path, network, lambda config: config["encoders"]["audio"].pop("architecture_config"))
    with pytest.raises(InputError, match=r"is damaged.*AudioEncoder has no architecture_config"):
        load_checkpoint(path)


def test_interpolations_are_not_resolved(tmp_path, call_network):
    labels = ["${oc.env:HOME}", "${missing}"]
    path = save_checkpoint(
        tmp_path / "best.ckpt", call_network, lambda config: config.update(call_labels=labels)
    )
    assert load_checkpoint(path).network.class_names == labels


@pytest.mark.parametrize("trusted_modules", [[], ["example"], ["examplelab.other"]])
def test_untrusted_module_is_not_imported(save_with_target, plugin_module, trusted_modules):
    with pytest.raises(InputError, match=r"best\.ckpt: .*trusted_modules=\[examplelab\.layers\]"):
        load_checkpoint(save_with_target(f"{plugin_module}.CustomLstm"), trusted_modules)
    assert "examplelab" not in sys.modules


@pytest.mark.parametrize("trusted_module", ["examplelab", "examplelab.layers"])
def test_trusted_module_or_package_is_imported(save_with_target, plugin_module, trusted_module):
    network = load_checkpoint(save_with_target(f"{plugin_module}.CustomLstm"), [trusted_module]).network
    assert type(network.sequence).__name__ == "CustomLstm"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("torch.nn.Linear", r"trusted_modules=\[torch\.nn\]"),
        ("chimpbench.networks.pyramid.MultiScaleBackbone", "trusted_modules="),
        ("chimpbench.networks.pyramid", "not a subclass of Module"),
        ("chimpbench.tasks.BehaviourTask", "not a subclass of Module"),
        ("examplelab.layers.Linear", r"trusted_modules=\[torch\.nn\.modules\.linear\]"),
        ("examplelab.layers.MultiScaleBackbone", "trusted_modules="),
        ("examplelab.layers.Missing", "cannot be imported"),
        ("examplelab.layers:CustomLstm", "not the import path of a class"),
        (None, "not the import path of a class"),
    ],
)
def test_other_targets_are_rejected(save_with_target, plugin_module, target, message):
    with pytest.raises(InputError, match=message):
        load_checkpoint(save_with_target(target), [plugin_module])


def test_class_in_main_script_loads_only_if_trusted(tmp_path, monkeypatch):
    main_module = ModuleType("__main__")
    exec(PLUGIN_SOURCE, vars(main_module))
    monkeypatch.setitem(sys.modules, "__main__", main_module)
    network = build_call_network("model/features=waveform", "model.sequence._target_=__main__.CustomLstm")
    path = save_checkpoint(tmp_path / "best.ckpt", network)
    with pytest.raises(InputError, match=r"trusted_modules=\[__main__\]"):
        load_checkpoint(path)
    with pytest.raises(InputError, match=r"trusted_modules=\[__main__\]"):
        require_trusted_targets(network.export_config())
    require_trusted_targets(network.export_config(), ["__main__"])
    assert isinstance(load_checkpoint(path, ["__main__"]).network.sequence, main_module.CustomLstm)


@pytest.mark.parametrize(
    "name", ["chimpbench.tasks.BehaviourTask", "chimpbench.tasks.behaviour.BehaviourTask"]
)
def test_shipped_task_needs_no_trust(name):
    assert import_trusted_class(name, Task) is BehaviourTask
