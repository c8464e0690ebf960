from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from chimpbench.networks.optimization import winograd
from chimpbench.networks.optimization.winograd import WinogradConv

SIZES = st.integers(1, 21)


@given(st.sampled_from([None, 1, 3]), st.integers(1, 2), st.integers(1, 30), SIZES, SIZES, st.booleans())
@torch.no_grad()
def test_winograd_matches_direct_convolution(kernel_frames, batch_size, frame_count, height, width, bias):
    torch.manual_seed(0)
    if kernel_frames:
        conv = nn.Conv3d(5, 7, (kernel_frames, 3, 3), padding=(kernel_frames // 2, 1, 1), bias=bias)
        inputs = torch.randn(batch_size, 5, frame_count, height, width)
    else:
        conv = nn.Conv2d(5, 7, 3, padding=1, bias=bias)
        inputs = torch.randn(batch_size, 5, height, width)
    for tile_count in (20, winograd.TILES_PER_BATCH):
        with patch.object(winograd, "TILES_PER_BATCH", tile_count):
            torch.testing.assert_close(WinogradConv(conv)(inputs), conv(inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change", [{"stride": (2, 1)}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding": "same"}]
)
def test_other_convolutions_are_not_supported(change):
    assert WinogradConv.is_supported(nn.Conv2d(256, 256, 3, padding=1))
    assert not WinogradConv.is_supported(nn.Conv2d(256, 256, 3, **{"padding": 1} | change))
