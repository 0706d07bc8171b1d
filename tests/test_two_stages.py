import csv
import json
import subprocess
import sys

import pytest
import torch

from mtl_sed import Detector
from mtl_sed.batch import Outputs
from mtl_sed.data.desed import PARTS
from mtl_sed.data.pseudo_labels import with_pseudo_labels
from mtl_sed.errors import UserError
from mtl_sed.workflows import tagging
from mtl_sed.workflows.assemble import build_data, build_network, build_system, clips_for, read_corpus
from mtl_sed.workflows.results import predict
from mtl_sed.workflows.train import train
from tests.factories import PROJECT, TINY_BATCH, make_config, make_data, write_desed, write_noise, youtube_names

UNLABELLED = youtube_names("unlabe", 10)


@pytest.fixture
def root(tmp_path):
    return write_desed(tmp_path / "desed")


@pytest.fixture
def settings(root, tmp_path):
    return [
        *["experiment=tss_mtl", "model=small", "stage1=narrow", "trainer.max_steps=1", *TINY_BATCH],
        *[f"stage1.quotas.{kind}=2" for kind in ("strong", "weak", "unlabelled")],
        *[f"dataset.root={root}", f"stage1_dir={tmp_path}/stage1"],
    ]


def test_the_papers_stage_1_is_the_default_and_the_same_as_the_tagger():
    stage1 = make_config("experiment=tss_mtl", "dataset.root=.").stage1
    tagger = make_config("experiment=tagger", "dataset.root=.")
    assert dict(stage1) == {key: getattr(tagger, key) for key in dict(stage1)}
    assert (stage1.pretrained, stage1.trainer.max_epochs, stage1.model.frame_head.gru_units) == ("cnn14_16k", 100, 1024)
    assert make_config("experiment=tss_rmtl", "dataset.root=.").grouping["D"] == ("Running_water", "Cat")


def test_a_tagger_learns_from_strong_clips_as_tags_and_is_validated_on_weak_ones(root):
    data = make_data(make_config("experiment=tagger", "model=cnn14_narrow", f"dataset.root={root}"))
    targets = next(iter(data.train_dataloader())).targets["tags"]
    assert targets.clip.sum(1).tolist() == [1] * 24 + [0] * 24
    assert not targets.frames_known.any()
    assert data.validation.clips == list(data.corpus.tag_validation.clips)


def test_interpolation_sends_the_mixture_through_the_student(root):
    tagger = ["experiment=tagger", "model=cnn14_narrow", "pretrained=null"]
    config = make_config(*tagger, f"dataset.root={root}", *TINY_BATCH, "quotas.unlabelled=2")
    data = make_data(config)
    system = build_system(config, build_network(config, data.corpus), data).eval()
    batch = config.augment(data.training[next(iter(data.sampler))[-3:]], 8)
    taught = {"tags": Outputs(None, torch.eye(3, 10))}
    term = system._interpolation(batch, taught, 0.75, 2)
    assert term.wanted["tags"].clip[:, :3].tolist() == [[0, 0.75, 0.25], [0, 0.25, 0.75]]
    expected = system.student(0.75 * batch.mels[[1, 2]] + 0.25 * batch.mels[[2, 1]], batch.audible[1:])
    torch.testing.assert_close(term.student, expected)
    term.disagreement("tags").backward()
    assert system.student.shared[0].conv1.weight.grad.any()


def test_stage_1_runs_again_only_when_its_data_or_settings_change(settings, root, tmp_path, monkeypatch, quick_scoring):
    runs, run_stage = [], tagging.run_stage
    monkeypatch.setattr(tagging, "run_stage", lambda *arguments: runs.append(1) or run_stage(*arguments))

    def stage1_runs_after(name, *overrides):
        train(make_config(*settings, f"run_dir={tmp_path}/{name}", *overrides))
        return len(runs)

    assert stage1_runs_after("first") == 1
    (folder,) = (tmp_path / "stage1").iterdir()
    assert stage1_runs_after("sweep", "alpha=0.5", "seed=2", "grouping=desed_dissimilar", "optimizer.lr=0.1") == 1
    assert stage1_runs_after("setting", "stage1.optimizer.lr=0.1") == 2
    config = make_config(*settings)
    tagger = Detector.load(folder)
    predictions = predict(tagger, clips_for(tagger.network, [read_corpus(config).training[3]], config.cache_dir))
    write_noise(root / "audio" / PARTS["unlabelled"].folder / UNLABELLED[0], seconds=2)
    assert stage1_runs_after("data") == 3

    assert json.loads((folder / "validation/metrics.json").read_text())["network"] == "teacher"
    with (tmp_path / "sweep/pseudo_labels.tsv").open() as file:
        rows = {row["filename"]: row for row in csv.DictReader(file, delimiter="\t")}
    assert rows
    for clip, scores in zip(predictions.clips, predictions.clip_scores["tags"], strict=True):
        expected = {label: score for label, score in zip(tagger.classes, scores, strict=True) if score > 0.5}
        labels, confidences = (
            rows[clip][key].split(",") if clip in rows else [] for key in ("event_labels", "confidences")
        )
        assert dict(zip(labels, map(float, confidences), strict=True)) == pytest.approx(expected, abs=1e-4)


def test_jobs_that_start_together_share_one_stage_1(settings, tmp_path):
    commands = [[sys.executable, "train.py", *settings, f"alpha={a}", f"run_dir={tmp_path}/{a}"] for a in (0.5, 0.9)]
    jobs = [subprocess.Popen(command, cwd=PROJECT, stderr=subprocess.PIPE, text=True) for command in commands]
    messages = "".join(job.communicate()[1] for job in jobs)
    assert [job.returncode for job in jobs] == [0, 0], messages
    assert (messages.count("Stage 1, in"), messages.count("Stage 1 has run before")) == (1, 1)


def test_a_users_file_stands_in_for_stage_1(settings, tmp_path, quick_scoring):
    file = tmp_path / "mine.csv"
    file.write_text(f'Filename,Event_labels\n{UNLABELLED[0]},"dog,Frying"\n{UNLABELLED[1]},\n')
    config = make_config(*settings, f"pseudo_labels.file={file}", f"run_dir={tmp_path}/run")
    train(config)
    assert not (tmp_path / "stage1").exists()
    assert (tmp_path / "run/pseudo_labels.tsv").read_text() == file.read_text()

    batch = next(
        iter(build_data(config, with_pseudo_labels(read_corpus(config), file, "unlabelled")).train_dataloader())
    )
    assert batch.targets["events"].clip[-1].nonzero()[:, 0].tolist() == [4, 6]
    assert batch.targets["acc"].clip[-1].tolist() == [1, 0, 1, 0]
    assert batch.targets["acc"].clip_known.tolist() == [False, False, True, True]
    pooled = build_data(config, with_pseudo_labels(read_corpus(config), file, "weak")).sampler
    assert (set(pooled.quotas), len(pooled.pools["weak"])) == ({"strong", "weak"}, 10)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{youtube_names('valida', 1)[0]}\tDog", "not in the dataset's unlabelled set"),
        (UNLABELLED[0], "gives no clip a label"),
    ],
)
def test_pseudo_labels_for_test_clips_or_for_nothing_are_refused(row, message, settings, tmp_path):
    (tmp_path / "mine.tsv").write_text(f"filename\tevent_labels\n{row}\n")
    with pytest.raises(UserError, match=message):
        train(make_config(*settings, f"pseudo_labels.file={tmp_path}/mine.tsv", f"run_dir={tmp_path}/run"))
