import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed import Detector
from mtl_sed.core.errors import UserError
from mtl_sed.core.features import WINDOWS, MelMagnitudes
from mtl_sed.core.labels import Clip
from mtl_sed.core.tasks import built_in_specs
from mtl_sed.datasets.corpus import Source
from mtl_sed.detection.decoding import event_decoder
from mtl_sed.detection.overview import MOST_COLUMNS, Overview
from mtl_sed.detection.pipeline import Pipeline
from mtl_sed.detection.stitching import Stitcher
from mtl_sed.io.annotations import read_events, read_tags
from mtl_sed.io.audio import audio_seconds, read_mono, read_spans
from mtl_sed.io.streams import file_stream
from mtl_sed.nn.network import Network
from mtl_sed.reporting.results import clips_for, predict
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput
from tests.factories import DEVICES, PROJECT, make_config, write_noise

RUN = PROJECT / "tests/data/run_v1"
RATE = 16000
NARROW = {
    "fdy_crnn": ["model.frame_branch.channels=[4,4,4,4,4,4]"],
    "crnn": ["model.frame_branch.channels=[4,4,4,4,4,4]"],
    "tonami": ["model.shared.channels=[4,4,4]"],
    "cnn14": ["model.shared.channels=[4,4,4,4,4,4]"],
}


def bursts(seconds, rate=RATE, seed=0):
    """Noise whose level changes four times a second."""
    rng, samples = np.random.default_rng(seed), round(seconds * rate)
    levels = (rng.random(int(4 * seconds) + 2) ** 4).repeat(rate // 4)[:samples]
    return (rng.uniform(-0.5, 0.5, samples) * levels).astype(np.float32)


def narrow_settings(model, *overrides):
    common = ["experiment=fdy_mtl", "dataset=synthetic", "model.frame_head.gru_units=8", "model.norm_momentum=1"]
    return make_config(*common, f"model={model}", *NARROW[model], *overrides).model


def untrained(settings, classes):
    """Its norms are fitted to `bursts`, so that its scores follow the audio."""
    torch.manual_seed(0)
    network, features = Network(settings, built_in_specs(classes)), settings.features
    mels = MelMagnitudes(features)(torch.from_numpy(bursts(20, features.sample_rate)).view(2, -1))
    with torch.no_grad():
        network(mels, torch.ones(2, settings.clip_frames, dtype=torch.bool))
    lengths = dict(zip(classes.get("events", ()), (1, 7, 15), strict=False))
    return Detector(network, PostProcessing(median_frames=lengths, silence_absent=True, threshold=0.5))


@pytest.fixture(autouse=True)
def float32_hardware(monkeypatch):
    monkeypatch.setattr("mtl_sed.detection.detector.has_bfloat16", lambda _: False)


@pytest.fixture(scope="module")
def detector():
    return Detector.load(RUN)


@pytest.fixture
def loudness(monkeypatch):
    """Replaces a network's scores by whether each frame is loud, so that the right events are known."""

    def score(network, mels, audible, encoded):
        loud = mels.float().amax(1)[:, :: network.settings.time_stride].numpy() > 1
        frames = np.zeros((*loud.shape, len(network.classes["events"])), np.float32)
        frames[..., 0] = 0.9 * loud
        scene = {"scene": np.eye(3)[0]} if "scene" in network.classes else {}
        return [
            ClipOutput(clip[:length], {"events": clip[:length].max(0)} | scene)
            for clip, length in zip(frames, audible.sum(1), strict=True)
        ]

    monkeypatch.setattr("mtl_sed.detection.detector.score_clips", score)


@pytest.fixture
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["in/a/take.wav", "in/b/take.wav", "in/b/=1+1.FLAC"]):
        write_noise(Path(name), 8, seed=seed)
    soundfile.write("in/quiet.wav", np.zeros(160), RATE)
    for name in ["in/notes.txt", "in/._take.wav", "in/.trash/take.wav"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("not audio")
    Path("in/a/loop").symlink_to("..")
    return ["a/take.wav", "b/=1+1.FLAC", "b/take.wav", "quiet.wav"]


def streamed(path, rate=RATE):
    with file_stream(path) as stream:
        return np.concatenate(list(stream.mono(rate)))


def encoded(path, seconds=3, rate=44100, **options):
    """Loud and then silent, so that an MP3's first frames have the highest bit rate."""
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (seconds * rate, 2))
    samples[len(samples) // 2 :] = 0
    soundfile.write(path, samples, rate, **options)
    return path.read_bytes()


@pytest.mark.parametrize("model", NARROW)
def test_a_clip_gets_the_events_that_test_scoring_gives(model, tmp_path, cache_dir):
    detector = untrained(narrow_settings(model), {"events": ("a", "b", "c"), "scene": ("x", "y")})
    clips, own_rate = [], detector.network.settings.features.sample_rate
    for seconds, rate in ((10, RATE), (3.3, 44100), (10.01, own_rate), (0.01, 8000)):
        soundfile.write(path := tmp_path / f"{len(clips)}.wav", bursts(seconds, rate), rate)
        clips.append(Clip(path.name, path, path.name, events=()))
    predictions = predict(detector, clips_for(detector, [Source.of("test", "strong", clips)], cache_dir))
    threshold = float(np.median(predictions.frames.values)) - 1e-4
    detector = replace(detector, post_processing=detector.post_processing.model_copy(update={"threshold": threshold}))
    scores = detector.post_processing(predictions)
    expected = scores.detect(threshold)
    assert any(expected.values())
    for index, (path, found) in enumerate(detector.detect_files(tmp_path)):
        assert sorted(event[:3] for event in found) == sorted(expected[path.name])
        np.testing.assert_allclose(found.frame_scores.T, scores.values[:, scores.frames_of(index)], atol=1e-3)
        assert list(found.scene_scores.values()) == pytest.approx(predictions.clip_scores["scene"][index], abs=1e-3)


@pytest.mark.parametrize("model", ["fdy_crnn", "tonami", "cnn14"])
def test_the_mel_transform_is_torchaudios(model):
    features = narrow_settings(model).features
    waveform = torch.from_numpy(bursts(10, features.sample_rate))
    expected = pytest.importorskip("torchaudio").transforms.MelSpectrogram(
        features.sample_rate,
        features.window_size,
        hop_length=features.hop,
        f_min=features.lowest_hz,
        f_max=features.highest_hz,
        n_mels=features.bands,
        window_fn=WINDOWS[features.window],
        power=features.power,
        mel_scale=features.mel_scale,
        norm="slaney" if features.mel_scale == "slaney" else None,
    )(waveform)
    torch.testing.assert_close(MelMagnitudes(features)(waveform), expected ** (1 / features.power))


def test_events_keep_their_times_and_cross_windows_whole(detector, loudness, monkeypatch):
    monkeypatch.setattr("mtl_sed.detection.decoding.STRETCH_FRAMES", 100)
    spans, audio = [(6, 14), (25, 70), (590, 600.3)], np.zeros(round(600.3 * RATE), np.float32)
    for onset, offset in spans:
        audio[round(onset * RATE) : round(offset * RATE)] = 0.5
    found = detector(audio, RATE)
    assert [event.label for event in found] == ["beep"] * 3
    np.testing.assert_allclose([event[1:3] for event in found], spans, atol=1.5 * found.frame_seconds)
    assert found[-1].offset == 600.3 and found[1].confidence == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("seconds", [0.01, 9.9, 10.03, 10.2, 19.4, 19.47, 19.5, 19.6, 29])
def test_every_frame_is_scored_once(detector, loudness, seconds):
    found = detector(np.full(round(seconds * RATE), 0.5), RATE)
    assert len(found.frame_scores) == np.ceil(seconds / found.frame_seconds)
    assert [event[1:] for event in found] == [(0, seconds, 0.9)]


def test_a_window_silences_only_the_frames_that_no_other_hears():
    stitcher, weights = Stitcher(1), np.array([1, 3, 3, 1], np.float32)
    stitcher.add(0, np.full((4, 1), 0.8, np.float32), weights, 0.9)
    before = stitcher.add(2, np.full((4, 1), 0.4, np.float32), weights, 0.1)
    assert np.concatenate([before, stitcher.rest()])[:, 0] == pytest.approx([0.8, 0.8, 0.7, 0.5, 0.1, 0.1])


@pytest.mark.parametrize("method", ["median", "boxes", "csebbs"])
@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 40))
def test_decoding_in_stretches_equals_decoding_at_once(method, frames, stretch, piece):
    scores = np.random.default_rng(frames).random((frames, 2), np.float32)
    boxes = {"a": {"half_window": 1, "join_ratio": 20}, "b": {"half_window": 9, "join_ratio": 2}}
    if method == "csebbs":
        boxes["a"] = {"half_window": 1, "merge_ratio": 3, "merge_difference": None}
        boxes["b"] = {"half_window": 9, "merge_ratio": None, "merge_difference": 0.5}
    post_processing = PostProcessing(
        method=method, median_frames={"a": 3, "b": 21}, boxes=boxes, silence_absent=False, threshold=0.5
    )
    whole = post_processing.smoothed(FrameScores.join("ab", {"clip": (np.arange(frames + 1), scores)}))
    decoder, (*pieces, last) = (
        event_decoder(("a", "b"), post_processing, True),
        np.split(scores, range(0, frames, piece)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mtl_sed.detection.decoding.STRETCH_FRAMES", stretch)
        for part in pieces:
            decoder.add(part)
    decoder.add(last, is_last=True)
    events = decoder.events(1, frames)
    assert sorted(event[:3] for event in events) == whole.detect(0.5)["clip"]
    np.testing.assert_array_equal(decoder.frame_scores.T, whole.values.astype(np.float32))
    for label, onset, offset, confidence in events:
        assert confidence == pytest.approx(whole.values["ab".index(label), onset:offset].mean(), abs=1e-4)


def test_batches_and_blocks_change_nothing(detector, tmp_path, monkeypatch):
    for index, seconds in enumerate([2, 34, 10]):
        soundfile.write(tmp_path / f"{index}.flac", bursts(seconds, 22050, index), 22050)
    together = dict(detector.detect_files(tmp_path))
    monkeypatch.setattr(Pipeline, "batch_size", 1)
    monkeypatch.setattr("mtl_sed.io.streams.BLOCK_SAMPLES", 7001)
    for path, found in together.items():
        np.testing.assert_allclose(detector(path).frame_scores, found.frame_scores, atol=1e-6)


def test_batches_side_by_side_give_the_same_outcomes_in_order(tmp_path, monkeypatch):
    for index, seconds in enumerate([2, 54, 10, 1, 21]):
        soundfile.write(tmp_path / f"{index}.flac", bursts(seconds, seed=index), RATE)
    (tmp_path / "2.wav").write_text("broken")
    monkeypatch.setattr(Pipeline, "batch_size", 1)
    detector, usual, threads, outcomes = Detector.load(RUN), torch.get_num_threads(), set(), []
    detector.network.register_forward_hook(lambda *_: threads.add(threading.get_ident()))
    for cores in (1, 4):
        torch.set_num_threads(cores)
        outcomes.append(list(detector.detect_files(tmp_path)))
        assert torch.get_num_threads() == cores
    torch.set_num_threads(usual)
    assert len(threads) > 2
    assert [isinstance(found, UserError) for _, found in outcomes[1]] == [False, False, False, True, False, False]
    for (_, alone), (_, together) in zip(*outcomes, strict=True):
        if not isinstance(alone, UserError):
            np.testing.assert_array_equal(together.frame_scores, alone.frame_scores)
            assert together.events == alone.events


def test_one_short_recording_does_not_ask_about_threads(detector, loudness, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr("mtl_sed.detection.pipeline.are_thread_safe", lambda: pytest.fail("it starts them"))
    assert len(detector(np.full(RATE, 0.5), RATE)) == 1


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_is_close_and_can_be_declined(detector, monkeypatch, device):
    audio, on_device = bursts(25), Detector.load(RUN, device)
    exact = detector(audio, RATE).frame_scores
    monkeypatch.setattr("mtl_sed.detection.detector.has_bfloat16", lambda _: True)
    assert 0 < np.abs(on_device(audio, RATE).frame_scores - exact).max() < 0.02
    np.testing.assert_allclose(on_device(audio, RATE, float32=True).frame_scores, exact, atol=1e-3 * (device != "cpu"))


def test_every_form_of_an_array_is_its_file(detector, tmp_path):
    pcm = (np.stack([bursts(3, 8000), bursts(3, 8000, 1)], 1) * 127).astype(np.int16) * 256
    soundfile.write(tmp_path / "a.wav", pcm, 8000)
    expected = detector(str(tmp_path / "a.wav")).frame_scores
    floats, unsigned = pcm / 32768, (pcm // 256 + 128).astype(np.uint8)
    tensor = torch.tensor(floats.T, dtype=torch.bfloat16, requires_grad=True)
    for array in (pcm, pcm.T, pcm.astype(np.int32) << 16, unsigned, floats, floats.mean(1), tensor):
        np.testing.assert_allclose(detector(array, 8000).frame_scores, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros(100), None, "needs its sample_rate"),
        (np.zeros(100), 0, "needs its sample_rate"),
        ("a.wav", RATE, "a file has its own"),
        ("missing.wav", None, "does not exist"),
        (["a.wav"], RATE, "not a list"),
        (np.zeros(0), RATE, "not audio"),
        (np.zeros((2, 2, 100)), RATE, "not audio"),
        (np.zeros(100, np.int64), RATE, "no full scale"),
        (np.full(100, 20000.0), RATE, "full scale of 1"),
        (np.array([0, np.nan]), RATE, "NaN or infinite"),
        (np.broadcast_to(0.0, 25 * 3600 * RATE), RATE, "more than 24 hours"),
    ],
)
def test_bad_input_is_refused(detector, audio, rate, message):
    with pytest.raises(UserError, match=message):
        detector(audio, rate)


def test_frame_scores_that_would_fill_the_memory_are_refused(detector, monkeypatch):
    monkeypatch.setattr("mtl_sed.detection.pipeline.MOST_SCORE_BYTES", 1000)
    with pytest.raises(UserError, match="scores=False"):
        detector(bursts(10), RATE)
    assert detector(bursts(10), RATE, scores=False).frame_scores is None


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3", os.fsdecode(b"\xff.wav")])
def test_blocks_hold_the_samples_of_the_whole_file(name, tmp_path, monkeypatch):
    monkeypatch.setattr("mtl_sed.io.streams.BLOCK_SAMPLES", 10_002)
    (path := tmp_path / name).write_bytes(encoded(tmp_path / f"source{Path(name).suffix}"))
    np.testing.assert_allclose(streamed(path), read_mono(path, RATE), atol=1e-6)


def test_an_mp3_with_a_picture_and_no_length_header_is_read_to_its_end(tmp_path):
    data = encoded(path := tmp_path / "a.mp3")
    path.write_bytes(frames := data[data.index(data[:2], 10) :])
    assert soundfile.info(path).duration < 2.9
    tag = b"ID3\3\0\0\0\x08\0\0" + b"\xff\xfb\x90\0" * 2**15
    path.write_bytes(tag + bytes(99) + frames + b"TAG" + bytes(125))
    assert len(streamed(path)) / RATE == pytest.approx(3, abs=0.06)
    first, second = read_spans(path, RATE, [(0, 1), (1, None)])  # as training reads it
    assert [(len(first) + len(second)) / RATE, audio_seconds(path)] == pytest.approx([3, 3], abs=0.06)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "flac", "ogg", "mp3"])
def test_a_file_that_is_cut_short_is_refused(suffix, tmp_path):
    data = encoded(path := tmp_path / f"a.{suffix}")
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(UserError, match="cut short"):
        streamed(path)


def test_the_overview_keeps_a_brief_sound_in_its_place():
    mels, overview = np.zeros((2, 50_000), np.float32), Overview(2)
    mels[1, 12_500] = 1
    for start in range(0, 50_000, 590):
        overview.add(start, mels[:, start : start + 626])
    columns = overview.magnitudes(50_000)
    assert MOST_COLUMNS / 2 < columns.shape[1] <= MOST_COLUMNS
    assert np.argwhere(columns).tolist() == [[1, columns.shape[1] // 4]]


def test_the_three_formats_hold_the_same_events(command, recordings, loudness):
    command("detect", RUN, "in", "in/a/take.wav", "--out", "out/events.tsv")
    command("detect", RUN, "in", "--out", "events.json")
    command("detect", RUN, "in", "--out", "labels", "--format", "audacity")
    expected = {name: () if name == "quiet.wav" else (("beep", 0, 8),) for name in recordings}
    assert read_events(Path("out/events.tsv")) == expected
    assert Path("out/events.tsv").read_text().endswith("quiet.wav\t\t\t\n")
    entries = json.loads(Path("events.json").read_text())
    assert [entry["filename"] for entry in entries] == recordings
    assert entries[0]["events"] == [{"label": "beep", "onset": 0, "offset": 8, "confidence": 0.9}]
    assert entries[0]["scene"] == "garden"
    track = command("detect", RUN, "in/a/take.wav", "--format", "audacity")
    assert track == Path("labels/b/take.wav.txt").read_text() == "0.000000\t8.000000\tbeep\n"


def test_each_file_gets_a_plot(command, recordings):
    command("detect", RUN, "in/a/take.wav", "in/quiet.wav", "--plot", "--out", "events.tsv")
    for name in ("a/take.wav", "quiet.wav"):
        assert Path(f"events_plots/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_a_spreadsheet_sees_no_formula(command, recordings, detector, loudness):
    untrained(detector.network.settings, {"events": ("@risk",)}).save(Path("model"))
    assert command("detect", "model", "in/b/=1+1.FLAC").splitlines()[1] == "./=1+1.FLAC\t0.0\t8.0\t'@risk"


def test_a_model_without_events_gives_its_tags_or_scene(command, recordings, detector):
    tagger = untrained(detector.network.settings, {"tags": ("a", "b", "c", "d")})
    scores = tagger("in/a/take.wav").tag_scores
    threshold = {"threshold": float(np.median(list(scores.values())))}
    replace(tagger, post_processing=tagger.post_processing.model_copy(update=threshold)).save(Path("tagger"))
    command("detect", "tagger", "in/a", "--out", "tags.tsv")
    assert read_tags(Path("tags.tsv"))["take.wav"] == set(sorted(scores, key=scores.get)[2:])
    replace(detector, network=detector.network.keeping(["scene"])).save(Path("scenes"))
    scene = detector("in/a/take.wav").scene
    assert command("detect", "scenes", "in/a/take.wav") == f"filename\tscene_label\ntake.wav\t{scene}\n"


def test_broken_files_are_named_and_the_rest_are_done(command, recordings, capsys):
    Path("in/a/text.mp3").write_text("not audio")
    Path("in/a/empty.wav").touch()
    soundfile.write("in/a/late_nan.wav", np.append(bursts(45), np.nan), RATE, "FLOAT")
    soundfile.write("in/a/overflow.wav", 1e30 * bursts(1), RATE, "FLOAT")
    with pytest.raises(SystemExit, match="skipped 5 of 9 files"):
        command("detect", RUN, "in", "in/gone.wav", "--out", "events.json")
    assert [entry["filename"] for entry in json.loads(Path("events.json").read_text())] == recordings
    messages = capsys.readouterr().err
    assert all(name in messages for name in ("text.mp3", "empty.wav", "late_nan", "overflow", "gone.wav"))


def test_an_interruption_keeps_what_is_done(command, recordings, monkeypatch):
    def interrupted(path):
        if path.name == "quiet.wav":
            raise KeyboardInterrupt
        return file_stream(path)

    monkeypatch.setattr(Pipeline, "batch_size", 1)
    monkeypatch.setattr("mtl_sed.detection.pipeline.MOST_AT_ONCE", 1)
    monkeypatch.setattr("mtl_sed.detection.base.file_stream", interrupted)
    with pytest.raises(SystemExit, match="130"):
        command("detect", RUN, "in", "--out", "events.json")
    assert [entry["filename"] for entry in json.loads(Path("events.json").read_text())] == recordings[:2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in --out in/notes.txt", "give --overwrite"),
        ("in/a --out in/quiet.wav --overwrite", "names audio"),
        ("in/notes.txt --out in/notes.txt --overwrite", "names audio"),
        ("in/gone.wav --out in/notes.txt --overwrite", "skipped 1 of 1"),
        ("in --out in", "is a folder"),
        ("in --format audacity", "name a folder"),
        ("in empty", "no audio files in empty"),
    ],
)
def test_a_refused_command_changes_no_file(command, recordings, arguments, message):
    Path("empty").mkdir()
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match=message):
        command("detect", RUN, *arguments.split())
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.slow
def test_detection_imports_no_training_library(tmp_path):
    script = "import sys; from mtl_sed.commands.cli import main; main(); print(*sys.modules)"
    arguments = [sys.executable, "-c", script, "detect", RUN, write_noise(tmp_path / "a.wav")]
    words = subprocess.run(arguments, cwd=PROJECT, capture_output=True, text=True, check=True).stdout.split()
    assert "a.wav" in words and not {"pytorch_lightning", "hydra", "matplotlib", "pandas"} & set(words)
