"""`mtl-sed inspect`."""

import base64
import html
import io
import re
import shutil
from collections import Counter
from itertools import accumulate, batched

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed.core.labels import Event
from mtl_sed.inspection.excerpts import sound_uri
from mtl_sed.inspection.findings import Findings
from mtl_sed.inspection.mistakes import mistakes_of
from mtl_sed.runs.folder import RunFolder
from mtl_sed.scoring.collars import count_matches
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Reference
from tests.factories import PROJECT


def reference_of(**events):
    return Reference.of(events, events, dict.fromkeys(events, 10))


def decoded(uri):
    return soundfile.read(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


@pytest.mark.parametrize(
    ("labelled", "detected", "kinds"),
    [
        ([("dog", 1, 2)], [("dog", 1.1, 2.1)], []),
        ([("dog", 1, 2)], [("dog", 5, 6)], ["missed", "false"]),
        ([("dog", 1, 2)], [("cat", 1, 2)], ["confused"]),
        ([("dog", 1, 2)], [("cat", 1, 2), ("dog", 1, 2)], ["false"]),
        ([("dog", 1, 2)], [("cat", 1, 2), ("dog", 1.4, 2)], ["false", "misplaced"]),
        ([("dog", 1, 2), ("dog", 2.5, 3.5)], [("dog", 1, 3.5)], ["joined"]),
        ([("dog", 1, 4)], [("dog", 1, 2), ("dog", 3, 4)], ["split"]),
        ([("dog", 1, 2), ("dog", 2, 3)], [("dog", 1.3, 2.3), ("dog", 2.3, 3.3)], ["misplaced", "misplaced"]),
    ],
)
def test_each_kind_of_mistake(labelled, detected, kinds):
    reference = reference_of(clip=[Event(*each) for each in labelled])
    found = mistakes_of({"clip": [Event(*each) for each in detected]}, reference, 0.2)
    assert sorted(mistake.kind for mistake in found) == sorted(kinds)


@st.composite
def events(draw):
    edges = {label: accumulate(draw(st.lists(st.integers(1, 9), max_size=10))) for label in "ab"}
    return [Event(label, *np.divide(span, 10)) for label in edges for span in batched(edges[label], 2) if len(span) > 1]


@given(events(), events())
def test_the_mistakes_add_up_to_what_event_f1_counts(labelled, detected):
    found, reference = {"clip": detected}, reference_of(clip=labelled)
    mistakes, counts = mistakes_of(found, reference, 0.1), count_matches(found, reference, 0.1)
    assert Counter(event.label for mistake in mistakes for event in mistake.labelled) == counts.misses
    assert Counter(event.label for mistake in mistakes for event in mistake.detected) == counts.false_alarms


def test_the_surest_false_alarm_and_the_most_doubtful_clip_come_first():
    levels = {"faint": 0.55, "sure": 0.99, "quiet": 0.1}
    outputs = [ClipOutput(np.full((10, 1), level), {"events": np.ones(1)}) for level in levels.values()]
    predictions = Predictions.of(outputs, dict.fromkeys(levels, 10), {"events": ("dog",)}, 1)
    post = PostProcessing(median_frames={"dog": 1}, silence_absent=False, threshold=0.5)
    findings = Findings(predictions, reference_of(**dict.fromkeys(levels, ())), post)
    assert [case.clip for case in findings.worst(findings.of_kind("false"), 5)] == ["sure", "faint"]
    assert [case.clip for case in findings.least_sure()] == ["faint", "quiet", "sure"]


@pytest.mark.parametrize(("rate", "played", "seconds"), [(1000, 8000, 1), (16000, 16000, 1), (192000, 48000, 4)])
def test_sound_is_at_a_rate_that_browsers_play_and_ultrasound_is_slowed(rate, played, seconds):
    samples, found = decoded(sound_uri(0.001 * np.sin(np.arange(rate, dtype=np.float32)), rate))
    assert (found, len(samples) / found) == (played, seconds) and samples.max() > 0.8


@pytest.mark.slow
def test_the_page_has_pictures_and_sounds_and_a_name_stays_text(command, tmp_path):
    name = "<script>alert(1)<&{{7*7}}"
    run, out = shutil.copytree(PROJECT / "tests/data/run_v4", tmp_path / name), tmp_path / "errors.html"
    command("inspect", run, "--out", out, "--clips", 3)
    page = out.read_text()
    assert f"<h1>Mistakes of {html.escape(name)}</h1>" in page and "<script" not in page
    assert "It was run on 3 of 16 training clips" in page and "It was run on 2 of 4 unlabelled clips" in page
    sounds = re.findall(r'<audio [^>]*src="([^"]+)"', page)
    assert len(sounds) == page.count("<figure>") == page.count("data:image/png") > 5
    start, end = map(float, re.search(r"<span>([\d.]+) s</span><span>([\d.]+) s", page).groups())
    samples, rate = decoded(sounds[0])
    assert len(samples) / rate == pytest.approx(end - start, abs=0.02)
    with pytest.raises(SystemExit, match="--overwrite"):
        command("inspect", run, "--out", out)


@pytest.mark.slow
def test_without_its_dataset_a_run_still_gets_its_tables_and_scores(command, tmp_path):
    run = RunFolder(shutil.copytree(PROJECT / "tests/data/run_v4", tmp_path / "run"))
    run.write_config(run.read_config() | {"dataset": {"name": "tut", "root": "/no", "annotation": "joint", "fold": 1}})
    command("inspect", run.path, "--out", tmp_path / "errors.html", "--side", "validation")
    page = (tmp_path / "errors.html").read_text()
    assert "since the run's dataset cannot be read" in command.messages
    assert "On 6 validation recordings" in page and "<polyline" in page and "<audio" not in page
