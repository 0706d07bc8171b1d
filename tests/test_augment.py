"""In these batches band c of the mels repeats class c's labels, so alignment can be read off afterwards."""

import pytest
import torch

from mtl_sed.data.augment.batches import Mixup, Remix, Shift, Stretch, TimeMask
from mtl_sed.data.augment.chain import Augmentation, AugmentSettings
from mtl_sed.data.augment.views import BandShift, FilterAugment, Noise, SpecAugment
from tests.factories import DEVICES, make_batch, make_config, on_tensors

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
    return on_tensors(lambda tensor: tensor.to(device), batch)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("names", [["shift"], ["mixup"], ["time_mask"], list(STEPS)], ids="+".join)
@pytest.mark.parametrize("seed", range(3))
def test_labels_stay_aligned(names, seed, device):
    before = drawn_from_labels(seed, device)
    untouched = on_tensors(torch.clone, before)
    after = Augmentation(AugmentSettings(**{name: STEPS[name] for name in names}))(before)
    labels = torch.cat([labels.frames + labels.clip[:, None] for labels in after.targets.values()], -1)
    torch.testing.assert_close(after.mels[:, :14, :624], labels.mT.repeat_interleave(STRIDE, -1))
    assert not torch.equal(after.mels, before.mels)
    assert after.targets["acc"].frames_known.all((1, 2)).tolist() == [kind == 0 for kind in KINDS]
    assert after.targets["acc"].clip_known.all(1).tolist() == [kind == 1 for kind in KINDS]
    if "time_mask" not in names:
        assert torch.equal(after.audible, after.mels[:, 14, :624:STRIDE] > 0)
    torch.testing.assert_close(before, untouched)


def test_shifts_have_the_stated_deviation_in_input_frames():
    batch = make_batch([2] * 2000, bands=1)
    batch.mels.zero_()[..., 312] = 1
    shifts = STEPS["shift"](batch).mels[:, 0].argmax(-1).float() - 312
    assert (shifts.mean().item(), shifts.std().item()) == pytest.approx((0, 90), abs=6)


def test_mixup_stays_within_a_kind_and_happens_half_the_time():
    batch = make_batch([0] * 6 + [1] * 6 + [2] * 3, frames=1, bands=15)
    batch.mels[:] = torch.eye(15)[..., None]
    mixed = 0
    for _ in range(300):
        shares = Mixup(probability=0.5, beta=2)(batch).mels[..., 0]
        torch.testing.assert_close(shares.sum(1), torch.ones(15))
        assert not shares[batch.kinds[:, None] != batch.kinds].any()
        assert torch.equal(shares[12:], torch.eye(15)[12:])
        mixed += not torch.equal(shares, torch.eye(15))
    assert 120 < mixed < 180


def test_time_masks_cover_7_to_30_frames_of_strong_clips_alone():
    batch = make_batch([0] * 500 + [1, 2], bands=1)
    widths = (STEPS["time_mask"](batch).mels[:, 0] == 0).sum(-1)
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
    assert not torch.equal(STEPS["mixup"](batch).mels, batch.mels)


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


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(3))
def test_stretching_moves_labels_with_the_sound_and_loses_no_tagged_part(seed, device):
    batch = make_batch([0, 1] * 20, bands=1, seed=seed)
    batch.mels[:] = torch.arange(626) // STRIDE
    batch.targets["events"].frames[..., 0] = torch.arange(156)
    batch.audible[:, 1:] = False
    after = Stretch(factor=1.9)(on_tensors(lambda tensor: tensor.to(device), batch))
    heard, labelled = after.mels[:, 0, :624].unflatten(1, (156, STRIDE)), after.targets["events"].frames[..., :1]
    assert ((heard - labelled + 1) % 156 <= 2).all()
    assert torch.equal(after.audible, labelled[..., 0] == 0) and after.audible.any(1).all()
    covered = torch.tensor([len(clip.unique()) for clip in heard])
    assert (covered[1::2] == 156).all() and covered[::2].min() < 120


@pytest.mark.parametrize("device", DEVICES)
def test_band_shifts_move_the_whole_spectrum_within_the_limit(device):
    torch.manual_seed(0)
    shifted = BandShift(bins=3)(torch.arange(20.0, device=device)[:, None].expand(200, -1, 2))
    shifts = shifted[:, 10, 0] - 10
    assert -3 <= shifts.min() < -2.8 and 2.8 < shifts.max() <= 3
    torch.testing.assert_close(shifted[..., 1], (torch.arange(20, device=device) + shifts[:, None]).clamp(0, 19))


def test_shifts_by_whole_bands_leave_noise_as_rough_as_it_was():
    mels = torch.randn(100, 64, 50).exp()
    whole, fractional = (BandShift(bins=3, whole_bands=is_whole)(mels).log().std() for is_whole in (True, False))
    assert whole == pytest.approx(1, abs=0.02) and fractional < 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_a_remix_adds_powers_and_joins_the_labels_of_one_kind(device):
    batch = make_batch([0] * 6 + [1] * 6, frames=3, bands=12)
    batch.mels[:] = torch.eye(12)[..., None]
    batch.targets["scene"] = batch.targets["acc"]._replace(clip=torch.eye(12), is_exclusive=True)
    after = on_tensors(torch.Tensor.cpu, Remix(probability=0.7)(on_tensors(lambda t: t.to(device), batch)))
    heard, labels = after.mels[..., 0], batch.targets["events"]
    assert heard.unique().tolist() == [0, 1] == (heard.sum(1) - 1).unique().tolist()
    assert not heard[batch.kinds[:, None] != batch.kinds].any()
    assert torch.equal(after.targets["events"].frames.flatten(1), (heard @ labels.frames.flatten(1)).clamp(max=1))
    assert torch.equal(after.targets["events"].clip, (heard @ labels.clip).clamp(max=1))
    assert torch.equal(after.targets["scene"].clip, heard / heard.sum(1, keepdim=True))
    is_alone = heard.sum(1) == 1
    assert torch.equal(after.targets["scene"].frames_known.all((1, 2)), is_alone & (batch.kinds == 0))


@pytest.mark.parametrize("step", [STEPS["shift"], Stretch(factor=1.9)], ids=["shift", "stretch"])
def test_an_unknown_stretch_of_one_class_moves_with_its_sound(step):
    batch = make_batch([0] * 8, bands=1)
    labels = batch.targets["events"]
    labels.frames[..., 3] = labels.frames_known[..., 3] = torch.arange(156) >= 40
    after = step(batch).targets["events"]
    assert not torch.equal(after.frames_known, labels.frames_known)
    assert torch.equal(after.frames_known[..., 3], after.frames[..., 3].bool()) and after.frames_known[..., :3].all()
