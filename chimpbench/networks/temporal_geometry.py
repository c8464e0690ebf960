"""Measuring how a backbone's output is aligned in time with its input. See `TemporalGeometry`."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from chimpbench.errors import InputError
from chimpbench.runtime.input_timing import TemporalGeometry

# Broadcasts [1, input_steps] values to an input, and returns the features [1, feature_dim, output_steps].
ProbeFunction = Callable[[Tensor], Tensor]

PROBE_WINDOW_COUNT = 4


def measure_backbone_geometry(
    backbone: nn.Module, run_probe: ProbeFunction, step_count: int, has_fixed_size: bool
) -> TemporalGeometry:
    """Return the geometry of an image or video backbone, from its output for random input.

    Args:
        backbone: The module that `run_probe` calls.
        run_probe: See `ProbeFunction`.
        step_count: The length of the input, a power of two unless `has_fixed_size`.
        has_fixed_size: Whether the backbone takes no other length.
    """
    with _enter_eval_mode(backbone):
        probe = _generate_probe(step_count)
        output = run_probe(probe)
        _, feature_dim, output_count = output.shape
        if has_fixed_size:
            output_stride = step_count // output_count
            context = None
        else:
            output_stride = 2 ** round(math.log2(step_count / output_count))
            context = _measure_context(run_probe, probe, output, output_stride)
    stem = next((layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)), None)
    has_patches = stem is None or stem.kernel_size == stem.stride
    centre = (output_stride - 1) / 2 if has_patches else 0.0
    return TemporalGeometry(feature_dim, output_stride, centre, context)


def measure_geometry(module: nn.Module, run_probe: ProbeFunction, window_steps: int) -> TemporalGeometry:
    """Return the geometry of any module whose output stride is a whole number and whose padding is symmetric.

    Args:
        module: The module that `run_probe` calls.
        run_probe: See `ProbeFunction`.
        window_steps: The input steps in a pooling window.
    """
    with _enter_eval_mode(module):
        output_stride = _measure_output_stride(run_probe, window_steps)
        if output_stride is None:
            raise InputError(
                f"{type(module).__name__}.extract_features must return [batch, features, steps], with a "
                "number of steps that grows with the length of its input."
            )
        step_count = math.ceil(PROBE_WINDOW_COUNT * window_steps / output_stride) * output_stride
        probe = _generate_probe(step_count)
        output = run_probe(probe)
        context = _measure_context(run_probe, probe, output, output_stride)
    _, feature_dim, output_count = output.shape
    centre = (step_count - 1 - (output_count - 1) * output_stride) / 2
    return TemporalGeometry(feature_dim, output_stride, centre, context)


@contextmanager
def _enter_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    with torch.no_grad():
        yield
    for layer, is_training in modes.items():
        layer.training = is_training


def _generate_probe(step_count: int) -> Tensor:
    return torch.randn(1, step_count, generator=torch.Generator().manual_seed(0))


def _measure_output_stride(run_probe: ProbeFunction, step_count: int) -> int | None:
    """Return the number of input steps that add one output step, or None if there is no such number."""

    def count_outputs(length: int) -> int:
        output = run_probe(torch.zeros(1, length))
        return output.shape[2] if output.ndim == 3 else 0

    base_count = count_outputs(step_count)
    added_count = count_outputs(2 * step_count) - base_count
    if added_count <= 0:
        return None
    # The ratio is only an estimate, unless the stride divides `step_count`.
    lengths = range(step_count, step_count + 4 * math.ceil(step_count / added_count) + 1)
    first_increase = bisect_right(lengths, base_count, key=count_outputs)
    second_increase = bisect_right(lengths, base_count + 1, lo=first_increase, key=count_outputs)
    return second_increase - first_increase or None


def _measure_context(
    run_probe: ProbeFunction, probe: Tensor, output: Tensor, output_stride: int
) -> int | None:
    """Return `TemporalGeometry.context`, given the `output` for `probe`."""
    if output_stride * output.shape[-1] != probe.shape[-1]:
        return None
    # A NaN propagates to every output step that could depend on it, even through weights that are zero.
    middle = output.shape[-1] // 2
    nan_indices = torch.arange(middle * output_stride, (middle + 1) * output_stride)
    nan_probe = probe.index_fill(1, nan_indices, math.nan)
    affected_steps = run_probe(nan_probe).isnan().any(dim=1)[0].nonzero()
    radius = int((affected_steps - middle).abs().max()) if len(affected_steps) else middle
    if radius >= middle - 1:
        return None
    shifted = run_probe(probe[:, output_stride:])[..., middle - 1]
    is_shift_equivariant = torch.allclose(shifted, output[..., middle], rtol=1e-2, atol=1e-3)
    return radius if is_shift_equivariant else None
