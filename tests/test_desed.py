import shutil

import pytest

from mtl_sed import train
from mtl_sed.core.errors import UserError
from mtl_sed.datasets.corpus import recordings_of
from mtl_sed.datasets.desed import PARTS
from tests.factories import (
    DESED_DATA,
    make_config,
    make_data,
    needs_desed_tables,
    write_desed,
    write_desed_part,
    youtube_names,
)


@pytest.fixture
def root(tmp_path):
    return write_desed(tmp_path / "desed")


def config_for(root, *overrides):
    return make_config("experiment=fdy_mtl", "model=small", f"dataset.root={root}", *overrides)


def read(root, *overrides):
    return config_for(root, *overrides).read().without_leaks()


def usable(corpus):
    return {source.name: len(source.clips) for _, source in corpus.sources()}


def test_the_baseline_skips_the_real_strong_clips(root):
    assert "strong_real" not in usable(make_config("experiment=crnn", f"dataset.root={root}").read())


def test_every_source_is_read_and_synthetic_sets_may_share_names(root):
    assert usable(read(root)) == {
        "synthetic": 10,
        "strong_real": 10,
        "weak": 9,
        "unlabelled": 10,
        "synthetic_validation": 10,
        "weak, held out": 1,
        "validation": 10,
    }
    assert read(root, "dataset.test=public_eval").test.name == "public_eval"


@pytest.mark.parametrize("source", ["strong_real", "weak", "unlabelled"])
def test_no_source_trains_on_a_validation_or_test_video(root, source):
    write_desed_part(root, "public_eval", ["Yublic_eval_5_15.wav"])
    leaks = [
        youtube_names("valida", 1)[0],
        youtube_names("valida", 2)[1].replace("0.000_10.000", "10.000_20.000"),
        "YYublic_eval_5.000_15.000.wav",
        *(clip.name for clip in read(root).tag_validation.clips),
    ]
    (root / "audio" / PARTS["validation"].folder / leaks[0]).unlink()  # a test clip stays one when its audio is lost
    write_desed_part(root, source, leaks + youtube_names("fresh", 9))
    data = make_data(config_for(root))
    held_out = {clip.name for clip in data.corpus.tag_validation.listed}
    trained = {clip.name for clip in data.training.clips}
    assert not trained & (set(leaks[:3]) | held_out)
    assert trained | held_out >= set(youtube_names("fresh", 9))


def test_missing_clips_are_counted_and_do_not_move_the_held_out_tenth(root):
    before = read(root)
    for source in (before.training[2], before.test):
        source.clips[0].audio.unlink()
        source.clips[0].audio.symlink_to("nowhere")
    after = read(root)
    assert (after.training[2].missing, len(after.training[2].clips)) == (1, 8)
    assert (after.test.missing, len(after.test.clips), len(after.test.listed)) == (1, 9, 10)
    assert after.tag_validation.clips == before.tag_validation.clips


@pytest.mark.slow
@pytest.mark.parametrize(
    ("absent", "quotas"),
    [
        (["unlabelled"], {"strong": 12, "weak": 12}),
        (["weak", "synthetic"], {"strong": 12, "unlabelled": 24}),
        (["synthetic", "strong_real"], {"weak": 12, "unlabelled": 24}),
    ],
)
def test_any_training_source_may_be_absent(root, absent, quotas):
    (root / "metadata" / PARTS[absent[0]].table).unlink()
    shutil.rmtree(root / "audio" / PARTS[absent[-1]].folder)
    data = make_data(config_for(root))
    assert data.sampler().quotas == quotas
    assert len(next(iter(data.train_dataloader())).mels) == sum(quotas.values())


def test_without_synthetic_validation_a_tenth_of_training_serves_and_never_the_test_set(root):
    shutil.rmtree(root / "audio" / PARTS["synthetic_validation"].folder)
    counts = usable(read(root))
    assert (counts["synthetic"], counts["synthetic, held out"]) == (9, 1)


def test_users_copies_with_16k_folders_links_and_dcase_synth(root, tmp_path):
    expected = usable(read(root))
    (root / "audio/train/weak").rename(root / "audio/train/weak_16k")
    (root / "audio/train/strong_label_real").rename(tmp_path / "elsewhere")
    (root / "audio/train/strong_label_real").symlink_to(tmp_path / "elsewhere")
    for kind in ("audio", "metadata"):
        (root / "dcase_synth" / kind / "train").mkdir(parents=True)
        (root / kind / "train/synthetic21_train").rename(root / "dcase_synth" / kind / "train/synthetic21_train")
    assert usable(read(root)) == expected


def test_a_batch_has_event_and_acc_labels_and_marks_padding(root):
    batch = next(iter(make_data(config_for(root)).test.batches()))
    assert batch.audible.sum(1).tolist() == [8] * 10
    assert batch.targets["events"].frames[2].nonzero().tolist() == [[frame, 2] for frame in range(2, 6)]
    assert batch.targets["acc"].frames[2].nonzero().tolist() == [[frame, 2] for frame in range(2, 6)]


def test_a_wrong_root_and_a_missing_test_set_are_named(root):
    with pytest.raises(UserError, match=r"dataset\.root=.*audio is not a DESED folder"):
        read(root / "audio")
    shutil.rmtree(root / "audio/eval")
    with pytest.raises(UserError, match=r"no test clips.*10 have no audio, such as .*audio/eval/public"):
        make_data(config_for(root, "dataset.test=public_eval"))


def test_a_scene_task_is_refused_without_scene_labels(root):
    with pytest.raises(UserError, match="dataset=desed has no scene labels"):
        train(config_for(root, "tasks=[events,scene]"))


@pytest.mark.slow
@needs_desed_tables
def test_the_real_tables_give_the_published_counts_and_no_leak(tmp_path):
    (tmp_path / "metadata").symlink_to(DESED_DATA / "metadata")
    for part in PARTS.values():
        (tmp_path / "audio" / part.folder).mkdir(parents=True)
        for line in (tmp_path / "metadata" / part.table).read_text().splitlines()[1:]:
            (tmp_path / "audio" / part.folder / line.split("\t")[0]).touch()
    corpus = read(tmp_path)
    assert [len(source.listed) for _, source in corpus.sources()] == [10_000, 3470, 1578, 14_412, 2500, 158, 1168]
    assert sum(not clip.events for clip in corpus.test.clips) == 15
    strong_real, weak = corpus.training[1:3]
    tested = {clip.name for clip in corpus.test.clips}
    assert len(tested & {clip.name for clip in strong_real.listed}) == 35
    assert len(weak.clips) // 12 == 118
    for source in corpus.training:
        assert not recordings_of(source.clips) & recordings_of(corpus.test.clips + corpus.tag_validation.clips)


def test_a_test_clip_is_recognised_behind_a_path(root):
    leak = root / "audio" / PARTS["validation"].folder / youtube_names("valida", 1)[0]
    with (root / "metadata" / PARTS["unlabelled"].table).open("a") as table:
        table.write(f"{leak}\n")
    assert read(root).training[3].withheld == 1
