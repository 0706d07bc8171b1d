"""In these batches band c of the mels repeats class c's labels, so alignment can be read off afterwards."""

import pytest
import torch
from torch.utils._pytree import tree_map

from mtl_sed.data.augment import Augmentation, FilterAugment, Mixup, Noise, Shift, SpecAugment, TimeMask
from tests.factories import DEVICES, make_batch, make_config

STRIDE = 4
KINDS = [1, 0, 2, 0, 1, 0, 2, 0, 1]
STEPS = {
    "shift": Shift(deviation=90),
    "mixup": Mixup(probability=1, beta=2),
    "time_mask": TimeMask(frames=(7, 30)),
}


def drawn_from_labels(seed, device="cpu"):
    batch = make_batch(KINDS, bands=15, seed=seed)
    batch.audible[:4, 100:] = False
    frames = torch.cat([batch.targets["events"].frames, batch.targets["acc"].frames], -1)
    tags = torch.cat([batch.targets["events"].clip, batch.targets["acc"].clip], -1)
    picture = torch.cat([frames + tags[:, None], batch.audible[..., None]], -1)
    batch.mels[..., :624] = picture.mT.repeat_interleave(STRIDE, -1)
    return tree_map(lambda tensor: tensor.to(device), batch)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("names", [["shift"], ["mixup"], ["time_mask"], list(STEPS)], ids="+".join)
@pytest.mark.parametrize("seed", range(3))
def test_labels_stay_aligned(names, seed, device):
    before = drawn_from_labels(seed, device)
    untouched = tree_map(torch.clone, before)
    after = Augmentation(**{name: STEPS[name] for name in names})(before, STRIDE)
    labels = torch.cat([labels.frames + labels.clip[:, None] for labels in after.targets.values()], -1)
    torch.testing.assert_close(after.mels[:, :14, :624], labels.mT.repeat_interleave(STRIDE, -1))
    assert not torch.equal(after.mels, before.mels)
    assert after.targets["acc"].frames_known.tolist() == [kind == 0 for kind in KINDS]
    assert after.targets["acc"].clip_known.tolist() == [kind == 1 for kind in KINDS]
    if "time_mask" not in names:
        assert torch.equal(after.audible, after.mels[:, 14, :624:STRIDE] > 0)
    torch.testing.assert_close(before, untouched)


def test_shifts_have_the_stated_deviation_in_input_frames():
    batch = make_batch([2] * 2000, bands=1)
    batch.mels.zero_()[..., 312] = 1
    shifts = STEPS["shift"](batch, STRIDE).mels[:, 0].argmax(-1).float() - 312
    assert (shifts.mean().item(), shifts.std().item()) == pytest.approx((0, 90), abs=6)


def test_mixup_stays_within_a_kind_and_happens_half_the_time():
    batch = make_batch([0] * 6 + [1] * 6 + [2] * 3, frames=1, bands=15)
    batch.mels[:] = torch.eye(15)[..., None]
    mixed = 0
    for _ in range(300):
        shares = Mixup(probability=0.5, beta=2)(batch, STRIDE).mels[..., 0]
        torch.testing.assert_close(shares.sum(1), torch.ones(15))
        assert not shares[batch.kinds[:, None] != batch.kinds].any()
        assert torch.equal(shares[12:], torch.eye(15)[12:])
        mixed += not torch.equal(shares, torch.eye(15))
    assert 120 < mixed < 180


def test_time_masks_cover_7_to_30_frames_of_strong_clips_alone():
    batch = make_batch([0] * 500 + [1, 2], bands=1)
    widths = (STEPS["time_mask"](batch, STRIDE).mels[:, 0] == 0).sum(-1)
    assert set(widths[:500].tolist()) == {STRIDE * frames for frames in range(7, 31)}
    assert widths[500:].tolist() == [0, 0]


@pytest.mark.parametrize("device", DEVICES)
def test_filter_augment_has_two_to_four_steps_that_are_constant_in_time(device):
    torch.manual_seed(0)
    mels = FilterAugment(db=(-4.5, 6), bands=(2, 4), narrowest=4)(torch.ones(400, 128, 3, device=device))
    db = 20 * mels.log10()
    widths = [row.unique_consecutive(return_counts=True)[1].tolist() for row in db[..., 0]]
    assert torch.equal(db[..., 0], db[..., 2])
    assert (db.min().item(), db.max().item()) == pytest.approx((-4.5, 6), abs=0.1)
    assert {len(bands) for bands in widths} == {2, 3, 4}
    assert min(map(min, widths)) == 4


def test_the_baseline_has_mixup_alone_and_stage_2_has_all_four():
    def steps(experiment):
        return set(make_config(f"experiment={experiment}", "dataset.root=.").augment.model_dump(exclude_none=True))

    assert steps("crnn") == {"mixup"}
    assert steps("fdy_mtl") == {"shift", "mixup", "time_mask", "filter"}


def test_pseudo_labelled_clips_are_mixed_too():
    batch = make_batch([1] * 8, frames=1)._replace(kinds=torch.full([8], 2))
    assert not torch.equal(STEPS["mixup"](batch, STRIDE).mels, batch.mels)


@pytest.mark.parametrize("device", DEVICES)
def test_noise_is_35_to_40_db_under_each_clip(device):
    torch.manual_seed(0)
    mels = (torch.rand(200, 64, 100) * torch.logspace(-2, 2, 200)[:, None, None]).double().to(device)
    power = mels.square().mean((1, 2))
    snr = 10 * (power / (Noise(snr_db=(35, 40))(mels).square().mean((1, 2)) - power)).log10()
    assert (snr.min().item(), snr.max().item()) == pytest.approx((35, 40), abs=0.3)


@pytest.mark.parametrize("device", DEVICES)
def test_spec_augment_masks_two_stripes_each_way_at_the_mean_level(device):
    torch.manual_seed(0)
    mels = torch.randn(300, 64, 400, device=device).exp()
    result = SpecAugment(masks=2, frames=64, bins=8)(mels)
    masked = result != mels
    frames, bins = masked.all(1), masked.all(2)
    assert torch.equal(masked, frames[:, None] | bins[:, :, None])
    assert 64 < frames.sum(1).max() <= 128 and 8 < bins.sum(1).max() <= 16
    assert (result[masked] - 1).abs().max() < 0.05
