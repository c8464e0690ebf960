"""Untrained networks, built from the shipped configs."""

import torch
from torch import nn

from chimpbench.checkpoints.rebuild import build_from_config
from chimpbench.config.composition import compose_config
from chimpbench.config.overrides import to_hydra_overrides
from chimpbench.networks import BehaviourNetwork, CallNetwork

# Those that `train` derives from the data, and those that keep a network small and offline.
BEHAVIOUR_OVERRIDES = (
    "model.audio.window=${model.window}",
    "model.visual.window=${model.window}",
    "model.visual.fps=16",
    "model.audio.pretrained=false",
    "model.visual.pretrained=false",
    "model.visual.size=32",
)


def compose_train_config(*overrides):
    return compose_config("train", to_hydra_overrides(["data.root=.", *overrides]))


def build_network(*overrides, **arguments):
    """Instantiate `model.network` with a fixed seed. `arguments` are those that its task would supply."""
    component = compose_train_config("settings=fixed", *overrides).get_component("model.network")
    torch.manual_seed(0)
    return component.instantiate(**arguments)


def build_random_network(*overrides, chunk_points: int = 7) -> BehaviourNetwork:
    """Return a network with random batch norm parameters, so that every branch affects the scores."""
    network = build_network(
        *BEHAVIOUR_OVERRIDES,
        *overrides,
        class_names=["a", "b"],
        level="scene",
        chunk_point_count=chunk_points,
    )
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) and layer.affine:
                layer.weight.uniform_(0.8, 1.6)
                layer.running_mean.normal_(0, 0.1)
            elif isinstance(layer, nn.Conv3d):
                layer.weight.add_(torch.randn_like(layer.weight) * layer.weight.std() / 2)
        if not network.fusion.returns_logits:
            network.head[-1].weight.mul_(5)
    return network.eval()


def build_call_network(*overrides, class_count: int = 2) -> CallNetwork:
    return build_network("model=calls", *overrides, call_labels=list("abcdefgh"[:class_count])).eval()


def rebuild_network(network, trusted_modules=()):
    """Return a copy of `network` in eval mode, built as from a checkpoint."""
    rebuilt = build_from_config(network.export_config(), trusted_modules)
    rebuilt.load_state_dict(network.state_dict())
    return rebuilt.eval()


def make_random_batch(network):
    """Return two training chunks for a `BehaviourNetwork`, with three points in each."""
    batch = {}
    for modality, timing in network.timings.items():
        point_seconds = torch.tensor([3, 4, 5]) / 6 * timing.window
        batch[f"{modality}_points"] = point_seconds.expand(2, -1) * timing.rate
        if modality == "audio":
            batch["audio"] = torch.randn(2, timing.length) / 10
        else:
            size = network.visual.image_size
            batch["visual"] = torch.randint(256, (2, timing.length, size, size, 3), dtype=torch.uint8)
            batch["visual_present"] = torch.ones(2, timing.length, dtype=torch.bool)
    return batch


def save_tiny_speech_model(directory, model_type="wav2vec2", **changes):
    """Save a random speech model of three narrow layers, as `transformers` does. Return `directory`."""
    from transformers import AutoConfig, AutoModel

    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    sizes |= {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(model_type, **sizes | changes)).save_pretrained(directory)
    return directory
