"""Each backbone against its own library's preprocessing and forward pass."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from chimpbench.errors import InputError
from chimpbench.networks import (
    AudioEncoder,
    BackboneFrontEnd,
    FineTunedAudioEncoder,
    FrozenAudioEncoder,
    PretrainedVideoEncoder,
)
from chimpbench.networks.fine_tuning import freeze_early_blocks
from chimpbench.networks.pretrained import graphs, load_audio_backbone, load_video_backbone
from chimpbench.networks.pretrained.standardizer import FeatureStandardizer
from tests.helpers import backbones
from tests.helpers.networks import rebuild_network, save_tiny_speech_model


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whisper")
    return directory, *backbones.save_whisper(directory)


def make_waveform(sample_count):
    return np.random.default_rng(0).normal(0.01, 0.1, sample_count).astype(np.float32)


def run_backbone(backbone, waveform):
    """Return the features of `waveform`, after checking that a checkpoint's copy gives the same."""
    features = backbone.eval()(torch.from_numpy(waveform)[None])
    assert_close(rebuild_network(backbone)(torch.from_numpy(waveform)[None]), features)
    return features


@pytest.mark.parametrize("layer", [None, 1, [0, 1, 2]])
def test_whisper_matches_transformers(whisper, layer):
    directory, model, extractor = whisper
    waveform = make_waveform(32_000)
    inputs = extractor(waveform, sampling_rate=16_000, return_tensors="pt").input_features
    hidden_states = model.model.encoder(inputs, output_hidden_states=True).hidden_states
    expected = torch.cat([hidden_states[index] for index in np.atleast_1d(layer or 2)], dim=2)
    backbone = load_audio_backbone(str(directory), layer)
    assert (backbone.sample_rate, backbone.segment_samples, backbone.frame_samples) == (16_000, 32_000, 320)
    assert_close(run_backbone(backbone, waveform), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("sample_count", [9000, 20_480])
def test_ast_matches_transformers(tmp_path, sample_count):
    model, extractor = backbones.save_ast(tmp_path)
    waveform = make_waveform(sample_count)
    inputs = extractor(waveform, sampling_rate=16_000, return_tensors="pt").input_values
    patches = model.audio_spectrogram_transformer(inputs).last_hidden_state[:, 2:]
    expected = patches.unflatten(1, (3, 12)).mean(dim=1)
    assert_close(run_backbone(load_audio_backbone(str(tmp_path)), waveform), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("wav2vec2", {}),
        ("hubert", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
        ("wavlm", {}),
    ],
)
def test_wav2vec2_family_matches_transformers(tmp_path, model_type, changes):
    from transformers import AutoModel, Wav2Vec2FeatureExtractor

    extractor = Wav2Vec2FeatureExtractor()
    extractor.save_pretrained(save_tiny_speech_model(tmp_path, model_type, **changes))
    waveform = make_waveform(8000)
    inputs = extractor(waveform, sampling_rate=16_000, return_tensors="pt").input_values
    hidden_states = AutoModel.from_pretrained(tmp_path)(inputs, output_hidden_states=True).hidden_states
    expected = torch.cat(hidden_states[1:3], dim=2)
    backbone = load_audio_backbone(str(tmp_path), [1, 2])
    assert_close(run_backbone(backbone, waveform), expected, atol=1e-4, rtol=1e-4)
    backbone.freeze_weights()
    assert_close(backbone(torch.from_numpy(waveform)[None]), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("model_type", ["videomae", "vjepa2"])
def test_video_model_matches_transformers(tmp_path, model_type):
    model, processor = backbones.save_video_model(tmp_path, model_type)
    frames = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    (pixels,) = processor(list(frames), do_resize=False, do_center_crop=False, return_tensors="pt").values()
    tokens = model.base_model(pixels).last_hidden_state
    expected = tokens[0].unflatten(0, (2, 4)).mean(dim=1).repeat_interleave(2, dim=0)
    encoder = PretrainedVideoEncoder(load_video_backbone(str(tmp_path)), frozen=True)
    assert (encoder.image_size, encoder.segment_frames) == (32, 4)
    assert_close(
        rebuild_network(encoder).embed_frames(torch.from_numpy(frames)), expected, atol=1e-4, rtol=1e-4
    )
    assert encoder.embed_frames(torch.from_numpy(frames[:3])).shape == (3, 24)


@pytest.mark.parametrize("source", ["onnx logits", "onnx embedding", "tflite"])
def test_graph_gives_its_embedding_of_zero_padded_audio(tmp_path, source):
    if source == "tflite":
        pytest.importorskip("ai_edge_litert")
        path = backbones.save_tflite(tmp_path / "model.tflite")
    else:
        path = backbones.save_onnx(tmp_path / "model.onnx", dict.fromkeys(["logits", source.split()[1]]))
    with pytest.raises(InputError, match=r"Set model\.audio\.sample_rate"):
        load_audio_backbone(str(path))
    backbone = load_audio_backbone(str(path), sample_rate=8000)
    path.unlink()
    waveform = make_waveform(3000)
    expected = np.maximum(backbones.make_graph_weights()[0][:, :3000] @ waveform, 0)
    np.testing.assert_allclose(run_backbone(backbone, waveform)[0, 0], expected, atol=1e-5)


def test_published_graph_gets_its_rate_and_peak_normalization(tmp_path, monkeypatch):
    signature = (backbones.GRAPH_SAMPLES, backbones.GRAPH_FEATURES)
    monkeypatch.setitem(graphs.PUBLISHED_INPUTS, signature, graphs.GraphInput(32_000, 0.125, peak=0.25))
    backbone = load_audio_backbone(str(backbones.save_onnx(tmp_path / "model.onnx", ["embedding"])))
    waveform = make_waveform(backbones.GRAPH_SAMPLES)
    centred = waveform - waveform.mean()
    expected = np.maximum(backbones.make_graph_weights()[0] @ (0.25 * centred / np.abs(centred).max()), 0)
    assert backbone.sample_rate == 32_000
    np.testing.assert_allclose(run_backbone(backbone, waveform)[0, 0], expected, atol=1e-5)


def test_graph_in_a_checkpoint_cannot_name_other_files(tmp_path):
    import onnx

    backbone = load_audio_backbone(str(backbones.save_onnx(tmp_path / "model.onnx", sample_rate=8000)))
    model = onnx.load(tmp_path / "model.onnx")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    with pytest.raises(InputError, match="refers to other files"):
        backbone.create_runner(model.SerializeToString())


@pytest.mark.parametrize("model_type", ["clap", "not_a_model"])
def test_unsupported_architecture_is_named(tmp_path, model_type):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    for load_backbone in (load_audio_backbone, load_video_backbone, lambda name: AudioEncoder(backbone=name)):
        with pytest.raises(InputError, match=f"architecture '{model_type}', which is not supported") as error:
            load_backbone(str(tmp_path))
        assert "connection" not in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": 3}, "has 2 layers"),
        ({"layer": "last"}, "use a layer's number"),
        ({"sample_rate": 8000}, "takes 16000 Hz"),
        ({"segment_seconds": 3.0}, "takes up to 2 s"),
    ],
)
def test_arguments_that_contradict_the_weights_are_rejected(whisper, arguments, message):
    with pytest.raises(InputError, match=message):
        load_audio_backbone(str(whisper[0]), **arguments)


def test_cells_hold_mean_std_coverage_and_silence(whisper):
    encoder = FrozenAudioEncoder(load_audio_backbone(str(whisper[0])), stride_seconds=0.5)
    segment = torch.full((32_000,), torch.nan)
    segment[:20_000] = 0
    segment[:2000] = torch.from_numpy(make_waveform(2000))
    cells = encoder.compute_cells(segment)
    frames = encoder.backbone(segment[None, :20_000])[0, 25:50]
    assert_close(cells[1, :-2], torch.cat([frames.mean(dim=0), frames.std(dim=0, correction=0)]))
    assert cells[:3, -2:].tolist() == [[1, 0], [1, 1], [0.5, 1]]
    assert cells[3].isnan().all()


def test_frozen_encoder_pools_cells_by_their_overlap_with_the_window(tmp_path):
    backbone = load_audio_backbone(str(backbones.save_onnx(tmp_path / "model.onnx", sample_rate=4000)))
    encoder = FrozenAudioEncoder(backbone, window_seconds=2.0, pooling="mean").eval()
    cells = torch.zeros(1, 4, backbones.GRAPH_FEATURES + 2)
    cells[0, :, 0] = torch.tensor([1.0, 10.0, 100.0, torch.nan])
    cells[0, :, -2] = torch.tensor([1.0, 1.0, 0.5, torch.nan])
    embeddings, _ = encoder(*encoder.prepare_input(cells), 4000 * torch.tensor([[0.0, 1.0, 1.25, 3.0]]))
    expected = [1, 5.5, (0.75 + 10 + 12.5) / (0.75 + 1 + 0.125), 100]
    assert embeddings[0, :, 0].tolist() == pytest.approx(expected)


def test_long_input_is_split_into_the_backbones_segments(whisper):
    backbone = load_audio_backbone(str(whisper[0]))
    waveform = torch.from_numpy(make_waveform(80_000))
    assert FineTunedAudioEncoder(backbone).extract_features(waveform[None, None]).shape == (1, 16, 250)
    assert BackboneFrontEnd(backbone)(waveform).shape == (250, 16)


def test_only_the_last_blocks_stay_trainable(whisper):
    backbone = load_audio_backbone(str(whisper[0]))
    freeze_early_blocks(backbone, 1)
    trainable = {
        ".".join(name.split(".")[1:3])
        for name, weights in backbone.named_parameters()
        if weights.requires_grad
    }
    assert trainable == {"layers.1", "layer_norm.weight", "layer_norm.bias"}
    resnet = AudioEncoder(backbone="resnet18", pretrained=False).trunk
    freeze_early_blocks(resnet, 3)
    trainable = {name[4:12] for name, weights in resnet.named_parameters() if weights.requires_grad}
    assert trainable == {"layer3.1", "layer4.0", "layer4.1"}
    with pytest.raises(InputError, match="has 8 blocks"):
        freeze_early_blocks(resnet, 9)


def test_standardizer_matches_the_statistics_of_the_valid_steps():
    generator = torch.Generator().manual_seed(0)
    features = 5 + 3 * torch.randn(3, 4, 10, 2, generator=generator) + torch.arange(3)[:, None, None, None]
    valid_mask = torch.rand(3, 4, 10, generator=generator) < 0.7
    standardizer = FeatureStandardizer(2)
    for batch, mask in zip(features, valid_mask, strict=True):
        standardizer(batch.masked_fill(~mask[..., None], torch.nan), mask)
    std, mean = torch.std_mean(features[valid_mask], dim=0, correction=0)
    expected = ((features[0] - mean) / std * valid_mask[0, ..., None]).transpose(1, 2)
    assert_close(standardizer.eval()(features[0], valid_mask[0]), expected)
