"""Making a trained network faster at inference. It cannot be trained afterwards."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeGuard, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.ops import FrozenBatchNorm2d

from chimpbench.networks.audio import AudioEncoder
from chimpbench.networks.detector import Detector
from chimpbench.networks.optimization.winograd import apply_winograd
from chimpbench.networks.pretrained.detectors import PretrainedDetector, TransformersDetector
from chimpbench.networks.visual import VisualEncoder
from chimpbench.runtime.devices import DeviceExecutor

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class _ConvNormPair(NamedTuple):
    """A convolution with its unfolded parameters, and the batch norm that takes its output."""

    conv: Any
    weight: Tensor
    bias: Tensor | None
    norm_name: str
    norm: Any


@torch.no_grad()
def optimize_for_inference(module: ModuleT, executor: DeviceExecutor) -> ModuleT:
    """Move an encoder or a detector to the executor's device, and optimize its backbone in place.

    The backbone's batch norms are folded, and it takes the executor's precision. An encoder that defines
    `extract_features` itself is only moved, and runs in float32.
    """
    if isinstance(module, TransformersDetector):  # it stays in float32, since it also computes coordinates
        fold_batch_norms(module.eval().trunk, module.compute_reference_output)
    if not _has_optimizable_backbone(module):
        executor.move_to_device(module)
        return module
    backbone = module.eval().trunk
    fold_batch_norms(backbone, module.compute_reference_output)
    executor.move_to_device(module)
    backbone.to(executor.dtype)
    if executor.on_cpu and executor.precision == "fp32":
        apply_winograd(backbone)
    return module  # type: ignore[return-value]


def copy_for_inference(encoder: ModuleT, executor: DeviceExecutor) -> ModuleT:
    """Return a frozen `encoder` ready to compute features on the executor's device, and still trainable."""
    if not _has_optimizable_backbone(encoder):
        return encoder.to(executor.device)  # a foundation model may be too large to copy
    return cast(ModuleT, optimize_for_inference(copy.deepcopy(encoder), executor))


@torch.no_grad()
def fold_batch_norms(backbone: nn.Module, compute_output: Callable[[], Tensor]) -> None:
    """Merge each batch norm into the convolution before it, unless that changes `compute_output()`."""
    conv_outputs: list[tuple[Any, Tensor]] = []
    pairs: list[_ConvNormPair] = []

    def record_output(conv: nn.Module, _: object, output: Tensor) -> None:
        conv_outputs.append((conv, output))

    def record_pair(norm_name: str, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        for conv, output in conv_outputs:
            if output is inputs[0]:
                pairs.append(_ConvNormPair(conv, conv.weight, conv.bias, norm_name, norm))

    hooks = []
    for name, layer in backbone.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            hooks.append(layer.register_forward_hook(record_output))
        elif isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d | FrozenBatchNorm2d):
            hooks.append(layer.register_forward_pre_hook(partial(record_pair, name)))
    expected = compute_output()
    for hook in hooks:
        hook.remove()

    for conv, weight, bias, norm_name, norm in pairs:
        conv.weight, conv.bias = fuse_conv_bn_weights(
            weight, bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        backbone.set_submodule(
            norm_name, getattr(norm, "act", nn.Identity())
        )  # timm's norms have an activation
    # Some networks also use a convolution's output in another branch, or standardize its weights.
    if (compute_output() - expected).abs().max() > 1e-3 * expected.abs().max():
        for conv, weight, bias, norm_name, norm in reversed(pairs):
            conv.weight = weight
            conv.bias = bias
            backbone.set_submodule(norm_name, norm)


def _has_optimizable_backbone(module: nn.Module) -> TypeGuard[AudioEncoder | VisualEncoder | Detector]:
    """Return whether the backbone is run by a shipped method, which casts its input and its output."""
    if isinstance(module, Detector):
        return not isinstance(module, PretrainedDetector)
    shipped_methods = (AudioEncoder.extract_features, VisualEncoder.extract_features)
    return getattr(type(module), "extract_features", None) in shipped_methods
