import json

import pytest

from mtl_sed.datasets.desed import PARTS
from mtl_sed.io.tables import write_table
from tests.factories import (
    DESED_DATA,
    TUT_DATA,
    needs_desed_tables,
    needs_tut_tables,
    write_desed,
    write_noise,
    write_tones,
    write_tut,
)


@pytest.fixture
def check(command, tmp_path):
    return lambda *arguments: json.loads(command("check", *arguments, f"plot={tmp_path}/plot.png", "--json"))


@pytest.mark.slow
@needs_desed_tables
def test_deseds_tables_alone(check, tmp_path):
    report = check("dataset=desed", f"dataset.root={DESED_DATA}")
    assert report["test_clips_in_training"] == 35
    assert [source["clips"] for source in report["sources"]] == [10_000, 3470, 1578, 14_412, 2500, 158, 1168]
    long = {row["class"] for row in report["classes"] if row["mean_seconds"] > 3}
    assert long == {"Blender", "Electric_shaver_toothbrush", "Frying", "Running_water", "Vacuum_cleaner"}
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@needs_tut_tables
def test_tuts_tables_alone(check):
    report = check("dataset=tut", f"dataset.root={TUT_DATA}")
    assert (report["files"], report["recordings"], len(report["classes"]), len(report["scenes"])) == (112, 44, 25, 4)
    assert report["test_clips_in_training"] == report["validation_clips_in_training"] == 0


def test_missing_and_unreadable_audio_are_listed(check, command, tmp_path):
    folder = write_desed(tmp_path / "desed") / "audio" / PARTS["synthetic"].folder
    (folder / "1.wav").unlink()
    (folder / "2.wav").write_text("not audio")
    report = check(f"dataset.root={tmp_path}/desed")
    assert report["missing_audio"] == [str(folder / "1.wav")]
    assert [report["sources"][0][key] for key in ("files", "missing", "unreadable", "usable")] == [10, 1, 1, 8]
    assert report["classes"][0] == pytest.approx(
        {
            "class": "Alarm_bell_ringing",
            "events": 2,
            "hours": 1.2 / 3600,
            "mean_seconds": 0.6,
            "median_seconds": 0.6,
            "tagged_clips": 1,
            "test_events": 1,
        }
    )
    assert "2.wav cannot be read as audio" in command("check", f"dataset.root={tmp_path}/desed", "plot=null")


def test_long_files_are_measured_and_counted_in_clips(check, tmp_path):
    test = check("dataset=tut", f"dataset.root={write_tut(tmp_path / 'tut')}")["sources"][-1]
    assert (test["files"], test["clips"], test["hours"]) == (4, 8, pytest.approx(48 / 3600))


def test_a_custom_dataset_is_described_with_its_split(check, command, tmp_path):
    for index, name in enumerate("abc"):
        write_noise(tmp_path / f"{name}.wav", 25, rate=1000, seed=index)
    events = "".join(f"{name},8,21,hum\n" for name in "abc")
    (tmp_path / "events.csv").write_text(f"file,start,end,label\n{events}a,9,10,bang\na,10,11,bang\n")
    (tmp_path / "split.csv").write_text("file,split\nb,val\nc,test\n")
    arguments = ["dataset=custom", f"dataset.root={tmp_path}"]
    arguments += [f"dataset.{key}={tmp_path}/{key}.csv" for key in ("events", "split")]
    report = check(*arguments)
    assert [(row["files"], row["clips"], round(row["hours"] * 3600)) for row in report["sources"]] == [(1, 3, 25)] * 3
    assert [(row["events"], row["mean_seconds"], row["test_events"]) for row in report["classes"]] == [
        (2, 1, 0),
        (1, 13, 1),
    ]
    assert report["split"]["test"] == {"recordings": ["c"], "classes": {"bang": 0, "hum": 3}, "scenes": {}}
    assert "Recordings for test (1): c\n  They have no bang" in command("check", *arguments, "plot=null")


def test_a_place_that_cannot_be_written_costs_only_the_plot(command, tmp_path):
    write_table(tmp_path / "events.tsv", ("file", "start", "end", "label"), write_tones(tmp_path / "audio", 4, 1))
    dataset = ["dataset=custom", f"dataset.root={tmp_path}/audio", f"dataset.events={tmp_path}/events.tsv"]
    assert "4 files from 4 recordings" in command("check", *dataset, "plot=/proc/plot.png", "cache_dir=/proc/cache")
    assert "There is no plot" in command.messages


def test_all_the_problems_are_listed_at_once(command, capsys, tmp_path):
    write_noise(tmp_path / "a.wav", 1, rate=1000)
    (tmp_path / "broken.wav").write_text("not audio")
    rows = ["a,x,1,cat", "a,0,1,cat,extra", "a,0,1,Dog", "a,0,1,dog", "a,0,1,", "a,0,9,cat", "broken,0,1,cat"]
    rows += [f"lost{number},0,1,cat" for number in range(12)]
    (tmp_path / "events.csv").write_text("\n".join(["file,start,end,label", *rows]))
    (tmp_path / "split.csv").write_text("file,split\na,dev\n")
    tables = [f"dataset.{key}={tmp_path}/{key}.csv" for key in ("events", "split", "tags")]
    with pytest.raises(SystemExit, match="19 problems") as stop:
        command("check", "dataset=custom", f"dataset.root={tmp_path}", *tables, "--json")
    problems = [each["problem"] for each in json.loads(capsys.readouterr().out)["problems"]]
    assert len(problems) == 19 and all(problem in str(stop.value) for problem in problems)
    for words in ("'x'", "more cells", "spelt", "until 9 s", "broken.wav", "lost11", "'dev'", "not exist"):
        assert sum(words in problem for problem in problems) == 1, words
