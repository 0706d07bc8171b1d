import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed.core.labels import Clip
from mtl_sed.data.sampler import QuotaSampler, balancing_repeats


def sampler(strong, weak, quotas, seed=0):
    pools = {"strong": np.arange(strong), "weak": 1000 + np.arange(weak)}
    return QuotaSampler(pools, dict(zip(["strong", "weak", "unlabelled"], quotas, strict=True)), seed)


def batches(sampler, epochs):
    drawn = []
    for epoch in epochs:
        sampler.set_epoch(epoch)
        drawn += sampler.batches()
    return drawn


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 8), st.integers(1, 8))
def test_batches_keep_their_quotas_and_deal_each_kind_evenly(strong, weak, strong_quota, weak_quota):
    drawn = np.array(batches(sampler(strong, weak, (strong_quota, weak_quota, 24)), range(3)))
    assert (drawn >= 1000).tolist() == [[False] * strong_quota + [True] * weak_quota] * len(drawn)
    assert np.ptp(np.bincount(drawn[drawn < 1000], minlength=strong)) <= 1
    assert np.ptp(np.bincount(drawn[drawn >= 1000] - 1000, minlength=weak)) <= 1


def test_an_epoch_is_one_pass_over_the_scarcest_kind():
    assert len(sampler(900, 142, (12, 12, 0))) == 11


def test_an_epoch_depends_on_the_seed_and_its_number_alone():
    settings = (20, 20, (2, 2, 0))
    assert batches(sampler(*settings), range(3))[20:] == batches(sampler(*settings), [2])
    assert batches(sampler(*settings), [0]) != batches(sampler(*settings), [1])
    assert batches(sampler(*settings), [0]) != batches(sampler(*settings, seed=1), [0])


def test_balancing_evens_the_classes_within_bounds_and_keeps_the_epoch():
    def repeats(*tags):
        return balancing_repeats([Clip("", None, "", tags=frozenset(labels)) for labels in tags])

    assert repeats("a", "a", "a", "b", "", "").tolist() == [4, 4, 4, 12, 1, 1]
    assert repeats(*"a" * 99, "b")[-2:].tolist() == [2, 20]
    assert repeats("", "").tolist() == [1, 1]
    assert len(QuotaSampler({"strong": np.arange(8).repeat(5)}, {"strong": 2}, 0)) == 4
