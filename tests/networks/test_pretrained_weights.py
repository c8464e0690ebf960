"""Pretrained weights are complete, get the input that they were trained on, and are fetched privately."""

import hashlib
import json
import socket
import threading

import httpx2
import huggingface_hub
import pytest
import timm
import torch
import transformers
from huggingface_hub.utils._http import default_client_factory
from safetensors.torch import load_file, save_file
from torchvision.models import get_model

from chimpbench.checkpoints.rebuild import build_from_config
from chimpbench.errors import InputError
from chimpbench.networks.backbones import IMAGENET_MEAN, IMAGENET_STD, fetch_backbone
from chimpbench.networks.mask_rcnn import COCO_MASK_RCNN, MaskRcnn
from chimpbench.networks.optimization.prepare import fold_batch_norms
from chimpbench.networks.pyramid import MultiScaleBackbone
from chimpbench.networks.video_backbones import get_torchvision_normalization
from chimpbench.networks.wav2vec2 import Wav2Vec2FrontEnd
from tests.helpers.networks import build_random_network, rebuild_network, save_tiny_speech_model

COMMIT_HASH = "a" * 40
MODEL_INFO_PATHS = ("/api/models/owner/model", "/api/models/owner/model/revision/main")
VIT_CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
IMAGE_CONFIGS = {
    "beit": VIT_CONFIG | {"intermediate_size": 16},
    "dinov2": VIT_CONFIG,
    "convnext": {"hidden_sizes": [4] * 4, "depths": [1] * 4},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4},
    "swin": {"embed_dim": 4, "depths": [1, 1], "num_heads": [1, 1], "image_size": 32, "window_size": 2},
}


def save_image_model(directory, model_type):
    config = transformers.AutoConfig.for_model(model_type, **IMAGE_CONFIGS[model_type])
    model = transformers.AutoModelForImageClassification.from_config(config)
    model.save_pretrained(directory)
    return model


def load_backbone(source, architecture=None):
    return fetch_backbone(str(source), architecture, True, 3, (32, 32))


def load_speech_model(source):
    return Wav2Vec2FrontEnd(source, layer=None).eval()


@pytest.mark.parametrize("model_type", IMAGE_CONFIGS)
def test_image_model_loads_only_if_complete(tmp_path, model_type):
    expected = next(
        weight for weight in save_image_model(tmp_path, model_type).parameters() if weight.ndim == 4
    )
    assert any(torch.equal(weight, expected) for weight in load_backbone(tmp_path).parameters())
    weights = load_file(tmp_path / "model.safetensors")
    del weights[next(key for key in weights if "encoder" in key and weights[key].ndim > 1)]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="has no weights for"):
        load_backbone(tmp_path)


def test_weights_file_without_batch_norm_statistics_is_rejected(tmp_path):
    torch.save(dict(timm.create_model("test_resnet").named_parameters()), tmp_path / "test_resnet.pth")
    with pytest.raises(InputError, match="running_mean"):
        load_backbone(tmp_path / "test_resnet.pth")


@pytest.mark.parametrize(
    "options",
    [
        {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]},
        {"image_mean": 0.4, "image_std": 0.2},
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 55, 50]},
    ],
)
def test_image_normalization_matches_the_models_processor(tmp_path, options):
    save_image_model(tmp_path, "beit")
    processor = transformers.BeitImageProcessor(do_resize=False, do_center_crop=False, **options)
    processor.save_pretrained(tmp_path)
    network = build_random_network("model=visual", f"model.visual.backbone={tmp_path}", chunk_points=1)
    image = torch.randint(256, (32, 32, 3), dtype=torch.uint8)
    expected = processor(image.numpy(), return_tensors="pt")["pixel_values"]
    for encoder in (network.visual, rebuild_network(network).visual):
        clips, _ = encoder.prepare_input(image[None, None], torch.ones(1, 1, dtype=torch.bool))
        torch.testing.assert_close(clips[:, :, 0], expected)

    # A checkpoint that records no statistics was trained with ImageNet's.
    config = network.visual.export_config()
    del config["architecture_config"]["backbone"]["mean"]
    del config["architecture_config"]["backbone"]["std"]
    assert build_from_config(config).mean.tolist() == pytest.approx([255 * mean for mean in IMAGENET_MEAN])


def test_timm_weights_file_uses_the_statistics_saved_with_it(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), path)
    expected = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    config = {"architecture": "test_resnet", "pretrained_cfg": expected}
    (tmp_path / "config.json").write_text(json.dumps(config))
    pyramid = MultiScaleBackbone([8], str(path), "test_resnet", pretrained=True)
    for backbone in (load_backbone(path, "test_resnet"), pyramid):
        assert {name: backbone.architecture_config[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["swin3d_t", "swin3d_s", "swin3d_b"])
def test_video_swin_uses_imagenet_statistics(name):
    assert get_torchvision_normalization(name) == {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}


@pytest.mark.parametrize("name", ["r3d_18", "mc3_18", "r2plus1d_18", "s3d"])
def test_convolutional_video_models_use_kinetics_statistics(name):
    assert get_torchvision_normalization(name)["mean"] == [0.43216, 0.394666, 0.37645]


@pytest.mark.parametrize("do_normalize", [False, True])
def test_waveform_normalization_matches_the_feature_extractor(tmp_path, do_normalize):
    save_tiny_speech_model(tmp_path, "wavlm")
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=do_normalize)
    extractor.save_pretrained(tmp_path)
    model = load_speech_model(tmp_path)
    waveform = 0.001 * torch.randn(8000) + 0.01
    inputs = extractor(waveform.numpy(), sampling_rate=16_000, return_tensors="pt")["input_values"]
    received = []
    model.net.register_forward_pre_hook(lambda _, arguments: received.append(arguments[0]))
    model(waveform)
    torch.testing.assert_close(received[0], inputs, rtol=0.06, atol=1e-5)
    assert rebuild_network(model).normalize == do_normalize


def test_coco_mask_rcnn_has_frozen_batch_norms(tmp_path):
    weights = get_model(COCO_MASK_RCNN, weights=None, weights_backbone=None).state_dict()
    path = tmp_path / "coco.pth"
    torch.save({key: value for key, value in weights.items() if "num_batches" not in key}, path)
    network = MaskRcnn(["ape"], backbone=path, architecture=COCO_MASK_RCNN).train()
    network.extract_feature_maps(torch.randint(256, (2, 64, 64, 3)))
    assert not network.backbone.bn1.running_mean.any()
    assert not [name for name, _ in network.named_parameters() if ".bn" in name]
    fold_batch_norms(network.eval().trunk, network.compute_reference_output)
    assert isinstance(network.backbone.bn1, torch.nn.Identity)

    config = network.export_config()
    with torch.device("meta"):  # skips the initialization of the weights
        assert build_from_config(config).backbone.bn1.eps == 0
        # A checkpoint without this key has trainable batch norms.
        del config["architecture_config"]["frozen_batch_norm_eps"]
        assert isinstance(build_from_config(config).backbone.bn1, torch.nn.BatchNorm2d)


@pytest.fixture
def hub_requests(tmp_path, monkeypatch):
    """Serve `tmp_path/model` as the hub model `owner/model` in memory, and record every request."""
    requests = []

    def handle_request(request):
        requests.append(request)
        if request.url.path in MODEL_INFO_PATHS:
            return httpx2.Response(200, json={"id": "owner/model", "sha": COMMIT_HASH})
        path = tmp_path / "model" / request.url.path.rpartition("/")[2]
        headers = {"X-Repo-Commit": COMMIT_HASH}
        if "/resolve/" not in request.url.path or not path.is_file():
            return httpx2.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        contents = path.read_bytes()
        headers["ETag"] = hashlib.sha256(contents).hexdigest()
        return httpx2.Response(200, headers=headers, content=contents)

    def block_connection(*arguments, **_):
        pytest.fail(f"A connection bypassed the mock hub: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", block_connection)
    monkeypatch.setattr(socket.socket, "connect", block_connection)
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(handle_request)))
    yield requests
    huggingface_hub.set_client_factory(default_client_factory)


@pytest.mark.parametrize("load_model", [load_backbone, load_speech_model])
def test_only_the_models_files_are_requested(tmp_path, hub_requests, monkeypatch, load_model):
    directory = tmp_path / "model"
    if load_model is load_backbone:
        save_image_model(directory, "dinov2")
    else:
        save_tiny_speech_model(directory)
    torch.save(load_file(directory / "model.safetensors"), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    expected_config = load_model("owner/model").architecture_config
    for thread in threading.enumerate():
        if "conversion" in thread.name:
            thread.join()
    assert any(request.url.path.endswith("pytorch_model.bin") for request in hub_requests)
    for request in hub_requests:
        assert request.method in ("GET", "HEAD")
        assert request.url.path in MODEL_INFO_PATHS or request.url.path.startswith("/owner/model/resolve/")
    assert any("telemetry/off" in request.headers["user-agent"] for request in hub_requests)

    # Offline, the cache knows that this model has no preprocessor_config.json.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load_model("owner/model").architecture_config == expected_config
