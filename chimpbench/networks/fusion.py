"""Late fusion: combining the embeddings of several modalities at each scored point."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from chimpbench.config.constraints import PositiveInt, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.pooling import MASKED_LOGIT


class Fusion(nn.Module):
    """The base class of fusion methods.

    Args:
        input_dims: The embedding size of each modality.

    Attributes:
        output_dim: The size of the fused embedding, which the network's head takes.
        returns_logits: Whether `forward` returns class logits, so that the network needs no head.
    """

    output_dim: int
    returns_logits = False

    def __init__(self, input_dims: Mapping[str, int]) -> None:
        super().__init__()
        self.input_dims = dict(input_dims)

    def forward(self, embeddings: Mapping[str, Tensor], valid_masks: Mapping[str, Tensor]) -> Tensor:
        """Return [batch, points, output_dim].

        Args:
            embeddings: For every modality, [batch, points, input_dim]; zero where it has no input.
            valid_masks: For every modality, bool [batch, points]: where it has input.
        """
        raise NotImplementedError

    def stack_modalities(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Stack one [batch, points, ...] tensor per modality into [batch, points, modalities, ...]."""
        return torch.stack([tensors[modality] for modality in self.input_dims], dim=2)


class ConcatFusion(Fusion):
    """Concatenates the embeddings and, if there are several, their masks, so absent differs from zero."""

    def __init__(self, input_dims: Mapping[str, int]) -> None:
        super().__init__(input_dims)
        mask_count = len(input_dims) if len(input_dims) > 1 else 0
        self.output_dim = sum(input_dims.values()) + mask_count

    def forward(self, embeddings: Mapping[str, Tensor], valid_masks: Mapping[str, Tensor]) -> Tensor:
        ordered = [embeddings[modality] for modality in self.input_dims]
        if len(ordered) == 1:
            return ordered[0]
        return torch.cat([*ordered, self.stack_modalities(valid_masks).to(ordered[0].dtype)], dim=2)


class ScoreAverageFusion(Fusion):
    """Gives each modality a head, and averages the probabilities of those that have input.

    Args:
        input_dims: The embedding size of each modality.
        build_head: Returns a classification head for an embedding size. The network supplies it.
    """

    returns_logits = True

    def __init__(self, input_dims: Mapping[str, int], build_head: Callable[[int], nn.Module]) -> None:
        super().__init__(input_dims)
        self.heads = nn.ModuleDict({modality: build_head(size) for modality, size in input_dims.items()})

    def forward(self, embeddings: Mapping[str, Tensor], valid_masks: Mapping[str, Tensor]) -> Tensor:
        logits = self.stack_modalities(
            {name: head(embeddings[name]).float() for name, head in self.heads.items()}
        )
        invalid_mask = ~self.stack_modalities(valid_masks)[..., None]
        # The logit of the mean probability. The number of modalities cancels.
        log_positive = logsigmoid(logits).masked_fill(invalid_mask, MASKED_LOGIT).logsumexp(dim=2)
        log_negative = logsigmoid(-logits).masked_fill(invalid_mask, MASKED_LOGIT).logsumexp(dim=2)
        return log_positive - log_negative


class GatedFusion(Fusion):
    """A gated multimodal unit (Arevalo et al., 2017): each feature is a learned mixture of the modalities.

    Args:
        input_dims: The embedding size of each modality.
        hidden_size: The size to which each embedding is projected.
    """

    @validate_arguments
    def __init__(self, input_dims: Mapping[str, int], hidden_size: PositiveInt = 512) -> None:
        super().__init__(input_dims)
        self.output_dim = hidden_size
        self.projections = nn.ModuleDict(
            {name: nn.Linear(size, hidden_size) for name, size in input_dims.items()}
        )
        self.gate = nn.Linear(sum(input_dims.values()), len(input_dims) * hidden_size)

    def forward(self, embeddings: Mapping[str, Tensor], valid_masks: Mapping[str, Tensor]) -> Tensor:
        projected = self.stack_modalities(
            {name: layer(embeddings[name]).tanh() for name, layer in self.projections.items()}
        )
        gate_logits = self.gate(torch.cat([embeddings[name] for name in self.input_dims], dim=2)).view_as(
            projected
        )
        invalid_mask = ~self.stack_modalities(valid_masks)[..., None]
        weights = gate_logits.masked_fill(invalid_mask, MASKED_LOGIT).softmax(dim=2)
        return (weights * projected).sum(dim=2)


class AttentionFusion(Fusion):
    """One Transformer layer over a token per modality, read out at a learned fusion token.

    Points do not attend to each other, so a score does not depend on the length of its chunk.

    Args:
        input_dims: The embedding size of each modality.
        hidden_size: The size of a token.
        num_heads: The number of attention heads, which must divide `hidden_size`.
    """

    @validate_arguments
    def __init__(
        self, input_dims: Mapping[str, int], hidden_size: PositiveInt = 256, num_heads: PositiveInt = 4
    ) -> None:
        super().__init__(input_dims)
        if hidden_size % num_heads:
            raise InputError(
                f"model.fusion.hidden_size={hidden_size} must be a multiple of num_heads={num_heads}."
            )
        self.output_dim = hidden_size
        self.projections = nn.ModuleDict(
            {name: nn.Linear(size, hidden_size) for name, size in input_dims.items()}
        )
        self.fusion_token = nn.Parameter(0.02 * torch.randn(hidden_size))
        self.layer = nn.TransformerEncoderLayer(
            hidden_size, num_heads, 2 * hidden_size, dropout=0.0, batch_first=True, norm_first=True
        )

    def forward(self, embeddings: Mapping[str, Tensor], valid_masks: Mapping[str, Tensor]) -> Tensor:
        tokens = self.stack_modalities(
            {name: layer(embeddings[name]) for name, layer in self.projections.items()}
        )
        batch_size, point_count = tokens.shape[:2]
        fusion_tokens = self.fusion_token.to(tokens.dtype).expand(batch_size, point_count, 1, -1)
        sequences = torch.cat([fusion_tokens, tokens], dim=2).flatten(0, 1)
        padding_mask = nn.functional.pad(~self.stack_modalities(valid_masks), (1, 0)).flatten(0, 1)
        fused = self.layer(sequences, src_key_padding_mask=padding_mask)[:, 0]
        return fused.unflatten(0, (batch_size, point_count))
