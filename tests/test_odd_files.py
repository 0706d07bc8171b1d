"""One odd file never stops the others."""

import errno
import os
from pathlib import Path

import pytest

from mtl_sed.core.errors import UserError
from mtl_sed.io.files import fitting, read_json, write_json
from mtl_sed.io.search import files_under
from tests.factories import PROJECT, write_noise

RUN = PROJECT / "tests/data/run_v1"
LONG = "n" * 251 + ".wav"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.wav", "z.wav"):
        write_noise(Path("in", name), 1)
    return Path("in")


@pytest.fixture
def locked(folder, monkeypatch):
    """A subfolder that cannot be read. Permissions would not stop a test that runs as root."""
    write_noise(folder / "locked/hidden.wav", 1)
    scandir, access = os.scandir, os.access

    def refusing(path):
        if str(path).endswith("/locked"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    monkeypatch.setattr(os, "access", lambda path, *rest: not str(path).endswith("/locked") and access(path, *rest))


def names_in(table):
    return {line.split("\t")[0] for line in Path(table).read_text().splitlines()[1:]}


@pytest.mark.parametrize("options", ["--out out/all.tsv --plot", "--out out --format audacity"])
def test_odd_files_are_done_if_they_can_be_and_named_if_not(options, command, folder, locked, capsys):
    for name in (LONG, os.fsdecode(b"\xff" * 99 + b"/\xfe.wav")):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes((folder / "a.wav").read_bytes())
    (folder / "loop.wav").symlink_to("loop.wav")
    (folder / "dangling.wav").symlink_to("gone.wav")
    (folder / os.fsdecode(b"\xfd.wav")).touch()
    os.mkfifo(folder / "fifo.wav")
    with pytest.raises(SystemExit, match="skipped 6 of 10 files"):
        command("detect", RUN, f"in/too{LONG}", "in", *options.split())
    messages = capsys.readouterr().err
    for text in ("loop.wav cannot", "link to gone.wav", "fifo.wav is not", "locked cannot", r"\xfd.wav", "too long"):
        assert text in messages
    if "--plot" in options:
        assert names_in("out/all.tsv") == {"a.wav", "z.wav", LONG, r"\xff" * 99 + r"/\xfe.wav"}
    assert len(list(Path("out").rglob("*.wav.png" if "--plot" in options else "*.wav.txt"))) == 4


@pytest.mark.parametrize(
    "obstruct",
    [Path.mkdir, os.mkfifo, lambda path: path.symlink_to(path.name), lambda path: path.symlink_to("../in/m.wav")],
    ids=["folder", "fifo", "loop", "link to audio"],
)
def test_a_label_track_that_cannot_be_written_stops_no_other(obstruct, command, folder, capsys):
    audio = write_noise(folder / "m.wav", 1).read_bytes()
    Path("out").mkdir()
    obstruct(Path("out/m.wav.txt"))
    with pytest.raises(SystemExit, match=r"skipped 1 of 3 files: m\.wav"):
        command("detect", RUN, "in", "--format", "audacity", "--out", "out", "--overwrite")
    assert "out/m.wav.txt" in capsys.readouterr().err
    assert Path("out/z.wav.txt").is_file() and (folder / "m.wav").read_bytes() == audio


def test_plots_that_cannot_be_written_leave_the_table_whole(command, folder):
    Path("all_plots").touch()
    with pytest.raises(SystemExit, match="skipped 2 of 2"):
        command("detect", RUN, "in", "--out", "all.tsv", "--plot")
    assert names_in("all.tsv") == {"a.wav", "z.wav"}


def test_a_dataset_does_not_lose_an_unreadable_folder_silently(folder, locked):
    with pytest.raises(UserError, match=r"in/locked \(Permission denied\)"):
        files_under(folder, {"wav"})


def test_the_longest_names_can_be_written_and_longer_ones_stay_apart(tmp_path):
    paths = [tmp_path / fitting(f"{'é' * 200}{number}{'é' * 200}.json") for number in range(2)]
    paths.append(tmp_path / ("n" * 250 + ".json"))
    for number, path in enumerate(paths):
        write_json(path, number)
    assert [read_json(path) for path in paths] == [0, 1, 2]
    assert sorted(tmp_path.glob("*.json")) == sorted(paths)


@pytest.mark.parametrize("content", [b"", b'{"a": [1,', b'{"a": "\xff"}', bytes(64)])
def test_damaged_json_is_named(content, tmp_path):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(UserError, match=r"a\.json is damaged"):
        read_json(tmp_path / "a.json")
