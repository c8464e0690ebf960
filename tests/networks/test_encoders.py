import numpy as np
import pytest
import timm
import torch
import transformers
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import get_window
from transformers.audio_utils import mel_filter_bank

from chimpbench.errors import InputError
from chimpbench.networks import video_backbones
from chimpbench.networks.backbones import fetch_backbone
from chimpbench.networks.optimization.prepare import optimize_for_inference
from chimpbench.networks.pooling import pool_windows
from chimpbench.networks.temporal_geometry import TemporalGeometry
from chimpbench.networks.video_backbones import InflatedResNet, TemporalHighPass
from chimpbench.runtime.devices import DeviceExecutor
from tests.helpers.networks import build_random_network, make_random_batch, rebuild_network


@pytest.mark.parametrize(
    "override", ["model.stride=0.5", "model.stride=0.0625", "model.visual.temporal=per_frame"]
)
@torch.no_grad()
def test_slicing_long_clips_changes_no_feature(monkeypatch, override):
    encoder = build_random_network("model=visual", override).visual
    for frame_count in (17, 32, 39):
        clips = torch.randn(2, 3, frame_count, 16, 16)
        expected = encoder.extract_features(clips)
        with monkeypatch.context() as patch:
            patch.setattr(video_backbones, "SLICE_FRAMES", 16)
            actual = encoder.extract_features(clips)
        torch.testing.assert_close(actual, expected, atol=1e-5 * expected.abs().max(), rtol=0)


def test_log_mel_matches_the_paper():
    waveform = np.random.default_rng(0).normal(0, 0.1, 48_000).astype(np.float32)
    front_end = build_random_network("model.audio.backbone=test_resnet").audio.front_end
    actual = front_end(torch.from_numpy(waveform)[None])[0]
    windows = sliding_window_view(np.pad(waveform, 256, mode="reflect"), 512)[::160]
    magnitudes = np.abs(np.fft.rfft(windows * get_window("hamming", 512))).T
    mel_magnitudes = mel_filter_bank(257, 64, 125, 7500, 16_000, mel_scale="htk").T @ magnitudes
    assert actual.shape == (64, 300)
    np.testing.assert_allclose(actual, np.log(mel_magnitudes[:, :300] + 0.001), atol=1e-3)


def test_pooling_averages_the_valid_part_of_each_window():
    ramp = torch.arange(0.0, 40, 4)[None, None]  # each input step's feature is its index
    valid_mask = (torch.arange(40) < 30)[None]
    points = torch.tensor([[0.0, 10.0, 10.25, 29.0, 38.0]])
    means, has_input = pool_windows(ramp, valid_mask, points, 9, TemporalGeometry(1, 4, 0.0, 0))
    assert means[0, :4, 0].tolist() == pytest.approx([2, 10, 10.25, 27])
    assert has_input.tolist() == [[True, True, True, True, False]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "output_stride", "is_local"),
    [
        (["model.audio.backbone=resnet18"], 32, True),
        (["model.audio.backbone=resnet18", "model.window=0.3", "model.stride=0.1"], 8, True),
        (["model.audio.backbone=mobilenetv3_small_050"], 32, False),
        (["model.audio.backbone=test_convnext"], 32, True),
        (["model.audio.backbone=test_nfnet"], 32, False),
        (["model.audio.backbone=test_vit"], 16, False),
        (["model=visual"], 8, True),
        (["model=visual", "model.stride=0.125"], 2, True),
        (["model=visual", "model.visual.backbone=test_resnet"], 1, True),
        (["model=visual", "model.visual.backbone=test_vit", "model.visual.frozen=true"], 1, True),
        (["model=visual", "model.visual.backbone=mc3_18"], 1, True),
    ],
)
def test_backbone_trains_and_keeps_its_scores_when_rebuilt_and_optimized(overrides, output_stride, is_local):
    network = build_random_network(*overrides, chunk_points=3)
    (timing,) = network.timings.values()
    assert timing.geometry.output_stride == output_stride
    assert (timing.geometry.context is not None) == is_local
    batch = make_random_batch(network)
    expected = network(batch)
    expected.sum().backward()
    assert expected.shape == (2, 3, 2)
    assert all(parameter.grad is not None for parameter in network.head.parameters())

    rebuilt = rebuild_network(network)
    for _, encoder in rebuilt.iter_encoders():
        optimize_for_inference(encoder, DeviceExecutor.from_names("cpu", "fp32"))
    torch.testing.assert_close(rebuilt(batch), expected, atol=1e-4, rtol=0)


def test_optimized_encoder_has_no_batch_norms():
    encoder = optimize_for_inference(build_random_network().audio, DeviceExecutor.from_names("cpu", "fp32"))
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in encoder.modules())


def test_inflated_resnet_initially_matches_the_image_network():
    backbone = fetch_backbone("resnet18", None, False, 3, (32, 32)).eval()
    image = torch.randn(1, 3, 32, 32)
    expected = backbone(image).mean(dim=(2, 3))
    inflated = InflatedResNet(backbone, output_stride=4, static_gain=None, temporal_head=False).eval()
    features = inflated(image[:, :, None].expand(-1, -1, 16, -1, -1))
    assert features.shape == (1, 512, 4)
    torch.testing.assert_close(features[..., 2], expected, atol=1e-4, rtol=1e-3)


def test_high_pass_does_not_treat_missing_frames_as_motion():
    clip = torch.randn(1, 3, 1, 4, 4).repeat(1, 1, 12, 1, 1)
    clip[:, :, 3:6] = 0
    torch.testing.assert_close(TemporalHighPass(0.125)(clip), clip, atol=1e-4, rtol=0)


def test_weights_file_loads_only_if_complete(tmp_path):
    source = timm.create_model("test_resnet")
    path = tmp_path / "weights.pth"
    torch.save(source.state_dict(), path)
    model = fetch_backbone(str(path), "test_resnet", True, 1, (64, 64)).net
    torch.testing.assert_close(model.conv1[0].weight, source.conv1[0].weight.sum(dim=1, keepdim=True))
    torch.save({name: value for name, value in source.state_dict().items() if "layer4" not in name}, path)
    with pytest.raises(InputError, match="layer4"):
        fetch_backbone(str(path), "test_resnet", True, 1, (64, 64))


def test_hugging_face_model_works_as_backbone(tmp_path):
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=1, image_size=28
    )
    source = transformers.Dinov2Model(config)
    source.save_pretrained(tmp_path)
    network = build_random_network(
        "model=visual", f"model.visual.backbone={tmp_path}", "model.visual.pretrained=true", chunk_points=1
    )
    rebuilt = rebuild_network(network)
    torch.testing.assert_close(
        rebuilt.visual.trunk.frames.layer.net.embeddings.cls_token, source.embeddings.cls_token
    )
    batch = make_random_batch(network)
    torch.testing.assert_close(rebuilt(batch), network(batch))


def test_failed_download_raises_input_error(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="Cannot load the weights of test_resnet"):
        fetch_backbone("test_resnet", None, True, 1, (64, 64))
    with pytest.raises(InputError, match=r"no backbone 'resnte18'. Try 'resnet18'"):
        fetch_backbone("resnte18", None, True, 1, (64, 64))
