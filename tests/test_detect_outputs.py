"""Raven tables, score files, classes, budgets of false alarms, resuming, and samples on standard input."""

import io
import json
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from mtl_sed import Detector, Event, UserError, at_false_alarms, detect
from mtl_sed.core.labels import Unknown
from mtl_sed.detection.pipeline import Pipeline
from mtl_sed.io.annotations import read_events
from mtl_sed.io.streams import file_stream
from mtl_sed.runs.folder import RunFolder
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Evaluation, Reference
from mtl_sed.scoring.score_files import read_score_files
from tests.test_detect import RATE, RUN, bursts, float32_hardware, untrained  # noqa: F401
from tests.test_streams import assert_same_events, model

NAMES = ["=1.wav", "b.wav", "c.flac", "deep/b.wav"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Pipeline, "batch_size", 1)
    monkeypatch.setattr("mtl_sed.detection.pipeline.MOST_AT_ONCE", 1)
    Path("in/deep").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        soundfile.write(f"in/{name}", bursts(1.5, seed=seed), RATE)
    model("one_path").save("run/model")


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def rows_of(text):
    header, *rows = (line.split("\t") for line in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_raven_tables_read_back_as_the_events(command):
    found = {name: sorted(event[:3] for event in model("one_path")(f"in/{name}")) for name in NAMES}
    command("detect", "run", "in", "--format", "raven", "--out", "tables")
    command("detect", "run", "in", "--format", "raven", "--out", "all.txt")
    for name, events in found.items():
        own = Path("tables", name).with_suffix(".Table.1.selections.txt")
        assert [list(each) for each in read_events(own).values()] == [events] and events
    together = read_events(Path("all.txt"))
    for name, events in found.items():
        assert_same_events(together[str(Path("in", name).absolute())], events)
    rows = rows_of(Path("all.txt").read_text())
    assert [int(row["Selection"]) for row in rows] == list(range(1, len(rows) + 1))
    assert float(rows[-1]["Begin Time (s)"]) == pytest.approx(3 * 1.5 + float(rows[-1]["File Offset (s)"]))
    assert list(rows[0])[:7] == [
        *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)")
    ]


def test_labels_stay_text_and_may_hold_commas(command):
    untrained(model("median").network.settings, {"events": ("=1+1", "cat, big", "cat")}).save("odd")
    options = ["--threshold", 0, "--format", "raven", "--scores", "s", "--classes", "cat, big", "--classes", "=1+1"]
    assert {row["Annotation"] for row in rows_of(command("detect", "odd", "in/b.wav", *options))} == {
        *("'=1+1", "cat, big")
    }
    assert Path("s/b.tsv").read_text().startswith("onset\toffset\t'=1+1\tcat, big\n")


def test_a_tagger_gives_the_chosen_tags_for_the_whole_file(command):
    untrained(model("median").network.settings, {"tags": ("x", "y", "z")}).save("tagger")
    rows = rows_of(command("detect", "tagger", "in/b.wav", "--threshold", 0, "--format", "raven", "--classes", "z, x"))
    assert [(row["Annotation"], row["End Time (s)"]) for row in rows] == [("x", "1.500000"), ("z", "1.500000")]


def test_score_files_hold_the_exact_scores_as_dcase_reads_them():
    detect("run", [f"in/{name}" for name in NAMES[:3]], "events.tsv", scores="scores")
    stored, wanted = read_score_files(Path("scores")), model("one_path")("in/c.flac")
    assert stored.clips == ("=1", "b", "c") and stored.offsets[-1] == 1.5
    np.testing.assert_array_equal(stored.values[:, stored.frames_of(2)].T.astype(np.float32), wanted.frame_scores)
    official = pytest.importorskip("sed_scores_eval.base_modules.io").read_sed_scores("scores")
    assert list(official["c"].columns) == ["onset", "offset", "a", "b"]


def test_choosing_classes_only_leaves_the_others_out():
    detector = model("one_path")
    whole, chosen = detector("in/b.wav"), detector("in/b.wav", classes=["b"])
    assert len(whole) > len(chosen) > 0 and list(chosen) == [event for event in whole if event.label == "b"]
    np.testing.assert_array_equal(chosen.frame_scores, whole.frame_scores[:, 1:])
    np.testing.assert_array_equal(chosen.boundary_scores, whole.boundary_scores[:, [0, 1, 4, 5]])


def validated(method):
    """An hour with events of `a` that score 0.955 and 0.755, and false alarms: 0.855 and 0.655 of `a`, 0.805 of `b`."""
    scores = np.zeros((3600, 2), np.float32)
    for number, (column, score) in enumerate([(0, 0.955), (0, 0.755), (0, 0.855), (0, 0.655), (1, 0.805)], 1):
        scores[100 * number : 100 * number + 40, column] = score
    output, durations = ClipOutput(scores, {"events": np.ones(2)}), {"hour.wav": 3600}
    events = {"hour.wav": (Event("a", 100, 140), Event("a", 200, 240))}
    predictions = Predictions.of([output], durations, {"events": ("a", "b")}, 1.0)
    RunFolder(Path("run")).validation.save(Evaluation(predictions, Reference.of(events, events, durations)))
    return model(method)


@pytest.mark.parametrize("method", ["median", "boxes", "paths"])
@pytest.mark.parametrize(
    ("budget", "classes", "lowest", "highest"),
    [(1, None, 0.855, 0.955), (1, ["a"], 0.655, 0.755), (2, None, 0.655, 0.755), (99, None, 0.655, 0.755)],
)
def test_a_budget_finds_the_most_events_that_it_can(method, budget, classes, lowest, highest, caplog):
    thresholds = at_false_alarms(validated(method), "run/model", budget, classes).post_processing.tuned_thresholds
    assert lowest < thresholds["a"] == thresholds["b"] < highest
    assert ("too short to support" in caplog.text) == (budget < 3)


def test_a_budget_counts_neither_the_time_nor_the_false_alarms_in_unknown_stretches(caplog):
    detector, split = validated("median"), RunFolder(Path("run")).validation
    predictions, reference, _ = split.load()
    split.save(Evaluation(predictions, replace(reference, unknown={"hour.wav": (Unknown(290, 2090),)})))
    with caplog.at_level("INFO"):
        at_false_alarms(detector, "run", 1)
    assert "in 30.0 minutes of validation it finds 2 of 2 events, with 0 false" in caplog.text


def test_the_command_detects_at_its_budgets_threshold(command):
    validated("one_path")
    found = command("detect", "run", "in", "--false-alarms", 1)
    assert "finds 1 of 2 events, with 0 false alarm" in command.messages and "takes 3.0 hours" in command.messages
    assert found == command("detect", "run", "in", "--threshold", 0.9) != command("detect", "run", "in")
    with pytest.raises(UserError, match="no events of these classes"):
        at_false_alarms(model("median"), "run", 1, ["b"])
    with pytest.raises(UserError, match="another model"):
        at_false_alarms(Detector.load(RUN), "run", 1)


@pytest.fixture
def reading(monkeypatch):
    """Lists the files that are `opened`, and is interrupted at the one named `fatal`."""

    def stream(path, *arguments):
        if path.as_posix() == stream.fatal:
            raise KeyboardInterrupt
        stream.opened.append(path.relative_to("in").as_posix())
        return file_stream(path, *arguments)

    stream.opened, stream.fatal = [], None
    monkeypatch.setattr("mtl_sed.detection.base.file_stream", stream)
    return stream


def interrupted(command, reading, *options):
    reading.fatal = "in/deep/b.wav"
    with pytest.raises(SystemExit, match="130"):
        command("detect", "run", "in", *options)
    reading.fatal = None
    reading.opened.clear()


@pytest.mark.parametrize(
    "options",
    ["--out {}/e.tsv", "--out {}/e.json", "--out {}/t --format raven", "--scores {}/s --format raven --classes a"],
)
def test_a_resumed_command_gives_what_an_unbroken_one_does(command, reading, options):
    printed = command("detect", "run", "in", *options.format("whole").split())
    interrupted(command, reading, *(options := options.format("broken").split()))
    (journal,) = Path("broken").rglob("*.resume")
    journal.write_bytes(journal.read_bytes() + b'["c.flac", "/ha')  # as a kill may leave it
    for table in Path("broken").glob("e.*"):
        table.write_bytes(table.read_bytes()[:-9])
    for opened in (NAMES[2:], []):
        assert command("detect", "run", "in", *options, "--resume") == printed and reading.opened == opened
        assert files_in("broken") == files_in("whole") | {str(journal.relative_to("broken")): journal.read_bytes()}
        reading.opened.clear()


def test_resuming_does_what_is_new_changed_mended_or_lost(command, reading):
    options = ["detect", "run", "in", "--out", "e.json", "--scores", "s"]
    Path("in/bad.wav").write_text("not audio")
    with pytest.raises(SystemExit, match="skipped 1"):
        command(*options)
    for name in ("bad.wav", "new.wav", "b.wav"):
        soundfile.write(f"in/{name}", bursts(1), RATE)
    Path("s/c.tsv").unlink()
    reading.opened.clear()
    command(*options, "--resume")
    assert reading.opened == ["b.wav", "bad.wav", "c.flac", "new.wav"]
    by_name = [
        sorted(json.loads(text), key=str)
        for text in (Path("e.json").read_text(), command(*options[:3], "--format", "json"))
    ]
    assert by_name[0] == by_name[1]


def test_a_file_that_a_kill_left_half_written_is_written_again(command, monkeypatch):
    def dying(name, detection, path):
        path.write_text("half")
        raise KeyboardInterrupt

    options = ["detect", "run", "in/b.wav", "in/c.flac", "--out", "labels", "--format", "audacity", "--plot"]
    monkeypatch.setattr("mtl_sed.commands.detect._plot", dying)
    with pytest.raises(SystemExit, match="130"):
        command(*options)
    monkeypatch.setattr("mtl_sed.commands.detect._plot", lambda name, detection, path: path.write_text("whole"))
    Path("labels/c.flac.txt").write_text("the user's own")
    with pytest.raises(SystemExit, match=r"c\.flac\.txt exists"):
        command(*options, "--resume")
    Path("labels/c.flac.txt").unlink()
    command(*options, "--resume")
    assert Path("labels/b.wav.png").read_text() == "whole"


def test_a_refused_command_changes_no_file(command, reading):
    interrupted(command, reading, "--out", "e.tsv")
    other = model("one_path")
    replace(other, network=untrained(other.network.settings, other.classes_by_task).network).save("other")
    shutil.copytree("in", "copy")
    shutil.copy("in/c.flac", "copy/c.wav")
    Path("e.tsv").write_text(Path("e.tsv").read_text() + "my note\n")
    Path("done.tsv").touch()
    before = files_in(".")
    for arguments, message in {
        "other in --out e.tsv --resume": "differs in: model",
        "run in --out e.tsv --resume --overwrite --threshold 0.7": "differs in: thresholds",
        "run in --out e.tsv --resume --classes a --format raven": "differs in: --classes, --format",
        "run copy --out e.tsv --resume": "other inputs",
        "run in --out e.tsv --resume": "has been edited",
        "run in --out e.tsv": "or --resume to go on",
        "run in --out done.tsv --resume": "nothing to resume",
        "run in --resume": "needs --out or --scores",
        "run copy --scores s": "would both be written",
        "run in --scores done.tsv": "is a file",
        "run in --scores s --out s/e.tsv": "nothing else",
        "run in --classes A": "did you mean 'a'",
        "run in --classes ,": "is empty",
        "run in --false-alarms 1": "has none",
        "run in --false-alarms nan": "above 0",
        "run in --false-alarms 1 --threshold 0.5": "either",
        "run in --delay 1": "standard input",
        "run - --out new.tsv": "--rate 16000",
        "run - in --rate 8000": "cannot be combined with other audio",
    }.items():
        with pytest.raises(SystemExit, match=message):
            command("detect", *arguments.split())
    assert files_in(".") == before


class Pipe(io.RawIOBase):
    """Gives an odd number of bytes at a time, and tells `on_read` how many are left."""

    def __init__(self, data, on_read):
        self.data, self.on_read = data, on_read

    def readable(self):
        return True

    def readinto(self, buffer):
        self.on_read(len(self.data))
        size = min(len(buffer), len(self.data), 3001)
        buffer[:size], self.data = self.data[:size], self.data[size:]
        return size


@pytest.fixture
def piping(monkeypatch):
    def pipe(data, on_read=lambda left: None):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(Pipe(data, on_read))))

    return pipe


PCM = (bursts(5, 8000) * 2**15).astype("<i2")


def test_standard_input_gives_a_files_events_as_they_end(command, piping):
    wanted, sizes = model("one_path")(PCM, 8000), []
    piping(PCM.tobytes(), lambda left: sizes.append(left and Path("e.json").exists() and Path("e.json").stat().st_size))
    command("detect", "run", "-", "--rate", 8000, "--out", "e.json")
    assert_same_events([tuple(json.loads(line).values()) for line in Path("e.json").read_text().splitlines()], wanted)
    assert len(set(sizes)) > 2
    for form, column in (("tsv", "event_label"), ("raven", "Annotation")):
        piping(PCM.tobytes())
        rows = rows_of(command("detect", "run", "-", "--rate", 8000, "--format", form, "--classes", "b"))
        assert [row[column] for row in rows] == [event.label for event in wanted if event.label == "b"]


def test_ctrl_c_gives_the_events_so_far(command, piping, capsys):
    piping(PCM.tobytes(), lambda left: left == PCM.nbytes - 8 * 3001 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit, match="130"):
        command("detect", "run", "-", "--rate", 8000, "--format", "json")
    found = [tuple(json.loads(line).values()) for line in capsys.readouterr().out.splitlines()]
    assert_same_events(found, model("one_path")(PCM[: 4 * 3001], 8000))
    assert found


def test_a_closed_output_ends_the_stream(command, piping, monkeypatch):
    piping(PCM.tobytes())
    monkeypatch.setattr("mtl_sed.commands.listen.output_is_unread", lambda: True)
    command("detect", "run", "-", "--rate", 8000)
    assert len(sys.stdin.buffer.read()) > PCM.nbytes / 2


def test_input_that_is_not_bare_samples_replaces_no_file(command, piping):
    Path("e.tsv").write_text("earlier")
    for data, message in ((Path("in/b.wav").read_bytes(), "takes bare samples"), (b"", "holds no audio")):
        piping(data)
        with pytest.raises(SystemExit, match=message):
            command("detect", "run", "-", "--rate", 8000, "--out", "e.tsv", "--overwrite")
    assert Path("e.tsv").read_text() == "earlier"


def test_a_model_remembers_its_channel_and_takes_mono_audio_as_it_is(command):
    left, right = (bursts(1.5, seed=seed) for seed in (0, 1))
    soundfile.write("two.wav", stereo := np.stack([left, right], 1), RATE, "FLOAT")
    model("one_path").on_channel(2).save("second")
    detector, (of_left, of_right) = Detector.load("second"), (model("one_path")(each, RATE) for each in (left, right))
    assert of_left.events != of_right.events
    assert (
        detector("two.wav").events == detector(stereo, RATE).events == detector(right, RATE).events == of_right.events
    )
    stream = detector.stream(RATE)
    assert_same_events(stream.push(stereo) + stream.flush(), of_right.events)
    rows = rows_of(command("detect", "second", "two.wav", "--format", "raven", "--channel", 1))
    assert [float(row["Begin Time (s)"]) for row in rows] == [event.onset for event in of_left]
    assert {row["Channel"] for row in rows_of(command("detect", "second", "two.wav", "--format", "raven"))} == {"2"}
    with pytest.raises(UserError, match="has the channels 1 to 2, and no channel 3"):
        detector.on_channel(3)("two.wav")
