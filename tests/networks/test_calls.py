import numpy as np
import pytest
import torch
from transformers import AutoModel

from chimpbench.data.frame_features import AudioFeatureCache
from chimpbench.errors import InputError
from chimpbench.media.audio_readers import StreamingAudioReader
from chimpbench.media.cache import Cache
from chimpbench.networks import AutoregressiveLstm, Lstm
from chimpbench.runtime.devices import DeviceExecutor
from tests.helpers.audio import SAMPLE_RATE, write_audio
from tests.helpers.networks import build_call_network, compose_train_config, save_tiny_speech_model

CAUSAL_MODELS = ["lstm", "ar_lstm"]
SEQUENCE_MODELS = [*CAUSAL_MODELS, "bilstm", "ar_bilstm", "transformer"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["experiment=jiang_chimpanzee"], 39_888_901),
        (["experiment=jiang_chimpanzee", "model/sequence=ar_bilstm"], 31_541_258),
        (["experiment=jiang_transformer"], 23_644_421),
    ],
)
def test_parameter_counts_match_the_paper(overrides, expected, tmp_path):
    backbone = save_tiny_speech_model(tmp_path, hidden_size=768, num_hidden_layers=1)
    network = build_call_network(*overrides, {"model.backbone": backbone}, class_count=4)
    assert sum(weights.numel() for weights in network.parameters() if weights.requires_grad) == expected


@pytest.mark.parametrize("name", ["chimpanzee", "transformer", "orangutan", "bonobo"])
def test_experiment_configs_match_the_paper(name):
    values = compose_train_config(f"experiment=jiang_{name}", "split.seed=42").flat_values
    expected = {
        "model.backbone": "facebook/wav2vec2-base",
        "model.layer": None,
        "model.labels": "touched",
        "split.shares": [0.8, 0.1, 0.1],
        "seed": 42,
        "data.batch_size": 1,
        "trainer.max_epochs": 200,
    }
    assert {key: values[key] for key in expected} == expected


@pytest.mark.parametrize("name", SEQUENCE_MODELS)
@torch.no_grad()
def test_logits_depend_on_neighbouring_frames_but_not_on_padding_or_other_sequences(name):
    network = build_call_network("model/features=log_mel", f"model/sequence={name}")
    features = torch.randn(3, 20, 64)
    lengths = torch.tensor([20, 12, 7])
    logits = network(features, lengths)
    for index, length in enumerate(lengths):
        expected = network(features[index, None, :length], length[None])[0]
        torch.testing.assert_close(logits[index, :length], expected, atol=1e-5, rtol=0)
    features[1, 5] += 3
    is_changed = (network(features, lengths) - logits).abs().amax(dim=2) > 1e-6
    assert is_changed[1, 4:7].tolist() == [name not in CAUSAL_MODELS, True, True]
    assert not is_changed[[0, 2]].any()


@torch.no_grad()
def test_transform_acts_on_standardized_features():
    network = build_call_network("model/features=log_mel")
    network.mean += 5
    features = torch.randn(1, 6, 64)
    lengths = torch.tensor([6])
    expected = network(torch.full_like(features, 5), lengths)
    torch.testing.assert_close(network(features, lengths, torch.zeros_like), expected)


@torch.no_grad()
def test_two_directions_match_torch_bidirectional_lstm():
    model = Lstm(6, 3, direction_count=2, num_layers=2, hidden_size=5, dropout=0.0)
    reference = torch.nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)
    for name, weights in reference.named_parameters():
        prefix, _, suffix = name.partition("_l")
        direction = 1 if suffix.endswith("reverse") else 0
        weights.copy_(getattr(model.layers[int(suffix[0])][direction], f"{prefix}_l0"))
    features = torch.randn(2, 9, 6)
    torch.testing.assert_close(model(features, torch.tensor([9, 9])), model.output(reference(features)[0]))


@torch.no_grad()
def test_autoregressive_lstm_takes_its_previous_logits():
    model = AutoregressiveLstm(6, 3, direction_count=1, num_layers=2, hidden_size=5, dropout=0.0)
    features = torch.randn(1, 4, 6)
    lengths = torch.tensor([4])
    logits = model(features, lengths)
    model.directions[0].output.bias += 5
    residuals = (model(features, lengths) - logits - 5).abs().amax(dim=2)[0]
    assert (residuals > 1e-5).tolist() == [False, True, True, True]


@pytest.mark.parametrize("name", ["waveform", "spectrogram", "log_mel", "wav2vec2"])
@pytest.mark.parametrize(("frame_index", "offset_samples"), [(0, 160), (29, 70), (50, 250), (130, 100)])
def test_every_front_end_aligns_a_click_with_its_frame(tmp_path, name, frame_index, offset_samples):
    overrides = {"model.backbone": save_tiny_speech_model(tmp_path / "model"), "model.layer": 0}
    network = build_call_network(f"model/features={name}", overrides, "model.feature_chunk=1")
    feature_cache = AudioFeatureCache(network, DeviceExecutor.from_names("cpu", "fp32"), Cache(tmp_path))
    waveform = np.zeros(130 * 320 + 200)
    click_start = frame_index * 320 + offset_samples - 30
    waveform[click_start : click_start + 60] = np.random.default_rng(0).uniform(-0.9, 0.9, 60)
    reader = StreamingAudioReader(write_audio(tmp_path / "click.wav", waveform), SAMPLE_RATE, "mix")
    frame_counts = []
    deviations = []
    for segment in feature_cache.iter_segments(reader):
        features, _ = feature_cache.compute(*feature_cache.read_segment_audio(reader, segment))
        frame_counts.append(len(features))
        deviations.append(np.linalg.norm(features - np.median(features, axis=0).astype(float), axis=1))
    assert frame_counts == [50, 50, 31]
    assert np.concatenate(deviations).argmax() == frame_index


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("wav2vec2", {}),
        ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}),
        ("hubert", {}),
        ("wavlm", {}),
        ("data2vec-audio", {}),
        ("unispeech", {}),
        ("unispeech-sat", {}),
    ],
)
@torch.no_grad()
def test_speech_model_matches_transformers_and_omits_upper_layers(tmp_path, model_type, changes):
    directory = save_tiny_speech_model(tmp_path, model_type, **changes)
    waveform = torch.randn(230 * 320 + 80)
    waveform = (waveform - waveform.mean()) / waveform.std()
    reference = AutoModel.from_pretrained(directory)
    expected = reference(waveform[None], output_hidden_states=True).hidden_states[2][0]
    for backbone in (directory, directory / "model.safetensors"):
        front_end = build_call_network({"model.backbone": backbone, "model.layer": 2}).front_end
        assert len(front_end.net.encoder.layers) == 2
        for variant in (front_end, front_end.optimize_for_inference(torch.float32)):
            torch.testing.assert_close(variant(waveform), expected, atol=2e-4, rtol=0)


def test_missing_weights_or_layers_are_rejected(tmp_path):
    directory = save_tiny_speech_model(tmp_path)
    with pytest.raises(InputError, match="has 3 layers"):
        build_call_network({"model.backbone": directory, "model.layer": 4})
    torch.save({"unrelated": torch.zeros(1)}, directory / "other.pt")
    with pytest.raises(InputError, match="has no weights for"):
        build_call_network({"model.backbone": directory / "other.pt", "model.layer": 2})
