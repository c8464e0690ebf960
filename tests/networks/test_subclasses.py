"""Users' encoders, networks, fusions and sequence models train, are checkpointed and run optimized."""

import pytest
import torch
from torch import nn

from chimpbench.errors import InputError
from chimpbench.networks import (
    AudioEncoder,
    BaseAudioEncoder,
    BaseVisualEncoder,
    BehaviourNetwork,
    CallNetwork,
    FrontEnd,
    Fusion,
)
from chimpbench.networks.optimization.prepare import optimize_for_inference
from chimpbench.runtime.devices import DeviceExecutor
from tests.helpers.networks import build_call_network, make_random_batch, rebuild_network


class ConvEncoder(BaseAudioEncoder):
    def __init__(self, width=8, padded=True, **kwargs):
        super().__init__(**kwargs)
        self.layers = nn.Sequential(
            nn.Conv1d(1, width, 81, stride=27, padding=40 if padded else 0),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Conv1d(width, width, 21, stride=9, padding=10 if padded else 0),
        )

    def extract_features(self, inputs):
        return self.layers(inputs)


class RecurrentEncoder(BaseAudioEncoder):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.gru = nn.GRU(800, 4, batch_first=True)

    def extract_features(self, inputs):
        return self.gru(inputs[:, 0].unfold(1, 800, 800))[0].transpose(1, 2)


class GlobalEncoder(BaseAudioEncoder):
    def extract_features(self, inputs):
        return inputs.mean(dim=2)


class ClipEncoder(BaseVisualEncoder):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.conv = nn.Conv3d(3, 4, (3, 8, 8), stride=(2, 8, 8), padding=(1, 0, 0))

    def extract_features(self, inputs):
        return self.conv(inputs).relu().mean(dim=(3, 4))


class ScaledEncoder(AudioEncoder):
    def __init__(self, scale=2.0, **kwargs):
        super().__init__(**kwargs)
        self.scale = scale

    def extract_features(self, inputs):
        return self.trunk(inputs).mean(dim=2)


class FixedSignatureEncoder(AudioEncoder):
    def __init__(self):
        super().__init__(backbone="test_resnet", pretrained=False)


class SumFusion(Fusion):
    def __init__(self, input_dims, output_dim=8):
        super().__init__(input_dims)
        self.output_dim = output_dim
        self.layers = nn.ModuleDict({name: nn.Linear(size, output_dim) for name, size in input_dims.items()})

    def forward(self, embeddings, valid_masks):
        return sum(layer(embeddings[name]) for name, layer in self.layers.items())


class NormalizedNetwork(BehaviourNetwork):
    def __init__(self, eps=1e-5, **kwargs):
        self.eps = eps
        super().__init__(**kwargs)

    def build_head(self, input_dim):
        return nn.Sequential(nn.LayerNorm(input_dim, self.eps), super().build_head(input_dim))


class Gru(nn.Module):
    def __init__(self, feature_dim, label_count, hidden_size=4):
        super().__init__()
        self.gru = nn.GRU(feature_dim, hidden_size, batch_first=True)
        self.output = nn.Linear(hidden_size, label_count)

    def forward(self, features, lengths):
        return self.output(self.gru(features)[0])


class RandomProjection(FrontEnd):
    def __init__(self, feature_dim=4):
        super().__init__()
        self.feature_dim = feature_dim
        self.projection = nn.Linear(320, feature_dim)

    def forward(self, waveform):
        return self.projection(waveform.view(-1, 320))


@pytest.mark.parametrize(
    ("build_encoder", "hop", "is_local"),
    [
        (ConvEncoder, 243, True),
        (lambda: ConvEncoder(padded=False), 243, False),
        (RecurrentEncoder, 800, False),
    ],
)
def test_audio_encoder_timing_is_measured(build_encoder, hop, is_local):
    encoder = build_encoder()
    assert encoder.timing.hop == hop
    assert (encoder.timing.geometry.context is not None) == is_local
    assert encoder.timing.length == pytest.approx(6 * 16000, abs=hop)
    assert all(layer.training for layer in encoder.modules())


@torch.no_grad()
def test_measured_context_gives_scores_independent_of_the_chunk():
    network = BehaviourNetwork({"audio": ConvEncoder()}, ["a"], hidden_sizes=[]).eval()
    timing = network.timings["audio"]
    waveform = torch.randn(1, 700 * timing.hop)
    points = torch.tensor([[5.0, 5.5]]) * timing.rate
    expected, _ = network.embed_batch({"audio": waveform, "audio_points": points})["audio"]
    start, stop = timing.get_interval_with_context(5.0, 5.5)
    actual, _ = network.embed_batch({"audio": waveform[:, start:stop], "audio_points": points - start})[
        "audio"
    ]
    assert stop - start < 4 * timing.rate
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "build_audio_encoder",
    [ConvEncoder, RecurrentEncoder, lambda: ScaledEncoder(3.0, backbone="test_resnet", pretrained=False)],
)
def test_subclasses_train_and_keep_their_scores_when_rebuilt_and_optimized(build_audio_encoder):
    encoders = {"visual": ClipEncoder(image_size=32), "audio": build_audio_encoder()}
    network = NormalizedNetwork(1e-3, encoders=encoders, class_names=["a"], hidden_sizes=[], fusion=SumFusion)
    batch = make_random_batch(network)
    batch["audio"][0, :16000] = torch.nan
    logits, _ = network.classify_embeddings(network.embed_batch(batch))
    logits.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())

    rebuilt = rebuild_network(network, [__name__])
    for _, encoder in rebuilt.iter_encoders():
        optimize_for_inference(encoder, DeviceExecutor(torch.device("cpu"), "bf16"))
    assert rebuilt.head[0].eps == 1e-3
    torch.testing.assert_close(rebuilt(batch), network.eval()(batch))


def test_spectrogram_transform_is_not_applied_to_waveforms():
    network = BehaviourNetwork({"audio": ConvEncoder()}, ["a"]).eval()
    batch = make_random_batch(network)
    torch.testing.assert_close(
        network.embed_batch(batch, {"audio": torch.zeros_like}), network.embed_batch(batch)
    )


def test_sequence_model_is_built_from_config_and_rebuilt():
    network = build_call_network("model/features=log_mel", f"model.sequence._target_={__name__}.Gru")
    assert network.sequence.gru.hidden_size == 128
    inputs = (torch.randn(1, 5, 64), torch.tensor([5]))
    torch.testing.assert_close(rebuild_network(network, [__name__])(*inputs), network(*inputs))


def test_front_end_cache_key_covers_its_weights():
    network = CallNetwork(RandomProjection(), Gru, call_labels=["a"])
    cache_key = network.front_end.architecture_config
    assert rebuild_network(network, [__name__]).front_end.architecture_config == cache_key
    assert RandomProjection().architecture_config != cache_key


def test_encoder_without_time_axis_is_rejected():
    with pytest.raises(
        InputError, match=r"GlobalEncoder.extract_features must return \[batch, features, steps\]"
    ):
        BehaviourNetwork({"audio": GlobalEncoder()}, ["a"])


def test_encoder_that_does_not_match_its_network_is_rejected():
    with pytest.raises(InputError, match=r"ConvEncoder has stride_seconds=0\.5, and its network has 0\.25"):
        BehaviourNetwork({"audio": ConvEncoder()}, ["a"], stride_seconds=0.25)
    with pytest.raises(InputError, match="must be a subclass of BaseVisualEncoder"):
        BehaviourNetwork({"visual": ConvEncoder()}, ["a"])


def test_subclass_that_cannot_be_rebuilt_is_rejected_on_export():
    class LocalEncoder(ConvEncoder):
        pass

    with pytest.raises(InputError, match=r"'architecture_config'.* \*\*kwargs"):
        FixedSignatureEncoder().export_config()
    with pytest.raises(InputError, match="outside any function"):
        LocalEncoder().export_config()
    with pytest.raises(InputError, match="cannot store a constructor argument of type ReLU"):
        ConvEncoder(padded=nn.ReLU()).export_config()
