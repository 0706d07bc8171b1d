"""Picking one channel of a file."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from mtl_sed.core.errors import UserError
from mtl_sed.data.cache import cached_mels
from mtl_sed.datasets.inventory import Inventory
from mtl_sed.io.audio import audio_seconds, read_mono
from mtl_sed.io.streams import file_stream
from tests.factories import make_config, write_noise
from tests.test_custom import EVENTS, NAMES, Folder


@pytest.mark.parametrize("is_closed", [True, False], ids=["libsndfile", "FFmpeg"])
def test_each_reader_gives_the_channel_alone(tmp_path, is_closed):
    path = write_noise(tmp_path / "a.wav", channels=3)
    samples, rate = soundfile.read(path, dtype="float32")
    if not is_closed:
        path.write_bytes(path.read_bytes()[:40] + bytes(4) + path.read_bytes()[44:])
    np.testing.assert_array_equal(read_mono(path, rate, 0.5, 0.25, channel=2), samples[8000:12000, 1])
    with file_stream(path, channel=3) as stream:
        np.testing.assert_array_equal(np.concatenate([*stream.mono(rate)]), samples[:, 2])
    for channel in (0, 4):
        with pytest.raises(UserError, match=rf"a\.wav has the channels 1 to 3, and no channel {channel}"):
            audio_seconds(path, channel)


def test_a_dataset_on_another_channel_has_other_mels_and_is_other_data(tmp_path, cache_dir):
    folder = Folder(tmp_path / "audio")
    for seed, name in enumerate(NAMES):
        write_noise(folder.root / name, rate=2000, channels=2, seed=seed)
    corpora = [folder.read(f"dataset.channel={channel}", events=EVENTS) for channel in ("mean", 1, 2)]
    assert len({Inventory.of(corpus, corpus.training, None, cache_dir).digest for corpus in corpora}) == 3

    features = make_config("experiment=fdy", "dataset=synthetic").model.features
    clip = corpora[2].test.clips[0]
    soundfile.write(alone := tmp_path / "alone.wav", soundfile.read(clip.audio)[0][:, 1], 2000)
    clips = [*(corpus.test.clips[0] for corpus in corpora), replace(clip, audio=alone, channel=None)]
    mean, first, second, expected = (cached_mels([each], features, cache_dir, "").rows for each in clips)
    assert (second == expected).all() and (second != first).any() and (second != mean).any()

    folder.add("r3.wav", "r4.wav")
    with pytest.raises(UserError, match=r"(?s)r3\.wav has only channel 1.*r4\.wav"):
        folder.read("dataset.channel=2", events=EVENTS)
