"""How batches reach a device."""

import pytest
import torch

from mtl_sed.data import feeds
from tests.factories import DEVICES, TINY_BATCH, TINY_CORPUS, make_config, make_data


@pytest.fixture(scope="module")
def clips():
    return make_data(make_config("experiment=demo", *TINY_CORPUS, *TINY_BATCH, "dataset.strong_clips=30")).training


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("feed", [feeds.Resident, feeds.Streamed])
def test_a_feed_gives_the_batches_of_its_set(clips, feed, device):
    indices = [[37, 0, 31, 0], *([index, 36] for index in range(20))]
    found = list(feed(clips, torch.device(device))(indices))
    torch.testing.assert_close(found, [clips[each] for each in indices], rtol=0, atol=0, check_device=False)
    assert {tensor.device.type for tensor in found[0].tensors()} == {device}


def test_streaming_reads_only_a_few_batches_ahead(clips):
    asked = iter([[0]] * 1000)
    next(feeds.Streamed(clips, torch.device("cpu"))(asked))
    assert len(list(asked)) == 999 - feeds.READERS


@pytest.mark.parametrize(("free", "feed"), [(10**9, "Resident"), (10**6, "Streamed")])
def test_a_set_stays_on_a_gpu_only_if_it_leaves_room(clips, free, feed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 10**10))
    monkeypatch.setattr(feeds, "Resident", lambda *_: "Resident")
    monkeypatch.setattr(feeds, "Streamed", lambda *_: "Streamed")
    assert feeds.feed_for(clips, torch.device("cuda")) == feed
