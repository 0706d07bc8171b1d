"""The datasets' public archives, and unpacking one inside a folder."""

import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from tqdm import tqdm

from mtl_sed.core.errors import UserError
from mtl_sed.datasets.desed_youtube import youtube_advice


class Archive(NamedTuple):
    url: str
    md5: str | None  # None where the publisher's is not known
    into: str = ""  # the folder for its content
    # Leading folders are dropped from a member's path up to the first of these names, if it has one.
    anchors: tuple[str, ...] = ()

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]


class Download(NamedTuple):
    archives: list[Archive]
    licence: str
    afterwards: Callable[[Path], str]  # returns advice on what to do next with the folder


def _zenodo(record: int, filename: str, md5: str | None, into: str = "", anchors: tuple[str, ...] = ()) -> Archive:
    return Archive(f"https://zenodo.org/record/{record}/files/{filename}", md5, into, anchors)


def _tut(record: int, name: str, parts: dict[str, str]) -> list[Archive]:
    return [_zenodo(record, f"TUT-{name}-development.{part}.zip", md5) for part, md5 in parts.items()]


DESED_FOLDERS = ("audio", "metadata")
DOWNLOADS = {
    "tut": Download(
        [
            Archive(
                "https://github.com/KeisukeImoto/metadata_SEDandASC01/archive/"
                "6eb571bbbe6c88e9caaae04274aa6a615e4207ed.zip",
                None,
                "metadata_SEDandASC01",
                ("meta", "crossvaridation", "README.md"),
            ),
            *_tut(
                45759,
                "sound-events-2016",
                {
                    "doc": "33fd26a895530aef607a07b08704eacd",
                    "meta": "7b29f0e2b82b3f264653cb4fa43da75d",
                    "audio": "a6006efaa85bb69d5064b00c6802a8f8",
                },
            ),
            *_tut(
                814831,
                "sound-events-2017",
                {
                    "doc": "aa6024e70f5bff3fe15d962b01753e23",
                    "meta": "50e870b3a89ed3452e2a35b508840929",
                    "audio.1": "6f1cd31592b8240a14be3ee513db6a23",
                    "audio.2": "adcff03341b84dc8d35f035b93c1efa0",
                },
            ),
            *_tut(
                45739,
                "acoustic-scenes-2016",
                {
                    "doc": "f94ad46eb36325d9fbce5d60f7fc9926",
                    "meta": "779b33da2ebbf8bde494b3c981827251",
                    "error": "a0d3e0d81b0a36ece87d0f3a9124a386",
                    "audio.1": "e39546e65f2e72517b6335aaf0c8323d",
                    "audio.2": "d36cf3253e2c041f68e937a3fe804807",
                    "audio.3": "0393a9620ab882b1c26d884eccdcffdd",
                    "audio.4": "fb3e4e0cd7ea82120ec07031dee558ce",
                    "audio.5": "a19cf600b33c8f88f6ad607bafd74057",
                    "audio.6": "591aad3219d1155342572cc1f6af5680",
                    "audio.7": "9e6c1897789e6bce13ac69c6caedb7ab",
                    "audio.8": "c4718354f48fcc9dfc7305f6cd8325c8",
                },
            ),
        ],
        "The TUT sets (Mesaros, Heittola and Virtanen, Tampere University; 11 GB) are for non-commercial research, "
        "and may not be passed on: see the licence in each set's folder. The joint annotation is by Imoto and "
        "colleagues, and states no licence.",
        lambda folder: f"Train with experiment=tut_mtl dataset.root={folder}",
    ),
    "desed": Download(
        [
            _zenodo(4639776, "audioset_metadata.tar.gz", None, "metadata", ("train", "validation", "eval")),
            _zenodo(6444477, "audioset_strong.tsv", None, into="metadata/train"),
            _zenodo(4560759, "DESED_public_eval.tar.gz", "c1bf328257523f7e93244f3c1b160eb4", anchors=DESED_FOLDERS),
            _zenodo(6026841, "dcase_synth.zip", None, anchors=DESED_FOLDERS),
        ],
        "DESED is by Turpault, Serizel and colleagues. Its labels are under the MIT and CC BY 4.0 licences, and its "
        "audio under the terms on each Zenodo record.",
        youtube_advice,
    ),
}


def unpack(archive: Archive, file: Path, folder: Path) -> None:
    """Unpack the archive's ordinary files, only inside `folder`, and never over an existing file."""
    folder = folder.resolve()
    try:
        for name, content in tqdm(_members(file), f"Unpacking {file.name}", unit="file", leave=False):
            member = PurePosixPath(name.replace("\\", "/"))
            if member.name.startswith(".") or "__MACOSX" in member.parts:
                continue
            first = next((index for index, part in enumerate(member.parts) if part in archive.anchors), 0)
            target = folder.joinpath(archive.into, *member.parts[first:]).resolve()
            if member.is_absolute() or ".." in member.parts or not target.is_relative_to(folder):
                raise UserError(f"{file} would write {name} outside {folder}")
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = target.with_name(".draft")
                with draft.open("wb") as output:
                    shutil.copyfileobj(content, output)
                draft.replace(target)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise UserError(f"{file} is damaged ({error}); delete it and download again") from None


def _members(file: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if file.suffix == ".zip":
        with zipfile.ZipFile(file) as zipped:
            yield from ((info.filename, zipped.open(info)) for info in zipped.infolist() if not info.is_dir())
    elif file.suffix == ".gz":
        with tarfile.open(file) as tarred:
            yield from ((info.name, data) for info in tarred if info.isfile() and (data := tarred.extractfile(info)))
    else:
        with file.open("rb") as content:
            yield file.name, content
