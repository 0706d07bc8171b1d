"""The decoder that goes with an exported model, on the detector's own scores. test_export.py runs it on ONNX's."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from mtl_sed.detection.decoder_source import decoder_source
from mtl_sed.detection.result import scores_name
from tests.test_detect import RATE, bursts
from tests.test_streams import METHODS, assert_same_events, model


@pytest.mark.parametrize("tasks", [["events"], ["events", "boundaries"]])
@pytest.mark.parametrize("method", METHODS)
def test_it_gives_the_detectors_events_with_numpy_alone(method, tasks):
    detector, audio = model(method), bursts(5.01)
    detector = replace(detector, network=detector.network.keeping(tasks))
    wanted, raw = (each(audio, RATE, float32=True) for each in (detector, detector.raw()))
    outputs = {name: getattr(raw, name)[None] for name in map(scores_name, tasks)}
    session = SimpleNamespace(run=lambda names, inputs: [outputs[name] for name in names])
    source, decoder = decoder_source(detector), {}
    exec(source, decoder)
    assert len(wanted) and not re.search("(import|from) (mtl_sed|numba|torch)", source)
    assert_same_events(decoder["detect"](session, audio), wanted)
    with pytest.raises(ValueError, match="16000 Hz"):
        decoder["detect"](session, audio[None])
