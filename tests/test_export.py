import json
import runpy
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from mtl_sed import Detector
from mtl_sed.commands import export
from tests.test_detect import RATE, RUN, bursts, narrow_settings, untrained
from tests.test_streams import assert_same_events

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")
pytest.importorskip("torch", minversion=export.OLDEST_TORCH)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The stored run, which has gated and dynamic blocks, attention and a scene."""
    export.export(RUN, path := tmp_path_factory.mktemp("export") / "model.onnx", overwrite=False, device="cpu")
    return path


def assert_same_scores(path, detector, lengths):
    session, rate = onnxruntime.InferenceSession(path), detector.network.settings.features.sample_rate
    no_filter = {"method": "median", "median_frames": dict.fromkeys(detector.classes, 1)}
    detector = replace(detector, post_processing=detector.post_processing.model_copy(update=no_filter))
    for batch, seconds in lengths:
        waveforms = np.stack([bursts(seconds, rate, seed) for seed in range(batch)])
        frames, scenes = session.run(["frame_scores", "scene_scores"], {"waveform": waveforms})
        for waveform, its_frames, its_scenes in zip(waveforms, frames, scenes, strict=True):
            expected = detector(waveform, rate, float32=True)
            np.testing.assert_allclose(its_frames, expected.frame_scores, atol=1e-3)
            np.testing.assert_allclose(its_scenes, list(expected.scene_scores.values()), atol=1e-3)


def assert_its_decoder_gives_the_events(path, detector):
    session, decoder, audio = onnxruntime.InferenceSession(path), path.with_name("model_decoder.py"), bursts(23)
    assert json.loads(session.get_modelmeta().custom_metadata_map["decoder"]) == decoder.read_text()
    threshold = float(detector(audio, RATE, float32=True).frame_scores.mean())  # The stored runs have learnt little.
    wanted = detector.at_threshold(threshold)(audio, RATE, float32=True)
    names = runpy.run_path(decoder)
    names["SETTINGS"]["thresholds"] = [threshold] * len(detector.classes)
    assert_same_events(names["detect"](session, audio), wanted)
    assert len(wanted)


@pytest.mark.slow
def test_any_batch_and_length_gets_the_detectors_scores(exported):
    lengths = [(1, 0.01), (4, 2.5), (1, 10), (1, 10.02), (2, 10.03), (1, 19.47), (1, 19.6), (2, 41)]
    assert_same_scores(exported, Detector.load(RUN), lengths)


@pytest.mark.slow
def test_the_metadata_is_enough_to_decode(exported):
    stored = onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map
    description = json.loads((RUN / "model/detector.json").read_text())
    description["post_processing"] = {"method": "median", "boxes": {}, "tuned_thresholds": {}} | description[
        "post_processing"
    ]
    for key in ("classes", "post_processing"):
        assert json.loads(stored[key]) == description[key]
    assert (int(stored["sample_rate"]), float(stored["frame_seconds"])) == (RATE, 0.128)
    assert b"onnx_layers.py" not in exported.read_bytes()
    assert_its_decoder_gives_the_events(exported, Detector.load(RUN))


@pytest.mark.slow
def test_the_other_layers_export(command, tmp_path):
    """Max and CNN14 blocks, two GRU layers, scaling by clip, a flattened scene head, and scores that saturate."""
    stacks = {"shared": "block:max,kernel:[3,1]", "frame_branch": "block:cnn14", "clip_branch": "block:max"}
    sizes = "channels:[4],band_pooling:[4],time_pooling:[1]"
    blocks = [f"++model.{name}={{{kind},{sizes}}}" for name, kind in stacks.items()]
    heads = ["model.frame_head.gru_layers=2", "model.frame_head.attention=true"]
    settings = narrow_settings("tonami", *blocks, "model.scaling=clip_range", *heads)
    detector = untrained(settings, {"events": ("a", "b", "c"), "tags": ("d", "e"), "scene": ("x", "y")})
    with torch.no_grad():
        detector.network.branches["events"].head.frames[-1].bias[1:] = torch.tensor([-120, 120])
    detector.save(tmp_path / "model")
    command("export", tmp_path / "model", "--onnx", tmp_path / "model.onnx")
    assert_same_scores(tmp_path / "model.onnx", detector, [(2, 10.01), (1, 14)])


@pytest.mark.slow
def test_a_graph_that_fails_its_check_is_not_kept(command, exported, tmp_path, monkeypatch):
    other = Detector.load(RUN)
    untrained(other.network.settings, other.network.classes | {"events": ("a", "b", "c")}).save(tmp_path / "shape")
    with torch.no_grad():
        other.network.branches["events"].head.frames.bias += 0.1
    other.save(tmp_path / "values")
    monkeypatch.setattr(export, "_write", lambda _, path: path.write_bytes(exported.read_bytes()))
    (path := tmp_path / "model.onnx").write_text("earlier")
    for model in ("shape", "values"):
        with pytest.raises(SystemExit, match="differ from PyTorch's"):
            command("export", tmp_path / model, "--onnx", path, "--overwrite")
    with pytest.raises(SystemExit, match="give --overwrite"):
        command("export", RUN, "--onnx", path)
    assert path.read_text() == "earlier"


def test_missing_libraries_are_named(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(SystemExit, match="pip install onnxscript"):
        command("export", RUN, "--onnx", tmp_path / "model.onnx")


@pytest.mark.slow
def test_the_compact_network_exports_with_its_boxes(command, tmp_path):
    run = RUN.with_name("run_v3")
    command("export", run, "--onnx", tmp_path / "model.onnx")
    stored = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(stored["post_processing"])["method"] == "boxes"
    assert_same_scores(tmp_path / "model.onnx", Detector.load(run), [(2, 2.5), (1, 14)])
    assert_its_decoder_gives_the_events(tmp_path / "model.onnx", Detector.load(run))
