"""Streams, held to the events of the same audio as a whole."""

# ruff: noqa: F811 (pytest takes an imported fixture by its name)
import gc
import itertools
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mtl_sed import Detector, UserError
from mtl_sed.core.features import MelMagnitudes
from mtl_sed.core.tasks import Boundaries, built_in_specs
from mtl_sed.detection.decoding import PathDecoder, event_decoder
from mtl_sed.detection.ensemble import Ensemble
from mtl_sed.nn.network import Network
from mtl_sed.scoring.postprocessing import PostProcessing
from tests.test_detect import RATE, RUN, bursts, float32_hardware, loudness  # noqa: F401

CLASSES = ("a", "b")
PATHS = {"own_boundaries": True, "frame_weight": 1, "frame_level": 0.4, "boundary_level": 0.4}
METHODS = {
    "median": {},
    "boxes": {"method": "boxes", "boxes": {c: {"half_window": 3 + 6 * i, "join_ratio": 3} for i, c in enumerate("ab")}},
    "csebbs": {
        "method": "csebbs",
        "boxes": {label: {"half_window": 4, "merge_ratio": 2, "merge_difference": None} for label in CLASSES},
    },
    "paths": {"paths": PATHS | {"one_class_at_a_time": False}},
    "one_path": {"paths": PATHS | {"one_class_at_a_time": True}},
}


def post_processing(method):
    return PostProcessing(median_frames={"a": 3, "b": 21}, silence_absent=True, threshold=0.4, **METHODS[method])


@cache
def small_network(hop=256, clip_seconds=2.0):
    """Gain-invariant, with boundaries. Its last layers are scaled so that its scores cross the thresholds often."""
    stored = Detector.load(RUN.with_name("run_v3")).network.settings
    features = stored.features.model_copy(update={"hop": hop, "clip_seconds": clip_seconds})
    torch.manual_seed(0)
    network = Network(
        stored.model_copy(update={"features": features, "any_gain": True, "norm_momentum": 1.0}),
        built_in_specs({"events": CLASSES, "boundaries": Boundaries(CLASSES).classes}),
    )
    mels = MelMagnitudes(features)(torch.from_numpy(bursts(4 * clip_seconds)).view(4, -1))
    audible = torch.ones(4, network.settings.clip_frames, dtype=torch.bool)
    with torch.no_grad():
        network(mels, audible)
        for task, logits in network.eval()(mels, audible).items():
            last, scale = network.branches[task].head.frames, 2 / logits.frames.std((0, 1))
            last.weight *= scale[:, None]
            last.bias.copy_((last.bias - logits.frames.mean((0, 1))) * scale)
    return network


def model(method, is_ensemble=False):
    single = Detector(small_network(), post := post_processing(method))
    return Ensemble((single, Detector(small_network(200, 1.5), post)), post) if is_ensemble else single


def without_boundaries():
    """For the `loudness` fixture."""
    return Detector(small_network().keeping(["events"]), post_processing("median"))


def pushed(stream, audio, sizes):
    """Each event, with the seconds that the stream had taken before the call that gave it."""
    found, sizes = [], itertools.cycle(sizes)
    while len(audio):
        size, before = next(sizes), stream.seconds
        found += [(event, before) for event in stream.push(audio[:size])]
        audio = audio[size:]
    return found + [(event, stream.seconds) for event in stream.flush()]


def assert_same_events(found, wanted):
    found, wanted = sorted(found), sorted(wanted)
    assert [event[0] for event in found] == [event[0] for event in wanted]
    np.testing.assert_allclose([event[1:] for event in found], [event[1:] for event in wanted], atol=2e-3)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=8)
@given(
    st.sampled_from([0.001, 0.7, 2, 2.01, 2.03, 3.9, 5.3, 7.77]),
    st.sampled_from([8000, 16000, 22050, 44100]),
    st.lists(st.integers(0, 30_000), max_size=4),
    st.integers(200, 100_000),
    st.booleans(),
)
def test_any_chunks_give_the_events_of_the_whole(method, seconds, rate, sizes, size, is_ensemble):
    detector, audio = model(method, is_ensemble), bursts(seconds, rate, seed=size)
    audio[len(audio) // 2 :] *= 0.05
    whole = detector(audio, rate)
    assert_same_events([event for event, _ in pushed(detector.stream(rate), audio, [*sizes, size])], whole)
    assert len(whole) or seconds < 3


@pytest.mark.slow
def test_a_stored_ensemble_with_encoders_streams_too():
    pytest.importorskip("transformers")
    detector, audio = Detector.load(RUN.with_name("ensemble_v5")), bursts(5)
    detector = detector.with_post_processing(detector.post_processing.unfiltered())
    detector = detector.at_threshold(float(np.median(detector(audio, RATE).frame_scores)) + 1e-5)
    whole = detector(audio, RATE)
    assert len(whole)
    assert_same_events([event for event, _ in pushed(detector.stream(RATE), audio, [7001])], whole)


@pytest.mark.parametrize(("method", "is_ensemble"), [*((each, False) for each in METHODS), ("paths", True)])
def test_a_delay_is_kept_whatever_the_chunks(method, is_ensemble):
    detector, audio = model(method, is_ensemble), bursts(5, 22050)
    found = pushed(detector.stream(22050, delay=1), audio, [100])
    assert len(found) > 2 and max(before - event.offset for event, before in found) < 1
    if not is_ensemble:
        assert [event for event, _ in pushed(detector.stream(22050, delay=1), audio, [10**6])] == [e for e, _ in found]


@pytest.mark.parametrize("delay", [None, 1, 30])
def test_a_streams_events_keep_their_times_and_do_not_wait_for_its_end(delay, loudness):
    detector, audio = without_boundaries(), np.zeros(12 * 8000, np.float32)
    spans = [(0.5, 1), (3, 6), (11, 12)]
    for onset, offset in spans:
        audio[round(onset * 8000) : offset * 8000] = 0.5
    found = pushed(detector.stream(8000, delay=delay), audio, [800])
    np.testing.assert_allclose([event[1:3] for event, _ in found], spans, atol=2 * detector.frame_seconds)
    assert all(before - event.offset < (delay or 3) for event, before in found)


def decoder_for(method, lag):
    post = post_processing(method)
    return PathDecoder(CLASSES, post, post.paths, lag) if post.paths else event_decoder(CLASSES, post, False, lag)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(3, 9))
def test_a_decoder_with_a_lag_settles_its_doubts_in_time(method, seed, lag):
    scores = np.random.default_rng(seed).uniform(0.25, 0.75, (20, 2)).repeat(6, 0).astype(np.float32)
    decoder, ends = decoder_for(method, lag), dict.fromkeys(CLASSES, 0)
    for frame in range(len(scores)):
        decoder.add(scores[frame : frame + 1], is_last=frame + 1 == len(scores))
        for label, onset, offset, _ in decoder.events(1, len(scores)):
            assert ends[label] <= onset < offset and offset > frame - lag
            ends[label] = offset
    assert any(ends.values())


@pytest.mark.parametrize("method", METHODS)
def test_an_event_before_dead_silence_is_given(method):
    scores, decoder = np.zeros((100, 2), np.float32), decoder_for(method, None)
    scores[20:50, 0] = 0.9
    decoder.add(scores)
    assert [event[:3] for event in decoder.events(1, 100)] == [("a", 20, 50)]


def growth(step, warming, times):
    """In bytes that are still held."""
    tracemalloc.start()
    try:
        sizes = []
        for count in (warming, times):
            for _ in range(count):
                step()
            gc.collect(1)
            sizes.append(tracemalloc.get_traced_memory()[0])
        return sizes[1] - sizes[0]
    finally:
        tracemalloc.stop()


def test_an_event_without_end_takes_no_more_memory():
    decoder, scores = decoder_for("one_path", None), np.tile(np.float32([0.9, 0]), (5000, 1))
    decoder.add(scores)
    assert growth(lambda: decoder.add(scores), 1, 10) < 20_000


@pytest.mark.parametrize("delay", [None, 30])
def test_a_stream_has_flat_memory_and_no_limit_of_length(delay, loudness, monkeypatch):
    monkeypatch.setattr("mtl_sed.io.audio_file.LONGEST_HOURS", 0.001)
    stream, audio = without_boundaries().stream(RATE, delay=delay), bursts(2)
    assert growth(lambda: stream.push(audio), 3, 10) < 2 * audio.nbytes


def test_chunks_may_have_channels_and_share_a_buffer():
    detector, buffer = model("median"), np.empty((400, 2), np.int16)
    pcm = (np.stack([bursts(3), bursts(3, seed=1)], 1) * 2**15).astype(np.int16)
    stream, found = detector.stream(RATE, classes=["a"]), []
    for chunk in np.split(pcm[:-400], len(pcm) // 400 - 1):
        buffer[:] = chunk
        found += stream.push(buffer)
    found += stream.push(pcm[-400:-399]) + stream.push(torch.from_numpy(pcm[-399:].T)) + stream.flush()
    assert_same_events(found, [event for event in detector(pcm, RATE) if event.label == "a"])


def test_refused_samples_leave_the_stream_as_it_was():
    detector, audio = model("median"), bursts(3)
    stream = detector.stream(RATE)
    found = stream.push(audio[:9000])
    refused = {"NaN": np.full(9, np.nan), "frombuffer": b"00", "1 channel": np.zeros((9, 2)), "scale": np.full(9, 1e3)}
    for message, samples in refused.items():
        with pytest.raises(UserError, match=message):
            stream.push(samples)
    assert_same_events(found + stream.push(audio[9000:]) + stream.flush(), detector(audio, RATE))
    assert stream.flush() == detector.stream(RATE).flush() == []
    with pytest.raises(UserError, match="has ended"):
        stream.push(audio)


def test_a_stream_that_cannot_work_is_refused():
    detector = Detector.load(RUN)
    for delay in (0.5, 0, float("nan"), float("inf"), "1"):
        with pytest.raises(UserError, match="at least 1 for this model"):
            detector.stream(RATE, delay=delay)
    with pytest.raises(UserError, match="needs its sample_rate"):
        detector.stream(0)
    with pytest.raises(UserError, match="task is scene"):
        replace(detector, network=detector.network.keeping(["scene"])).stream(RATE)
