"""A checkpoint in memory. This imports no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chimpbench.networks import Network


@dataclass(frozen=True)
class LoadedCheckpoint:
    """The contents of a checkpoint that prediction needs.

    Attributes:
        network: The trained network, on the CPU and in eval mode.
        model_name: The run's `model.name`.
        task_target: The import path of the run's `Task`.
        thresholds: By level and class, or for calls the `CallDecoder`'s fields, selected on validation data.
        validation: By level, the metrics on that data.
        training_digests: The content digests of the recordings that it was trained or validated on.
    """

    network: "Network"
    model_name: str
    task_target: str
    thresholds: dict[str, dict[str, float]]
    validation: dict[str, dict[str, float | None]]
    training_digests: frozenset[str]

    @property
    def modalities(self) -> tuple[str, ...]:
        """The inputs of the network."""
        return tuple(self.network.modalities)
