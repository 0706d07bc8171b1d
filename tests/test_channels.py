"""Picking one channel of a file."""

import numpy as np
import pytest
import soundfile

from mtl_sed.core.errors import UserError
from mtl_sed.io.audio import audio_seconds, read_mono
from mtl_sed.io.streams import file_stream
from tests.factories import write_noise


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
