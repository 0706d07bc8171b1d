import csv
import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from mtl_sed.commands.hydra.experiments import changes_from_experiment
from mtl_sed.core.labels import Clip, Event
from mtl_sed.datasets.corpus import labels_digest
from mtl_sed.io.files import write_json
from mtl_sed.reporting.formats import ReportTable
from mtl_sed.reporting.published import PAPERS
from mtl_sed.runs.folder import RunFolder
from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Evaluation, Reference
from tests.factories import (
    DESED_DATA,
    PROJECT,
    TINY_BATCH,
    TUT_DATA,
    make_config,
    needs_desed_tables,
    needs_tut_tables,
    write_tut,
)
from tests.processes import finish, start


def save_scores(run, names, found):
    """Each clip has a car throughout, and the first share of them is found."""
    clips = [Clip(name, Path(name), name, events=(Event("car", 0, 1),)) for name in names]
    outputs = [
        ClipOutput(np.array([[index < found * len(names)]]), {"events": np.ones(1)}) for index in range(len(names))
    ]
    durations = dict.fromkeys(names, 1.0)
    predictions = Predictions.of(outputs, durations, {"events": ("car",)}, 1)
    run.test.save(Evaluation(predictions, Reference.of_clips(clips, durations)))
    post_processing = {"median_frames": {"car": 1}, "silence_absent": False, "threshold": 0.5}
    post_processing["boxes"] = {"car": {"half_window": 1, "join_ratio": 2}}
    write_json(run.model / "detector.json", {"post_processing": post_processing})


@pytest.fixture
def add_run(tmp_path):
    def add(hits, misses, *, alpha=0.01, seed=1, fold=1, labels="mixed", clips="a", chosen=0, name=None, **settings):
        digests = {key: settings.pop(key) for key in ("sha256", "test_audio_sha256") if key in settings}
        run = RunFolder(tmp_path / "sweep" / (name or f"{alpha}_{seed}_{fold}"))
        config = {"experiment": "tut_mtl", "alpha": alpha, "seed": seed, "dataset": {"name": "tut", "fold": fold}}
        config |= {"tasks": ["events", "scene"], "weighting": {"name": "additive"}, "selection": {"metric": "frame_f1"}}
        run.write_config(config | settings)
        run.write_record({"test_labels_sha256": labels, "labels_sha256": labels} | digests)
        counts = Counts(Counter(car=hits), Counter(), Counter(car=misses), misses)
        write_json(run.path / "details.json", {"counts": {"frame": vars(counts), "segment": vars(counts)}})
        write_json(run.validation.folder / "metrics.json", {"frame_f1": chosen})
        write_json(run.metrics, {"frame_f1": counts.f1, "clips_scored": 5, "clips_listed": 6})
        save_scores(run, [f"{clips}{fold}_{number}" for number in range(20)], counts.hits["car"] / (hits + misses))
        return run

    return add


@pytest.fixture
def report(command, tmp_path):
    def run(table="scores", *options):
        command("report", tmp_path / "sweep", *options)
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
    assert [row["system"] for row in report()] == [
        f"tut_mtl optimizer.lr={rest}" for rest in ("0.1", "0.2 data=mixed", "0.2 data=other ")
    ]
    add_run(1, 1, optimizer={"lr": 0.1}, name="copy")
    with pytest.raises(SystemExit, match="same settings and seed"):
        report()


def test_a_report_replaces_an_earlier_one_whole_and_no_other_files(add_run, report, command, tmp_path):
    add_run(1, 1), (baseline := add_run(1, 1, alpha=0))
    assert report("gains")
    baseline.metrics.unlink()
    assert len(report()) == 1 and not list(tmp_path.glob("sweep/report/gains.*"))
    (tmp_path / "events.csv").write_text("my labels")
    with pytest.raises(SystemExit, match=r"holds events\.csv, and no report"):
        command("report", tmp_path / "sweep", "--out", tmp_path)
    assert (tmp_path / "events.csv").read_text() == "my labels"


def test_seeds_that_were_scored_on_different_clips_are_refused(add_run, report):
    add_run(1, 1), add_run(1, 1, seed=2, clips="b")
    with pytest.raises(SystemExit, match="scored on different clips"):
        report()


def test_the_best_alpha_is_the_best_on_validation_over_common_seeds(add_run, report):
    add_run(9, 1, alpha=0.1, chosen=0.4), add_run(9, 1, alpha=0.1, seed=2, chosen=0.9)
    add_run(1, 9, alpha=0.01, chosen=0.5)
    assert {row["alpha"]: row["best alpha"] for row in report()} == {"0.01": "best", "0.1": ""}


def test_each_setting_is_compared_with_its_closest_baseline_on_the_same_clips(add_run, report, tmp_path):
    for seed in (1, 2, 3):
        add_run(5, 5, alpha=0, seed=seed, optimizer={"lr": 1})
        add_run(0, 10, alpha=0, seed=seed, optimizer={"lr": 2}, name=f"other{seed}")
        for alpha, hits in ((0.1, 10), (0.2, 1), (0.3, 3 + seed)):
            add_run(hits, 10 - hits, alpha=alpha, seed=seed, optimizer={"lr": 1})
    add_run(10, 0, alpha=0.4, optimizer={"lr": 1}), add_run(10, 0, alpha=0.5, clips="b", optimizer={"lr": 1})
    add_run(10, 0, alpha=0.6, optimizer={"lr": 3}, name="confounded")
    gains = {(row["setting"][-3:], row["metric"]): row for row in report("gains")}
    assert {alpha for (alpha, _), row in gains.items() if row["also differs in"] == "optimizer.lr"} == {"0.6"}
    assert {row["baseline"] for row in gains.values()} == {"tut_mtl optimizer.lr=1 alpha=0"}
    for metric in ("frame_f1", "frame_er"):
        verdicts = {alpha: row["verdict"] for (alpha, name), row in gains.items() if name == metric}
        assert verdicts == {"0.1": "better", "0.2": "worse", "0.3": "unclear", "0.4": "", "0.6": ""}
    low, value, high = (float(gains["0.1", "frame_f1"][key]) for key in ("low", "difference", "high"))
    assert 0 < low < value < high and value == pytest.approx(1 / 3, abs=1e-4)
    assert (
        "alpha=0.5 has no events baseline that was scored on the same clips"
        in (tmp_path / "sweep/report/report.md").read_text()
    )


@pytest.mark.slow
def test_groups_meet_random_ones_and_learned_weights_the_best_alpha_on_validation(add_run, report):
    def add(name, hits, method="auto", **settings):
        for seed in (1, 2):
            add_run(
                hits,
                10 - hits,
                seed=seed,
                name=f"{name}{seed}",
                tasks=["events", "acc"],
                grouping={"method": method},
                **settings,
            )

    add("low", 10, alpha=0.1, chosen=0.2), add("high", 5, alpha=0.2, chosen=0.3)
    add("dealt", 1, "random", alpha=0.1, chosen=0.9)
    add("learned", 10, alpha=None, weighting={"name": "learned", "lr": 0.03})
    found = {
        (row["setting"], row["baseline"]): row["verdict"] for row in report("controls") if row["metric"] == "frame_f1"
    }
    fixed = "tut_mtl weighting.name=additive grouping="
    assert found == {
        (f"{fixed}auto alpha=0.1", f"{fixed}random alpha=0.1"): "better",
        ("tut_mtl weighting.name=learned grouping=auto", f"{fixed}auto alpha=0.2"): "better",
    }


@pytest.mark.parametrize(("method", "named"), [("best", "boxes"), ("csebbs", "csebbs")])
def test_boxes_meet_median_filters_on_the_same_scores(method, named, add_run, report, monkeypatch):
    monkeypatch.setattr("mtl_sed.scoring.boxes.BoxFilter.__call__", lambda _, values, bounds: np.ones_like(values))
    for seed in (1, 2):
        add_run(5, 5, alpha=0, seed=seed, post_processing={"method": method})
    (line,) = (row for row in report("controls") if row["metric"] == "frame_f1")
    assert (line["setting"], line["baseline"]) == (f"tut_mtl alpha=0 with {named}", "tut_mtl alpha=0 with median")
    assert float(line["difference"]) == pytest.approx(1 / 3, abs=1e-4)


def test_published_figures_stand_only_beside_the_real_labels_in_all_folds(add_run, report, tmp_path):
    for fold, labels in enumerate(PAPERS[1].test_labels, 1):
        add_run(1, 1, fold=fold, labels=labels)
        add_run(1, 1, fold=fold, alpha=0.1)
    add_run(1, 1, alpha=0.001, labels=PAPERS[1].test_labels[0])
    assert {row["alpha"]: row["published frame_f1"] for row in report()} == {"0.001": "", "0.01": "0.4956", "0.1": ""}
    assert "Tonami et al. (2019)" in (tmp_path / "sweep/report/scores.tex").read_text()


@pytest.mark.slow
@needs_desed_tables
@needs_tut_tables
def test_the_hashes_are_those_of_the_real_test_tables():
    def digest(*overrides):
        return labels_digest(make_config(*overrides).read().test.listed)

    assert PAPERS[0].test_labels == (digest("experiment=fdy", f"dataset.root={DESED_DATA}"),)
    tut = ["experiment=tut_mtl", f"dataset.root={TUT_DATA}"]
    assert PAPERS[1].test_labels == tuple(digest(*tut, f"dataset.fold={fold}") for fold in range(1, 5))


def test_users_text_stays_text():
    table = ReportTable("Scores", ["event", "F"], [["=1+1 | <b> \\input{x} 5%_", [0.5, 0.7]]])
    assert table.csv().splitlines()[1].startswith("'=1+1")
    assert r"| =1+1 \| \<b\> \\input{x} 5%\_ | 0.6000 ± 0.1414 |" in table.markdown()
    assert r"\textbackslash{}input\{x\} 5\%\_ & 0.6000 $\pm$ 0.1414 \\" in table.latex()


@pytest.mark.slow
def test_a_real_sweep_over_folds(report, tmp_path):
    arguments = [
        "experiment=tut_mtl,tut_scene",
        "model=small",
        f"dataset.root={write_tut(tmp_path / 'tut')}",
        *TINY_BATCH,
    ]
    finish(
        start("train.py", "-m", *arguments, "dataset.fold=1,2", "trainer.max_steps=1", f"sweep_dir={tmp_path}/sweep")
    )
    row, scenes_alone = report()
    assert (scenes_alone["system"], scenes_alone["frame_f1"]) == ("tut_scene", "")
    scene_f1 = [json.loads(path.read_text())["scene_f1"] for path in tmp_path.glob("sweep/*tut_mtl*/metrics.json")]
    assert (row["clips"], float(row["scene_f1"])) == ("16 of 16", pytest.approx(sum(scene_f1) / 2))
    (gain,) = report("gains")
    assert (gain["baseline"], gain["metric"]) == ("tut_scene alpha=0", "scene_f1")
    assert float(gain["difference"]) == pytest.approx(
        float(row["scene_f1"]) - float(scenes_alone["scene_f1"]), abs=1e-4
    )
    assert not any(key.startswith("published") for key in row)
    assert (tmp_path / "sweep/report/alpha.png").exists()


def test_a_folder_with_no_runs_is_named(command, tmp_path):
    with pytest.raises(SystemExit, match="there are no runs in"):
        command("report", tmp_path)


def test_an_interval_stays_within_what_its_metric_allows(add_run, report):
    for seed, hits in ((1, 10), (2, 0)):
        add_run(hits, 10 - hits, seed=seed), add_run(10 - hits, hits, alpha=0, seed=seed)
    (line,) = (row for row in report("gains") if row["metric"] == "frame_f1")
    assert (float(line["low"]), float(line["high"])) == (-1, 1)


def test_seeds_on_other_audio_with_the_same_labels_are_not_averaged(add_run, report):
    add_run(1, 1, sha256="first"), add_run(1, 1, seed=2, sha256="second")
    assert [row["system"] for row in report()] == ["tut_mtl data=first", "tut_mtl data=second"]
    add_run(1, 1, seed=3, test_audio_sha256="third"), add_run(1, 1, seed=4, test_audio_sha256="fourth")
    with pytest.raises(SystemExit, match="scored on different clips"):
        report()


@pytest.mark.slow
def test_one_baseline_serves_every_grouping(add_run, report):
    for method, hits in (("auto", 9), ("random", 1)):
        settings = {"tasks": ["events", "acc"], "grouping": {"method": method}}
        add_run(hits, 10 - hits, name=method, chosen=hits, **settings)
        add_run(5, 5, alpha=0, name=f"{method} alone", chosen=5, **settings)
    best = {row["system"]: row["best alpha"] for row in report()}
    assert best == {"tut_mtl": "best", "tut_mtl grouping=auto": "best", "tut_mtl grouping=random": ""}
    assert {(row["baseline"], row["also differs in"]) for row in report("gains")} == {("tut_mtl alpha=0", "")}


@pytest.mark.parametrize("experiment", sorted(path.stem for path in (PROJECT / "conf/experiment").glob("*.yaml")))
def test_an_experiment_as_it_is_has_no_changes(experiment):
    root = [] if experiment == "demo" else ["dataset.root=."]
    assert changes_from_experiment(make_config(f"experiment={experiment}", *root).model_dump(mode="json")) == []


@pytest.mark.slow
def test_the_report_says_what_differs_from_the_named_experiment_and_on_which_data(add_run, report, tmp_path):
    overrides = ["model=small", "stage1=narrow", "teacher=null", "trainer.max_steps=100"]
    settings = make_config("experiment=tss_mtl", "dataset.root=/mixed", *overrides).model_dump(mode="json")
    del settings["alpha"], settings["seed"]
    run = add_run(1, 1, **settings)
    write_json(run.validation.folder / "metrics.json", {"psds1_exact": 0, "psds2_exact": 0})
    (row,) = report()
    assert set(row["changes"].split()) == {*overrides, "stage1.trainer.max_steps=100"}
    assert row["data"] == "dataset=desed in /mixed, which is not the paper's whole test set"
    for file in ("report.md", "scores.tex", "events.tex"):
        text = (tmp_path / "sweep/report" / file).read_text()
        assert "mtl: model=small, stage1=narrow" in text and row["data"] in text


def test_runs_meet_a_named_baseline_even_one_with_the_same_settings(add_run, report, command, tmp_path):
    for seed in (1, 2, 3):
        add_run(5, 5, seed=seed, name=f"before/{seed}"), add_run(10, 0, seed=seed, name=f"after/{seed}")
        add_run(3 + seed, 7 - seed, seed=3 + seed, name=f"others/{seed}", optimizer={"lr": 1})
    add_run(1, 1, name="elsewhere", clips="b", optimizer={"lr": 2})
    lines = report("baseline", "--baseline", tmp_path / "sweep/before")
    assert {"event_f1", "event_f1_macro", "collar_f1_macro", "segment_er"} < {row["metric"] for row in lines}
    paired, unpaired = sorted((row for row in lines if row["metric"] == "event_f1"), key=lambda row: row["verdict"])
    assert paired["baseline"] == "tut_mtl (baseline) alpha=0.01"
    assert (paired["verdict"], paired["seeds to settle"]) == ("better", "")
    assert float(paired["difference"]) == pytest.approx(1 / 3, abs=1e-4)
    assert (unpaired["verdict"], unpaired["seeds to settle"]) == ("unclear", "over 100")
    assert float(unpaired["difference"]) == pytest.approx((8 / 14 + 10 / 15 + 12 / 16) / 3 - 2 / 3, abs=1e-4)
    refusal = "optimizer.lr=2 alpha=0.01 has no events baseline that was scored on the same clips"
    assert refusal in (tmp_path / "sweep/report/report.md").read_text()
    with pytest.raises(SystemExit, match="--baseline needs a finished run outside"):
        command("report", tmp_path / "sweep/after", "--baseline", tmp_path / "sweep/after")


def test_a_difference_on_several_data_sets_is_pooled(add_run, report):
    for clips, hits in (("birds", 10), ("cattle", 8)):
        data = {"clips": clips, "labels": clips, "dataset": {"name": "custom", "root": f"/sets/{clips}/audio"}}
        for seed in (1, 2):
            add_run(hits, 10 - hits, seed=seed, name=f"{clips}{seed}", **data)
            add_run(5, 5, alpha=0, seed=seed, name=f"{clips} alone{seed}", **data)
    assert {row["system"] for row in report()} == {"tut_mtl on birds", "tut_mtl on cattle"}
    (line,) = (row for row in report("pooled") if row["metric"] == "frame_f1")
    assert [line[key] for key in ("setting", "baseline", "data sets", "recordings", "verdict")] == [
        *("tut_mtl alpha=0.01", "tut_mtl alpha=0", "birds, cattle", "40", "better")
    ]
    assert float(line["difference"]) == pytest.approx((1 + 16 / 18) / 2 - 2 / 3, abs=1e-4)


@pytest.fixture
def paper(add_run, report, tmp_path):
    """A report's folder, on a system whose name has LaTeX's special characters."""
    for seed in (1, 2):
        for alpha, hits in ((0, 5), (0.1, 8 + seed), (0.2, 2)):
            add_run(hits, 10 - hits, alpha=alpha, seed=seed, experiment=r"50%_\input{x} & $y$ #{collar}")
    report()
    return tmp_path / "sweep/report"


def test_a_papers_table_has_the_usual_metric_in_percent_with_the_best_in_bold(paper):
    scores, classes = ((paper / f"paper_{name}.tex").read_text() for name in ("scores", "classes"))
    assert r"System & F1 (\%) \\" in scores and "over 2 seeds" in scores and "dataset=tut" in scores
    for text in (scores, classes):
        assert text.count(r"\textbf") == 1 and r"\textbf{97.4}\,{\scriptsize$\pm$\,3.7}" in text
    assert r"car & 66.7" in classes and "F1 on frames of 20 ms for each class" in classes


def test_a_papers_table_of_gains_has_the_reports_intervals_and_names_the_tasks(paper):
    text = (paper / "paper_gains.tex").read_text()
    with (paper / "gains.csv").open() as file:
        lines = [line for line in csv.DictReader(file) if line["metric"] == "frame_f1"]
    assert len(lines) == text.count(" against ") == 2 and "events alone in" in text
    for line in lines:
        value, low, high = (f"${100 * float(line[key]):+.1f}$" for key in ("difference", "low", "high"))
        assert f"{value} & {low} to {high} & {line['verdict']}" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_table_and_the_plot_compile(paper):
    parts = "".join(rf"\input{{{table.name}}}" for table in paper.glob("*.tex")) + r"\includegraphics{alpha.pdf}"
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (paper / "main.tex").write_text(rf"{preamble}\begin{{document}}{parts}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "main.tex"], cwd=paper, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
