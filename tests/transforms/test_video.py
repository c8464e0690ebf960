import pytest
import torch

from chimpbench.transforms import ClipColorJitter, RandomResizedClipCrop


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("transform", [RandomResizedClipCrop(), ClipColorJitter()])
def test_transform_is_constant_within_a_clip_and_differs_between_clips(transform):
    frame = torch.randint(256, (32, 32, 3)).float()
    clip, other_clip = transform(frame.expand(2, 5, -1, -1, -1))
    assert (clip == clip[0]).all()
    assert not torch.equal(clip, other_clip)


def test_crop_mirrors_left_and_right():
    clips = torch.arange(0.0, 256, 8)[:, None].expand(8, 2, 32, 32, 3)
    flipped = RandomResizedClipCrop(min_crop_scale=1, flip_probability=1)(clips)
    torch.testing.assert_close(flipped, clips.flip(3), atol=13, rtol=0)


def test_color_jitter_scales_a_uniform_gray_clip_within_its_strength():
    clips = torch.randint(60, 160, (8, 1, 1, 1, 1)).float().expand(8, 2, 32, 32, 3)
    ratios = ClipColorJitter(0.2)(clips) / clips
    torch.testing.assert_close(ratios, ratios[:, :1, :1, :1, :1].expand_as(ratios))
    assert 0.8 <= ratios.min() < ratios.max() <= 1.2
