import pytest
import torch

from chimpbench.checkpoints.transfer import transfer_detector, transfer_encoder
from chimpbench.errors import InputError
from tests.helpers.detection import TINY_DETECTOR_OVERRIDES, TINY_YOLO_OVERRIDES
from tests.helpers.networks import build_call_network, build_network, build_random_network, rebuild_network

TINY_BACKBONES = ("model.audio.backbone=test_resnet", "model.visual.backbone=test_resnet")


def test_encoder_takes_the_source_config_and_weights_and_the_new_chunk_length():
    source = build_random_network(*TINY_BACKBONES, "model.audio.high_hz=4000", "model.audio.channel=2")
    expected = {name: tensor.clone() for name, tensor in source.audio.state_dict().items()}
    network = build_random_network("model=audiovisual", *TINY_BACKBONES, "model.pooling=mean", chunk_points=3)
    transferred = rebuild_network(transfer_encoder(network, source, "audio"))
    torch.testing.assert_close(dict(transferred.audio.state_dict()), expected)
    torch.testing.assert_close(transferred.visual.state_dict(), network.visual.state_dict())
    assert transferred.audio.channel == 2
    assert transferred.audio.pooling == "mean"
    assert transferred.timings["audio"].length == 4 * 16000


def test_incompatible_encoder_source_is_rejected():
    network = build_random_network(*TINY_BACKBONES)
    with pytest.raises(InputError, match=r"model\.audio\.init: that run has model\.stride=0\.25"):
        transfer_encoder(network, build_random_network(*TINY_BACKBONES, "model.stride=0.25"), "audio")
    with pytest.raises(InputError, match="that run has no audio encoder"):
        transfer_encoder(network, build_call_network("model/features=waveform"), "audio")
    with pytest.raises(InputError, match="takes only chunks of 1 points"):
        transfer_encoder(
            network, build_random_network("model.audio.backbone=test_vit", chunk_points=1), "audio"
        )


def test_detector_takes_the_source_architecture_and_the_weights_that_fit():
    source = build_network(*TINY_YOLO_OVERRIDES, "model.head=anchors", class_names=["ape"])
    source.set_anchors([[12.0, 24.0]] * 9)
    torch.nn.init.normal_(next(source.trunk.parameters()))
    network = build_network(*TINY_YOLO_OVERRIDES, "model.size=128", class_names=["a", "b"])
    transferred = transfer_detector(network, source)
    torch.testing.assert_close(transferred.trunk.state_dict(), source.trunk.state_dict())
    torch.testing.assert_close(transferred.head.anchors, source.head.anchors)
    assert transferred.anchor_count == 0
    assert transferred.class_names == ["a", "b"]
    assert transferred.image_size == 128
    with pytest.raises(InputError, match="that run's network is Yolo, not Ssd"):
        transfer_detector(build_network("model=ssd", *TINY_DETECTOR_OVERRIDES, class_names=["a"]), source)
