from chimpbench.data.samplers import EpochOffsetSampler


def test_ranks_partition_each_epoch_and_epochs_do_not_overlap():
    samplers = [EpochOffsetSampler(4, epoch=1, rank=rank, world_size=2) for rank in (0, 1)]
    assert [list(sampler) for sampler in samplers] == [[4, 6], [5, 7]]
    iterator = iter(samplers[0])
    samplers[0].set_epoch(2)  # after the iterator is created, as in Lightning
    assert list(iterator) == [8, 10]
