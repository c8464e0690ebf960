import pytest
import torch

from chimpbench.transforms import FeatureMasking, Mixup, RandomGain, RandomMelShift, SpecAugment


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def test_gain_covers_its_range():
    gains_db = 20 * RandomGain(6)(torch.ones(500, 2)).log10()
    assert torch.equal(gains_db[:, 0], gains_db[:, 1])
    assert gains_db.min() == pytest.approx(-6, abs=0.2)
    assert gains_db.max() == pytest.approx(6, abs=0.2)


def test_mel_shift_moves_bands_and_not_time():
    spectrograms = torch.zeros(100, 1, 16, 5)
    spectrograms[:, :, 8, 3] = 1
    _, _, bands, steps = RandomMelShift(2)(spectrograms).nonzero().T
    assert set(bands.tolist()) == {6, 7, 8, 9, 10}
    assert steps.tolist() == [3] * 100


def test_spec_augment_masks_whole_bands_within_its_limits():
    masked = SpecAugment(0.2, 0.1)(torch.ones(200, 1, 50, 100))[:, 0]
    band_mask = masked.any(dim=2)
    step_mask = masked.any(dim=1)
    assert torch.equal(masked.bool(), band_mask[:, :, None] & step_mask[:, None])
    for keep_mask in (band_mask, step_mask):
        assert 12 < (~keep_mask).sum(dim=1).max() <= 20  # two masks of at most 10
    assert SpecAugment(0, 0)(torch.ones(9, 1, 50, 100)).all()


def test_feature_masking_masks_features_and_not_frames():
    masked = FeatureMasking(0.4, 0)(torch.ones(20, 7, 30))
    assert masked.shape == (20, 7, 30)
    assert not masked.all()
    assert torch.equal(masked, masked[:, :1].expand_as(masked))


def test_mixup_mixes_inputs_and_targets_alike_and_keeps_unknown_targets_unknown():
    values = torch.arange(200.0) % 2
    valid_mask = torch.ones(200, 2, 1, dtype=torch.bool)
    valid_mask[::2, 1] = False
    batch = {"audio": values[:, None].repeat(1, 8), "targets": values[:, None, None].repeat(1, 2, 1)}
    mixed = Mixup(alpha=2, probability=0.5)(batch | {"valid_mask": valid_mask})
    torch.testing.assert_close(mixed["audio"][:, 0], mixed["targets"][:, 0, 0])
    is_mixed = mixed["audio"][:, 0] != values
    assert 70 < is_mixed.sum() < 130
    assert (mixed["audio"][:, 0] - values).abs().max() <= 0.5
    assert mixed["valid_mask"][:, 0].all()
    assert torch.equal(mixed["valid_mask"][:, 1, 0], valid_mask[:, 1, 0] & ~is_mixed)
