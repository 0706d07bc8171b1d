import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed import train
from mtl_sed.core.errors import UserError
from mtl_sed.core.features import MelMagnitudes
from mtl_sed.core.labels import Clip, Event
from mtl_sed.datasets.corpus import cut_file, recordings_of
from mtl_sed.datasets.tut import ANNOTATION_FOLDER, COLUMNS
from mtl_sed.io.audio import read_mono
from mtl_sed.io.tables import read_table
from mtl_sed.nn.network import Network
from mtl_sed.runs.tasks import build_tasks
from tests.factories import TINY_BATCH, TUT_DATA, make_config, make_data, needs_tut_tables, write_noise, write_tut


@pytest.fixture
def root(tmp_path):
    return write_tut(tmp_path / "tut")


def config_for(root, *overrides, experiment="tut_mtl"):
    return make_config(f"experiment={experiment}", f"dataset.root={root}", *overrides)


@given(st.floats(0.1, 95), st.floats(0, 1), st.floats(0, 1))
def test_cutting_drops_no_audio_and_no_event_time(seconds, first, second):
    onset, offset = sorted([first * seconds, second * seconds])
    clips = cut_file(Clip("a.wav", Path("a.wav"), "a", events=(Event("car", onset, offset),)), seconds, 10)
    assert [clip.start for clip in clips] + [seconds] == [0] + [clip.end for clip in clips]
    assert all(0.0199 < clip.end - clip.start < 10.0201 for clip in clips)
    pieces = [(clip.start + e.onset, clip.start + e.offset) for clip in clips for e in clip.events]
    assert sum(end - start for start, end in pieces) == pytest.approx(offset - onset, abs=1e-4)
    assert all(onset - 1e-5 <= start < end <= offset + 1e-5 for start, end in pieces)
    assert len({clip.name for clip in clips}) == len(clips)


def test_a_later_clip_has_its_own_audio_labels_and_length(root):
    config = config_for(root)
    test = make_data(config).test
    batch = test[[0, 1]]
    assert batch.audible.sum(1).tolist() == [500, 100]
    active = [clip[:, 1].nonzero()[:, 0].tolist() for clip in batch.targets["events"].frames]
    assert active == [list(range(450, 500)), list(range(50))]
    assert batch.targets["scene"].clip.tolist() == [[1, 0], [1, 0]]
    whole = torch.from_numpy(read_mono(test.clips[1].audio, 44100))
    expected = MelMagnitudes(config.model.features)(whole[441_000:])
    np.testing.assert_allclose(batch.mels[1, :30, 2:98], expected[:30, 2:98], rtol=0.02)


def test_excerpts_of_one_recording_are_never_on_two_sides(root):
    folds = root / ANNOTATION_FOLDER / "crossvaridation"
    for side, stems in (("development", ["b1_0_30", "b2_0_30", "b2_30_60", "b3_0_30"]), ("evaluation", ["b1_30_60"])):
        with (folds / f"meta_fold01_{side}.txt").open("a") as table:
            for stem in stems:
                write_noise(root / f"office/{stem}.wav")
                table.write(f"office/{stem}.wav\toffice\t0\t1\tfan\n")
    corpus = make_data(config_for(root)).corpus
    training, validation, test = (recordings_of(source.clips) for _, source in corpus.sources())
    assert not (training & validation or training & test or validation & test)
    assert "office/b1" in test
    assert {clip.scene for clip in corpus.validation.listed} == {"home", "office", "street"}


def test_a_missing_recording_is_counted_in_clips(root):
    (root / "TUT-sound-events-2016-development/audio/home/a000.wav").unlink()
    test = make_data(config_for(root)).corpus.test
    assert (len(test.clips), len(test.listed)) == (6, 8)


@pytest.mark.slow
@needs_tut_tables
def test_the_papers_annotation_has_the_published_counts():
    folds = [config_for(TUT_DATA, f"dataset.fold={fold}").read() for fold in range(1, 5)]
    tested = [file for corpus in folds for file in corpus.test.listed]
    assert (len(tested), len({file.name for file in tested}), len(recordings_of(tested))) == (112, 112, 44)
    for corpus in folds:
        assert (len(corpus.event_classes), len(corpus.scene_classes)) == (25, 4)
        assert len(corpus.training[0].listed) + len(corpus.test.listed) == 112
        assert len(recordings_of(corpus.validation.listed)) == 4
    rows = read_table(TUT_DATA / ANNOTATION_FOLDER / "meta/meta_development.txt", COLUMNS).rows
    events = {file.audio: file.events for file in tested}
    assert len(rows) == 4675
    for path, _, onset, offset, label in rows:  # each is there, alone or merged with one that it overlaps
        assert any(
            e.label == label and e.onset <= float(onset) and e.offset >= float(offset) for e in events[TUT_DATA / path]
        )


@needs_tut_tables
@pytest.mark.parametrize("root", [TUT_DATA, TUT_DATA / "TUT-sound-events-2017-development"])
def test_2017_in_its_own_format(root):
    corpus = config_for(root, "dataset.annotation=2017", experiment="tut_event").read()
    assert (len(corpus.training[0].listed), len(corpus.test.listed), len(corpus.event_classes)) == (18, 6, 6)
    with pytest.raises(UserError, match="no scene labels that tell its clips apart"):
        train(config_for(root, "dataset.annotation=2017"))


def test_2016_in_its_own_format_with_events_in_the_folds_or_beside_them(tmp_path):
    files = {
        "evaluation_setup/home_fold2_train.txt": "audio/home/a030.wav\thome\t1.5\t2.5\t(object) impact\r\n",
        "evaluation_setup/home_fold2_evaluate.txt": "audio/home/a031.wav\thome\r\n",
        "meta/home/a031.ann": "1\t2\tdishes\n3\t3\tdishes\n",
        "evaluation_setup/residential_area_fold2_train.txt": "audio/residential_area/a001.wav\tresidential_area\n",
        "meta/residential_area/a001.ann": "audio/residential_area/a001.wav\tstreet\t4\t5\tcar\tmixture\ta001\n",
        "evaluation_setup/residential_area_fold2_evaluate.txt": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    corpus = config_for(tmp_path, "dataset.annotation=2016", "dataset.fold=2").read()
    assert [file.events for file in corpus.training[0].listed] == [(("(object) impact", 1.5, 2.5),), (("car", 4, 5),)]
    assert [(file.scene, file.events) for file in corpus.test.listed] == [("home", (("dishes", 1, 2),))]


def test_a_root_without_the_annotation_is_explained(root):
    shutil.rmtree(root / ANNOTATION_FOLDER)
    with pytest.raises(UserError, match=r"has no metadata_SEDandASC01.*dataset\.annotation=2016"):
        config_for(root).read()


def test_table_1s_network(root):
    config = config_for(root)
    network = Network(config.model, {name: task.spec for name, task in build_tasks(config, config.read(), {}).items()})
    kernels = [tuple(m.weight.shape) for m in network.modules() if isinstance(m, torch.nn.Conv2d)]
    assert kernels == [(128, 1, 3, 1), (128, 128, 3, 1), (128, 128, 3, 1), (64, 128, 3, 3), (16, 64, 3, 3)]
    linear = [(m.in_features, m.out_features) for m in network.modules() if isinstance(m, torch.nn.Linear)]
    assert linear == [(64, 32), (32, 2), (160, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["model=tonami_later"],
        [
            "model=fdy_crnn",
            "tasks=[events,acc,scene]",
            "+grouping={A:[car],B:[dishes]}",
            "weighting.auxiliary_shares.acc=3",
        ],
    ],
)
def test_models_and_tasks_combine(overrides, root, tmp_path, quick_scoring):
    metrics = train(config_for(root, *overrides, *TINY_BATCH, "trainer.max_steps=1", f"run_dir={tmp_path}/run"))
    assert {"frame_f1", "scene_f1"} <= set(metrics)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tasks=[events,acc]"], "dataset=tut has no acoustic groups"),
        (["stage1=narrow", "quotas.unlabelled=1"], "has none"),
    ],
)
def test_labels_that_tut_lacks_are_named(overrides, message, root, tmp_path):
    with pytest.raises(UserError, match=message):
        train(config_for(root, *overrides, f"run_dir={tmp_path}/run"))


def test_two_spellings_of_a_scene_are_refused(root):
    table = root / ANNOTATION_FOLDER / "crossvaridation/meta_fold01_evaluation.txt"
    table.write_text(table.read_text().replace("\thome", "\tHome"))
    with pytest.raises(UserError, match="'Home' is spelt 'home' on line 2 of meta_fold01_development"):
        config_for(root).read()
