import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot
from torchvision.ops import sigmoid_focal_loss

from chimpbench.losses import AsymmetricLoss, FocalLoss, MaskedBinaryCrossEntropy, MaskedCrossEntropy

LOSSES = [MaskedBinaryCrossEntropy(), FocalLoss(gamma=0.5), AsymmetricLoss(), MaskedCrossEntropy()]


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(4, 9, 3, generator=generator)
    targets = one_hot(torch.randint(3, (4, 9), generator=generator)).float()
    valid_mask = (torch.rand(4, 9, 1, generator=generator) < 0.6).expand_as(logits)
    return logits, targets, valid_mask


def test_binary_cross_entropy_matches_torch(batch):
    logits, targets, valid_mask = batch
    expected = binary_cross_entropy_with_logits(logits[valid_mask], targets[valid_mask])
    torch.testing.assert_close(MaskedBinaryCrossEntropy()(*batch), expected)


@pytest.mark.parametrize("alpha", [None, 0.25])
def test_focal_loss_matches_torchvision(batch, alpha):
    logits, targets, valid_mask = batch
    expected = sigmoid_focal_loss(logits[valid_mask], targets[valid_mask], alpha or -1, 2, "mean")
    torch.testing.assert_close(FocalLoss(alpha=alpha)(*batch), expected)


def test_asymmetric_loss_matches_timm(batch):
    from timm.loss import AsymmetricLossMultiLabel

    logits, targets, valid_mask = batch
    reference = AsymmetricLossMultiLabel(gamma_neg=4, gamma_pos=1, clip=0.05)
    # One target at a time, so that timm's reduction does not matter.
    pairs = zip(logits[valid_mask].view(-1, 1, 1), targets[valid_mask].view(-1, 1, 1), strict=True)
    expected = torch.stack([reference(logit, target) for logit, target in pairs]).mean()
    torch.testing.assert_close(AsymmetricLoss(gamma_positive=1)(*batch), expected)


def test_weighted_cross_entropy_matches_torch(batch):
    logits, targets, valid_mask = batch
    loss = MaskedCrossEntropy(class_weight_exponent=0.5)
    loss.set_label_counts(np.array([100, 25, 4]))
    rows = valid_mask[..., 0]
    expected = cross_entropy(logits[rows], targets[rows].argmax(dim=1), torch.tensor([0.2, 0.4, 1.0]))
    torch.testing.assert_close(loss(*batch), expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_invalid_targets_have_no_gradient(batch, loss):
    logits, targets, valid_mask = batch
    loss(logits.requires_grad_(), targets, valid_mask).backward()
    assert not logits.grad[~valid_mask].any()
    assert logits.grad[valid_mask].any()
    assert loss(logits, targets, torch.zeros_like(valid_mask)) == 0


@pytest.mark.parametrize("loss", LOSSES)
def test_gradient_is_finite_at_extreme_logits(batch, loss):
    logits, targets, valid_mask = batch
    logits = (200 * logits.sign()).requires_grad_()
    loss(logits, targets, valid_mask).backward()
    assert logits.grad.isfinite().all()
