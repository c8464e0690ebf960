"""Sequence models, from features [batch, frames, feature_dim] and lengths [batch] to logits.

Each is built from `feature_dim` and `label_count`, and returns [batch, frames, label_count]. The padding
after a sequence's length never affects its logits.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from chimpbench.config.constraints import PositiveInt, Probability, validate_arguments
from chimpbench.errors import InputError


class Lstm(nn.Module):
    """A stacked LSTM. On a CPU, reversing padded sequences is several times as fast as packing them.

    Args:
        feature_dim: The size of the input.
        label_count: The number of logits.
        direction_count: 2 for a bidirectional LSTM.
        num_layers: The number of layers.
        hidden_size: The size of each direction's hidden state.
        dropout: The dropout probability after each layer.
    """

    @validate_arguments
    def __init__(
        self,
        feature_dim: PositiveInt,
        label_count: PositiveInt,
        direction_count: Literal[1, 2] = 2,
        num_layers: PositiveInt = 2,
        hidden_size: PositiveInt = 128,
        dropout: Probability = 0.2,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        input_size = feature_dim
        for _ in range(num_layers):
            lstms = [nn.LSTM(input_size, hidden_size, batch_first=True) for _ in range(direction_count)]
            self.layers.append(nn.ModuleList(lstms))
            input_size = direction_count * hidden_size
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(input_size, label_count)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        layer: Any
        for layer in self.layers:
            forward_lstm, *backward_lstms = layer
            backward_outputs = []
            for backward_lstm in backward_lstms:
                reversed_output, _ = backward_lstm(reverse_sequences(features, lengths))
                backward_outputs.append(reverse_sequences(reversed_output, lengths))
            forward_output, _ = forward_lstm(features)
            features = self.dropout(torch.cat([forward_output, *backward_outputs], dim=2))
        return self.output(features)


class AutoregressiveLstm(nn.Module):
    """An LSTM that also takes the previous step's logits, initially zeros. Two directions add their logits.

    The parameters are those of `Lstm`.
    """

    @validate_arguments
    def __init__(
        self,
        feature_dim: PositiveInt,
        label_count: PositiveInt,
        direction_count: Literal[1, 2] = 2,
        num_layers: PositiveInt = 2,
        hidden_size: PositiveInt = 128,
        dropout: Probability = 0.2,
    ) -> None:
        super().__init__()
        self.directions = nn.ModuleList(
            _AutoregressiveLstmDirection(feature_dim, label_count, num_layers, hidden_size, dropout)
            for _ in range(direction_count)
        )

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        forward_lstm, *backward_lstms = self.directions
        logits = forward_lstm(features)
        for backward_lstm in backward_lstms:
            logits = logits + reverse_sequences(backward_lstm(reverse_sequences(features, lengths)), lengths)
        return logits


class _AutoregressiveLstmDirection(nn.Module):
    def __init__(
        self, feature_dim: int, label_count: int, num_layers: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__()
        # The first layer's gates have two terms, so that the features' is computed for all steps at once.
        self.from_features = nn.Linear(feature_dim, 4 * hidden_size)
        self.from_last_step = nn.Linear(hidden_size + label_count, 4 * hidden_size)
        self.upper = nn.ModuleList(nn.LSTMCell(hidden_size, hidden_size) for _ in range(num_layers - 1))
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden_size, label_count)

    def forward(self, features: Tensor) -> Tensor:
        hidden_size = self.output.in_features
        upper_layers = list(self.upper)
        feature_terms = self.from_features(features).to(self.output.weight.dtype)
        hidden_state = feature_terms.new_zeros(len(features), hidden_size)
        cell_state = torch.zeros_like(hidden_state)
        upper_states = [(hidden_state, cell_state)] * len(upper_layers)
        logits = [feature_terms.new_zeros(len(features), self.output.out_features)]
        with torch.autocast(features.device.type, enabled=False):  # the steps are too small to repay a cast
            for feature_term in feature_terms.unbind(dim=1):
                recurrent_term = self.from_last_step(torch.cat([hidden_state, logits[-1]], dim=1))
                gates, cell_candidate = (feature_term + recurrent_term).split(3 * hidden_size, dim=1)
                input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, dim=1)
                cell_state = forget_gate * cell_state + input_gate * cell_candidate.tanh()
                hidden_state = output_gate * cell_state.tanh()
                layer_output = hidden_state
                for index, layer in enumerate(upper_layers):
                    upper_states[index] = layer(self.dropout(layer_output), upper_states[index])
                    layer_output = upper_states[index][0]
                logits.append(self.output(self.dropout(layer_output)))
        return torch.stack(logits[1:], dim=1)


class Transformer(nn.Module):
    """A Transformer encoder with sinusoidal position encoding.

    Args:
        feature_dim: The size of the input, which is projected to `hidden_size` if they differ.
        label_count: The number of logits.
        num_layers: The number of layers.
        hidden_size: The size of a token.
        num_heads: The number of attention heads, which must divide `hidden_size`.
        dim_feedforward: The size of each feed-forward block's hidden layer.
        dropout: The dropout probability, except for attention weights.
    """

    @validate_arguments
    def __init__(
        self,
        feature_dim: PositiveInt,
        label_count: PositiveInt,
        num_layers: PositiveInt = 2,
        hidden_size: PositiveInt = 128,
        num_heads: PositiveInt = 4,
        dim_feedforward: PositiveInt = 256,
        dropout: Probability = 0.1,
    ) -> None:
        super().__init__()
        if hidden_size % num_heads:
            raise InputError(
                "model.sequence.width must be a multiple of model.sequence.heads. "
                f"They are {hidden_size} and {num_heads}."
            )
        self.projection = nn.Identity() if feature_dim == hidden_size else nn.Linear(feature_dim, hidden_size)
        self.layers = nn.ModuleList()
        for _ in range(num_layers):
            layer = nn.TransformerEncoderLayer(
                hidden_size, num_heads, dim_feedforward, dropout, batch_first=True
            )
            layer.self_attn.dropout = 0.0  # on a CPU, dropping attention weights takes most of a step
            self.layers.append(layer)
        self.output = nn.Linear(hidden_size, label_count)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        tokens = self.projection(features)
        _, frame_count, hidden_size = tokens.shape
        positions = torch.arange(frame_count, device=tokens.device)
        dimensions = torch.arange(hidden_size, device=tokens.device)
        # Odd dimensions are shifted by a quarter period, from sine to cosine.
        phases = dimensions % 2 * math.pi / 2
        angles = positions[:, None] / 10_000 ** (dimensions // 2 * 2 / hidden_size) + phases
        tokens = tokens + angles.sin().to(tokens.dtype)
        padding_mask = positions >= lengths[:, None]
        for layer in self.layers:
            tokens = layer(tokens, src_key_padding_mask=padding_mask)
        return self.output(tokens)


def reverse_sequences(sequences: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each of [batch, frames, features] within its length, so that its padding stays at the end."""
    positions = torch.arange(sequences.shape[1], device=sequences.device)
    indices = torch.where(positions < lengths[:, None], lengths[:, None] - 1 - positions, positions)
    return sequences[torch.arange(len(sequences), device=sequences.device)[:, None], indices]
