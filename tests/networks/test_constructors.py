"""Constructors validate their arguments, and have the defaults of the shipped configs."""

import re
from functools import partial

import pytest

from chimpbench import networks
from chimpbench.errors import InputError
from tests.helpers.detection import TINY_DETECTOR_OVERRIDES
from tests.helpers.networks import BEHAVIOUR_OVERRIDES, build_network

AUDIOVISUAL = ("model=audiovisual", *BEHAVIOUR_OVERRIDES, "model.audio.backbone=test_resnet")
CALLS = ("model=calls", "model/features=log_mel")
YOLO = ("model=yolo", "settings=fixed", *TINY_DETECTOR_OVERRIDES)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*AUDIOVISUAL, "model.audio.mels=8"], "model.audio.mels=8: use"),
        ([*AUDIOVISUAL, "model.audio.high_hz=9000"], "at most half of sample_rate"),
        ([*AUDIOVISUAL, "model.audio.channel=0"], "model.audio.channel=0: use"),
        ([*AUDIOVISUAL, "model.pooling=max"], "model.pooling=max: use 'centred', 'mean' or 'attention'"),
        ([*AUDIOVISUAL, "model.visual.still_gain=2"], "model.visual.still_gain=2: use"),
        (["model=audio", *AUDIOVISUAL[1:], "model.head.hidden=[0]"], "model.head.hidden=[0]: use"),
        ([*CALLS, "model.sequence.directions=3"], "model.sequence.directions=3: use 1 or 2"),
        (
            [*CALLS, "model/sequence=transformer", "model.sequence.heads=3"],
            "a multiple of model.sequence.heads",
        ),
        ([*CALLS, "model.labels=nearest"], "model.labels=nearest: use"),
        ([*YOLO, "model.size=100"], "model.size=100: use a multiple of 32"),
        ([*YOLO, "model.strides=[8]"], "model.strides=[8]: use one of"),
        ([*YOLO, "model.strides=[16,32]"], "a width for each of model.strides"),
        ([*YOLO, "model.neck.depth=9"], "model.neck.depth=9: use"),
        (["model=mask_rcnn", *TINY_DETECTOR_OVERRIDES], "no training box has a polygon"),
    ],
)
def test_invalid_value_is_rejected_with_its_config_key(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build_network(*overrides, class_names=["a"], call_labels=["a"], mask_class_names=[])


def drop_nulls(node):
    """Return `node` without its null keys and empty nodes, which select the defaults."""
    values = {key: drop_nulls(value) if isinstance(value, dict) else value for key, value in node.items()}
    return {key: value for key, value in values.items() if value not in (None, {})}


def build_default_behaviour_network():
    encoders = {
        "audio": networks.AudioEncoder(networks.LogMel(), pretrained=False),
        "visual": networks.VisualEncoder(pretrained=False),
    }
    return networks.BehaviourNetwork(encoders, ["a"])


@pytest.mark.parametrize(
    ("overrides", "build_default"),
    [
        (
            ["model=audiovisual", *BEHAVIOUR_OVERRIDES, "model.visual.size=48"],
            build_default_behaviour_network,
        ),
        (CALLS, lambda: networks.CallNetwork(networks.SpectrogramFrontEnd(64), call_labels=["a"])),
        (
            ["model=yolo", "settings=fixed", "model.pretrained=false"],
            partial(networks.Yolo, ["a"], pretrained=False),
        ),
        (
            ["model=ssd", "settings=fixed", "model.pretrained=false"],
            partial(networks.Ssd, ["a"], pretrained=False),
        ),
    ],
)
def test_defaults_match_the_config(overrides, build_default):
    from_config = build_network(*overrides, class_names=["a"], call_labels=["a"])
    from_defaults = build_default()
    assert str(from_defaults) == str(from_config)
    # A factory stores only the arguments that it binds, so those are compared through the layers above.
    ignored = dict.fromkeys(["sequence_model", "neck"])
    expected = drop_nulls(from_config.export_config() | ignored)
    assert drop_nulls(from_defaults.export_config() | ignored) == expected
