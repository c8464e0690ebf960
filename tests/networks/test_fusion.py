from functools import partial

import pytest
import torch
from torch import nn

from chimpbench.networks import AttentionFusion, ConcatFusion, GatedFusion, ScoreAverageFusion

INPUT_DIMS = {"audio": 6, "visual": 4}
FUSIONS = [
    ConcatFusion,
    partial(ScoreAverageFusion, build_head=lambda size: nn.Linear(size, 3)),
    partial(GatedFusion, hidden_size=8),
    partial(AttentionFusion, hidden_size=8, num_heads=2),
]


def make_inputs():
    """Return four points, which have both modalities, only audio, only video, and neither."""
    torch.manual_seed(0)
    masks = {"audio": torch.tensor([[1, 1, 0, 0]]).bool(), "visual": torch.tensor([[1, 0, 1, 0]]).bool()}
    embeddings = {name: torch.randn(1, 4, size) * masks[name][..., None] for name, size in INPUT_DIMS.items()}
    return embeddings, masks


@pytest.mark.parametrize("build_fusion", FUSIONS)
def test_fusion_is_finite_and_independent_across_points(build_fusion):
    embeddings, masks = make_inputs()
    fusion = build_fusion(INPUT_DIMS).eval()
    fused = fusion(embeddings, masks)
    assert fused.shape == (1, 4, 3 if fusion.returns_logits else fusion.output_dim)
    assert fused.isfinite().all()
    for name in INPUT_DIMS:
        changed = embeddings | {name: embeddings[name].index_fill(1, torch.tensor(0), 2.0)}
        is_changed = (fusion(changed, masks) - fused).abs().amax(dim=2)[0] > 1e-5
        assert is_changed.tolist() == [True, False, False, False]


@pytest.mark.parametrize("build_fusion", FUSIONS[1:])
def test_missing_modality_has_no_effect(build_fusion):
    embeddings, masks = make_inputs()
    fusion = build_fusion(INPUT_DIMS).eval()
    expected = fusion(embeddings, masks)[0, 1]
    for name, parameter in fusion.named_parameters():
        if ".visual." in name:
            parameter.data.add_(1)
    torch.testing.assert_close(fusion(embeddings, masks)[0, 1], expected)


def test_score_average_is_mean_probability():
    embeddings, masks = make_inputs()
    fusion = FUSIONS[1](INPUT_DIMS)
    audio, visual = (fusion.heads[name](embeddings[name])[0].sigmoid() for name in INPUT_DIMS)
    expected = torch.stack([(audio[0] + visual[0]) / 2, audio[1], visual[2]])
    torch.testing.assert_close(fusion(embeddings, masks)[0, :3].sigmoid(), expected)
