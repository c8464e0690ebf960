"""Initializing a network from the trained one that an `init` key names."""

from copy import deepcopy

from torch import nn

from chimpbench.errors import InputError
from chimpbench.networks import BehaviourNetwork, Network

# The arguments of an encoder that do not affect its weights, and that the new run decides.
ENCODER_RUN_ARGUMENTS = ("pooling", "chunk_point_count")
DETECTOR_ARCHITECTURE_ARGUMENTS = (
    *("backbone", "architecture", "architecture_config"),
    *("strides", "neck", "head", "anchors"),
)


def transfer_encoder(network: Network, source_network: Network, modality: str) -> Network:
    """Return a new `network` whose `modality` encoder has the config and weights of `source_network`'s."""
    key = f"model.{modality}.init"
    if not isinstance(network, BehaviourNetwork):
        raise InputError(f"{key} needs a BehaviourNetwork, and model.network is a {type(network).__name__}.")
    if not isinstance(source_network, BehaviourNetwork) or modality not in source_network.modalities:
        raise InputError(f"{key}: that run has no {modality} encoder.")
    for name in ("window", "stride"):
        source_seconds = getattr(source_network, f"{name}_seconds")
        if source_seconds != getattr(network, f"{name}_seconds"):
            raise InputError(f"{key}: that run has model.{name}={source_seconds}. Use the same.")

    encoders = dict(network.iter_encoders())
    source_encoder = getattr(source_network, modality)
    if encoders[modality].frozen and not source_encoder.frozen:
        raise InputError(
            f"{key}: that run's encoder is not frozen, and is used as it is. Remove frozen=true."
        )
    run_arguments = {name: getattr(encoders[modality], name) for name in ENCODER_RUN_ARGUMENTS}
    changed_arguments = {
        name: value for name, value in run_arguments.items() if value != getattr(source_encoder, name)
    }
    source_arguments = deepcopy(source_encoder.get_constructor_arguments())  # it holds modules
    encoders[modality] = type(source_encoder)(**source_arguments | changed_arguments)
    network_arguments = network.get_constructor_arguments()
    network_arguments["encoders"] = encoders
    new_network = type(network)(**network_arguments)
    _copy_matching_weights(new_network, network)
    try:
        # Only the attention weights can differ, if one of the runs has another pooling.
        encoders[modality].load_state_dict(source_encoder.state_dict(), strict=False)
    except RuntimeError:
        raise InputError(
            f"{key}: that run's backbone takes only chunks of {source_network.chunk_point_count} points, and "
            f"this run has {network.chunk_point_count}. Use the same model.chunk and model.scoring."
        ) from None
    return new_network


def transfer_detector(network: Network, source_network: Network) -> Network:
    """Return a new `network` with the architecture of `source_network`, and those of its weights that fit."""
    if type(source_network) is not type(network):
        raise InputError(
            f"model.init: that run's network is {type(source_network).__name__}, not "
            f"{type(network).__name__}. Use the same model."
        )
    architecture_arguments = {
        name: value
        for name, value in source_network.get_constructor_arguments().items()
        if name in DETECTOR_ARCHITECTURE_ARGUMENTS
    }
    new_network = type(network)(**network.get_constructor_arguments() | architecture_arguments)
    _copy_matching_weights(new_network, source_network)
    return new_network


def _copy_matching_weights(target: nn.Module, source: nn.Module) -> None:
    """Copy each tensor of `source` for which `target` has one of the same name and shape."""
    weights = target.state_dict()
    for name, tensor in source.state_dict().items():
        if name in weights and tensor.shape == weights[name].shape:
            weights[name] = tensor
    target.load_state_dict(weights)
