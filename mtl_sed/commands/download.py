"""`mtl-sed download`: a dataset's public archives."""

import logging
from pathlib import Path

from filelock import FileLock

from mtl_sed.datasets.archives import DOWNLOADS, unpack
from mtl_sed.io.fetch import fetch

log = logging.getLogger(__name__)


def download(dataset: str, folder: Path) -> None:
    archives, licence, afterwards = DOWNLOADS[dataset]
    print(licence)
    kept = folder / "archives"
    kept.mkdir(parents=True, exist_ok=True)
    with FileLock(kept / ".lock"):
        for archive in archives:
            file, marker = kept / archive.filename, kept / f"{archive.filename}.unpacked"
            if marker.exists():
                log.info("Already there: %s", archive.filename)
                continue
            fetch(archive.url, archive.md5 and f"md5:{archive.md5}", file)
            unpack(archive, file, folder)
            marker.touch()
    print(afterwards(folder))
    print(f"The archives in {kept} may be deleted; the .unpacked files there record what is done.")
