"""The call detector of Jiang et al.: a sequence model on features of short frames."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from chimpbench.config.constraints import Channel, Probability, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.base import Network
from chimpbench.networks.front_ends import FrontEnd
from chimpbench.networks.sequence_models import Lstm
from chimpbench.study.frame_labels import ANY_CALL, BACKGROUND


class CallNetwork(Network):
    """A frame classifier with a logit for background, followed by one for each of `class_names`.

    Args:
        front_end: Computes the features.
        sequence_model: Builds the classifier from the feature size and the number of logits.
        call_labels: The study's labels that are calls. They are the `class_names`, unless `binary`.
        binary: Whether all calls form the one class `call`.
        frame_labels: A frame takes the label at its `centre`, or that of any call that has `touched` it.
        feature_dropout: The dropout probability of the standardized features.
        feature_chunk_seconds: The audio that the front end takes at a time.
        chunk_seconds: The audio that the sequence model takes at a time.
        channel: `mix`, or a channel's number from 1.
        frozen: Whether the front end is not trained, so that its output is cached.

    Attributes:
        mean: The mean [feature_dim] that is subtracted from the features.
        std: The matching standard deviation.
    """

    modalities = ("audio",)
    level = "frame"
    mean: Tensor
    std: Tensor

    @validate_arguments
    def __init__(
        self,
        front_end: FrontEnd,
        sequence_model: Callable[..., nn.Module] = Lstm,
        *,
        call_labels: Sequence[str],
        binary: bool = False,
        frame_labels: Literal["centre", "touched"] = "centre",
        feature_dropout: Probability = 0.1,
        feature_chunk_seconds: Annotated[float, Field(ge=0.1, le=600)] = 10.0,
        chunk_seconds: Annotated[float, Field(ge=0.1, le=600)] = 6.0,
        channel: Channel = "mix",
        frozen: bool = True,
    ) -> None:
        super().__init__()
        self.call_labels = list(call_labels)
        self.class_names = [ANY_CALL] if binary else list(call_labels)
        self.binary = binary
        self.frame_labels = frame_labels
        self.feature_dropout = feature_dropout
        self.feature_chunk_seconds = feature_chunk_seconds
        self.chunk_seconds = chunk_seconds
        self.channel = channel
        self.frozen = frozen
        self.front_end = front_end
        if frozen:
            front_end.freeze_weights()
        elif not any(parameter.requires_grad for parameter in front_end.parameters()):
            raise InputError(f"model.frozen=false: {type(front_end).__name__} has no weights to train.")
        self.register_buffer("mean", torch.zeros(front_end.feature_dim))
        self.register_buffer("std", torch.ones(front_end.feature_dim))
        self.dropout = nn.Dropout(feature_dropout)
        self.sequence = sequence_model(front_end.feature_dim, 1 + len(self.class_names))

    @property
    def chunk_frames(self) -> int:
        """The number of frames that the sequence model takes at a time."""
        return max(1, round(self.chunk_seconds / self.front_end.frame_seconds))

    def list_backbones(self) -> list[nn.Module]:
        return [] if self.frozen else [self.front_end]

    def embed_waveforms(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        """Return the features [batch, frames, feature_dim] of chunks, with NaN where there is no audio.

        Args:
            waveforms: [batch, samples]: the frames with the front end's margin at each end, then padding.
            lengths: [batch], the number of frames. Each chunk is run alone, since padding would change it.
        """
        margin = self.front_end.margin
        chunks = []
        for waveform, frame_count in zip(waveforms, lengths.tolist(), strict=True):
            samples = waveform[: frame_count * self.front_end.frame_samples + 2 * margin]
            is_absent = samples[margin : len(samples) - margin].view(frame_count, -1).isnan().all(dim=1)
            chunks.append(self.front_end(samples.nan_to_num()).masked_fill(is_absent[:, None], torch.nan))
        return pad_sequence(chunks, batch_first=True)

    def forward(
        self, features: Tensor, lengths: Tensor, transform: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Return logits [batch, frames, 1 + classes].

        Args:
            features: [batch, frames, feature_dim], NaN where there is no audio.
            lengths: [batch], the number of frames before the padding.
            transform: Applied to the standardized features, for augmentation.
        """
        standardized = ((features - self.mean) / self.std).nan_to_num_()
        if transform is not None:
            standardized = transform(standardized)
        return self.sequence(self.dropout(standardized), lengths).float()

    def predict_scores(self, features: Tensor, lengths: Tensor, is_silent: Tensor | None = None) -> Tensor:
        """Return the softmax of `forward`, with NaN where there is no audio.

        Frames where bool `is_silent` [batch, frames] is set are background with probability 1.
        """
        probabilities = self(features, lengths).softmax(dim=2)
        if is_silent is not None:
            probabilities = probabilities.masked_fill(is_silent[..., None], 0.0)
            probabilities[..., BACKGROUND] = probabilities[..., BACKGROUND].masked_fill(is_silent, 1.0)
        return probabilities.masked_fill(features[..., :1].isnan(), torch.nan)
