import csv
import json
from collections import Counter

import pytest

from mtl_sed.data.corpus import labels_digest
from mtl_sed.files import write_json
from mtl_sed.reporting.formats import ReportTable
from mtl_sed.reporting.published import PAPERS
from mtl_sed.scoring.counts import Counts
from mtl_sed.workflows.assemble import read_corpus
from mtl_sed.workflows.run_folder import RunFolder
from tests.factories import (
    DESED_DATA,
    TINY_BATCH,
    TUT_DATA,
    make_config,
    needs_desed_tables,
    needs_tut_tables,
    write_tut,
)


@pytest.fixture
def add_run(tmp_path):
    def add(hits, misses, *, alpha=0.01, seed=1, fold=1, labels="mixed", name=None, **settings):
        run = RunFolder(tmp_path / "sweep" / (name or f"{alpha}_{seed}_{fold}"))
        config = {"experiment": "tut_mtl", "alpha": alpha, "seed": seed, "dataset": {"name": "tut", "fold": fold}}
        run.begin_or_resume(config | settings, {"test_labels_sha256": labels, "labels_sha256": labels})
        counts = Counts(Counter(car=hits), Counter(), Counter(car=misses), misses)
        write_json(run.path / "details.json", {"counts": {"frame": vars(counts), "segment": vars(counts)}})
        write_json(run.metrics, {"frame_f1": counts.f1, "clips_scored": 5, "clips_listed": 6})
        return run

    return add


@pytest.fixture
def report(command, tmp_path):
    def run(table="scores"):
        command("report", tmp_path / "sweep")
        with (tmp_path / "sweep/report" / f"{table}.csv").open() as file:
            return list(csv.DictReader(file))

    return run


def test_folds_are_pooled_by_counts_and_seeds_averaged(add_run, report):
    add_run(90, 0, fold=1), add_run(0, 10, fold=2)
    add_run(30, 60, fold=1, seed=2), add_run(10, 0, fold=2, seed=2)
    add_run(1, 1, alpha=0.1).metrics.unlink()
    (row,) = report()
    first, second = 180 / 190, 80 / 140
    assert (row["seeds"], row["folds"], row["clips"]) == ("2", "1 2", "10 of 12")
    assert float(row["frame_f1"]) == pytest.approx((first + second) / 2)
    assert float(row["frame_f1_sd"]) == pytest.approx((first - second) / 2**0.5)
    assert float(report("events")[0]["tut_mtl alpha=0.01 ER"]) == pytest.approx(0.35)


def test_runs_that_differ_are_never_averaged(add_run, report):
    add_run(1, 1, optimizer={"lr": 0.1})
    add_run(1, 1, seed=2, optimizer={"lr": 0.2})
    add_run(1, 1, seed=3, optimizer={"lr": 0.2}, labels="other clips")
    assert [row["system"] for row in report()] == ["tut_mtl optimizer.lr=0.1"] + 2 * ["tut_mtl optimizer.lr=0.2"]
    add_run(1, 1, optimizer={"lr": 0.1}, name="copy")
    with pytest.raises(SystemExit, match="same settings and seed"):
        report()


def test_published_figures_stand_only_beside_the_real_labels_in_all_folds(add_run, report, tmp_path):
    for fold, labels in enumerate(PAPERS[1].test_labels, 1):
        add_run(1, 1, fold=fold, labels=labels)
        add_run(1, 1, fold=fold, alpha=0.1)
    add_run(1, 1, alpha=0.001, labels=PAPERS[1].test_labels[0])
    assert {row["alpha"]: row["published frame_f1"] for row in report()} == {"0.001": "", "0.01": "0.4956", "0.1": ""}
    assert "Tonami et al. (2019)" in (tmp_path / "sweep/report/scores.tex").read_text()


@needs_desed_tables
@needs_tut_tables
def test_the_hashes_are_those_of_the_real_test_tables():
    def digest(*overrides):
        return labels_digest(read_corpus(make_config(*overrides)).test.listed)

    assert PAPERS[0].test_labels == (digest("experiment=fdy", f"dataset.root={DESED_DATA}"),)
    tut = ["experiment=tut_mtl", f"dataset.root={TUT_DATA}"]
    assert PAPERS[1].test_labels == tuple(digest(*tut, f"dataset.fold={fold}") for fold in range(1, 5))


def test_users_text_stays_text():
    table = ReportTable("Scores", ["event", "F"], [["=1+1 | <b> \\input{x} 5%_", [0.5, 0.7]]])
    assert table.csv().splitlines()[1].startswith("'=1+1")
    assert r"| =1+1 \| \<b\> \\input{x} 5%\_ | 0.6000 ± 0.1414 |" in table.markdown()
    assert r"\textbackslash{}input\{x\} 5\%\_ & 0.6000 $\pm$ 0.1414 \\" in table.latex()


def test_a_real_sweep_over_folds(command, report, tmp_path, quick_scoring):
    arguments = [
        "experiment=tut_mtl,tut_scene",
        "model=small",
        f"dataset.root={write_tut(tmp_path / 'tut')}",
        *TINY_BATCH,
    ]
    command("train", "-m", *arguments, "dataset.fold=1,2", "trainer.max_steps=1", f"sweep_dir={tmp_path}/sweep")
    row, scenes_alone = report()
    assert (scenes_alone["system"], scenes_alone["frame_f1"]) == ("tut_scene", "")
    scene_f1 = [json.loads(path.read_text())["scene_f1"] for path in tmp_path.glob("sweep/*tut_mtl*/metrics.json")]
    assert (row["clips"], float(row["scene_f1"])) == ("16 of 16", pytest.approx(sum(scene_f1) / 2))
    assert not any(key.startswith("published") for key in row)
    assert (tmp_path / "sweep/report/alpha.png").exists()


def test_a_folder_with_no_runs_is_named(command, tmp_path):
    with pytest.raises(SystemExit, match="there are no runs in"):
        command("report", tmp_path)
