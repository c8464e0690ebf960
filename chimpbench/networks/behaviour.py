"""The behaviour network of Bain et al.: one or two encoders, late fusion and a small head."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from chimpbench.config.constraints import PositiveInt, Probability, validate_arguments
from chimpbench.config.signatures import call_with_supported
from chimpbench.errors import InputError
from chimpbench.networks.audio import BaseAudioEncoder
from chimpbench.networks.base import Network
from chimpbench.networks.encoder import DEFAULT_CHUNK_POINT_COUNT, Encoder, InputTiming, StrideSeconds
from chimpbench.networks.fusion import ConcatFusion, Fusion
from chimpbench.networks.recording_pooling import to_exclusive_logits
from chimpbench.networks.visual import BaseVisualEncoder
from chimpbench.study.recording_scores import RecordingPooling

# In the order of their parameters and their embeddings.
ENCODER_BASE_CLASSES = {"audio": BaseAudioEncoder, "visual": BaseVisualEncoder}

# For each modality m: `m` (its input), `m_points` (in samples or frames) and, for video, `m_present`.
Batch = dict[str, Tensor]
# For each modality: embeddings [batch, points, output_dim], and bool [batch, points]: where it had input.
Embeddings = dict[str, tuple[Tensor, Tensor]]


class BehaviourNetwork(Network):
    """A multi-label classifier that gives each point of a chunk one logit per behaviour.

    Args:
        encoders: The encoder of `audio`, of `visual` or of both. Each becomes the attribute of that name.
        class_names: The behaviours.
        level: Whether it is trained on the points of scenes or of tracks, or on whole recordings.
        chunk_point_count: The number of points in a training chunk, as given to the encoders.
        window_seconds: The time that a score describes. An encoder may pool over another window.
        stride_seconds: The time between points, as given to the encoders.
        scoring: `one_pass` scores many points per chunk, and `window` gives each point a separate chunk.
        hidden_sizes: The sizes of the head's hidden layers.
        dropout: The dropout probability at the head's input.
        fusion: Builds the `Fusion` from the embedding size of each modality.
        recording_pooling: How the scores of a recording's points are pooled, if `level` is `recording`.
        is_exclusive: Whether exactly one class applies at each point, so that the scores add up to 1.
        label_column: The column of recordings.csv or tracks.csv that the classes come from, if any.
    """

    audio: BaseAudioEncoder
    visual: BaseVisualEncoder

    @validate_arguments
    def __init__(
        self,
        encoders: Mapping[Literal["audio", "visual"], Encoder],
        class_names: Sequence[str],
        level: Literal["scene", "track", "recording"] = "scene",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
        window_seconds: Annotated[float, Field(ge=0.04, le=600)] = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        scoring: Literal["one_pass", "window"] = "one_pass",
        hidden_sizes: Sequence[PositiveInt] = (512, 256),
        dropout: Probability = 0.1,
        fusion: Callable[..., Fusion] = ConcatFusion,
        recording_pooling: RecordingPooling = "linear_softmax",
        is_exclusive: bool = False,
        label_column: str | None = None,
    ) -> None:
        super().__init__()
        if not encoders:
            raise InputError("model.network.encoders needs an encoder for audio, for visual or for both.")
        self.modalities = tuple(modality for modality in ENCODER_BASE_CLASSES if modality in encoders)
        self.class_names = list(class_names)
        self.level = level
        self.chunk_point_count = chunk_point_count
        self.window_seconds = window_seconds
        self.stride_seconds = stride_seconds
        self.scoring = scoring
        self.hidden_sizes = list(hidden_sizes)
        self.dropout = dropout
        self.recording_pooling: RecordingPooling = recording_pooling
        self.is_exclusive = is_exclusive
        self.label_column = label_column
        for modality, encoder in sorted(encoders.items(), key=lambda item: self.modalities.index(item[0])):
            self._validate_encoder(modality, encoder)
            encoder.build_attention()
            self.add_module(modality, encoder)
        input_dims = {modality: encoder.output_dim for modality, encoder in self.iter_encoders()}
        self.fusion = call_with_supported(fusion, input_dims, build_head=self.build_head)
        self.head = nn.Identity() if self.fusion.returns_logits else self.build_head(self.fusion.output_dim)

    @property
    def timings(self) -> dict[str, InputTiming]:
        """The input timing of each modality."""
        return {modality: encoder.timing for modality, encoder in self.iter_encoders()}

    @property
    def input_kinds(self) -> tuple[str, ...]:
        return ("image",) if self.modalities == ("visual",) and self.visual.takes_images else self.modalities

    def iter_encoders(self) -> Iterator[tuple[str, Encoder]]:
        """Yield each modality with its encoder."""
        for modality in self.modalities:
            yield modality, getattr(self, modality)

    def list_backbones(self) -> list[nn.Module]:
        return [backbone for _, encoder in self.iter_encoders() for backbone in encoder.list_backbones()]

    def build_head(self, input_dim: int) -> nn.Module:
        """Return a new head, from [batch, points, input_dim] to logits [batch, points, classes].

        The constructor calls this, so a subclass sets the attributes that it needs before `super().__init__`.
        """
        sizes = [input_dim, *self.hidden_sizes]
        head = nn.Sequential(nn.Dropout(self.dropout))
        for in_features, out_features in pairwise(sizes):
            head.append(nn.Linear(in_features, out_features))
            head.append(nn.ReLU())
        head.append(nn.Linear(sizes[-1], len(self.class_names)))
        if not self.hidden_sizes:  # few examples would leave most of the random weights in place
            nn.init.zeros_(head.get_parameter("1.weight"))
        return head

    def embed_batch(
        self, batch: Batch, input_transforms: Mapping[str, Callable[[Tensor], Tensor]] | None = None
    ) -> Embeddings:
        """Run each encoder whose input is in `batch`.

        Args:
            batch: See `Batch`.
            input_transforms: By modality, a function of the backbone's input, such as SpecAugment. It is
                skipped for an audio encoder that takes waveforms.
        """
        embeddings = {}
        for modality, encoder in self.iter_encoders():
            if modality not in batch:
                continue
            inputs, valid_mask = encoder.prepare_input(batch[modality], batch.get(f"{modality}_present"))
            if input_transforms and modality in input_transforms and encoder.accepts_input_transform:
                inputs = input_transforms[modality](inputs)
            embeddings[modality] = encoder(inputs, valid_mask, batch[f"{modality}_points"])
        return embeddings

    def classify_embeddings(self, embeddings: Embeddings) -> tuple[Tensor, Tensor]:
        """Return logits [batch, points, classes], and bool [batch, points]: where there was any input."""
        example_embedding, example_mask = next(iter(embeddings.values()))
        masked_embeddings = {}
        valid_masks = {}
        for modality, encoder in self.iter_encoders():
            if modality in embeddings:
                embedding, valid_mask = embeddings[modality]
            else:
                embedding = example_embedding.new_zeros(*example_mask.shape, encoder.output_dim)
                valid_mask = torch.zeros_like(example_mask)
            masked_embeddings[modality] = embedding * valid_mask[..., None]
            valid_masks[modality] = valid_mask
        logits = self.head(self.fusion(masked_embeddings, valid_masks)).float()
        if self.is_exclusive:
            logits = to_exclusive_logits(logits)
        return logits, torch.stack(list(valid_masks.values()), dim=2).any(dim=2)

    def forward(self, batch: Batch) -> Tensor:
        """Return scores from 0 to 1, [batch, points, classes]; NaN where a point's window has no input.

        Silent audio counts as absent, and a point whose only input is silent audio scores 0.
        """
        embeddings = self.embed_batch(batch)
        has_input = torch.stack([valid_mask for _, valid_mask in embeddings.values()]).any(dim=0)
        if "audio" in embeddings:
            embedding, valid_mask = embeddings["audio"]
            is_silent = self.audio.find_silent_points(batch["audio"], batch["audio_points"])
            embeddings["audio"] = (embedding, valid_mask & ~is_silent)
        logits, has_signal = self.classify_embeddings(embeddings)
        scores = logits.sigmoid().masked_fill(~has_signal[..., None], 0.0)
        return scores.masked_fill(~has_input[..., None], torch.nan)

    def _validate_encoder(self, modality: str, encoder: Encoder) -> None:
        class_name = type(encoder).__name__
        base_class = ENCODER_BASE_CLASSES[modality]
        if not isinstance(encoder, base_class):
            raise InputError(
                f"The {modality} encoder {class_name} must be a subclass of {base_class.__name__}."
            )
        for name in ("stride_seconds", "chunk_point_count"):
            if getattr(encoder, name) != getattr(self, name):
                raise InputError(
                    f"{class_name} has {name}={getattr(encoder, name)}, and its network has "
                    f"{getattr(self, name)}. Pass the same value to both, and on to super().__init__."
                )
