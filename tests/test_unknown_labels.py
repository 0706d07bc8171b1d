"""Ignored classes, labelled stretches, soft labels and sets of classes, from a user's files to the loss."""

import json

import numpy as np
import pytest
import soundfile
import torch

from examples.count import Count
from mtl_sed.core.batch import Outputs
from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip, Event, SoftLabel, Unknown
from mtl_sed.core.tasks import Boundaries, Characteristics, Events, Tags
from mtl_sed.data.augment.batches import Mixup, Remix, Shift, Stretch
from mtl_sed.data.clip_set import ClipSet, FrameGrid
from mtl_sed.data.crops import Crops
from mtl_sed.datasets.inventory import Inventory
from mtl_sed.io.label_formats.columns import EVENT_COLUMNS
from mtl_sed.io.tables import write_table
from mtl_sed.training.objective import LossSettings, Objective
from mtl_sed.training.weighting import TaskWeights
from tests.factories import make_batch, make_config, write_tones
from tests.test_custom import EVENTS, NAMES, Folder, clips_of

CLASSES, NAN = ("cat", "dog"), np.nan


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "audio")


def clip_with(*events, **labels):
    return Clip("", None, "", events=events, **labels)


def target_of(corpus, name, frames=10, seconds=0.1):
    (clip,) = clips_of(corpus, name)
    return dict(
        zip(corpus.event_classes, Events(corpus.event_classes).frame_target(clip, frames, seconds).T, strict=True)
    )


def test_each_task_masks_what_depends_on_an_unknown_class():
    clip = clip_with(Event("dog", 1, 3), unknown=(Unknown(2, 3.5), Unknown(12, 13, "cat"), Unknown(0, 20, "owl")))
    cat, dog = Events(CLASSES).frame_target(clip, 20, 1).T
    np.testing.assert_equal(dog[:5], [0, 1, 1, NAN, 0])
    assert np.isnan(cat).nonzero()[0].tolist() == [2, 3, 12] and dog[12] == 0
    pets = Characteristics({"pet": CLASSES}, CLASSES).frame_target(clip, 20, 1)[:, 0]
    assert np.isnan(pets).nonzero()[0].tolist() == [3, 12]
    edges = np.isnan(Boundaries(CLASSES).frame_target(clip, 20, 1))
    assert edges[6].all() and not edges[7].any() and edges[9].tolist() == [True] * 4 + [False] * 2
    np.testing.assert_equal(Tags(CLASSES).clip_target(clip), [NAN, 1])
    soft = clip_with(soft=(SoftLabel("cat", 0, 1, 0.25), SoftLabel("cat", 1, 2, 0.125)))
    np.testing.assert_equal(Tags(CLASSES).clip_target(soft), [0.25, 0])


def test_an_ignored_label_is_no_class_and_leaves_its_stretch_unknown(folder, cache_dir):
    tables = {"events": [*EVENTS[:8], ("r0.wav", 0.7, 0.9, "sil")], "tags": [("r8", "cat;SIL"), ("r9", "SIL")]}
    corpus = folder.read("dataset.ignore=SIL", "dataset.rename={dog:dog,cat:cat,*:noise}", **tables)
    assert corpus.event_classes == CLASSES
    np.testing.assert_equal(
        [row[6:] for row in target_of(corpus, "r0.wav").values()], [[1, 1, NAN, 0], [0, NAN, NAN, 0]]
    )
    np.testing.assert_equal(Events(CLASSES).clip_target(*clips_of(corpus, "r8.wav")), [1, NAN])
    assert clips_of(corpus, "r9.wav")[0].present is None
    both = [folder.read(how, events=tables["events"]) for how in ("dataset.ignore=SIL", "dataset.rename={SIL:null}")]
    assert len({Inventory.of(each, each.training, None, cache_dir).digest for each in both}) == 2


def test_only_labelled_stretches_are_learnt_through_crops_and_augmentation(folder, cache_dir):
    """The labelled stretch of the long file is its only noise, so its mels show where the mask has to be."""
    time = np.arange(6 * 16000) / 16000
    soundfile.write(
        folder.root / "long.wav", np.random.default_rng(0).uniform(-0.3, 0.3, len(time)) * (abs(time - 2) < 1), 16000
    )
    write_table(done := folder.root / "done.tsv", ("filename", "onset", "offset"), [("long", 1, 3)])
    split = [("r0", "test"), ("r1", "validation")]
    overrides = [*folder.overrides(events=EVENTS, split=split), f"dataset.labelled={done}"]
    config = make_config("experiment=compact", "model.features.clip_seconds=2", "dataset=custom", *overrides)
    strong, unlabelled = config.read().without_leaks().training
    assert [(clip.name, clip.unknown) for clip in unlabelled.clips] == [("long-002", ())]

    source = strong.without({name.removesuffix(".wav") for name in NAMES})
    tasks = {"events": Events(CLASSES), "count": Count()}
    clips = ClipSet([source], tasks, config.model.features, FrameGrid.of(config.model), cache_dir)
    (batch,) = Crops(clips, 2, seed=0)(lambda asked: map(clips.__getitem__, asked), [[0, 1] * 4], 0)
    torch.manual_seed(0)
    batch = Stretch(factor=1.3)(Shift(deviation=30)(batch._replace(mels=batch.mels.float())))
    frames = batch.audible.shape[1]
    levels = batch.mels.sum(1)[:, : frames * batch.stride].unflatten(1, (frames, -1)).amax(2)
    for labels in batch.targets.values():
        known = labels.frames_known.all(-1) & batch.audible
        assert (known == (levels > levels.max() / 4)).float().mean() > 0.93 and 0.3 < known.float().mean() < 0.9

    logits = torch.zeros(8, frames, 2, requires_grad=True)
    objective = Objective(TaskWeights({"events": 1.0}), LossSettings(gamma=0, zeta=0, weak_weight=1))
    objective(batch, {"events": Outputs(logits, logits.mean(1))}, {})["total"].backward()
    assert torch.equal(logits.grad != 0, batch.targets["events"].frames_known & batch.audible[..., None])


@pytest.mark.parametrize("mix", [Mixup(probability=1, beta=5), Remix(probability=1)], ids=["mixup", "remix"])
def test_clips_are_mixed_only_within_their_set(mix):
    batch = make_batch([0] * 12 + [1] * 4, frames=4, bands=4)
    known = batch.targets["events"].frames_known
    known[:12:2, :, :5] = known[1:12:2, :, 5:] = False
    mixed = mix(batch)
    assert torch.equal(mixed.targets["events"].frames_known, known)
    assert (mixed.mels != batch.mels).any((1, 2))[:12].sum() > 6


def test_sets_with_soft_and_hard_labels_each_keep_to_their_classes(folder, tmp_path):
    write_table(tmp_path / "labels/home.tsv", EVENT_COLUMNS, EVENTS[:6])
    (tmp_path / "labels/street").mkdir()
    for name in NAMES[6:]:
        rows = "0\t0.5\tcar\t0.75\n0.5\t1\tcar\t0.25\n0\t1\tbird\t0.125\n0.2\t0.4\tbus\t1\n"
        (tmp_path / "labels/street" / name).with_suffix(".txt").write_text(rows)
    given = [f"dataset.events={tmp_path}/labels", "dataset.sets=true"]
    corpus = folder.read(*given)
    assert corpus.event_classes == ("bird", "bus", "car", "cat", "dog")
    home, street = (np.array([*target_of(corpus, name, 2, 0.5).values()]).T for name in ("r0.wav", "r6.wav"))
    np.testing.assert_equal(home, [[NAN, NAN, NAN, 1, 0]] * 2)
    np.testing.assert_equal(street, [[0.125, 1, 0.75, NAN, NAN], [0.125, 0, 0.25, NAN, NAN]])
    hard = target_of(folder.read(*given, "dataset.harden=true"), "r6.wav", 2, 0.5)
    np.testing.assert_equal([hard["car"], hard["cat"]], [[1, 0], [NAN, NAN]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, r"dataset\.labelled=.*done\.csv does not exist"),
        ("filename,von,bis\nr0,0,1\n", "a table of them needs the columns filename, onset and offset"),
        ("filename,onset,offset\nr0,0,900\n", "line 2: the labelled stretch lasts until 900 s"),
        ("filename,onset,offset\nlost,0,1\n", "line 2: there is no audio for lost"),
    ],
)
def test_a_faulty_table_of_stretches_is_named(folder, tmp_path, text, message):
    if text:
        (tmp_path / "done.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        folder.read(f"dataset.labelled={tmp_path}/done.csv", events=EVENTS)


@pytest.mark.slow
def test_train_evaluate_and_score_agree_on_one_channel_of_partly_labelled_files(tmp_path, command, no_drawing):
    rows = write_tones(tmp_path / "mono", files=6, seconds=6)
    (tmp_path / "audio").mkdir()
    for seed, path in enumerate(sorted((tmp_path / "mono").iterdir())):
        samples, rate = soundfile.read(path)
        noise = np.random.default_rng(seed).uniform(-0.9, 0.9, len(samples))
        soundfile.write(tmp_path / "audio" / path.name, np.c_[noise, samples], rate)
    write_table(events := tmp_path / "events.tsv", EVENT_COLUMNS, rows := [row for row in rows if row[2] < 4])
    write_table(done := tmp_path / "done.tsv", EVENT_COLUMNS[:3], {(row[0], 0, 4) for row in rows})
    dataset = [
        "dataset=custom",
        f"dataset.root={tmp_path}/audio",
        f"dataset.events={events}",
        f"dataset.labelled={done}",
    ]
    recipe = ["experiment=compact", "model.features.clip_seconds=2", "augment=none", "trainer.max_steps=40"]
    recipe += ["tasks=[events,boundaries]", "alpha=0.5", "quotas.unlabelled=0", f"run_dir={(run := tmp_path / 'run')}"]
    command("train", *dataset, "dataset.channel=2", *recipe)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["frame_f1"] > 0.85 and "boundaries_f1" in metrics
    for out, overrides in {"saved": [], "heard": [f"dataset.root={tmp_path}/audio"]}.items():
        command("evaluate", run, *overrides, f"out={tmp_path / out}")
        assert json.loads((tmp_path / out / "metrics.json").read_text()) == pytest.approx(metrics)

    tested = [line.split()[0] for line in (run / "split.tsv").read_text().splitlines() if line.endswith("test")]
    command("detect", run, *(tmp_path / "audio" / name for name in tested), "--out", tmp_path / "found.tsv")
    files = ["--reference", run / "test/reference.tsv", "--detections", tmp_path / "found.tsv", "--json"]
    scored = json.loads(command("score", *files, "--labelled", done))
    assert scored == pytest.approx({key: metrics[key] for key in scored})
    assert json.loads(command("score", *files))["frame_f1"] < scored["frame_f1"] - 0.1
    with pytest.raises(SystemExit, match="has other audio"):
        command("train", *dataset, "dataset.channel=1", *recipe)
