import csv
import hashlib
import io
import json
import shlex
import subprocess
import sys
import tarfile
import zipfile

import pytest

from mtl_sed.datasets.archives import DESED_FOLDERS, DOWNLOADS, Archive
from mtl_sed.datasets.desed import PARTS
from tests.factories import DESED_DATA, needs_desed_tables, write_desed

# The one function of the `desed` package that the advice calls. It copies each clip from a folder that plays YouTube.
FAKE_DESED = """
import csv, pathlib, shutil, types

def from_csv(tsv_path, result_dir):
    pathlib.Path(result_dir).mkdir(parents=True, exist_ok=True)
    for row in csv.DictReader(open(tsv_path), delimiter="\\t"):
        shutil.copy(next(pathlib.Path({youtube!r}).rglob(row["filename"])), result_dir)

download = types.SimpleNamespace(download_audioset_files_from_csv=from_csv)
"""


@pytest.fixture
def publish(server, monkeypatch):
    """Make `mtl-sed download desed` fetch these archives from the test's server."""
    archives = []
    monkeypatch.setitem(DOWNLOADS, "desed", DOWNLOADS["desed"]._replace(archives=archives))

    def add(filename, members, md5=None):
        path = server.folder / filename
        if filename.endswith(".zip"):
            with zipfile.ZipFile(path, "w") as archive:
                for name, content in members.items():
                    archive.writestr(name, content)
        else:
            with tarfile.open(path, "w:gz") as archive:
                for name, content in members.items():
                    info = tarfile.TarInfo(name)
                    if content is None:
                        info.type, info.linkname = tarfile.SYMTYPE, str(server.folder)
                    info.size = len(content or "")
                    archive.addfile(info, io.BytesIO((content or "").encode()))
        md5 = md5 or hashlib.md5(path.read_bytes()).hexdigest()
        archives.append(Archive(f"{server.url}/{filename}", md5, anchors=DESED_FOLDERS))

    return add


def test_archives_land_in_the_layout_once_and_replace_nothing(publish, server, command, tmp_path):
    publish("synth.zip", {"dcase_synth/audio/train/0.wav": "zero", "dcase_synth/metadata/a.tsv": "theirs"})
    publish("eval.tar.gz", {"dataset/audio/eval/public/x.wav": "x", "dataset/audio/link": None})
    folder = tmp_path / "desed"
    (folder / "metadata").mkdir(parents=True)
    (folder / "metadata/a.tsv").write_text("mine")
    output = command("download", "desed", folder)
    assert "CC BY 4.0" in output and "YouTube" in output
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.glob("[am][ue]*/**/*.*")}
    assert files == {"audio/train/0.wav": "zero", "audio/eval/public/x.wav": "x", "metadata/a.tsv": "mine"}
    assert not (folder / "audio/link").is_symlink()

    (folder / "archives/synth.zip").unlink()
    (folder / "archives/eval.tar.gz.unpacked").unlink()  # as after a kill while unpacking
    (folder / "audio/eval/public/x.wav").unlink()
    command("download", "desed", folder)
    assert (folder / "audio/eval/public/x.wav").exists()
    assert server.requests == ["/synth.zip", "/eval.tar.gz"]


def test_following_the_advice_gets_every_clip_that_no_archive_holds(publish, command, tmp_path, monkeypatch):
    folder, youtube = tmp_path / "my desed", tmp_path / "youtube"
    write_desed(folder)
    whole = sorted(folder.glob("audio/**/*.wav"))
    youtube.mkdir()
    for name, part in PARTS.items():
        if part.recorded and name != "public_eval":
            (folder / "audio" / part.folder).rename(youtube / name)
    monkeypatch.chdir(tmp_path)
    advice = command("download", "desed", folder.name).splitlines()

    (tmp_path / "desed.py").write_text(FAKE_DESED.format(youtube=str(youtube)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    steps = [line for line in advice if line.startswith(("mkdir", "env/bin/python"))]
    subprocess.run(["sh", "-ec", "\n".join(steps).replace("env/bin/python", shlex.quote(sys.executable))], check=True)
    assert list(youtube.glob("strong_real/*.wav")) and sorted(folder.glob("audio/**/*.wav")) == whole
    (check,) = (line.partition("mtl-sed ")[2] for line in advice if "mtl-sed check" in line)
    assert json.loads(command(*shlex.split(check), "--json"))


def test_a_wrong_checksum_keeps_nothing(publish, command, tmp_path):
    publish("synth.zip", {"audio/0.wav": "zero"}, md5="0" * 32)
    with pytest.raises(SystemExit, match=r"synth\.zip does not match its checksum"):
        command("download", "desed", tmp_path / "desed")
    assert [path.name for path in (tmp_path / "desed").rglob("[!.]*")] == ["archives"]


@pytest.mark.parametrize("filename", ["bad.zip", "bad.tar.gz"])
@pytest.mark.parametrize("member", ["../escaped", "audio/../../escaped", "{outside}/escaped", "link/escaped"])
def test_nothing_is_unpacked_outside_the_folder(filename, member, publish, command, tmp_path):
    (tmp_path / "desed").mkdir()
    (tmp_path / "desed/link").symlink_to(tmp_path)
    publish(filename, {member.format(outside=tmp_path): "text"})
    with pytest.raises(SystemExit, match="outside"):
        command("download", "desed", tmp_path / "desed")
    assert not (tmp_path / "escaped").exists()


@needs_desed_tables
def test_addresses_and_checksums_are_the_listed_ones():
    with (DESED_DATA.parent / "downloads.tsv").open() as file:
        listed = {(row["url"], row["md5"] or None) for row in csv.DictReader(file, delimiter="\t")}
    ours = {(a.url, a.md5) for download in DOWNLOADS.values() for a in download.archives if "zenodo" in a.url}
    assert ours <= listed
    assert {entry for entry in listed if "-development." in entry[0]} <= ours
