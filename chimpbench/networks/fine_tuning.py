"""Freezing the early blocks of a backbone."""

from collections.abc import Iterator

from torch import nn

from chimpbench.errors import InputError


def freeze_early_blocks(backbone: nn.Module, trainable_count: int) -> None:
    """Freeze the parameters that precede the last `trainable_count` blocks of `backbone`.

    A block is a Transformer layer or a residual block: a composite module in a sequence of modules.
    """
    blocks = list(_iter_blocks(backbone))
    if trainable_count > len(blocks):
        raise InputError(f"model.trainable_blocks={trainable_count}: the backbone has {len(blocks)} blocks.")
    first_trainable = next(blocks[-trainable_count].parameters())
    for parameter in backbone.parameters():
        if parameter is first_trainable:
            return
        parameter.requires_grad_(False)


def fix_frozen_statistics(backbone: nn.Module) -> None:
    """Put the batch norms with frozen parameters in eval mode, so that their statistics stay too."""
    for layer in backbone.modules():
        is_batch_norm = isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d)
        if is_batch_norm and not any(parameter.requires_grad for parameter in layer.parameters()):
            layer.eval()


def _iter_blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        has_layers = any(any(True for _ in layer.parameters()) for layer in child.children())
        is_item = isinstance(module, nn.Sequential | nn.ModuleList)
        if is_item and has_layers and not isinstance(child, nn.Sequential | nn.ModuleList):
            yield child
        else:
            yield from _iter_blocks(child)
