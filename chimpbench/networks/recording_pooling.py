"""Pooling the scores of a recording's points into one score per class."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from chimpbench.networks.pooling import MASKED_LOGIT
from chimpbench.study.recording_scores import RecordingPooling

SCORE_EPSILON = 1e-7  # the resolution of float32 near 1


def pool_logits(logits: Tensor, valid_mask: Tensor, method: RecordingPooling) -> Tensor:
    """Pool `logits` [batch, points, classes] over bool `valid_mask` [batch, points], to [batch, classes].

    `linear_softmax` (Wang et al., 2019) weights each probability by itself. `log_mean_exp` averages the odds.
    """
    invalid_mask = ~valid_mask[..., None]
    point_counts = valid_mask.sum(dim=1, keepdim=True).clamp(min=1)
    if method == "mean":
        return logits.masked_fill(invalid_mask, 0.0).sum(dim=1) / point_counts
    if method == "max":
        return logits.masked_fill(invalid_mask, MASKED_LOGIT).amax(dim=1)
    if method == "log_mean_exp":
        return logits.masked_fill(invalid_mask, MASKED_LOGIT).logsumexp(dim=1) - point_counts.log()
    log_scores = logsigmoid(logits).masked_fill(invalid_mask, MASKED_LOGIT)
    return (2 * log_scores).logsumexp(dim=1) - (log_scores + logsigmoid(-logits)).logsumexp(dim=1)


def pool_scores(scores: Tensor, method: RecordingPooling) -> Tensor:
    """Pool one recording's `scores` [points, classes] to float64 logits [classes]; NaN if none has input.

    A point at which every score is 0 is silent. It is left out, as is one with NaN.
    """
    scores = scores.double()
    if scores.isnan().all():
        return scores.new_full(scores.shape[1:], torch.nan)
    valid_mask = (scores > 0).any(dim=1)
    if not valid_mask.any():
        return scores.new_full(scores.shape[1:], MASKED_LOGIT)
    logits = scores.nan_to_num().clamp(torch.finfo(torch.float32).tiny, 1 - SCORE_EPSILON).logit()
    return pool_logits(logits[None], valid_mask[None], method)[0]


def to_exclusive_logits(logits: Tensor) -> Tensor:
    """Return logits [..., classes] whose sigmoid is the softmax of `logits`, so that any loss applies."""
    is_same_class = torch.eye(logits.shape[-1], dtype=torch.bool, device=logits.device)
    other_logits = logits[..., None, :].masked_fill(is_same_class, MASKED_LOGIT)
    return logits - other_logits.logsumexp(dim=-1)
