"""One recording is on one side, whatever its format, rate, gain or name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from mtl_sed.datasets.copies import heard
from mtl_sed.datasets.copies.matching import copies
from mtl_sed.datasets.copies.sketches import sketch
from mtl_sed.io.annotations import read_durations
from mtl_sed.io.tables import write_table
from tests.factories import RECORDINGS, TINY_BATCH, make_config, needs_recordings, tones, write_tones

RATE = 16000
FORMS = {
    "same.flac": lambda audio: (audio, RATE),
    "resampled.wav": lambda audio: (soxr.resample(audio, RATE, 44100), 44100),
    "telephone.wav": lambda audio: (soxr.resample(audio, RATE, 8000), 8000),
    "quiet.wav": lambda audio: (audio / 10, RATE),
    "stereo.wav": lambda audio: (np.stack([-audio, -audio / 2], 1), RATE),
    "lossy.ogg": lambda audio: (audio, RATE),
    "delayed.mp3": lambda audio: (np.pad(audio, (400, 0)), RATE),
    "excerpt.wav": lambda audio: (audio[len(audio) // 7 : -len(audio) // 3], RATE),
}
QUICK = ["experiment=fdy", "model=small", "trainer.max_steps=1", "post_processing.search_up_to=null", *TINY_BATCH]


def joined(tmp_path, *files):
    """Whether the first two of these names with their samples and rates are taken for copies."""
    for name, (audio, rate) in files:
        soundfile.write(tmp_path / name, audio, rate)
    return bool(list(copies([sketch(tmp_path / name) for name, _ in files])))


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_is_found_and_another_take_of_the_same_events_is_not(form, tmp_path):
    take, other = (tones(noise_seed=seed)[0] for seed in (1, 2))
    assert joined(tmp_path, ("take.wav", (take, RATE)), (form, FORMS[form](take)))
    assert not joined(tmp_path, ("take.wav", (take, RATE)), (form, FORMS[form](other)))


def test_a_steady_hum_or_one_shared_sound_makes_no_copies(tmp_path):
    rng, hum = np.random.default_rng(0), 0.5 * np.sin(2 * np.pi * 440 * np.arange(10 * RATE) / RATE)
    hums = [(f"{n}.wav", (hum + 1e-4 * rng.standard_normal(len(hum)), RATE)) for n in range(12)]
    assert not joined(tmp_path, *hums)
    jingle, *rests = (tones(seconds=4, seed=seed, noise_seed=seed)[0] for seed in range(3))
    assert not joined(tmp_path, *((f"{n}.wav", (np.r_[jingle, rest], RATE)) for n, rest in enumerate(rests)))


def test_many_copies_of_one_take_are_all_joined(tmp_path):
    soundfile.write(tmp_path / "take.wav", tones(seconds=3)[0], RATE)
    assert {index for pair in copies([sketch(tmp_path / "take.wav")] * 40) for index in pair} == set(range(40))


@pytest.mark.slow
@needs_recordings
def test_a_birds_nearly_identical_songs_are_not_joined():
    songs = sorted((RECORDINGS / "finch/audio").iterdir())
    assert len(songs) == 189 and not list(copies(list(map(sketch, songs))))


@pytest.fixture
def takes(tmp_path):
    """Eight takes in wav/, each also in flac/ and, resampled and quieter, under another name in 44k/."""
    rows = write_tones(tmp_path / "audio/wav", files=8, seconds=3)
    (tmp_path / "audio/flac").mkdir(), (tmp_path / "audio/44k").mkdir()
    for path in (tmp_path / "audio/wav").iterdir():
        audio = soundfile.read(path)[0]
        soundfile.write(tmp_path / f"audio/flac/{path.stem}.flac", audio, RATE)
        soundfile.write(tmp_path / f"audio/44k/x{path.stem}.wav", soxr.resample(audio / 3, RATE, 44100), 44100)
    rows = [(form.format(Path(name).stem), *rest) for name, *rest in rows for form in ("wav/{}", "flac/{}", "44k/x{}")]
    write_table(tmp_path / "events.tsv", ("filename", "onset", "offset", "event_label"), rows)
    return ["dataset=custom", f"dataset.root={tmp_path}/audio", f"dataset.events={tmp_path}/events.tsv"]


def takes_on_sides(*overrides):
    found = {"training": [], "validation": [], "test": []}
    for side, source in make_config("experiment=fdy", *overrides).read().without_leaks().sources():
        found[side] += [clip.audio.stem[-3:] for clip in source.clips]
    return found


def test_each_take_is_on_one_side_and_check_names_its_copies(takes, command):
    sides = takes_on_sides(*takes)
    assert sum(len(set(names)) for names in sides.values()) == 8 and sum(map(len, sides.values())) == 24
    report = json.loads(command("check", *takes, "plot=null", "--json"))
    assert (report["recordings"], [len(paths) for paths in report["copies"]]) == (8, [3] * 8)
    assert json.loads(command("check", *takes, "dataset.copies=bytes", "plot=null", "--json"))["recordings"] == 24


@pytest.mark.slow
def test_a_copy_that_a_split_lists_on_another_side_is_withheld(takes, tmp_path, command, quick_scoring):
    rows = [("wav/f00", "test"), ("flac/f00", "train"), ("44k/xf00", "val"), ("wav/f01", "val"), ("44k/xf01", "train")]
    write_table(tmp_path / "split.tsv", ("filename", "split"), rows)
    sides = takes_on_sides(*takes, f"dataset.split={tmp_path}/split.tsv")
    assert (sides["test"], sides["validation"]) == (["f00"], ["f01", "f01"])
    assert {"f00", "f01"}.isdisjoint(sides["training"])
    command("train", *takes, *QUICK, f"dataset.split={tmp_path}/split.tsv", f"run_dir={tmp_path}/run")
    assert "flac/f00.flac (training) is the same recording as wav/f00.wav (test)" in command.messages
    assert takes_on_sides(*takes, f"dataset.split={tmp_path}/run/split.tsv") == sides


@pytest.mark.slow
def test_a_run_knows_its_training_audio_under_other_names(takes, tmp_path, command, quick_scoring):
    rows = [line for line in (tmp_path / "events.tsv").read_text().splitlines() if not line.startswith(("flac", "44k"))]
    (tmp_path / "first.tsv").write_text("\n".join(rows))
    run = tmp_path / "run"
    command("train", *takes, f"dataset.events={tmp_path}/first.tsv", *QUICK, f"run_dir={run}")
    shutil.rmtree(tmp_path / "audio/wav")
    (tmp_path / "second.tsv").write_text("\n".join(rows).replace("wav/", "x"))
    renamed = [f"dataset.root={tmp_path}/audio/44k", f"dataset.events={tmp_path}/second.tsv"]
    command("evaluate", run, *renamed, f"out={tmp_path}/out")
    scored = [json.loads((folder / "test/clips.json").read_text())["recordings"] for folder in (run, tmp_path / "out")]
    assert sorted(name[-3:] for name in scored[0].values()) == sorted(name[-3:] for name in scored[1].values())

    learnt = json.loads((run / "run.json").read_text())["data"]["training_recordings"][0][-3:]
    write_table(tmp_path / "split.tsv", ("filename", "split"), [(f"x{learnt}", "test")])
    with pytest.raises(SystemExit, match=f"was trained on x{learnt}, which the test set holds"):
        command("evaluate", run, *renamed, f"dataset.split={tmp_path}/split.tsv")
    arguments = ["dataset=custom", *renamed, f"dataset.split={tmp_path}/split.tsv", *QUICK, f"pretrained={run}"]
    with pytest.raises(SystemExit, match=f"was trained on .*x{learnt}.*, which this run validates or tests on"):
        command("train", *arguments, f"run_dir={tmp_path}/second")


@pytest.mark.slow
def test_sketches_are_made_once_and_again_if_their_entry_is_damaged(takes, tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(heard, "sketch", lambda path: made.append(path) or sketch(path))
    overrides = [*takes, f"cache_dir={tmp_path}/cache"]
    assert takes_on_sides(*overrides) == takes_on_sides(*overrides) and len(made) == 24
    expected = takes_on_sides(*overrides)
    for path in (tmp_path / "cache/sketches").iterdir():
        path.write_bytes(path.read_bytes()[:20])
    assert takes_on_sides(*overrides) == expected and len(made) == 48


def test_sections_do_not_part_an_excerpt_from_its_source(tmp_path):
    rows = write_tones(tmp_path / "audio", files=2, seconds=30)
    soundfile.write(tmp_path / "audio/end.wav", soundfile.read(tmp_path / "audio/f00.wav")[0][20 * RATE :], RATE)
    write_table(tmp_path / "events.tsv", ("filename", "onset", "offset", "event_label"), [*rows, ("end", 1, 5, "low")])
    dataset = ["dataset=custom", f"dataset.root={tmp_path}/audio", f"dataset.events={tmp_path}/events.tsv"]
    corpus = make_config("experiment=fdy", *dataset, "dataset.section_seconds=10").read()
    assert {clip.recording for _, source in corpus.sources() for clip in source.clips} == {
        "end",
        "f01@0",
        "f01@1",
        "f01@2",
    }


class Sites:
    """A run, and the datasets that it is scored on."""

    def __init__(self, folder, command):
        self.folder, self.command, self.run = folder, command, folder / "run"

    def dataset(self, name, rows, **tables):
        headers = {"events": ("filename", "onset", "offset", "event_label"), "split": ("filename", "split")}
        for key, table in {"events": rows, **tables}.items():
            write_table(self.folder / f"{name}_{key}.tsv", headers.get(key, ("filename", "recording")), table)
        paths = [f"dataset.{key}={self.folder}/{name}_{key}.tsv" for key in ("events", *tables)]
        return ["dataset=custom", f"dataset.root={self.folder / name}", *paths]

    def scored(self, *overrides):
        """Each scored file's name, with its length."""
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        self.command("evaluate", self.run, *overrides, f"out={self.folder}/out")
        return read_durations(self.folder / "out/test/durations.tsv")


@pytest.fixture
def sites(tmp_path, command, quick_scoring):
    return Sites(tmp_path, command)


@pytest.mark.slow
def test_other_audio_under_the_same_names_is_new_unless_it_is_from_a_known_site(sites, tmp_path):
    rows = write_tones(tmp_path / "old", files=4, seconds=3)
    groups = [(f"f0{n}", f"site{n}") for n in range(4)]
    old = sites.dataset("old", rows, recordings=groups, split=[("f00", "test"), ("f01", "validation")])
    sites.command("train", *QUICK, *old, f"run_dir={sites.run}")
    (tmp_path / "new").mkdir()
    for n in range(4):
        soundfile.write(tmp_path / f"new/f0{n}.wav", tones(3, seed=n, noise_seed=50 + n)[0], RATE)
    assert len(sites.scored(*sites.dataset("new", rows))) == 4
    assert list(sites.scored(*sites.dataset("new", rows, recordings=groups))) == ["f00.wav"]

    tuned_on = sites.dataset("old", rows, split=[("f01", "test"), ("f00", "validation")])
    with pytest.raises(SystemExit, match="was tuned on f01, which the test set holds"):
        sites.scored(*tuned_on)
    with pytest.raises(SystemExit, match="was tuned on f01, which this run"):
        sites.command("train", *QUICK, *tuned_on, f"pretrained={sites.run}", f"run_dir={tmp_path}/second")
    sites.run.joinpath("data/trained_on.npz").unlink()
    with pytest.raises(SystemExit, match=r"trained_on\.npz is missing"):
        sites.scored(*old)


@pytest.mark.slow
def test_only_the_test_sections_of_a_file_are_ever_scored_again(sites, tmp_path):
    rows = [("f00", start + 1, start + 3, "low") for start in range(0, 60, 5)]
    write_tones(tmp_path / "old", files=1, seconds=60)
    (tmp_path / "spare").mkdir(), (tmp_path / "renamed").mkdir(), (tmp_path / "flac").mkdir()
    audio = soundfile.read(tmp_path / "old/f00.wav")[0]
    soundfile.write(tmp_path / "spare/excerpt.wav", audio[7 * RATE : 40 * RATE], RATE)
    old = [*sites.dataset("old", rows), "dataset.section_seconds=10", f"dataset.unlabelled={tmp_path}/spare"]
    sites.command("train", *QUICK, *old, f"run_dir={sites.run}")
    assert "excerpt" not in (sites.run / "data/inventory.json").read_text()
    tested = read_durations(sites.run / "test/durations.tsv")

    shutil.copy(tmp_path / "old/f00.wav", tmp_path / "renamed/z.wav")
    soundfile.write(tmp_path / "flac/z.flac", audio, RATE)
    rows = [("z", *rest) for _, *rest in rows]
    assert list(sites.scored(*sites.dataset("renamed", rows))) == [name.replace("f00", "z") for name in tested]
    assert sum(sites.scored(*sites.dataset("renamed", rows), "+dataset.section_seconds=5").values()) == sum(
        tested.values()
    )
    with pytest.raises(SystemExit, match="trained or validated on every labelled recording"):
        sites.scored(*sites.dataset("flac", rows))
    sites.command("train", *QUICK, *old, f"pretrained={sites.run}", f"run_dir={tmp_path}/second")
