"""The order in which examples are loaded."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler, default_collate


class EpochOffsetSampler(DistributedSampler[int]):
    """Yields indices that continue from the previous epoch's, so a resumed run gets the same examples.

    Args:
        example_count: The number of examples in an epoch, over all processes.
        epoch: The first epoch, from 0.
        rank: This process's rank.
        world_size: The number of processes.
    """

    def __init__(self, example_count: int, epoch: int = 0, rank: int = 0, world_size: int = 1) -> None:
        indices: Any = range(example_count)
        super().__init__(indices, world_size, rank, shuffle=False, drop_last=True)
        self.example_count = example_count
        self.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        # A generator, since Lightning creates the iterator before it sets the epoch.
        offset = self.epoch * self.example_count
        for index in super().__iter__():
            yield offset + index


class BatchedDataset(Dataset[dict[str, Tensor]]):
    """Item i is the collated examples `batches[i]` of `dataset`, so a sampler distributes whole batches."""

    def __init__(self, dataset: Dataset[Any], batches: Sequence[Sequence[int]]) -> None:
        self.dataset = dataset
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, batch_index: int) -> dict[str, Tensor]:
        return default_collate([self.dataset[index] for index in self.batches[batch_index]])


def split_into_batches(indices: Sequence[int], batch_size: int) -> list[list[int]]:
    """Return `indices` in consecutive lists of at most `batch_size`."""
    return [list(indices[start : start + batch_size]) for start in range(0, len(indices), batch_size)]
