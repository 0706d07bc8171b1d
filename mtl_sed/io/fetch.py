"""Downloading one file, with retries, from where the last try or command stopped."""

import hashlib
import logging
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from time import sleep

import requests
import urllib3
from requests import Response
from tqdm import tqdm

from mtl_sed.core.errors import UserError

log = logging.getLogger(__name__)

WAITS = (1, 2, 4, 8, 16)  # Seconds between tries. They start over whenever a try gets further than all before it.
LONGEST_WAIT = 600  # If a server asks for a longer one, the download stops and says so.
STALL_SECONDS = 60
CHUNK_BYTES = 2**16
TEMPORARY_STATUSES = {408, 429, 500, 502, 503, 504}


def fetch(url: str, checksum: str | None, path: Path) -> None:
    """Download `url`, unless `path` already holds it. The caller keeps other processes away from `path`.

    `path` appears only when it is whole and matches the checksum, which is written as `algorithm:digest`.
    """
    if path.exists() and _matches(path, checksum):
        return
    log.info("Downloading %s", url)
    path.parent.mkdir(parents=True, exist_ok=True)
    download = _Download(url, path, has_checksum=checksum is not None)
    download.finish()
    matches = _matches(download.part, checksum)
    if not matches and download.resumed:
        log.warning("The resumed %s does not match its checksum, so it is downloaded again in full.", path.name)
        download.discard()
        download.finish()
        matches = _matches(download.part, checksum)
    if not matches:
        download.discard()
        raise UserError(f"{url} does not match its checksum {checksum}, and was not kept")
    download.part.replace(path)
    download.discard()


class _TryAgain(Exception):
    def __init__(self, reason: str, seconds: float = 0) -> None:
        super().__init__(reason)
        self.seconds = seconds


class _Download:
    """`NAME.part` holds the bytes so far, and `NAME.part.version` says which version of the file they are from."""

    def __init__(self, url: str, path: Path, has_checksum: bool) -> None:
        self.url = url
        self.path = path
        self.has_checksum = has_checksum
        self.part = path.with_name(f"{path.name}.part")
        self.version = path.with_name(f"{path.name}.part.version")
        self.resumed = False

    @property
    def size(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0

    def discard(self) -> None:
        self.part.unlink(missing_ok=True)
        self.version.unlink(missing_ok=True)
        self.resumed = False

    def finish(self) -> None:
        """Download the rest, with retries. urllib3's own retries do not cover a body that breaks off."""
        waits, furthest = iter(WAITS), self.size
        while True:
            try:
                return self._request_the_rest()
            except _TryAgain as error:
                reason, asked = str(error), error.seconds
            except (requests.Timeout, urllib3.exceptions.TimeoutError):
                reason, asked = f"the server sent nothing for {STALL_SECONDS} s", 0
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                reason, asked = f"the connection failed: {_first_cause(error)}", 0
            if self.size > furthest:
                waits, furthest = iter(WAITS), self.size
            if asked > LONGEST_WAIT:
                raise self._failure(f"{reason}, and asks for a wait of {asked / 60:.0f} minutes")
            if (wait := next(waits, None)) is None:
                raise self._failure(reason)
            log.warning("%s: %s. Trying again in %.0f s.", self.path.name, reason, max(wait, asked))
            sleep(max(wait, asked))

    def _request_the_rest(self) -> None:
        version = self.version.read_text() if self.version.exists() else ""
        # With neither a version nor a checksum, nothing would show that two pieces are from different files.
        start = self.size if version or self.has_checksum else 0
        headers = {"User-Agent": _user_agent(), "Accept-Encoding": "identity"}
        if start:
            headers |= {"Range": f"bytes={start}-"} | ({"If-Range": version} if version else {})
        with requests.get(self.url, headers=headers, stream=True, timeout=STALL_SECONDS) as response:
            status, (first, total) = response.status_code, _extent(response)
            if status in (206, 416):
                same_file = _version(response) in ("", version)
                self.resumed = True
                if same_file and status == 416 and total == start > 0:
                    return  # The part was whole already.
                if not same_file or status == 416 or first != start:
                    self.discard()
                    raise _TryAgain("the server's file does not continue the part that was kept, so it starts over")
            elif status in TEMPORARY_STATUSES:
                raise _TryAgain(f"the server answered {status} {response.reason}", _retry_after(response))
            elif status != 200:
                raise self._failure(f"the server answered {status} {response.reason}")
            self._receive(response, total)

    def _receive(self, response: Response, total: int | None) -> None:
        size_before = self.size
        if response.status_code == 200:  # This is the whole file: it has changed, or the server ignores ranges.
            self.discard()
            self.version.write_text(_version(response))
        progress = tqdm(desc=self.path.name, total=total, initial=self.size, unit="B", unit_scale=True, leave=False)
        with progress, self.part.open("ab") as file:
            for chunk in response.raw.stream(CHUNK_BYTES, decode_content=False):
                progress.update(file.write(chunk))
        if total is not None and self.size != total:
            raise _TryAgain(f"{self.size:,} of {total:,} bytes have arrived")
        # A body of unstated length ends just as a dropped connection does. It is whole once a request adds nothing.
        if total is None and not response.raw.chunked and (self.size != size_before or not self.size):
            raise _TryAgain("the server states no length, so the file may not be whole yet")

    def _failure(self, reason: str) -> UserError:
        kept = f" The same command resumes from the {self.size:,} bytes in {self.part}." if self.size else ""
        return UserError(
            f"{self.url} could not be fetched ({reason}).{kept} A copy from elsewhere can be put at {self.path}"
        )


def _matches(file: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    algorithm, _, digest = checksum.partition(":")
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest() == digest


def _user_agent() -> str:
    """Return our own user agent, since Zenodo has been reported to refuse the default one of `requests`."""
    with suppress(metadata.PackageNotFoundError):
        return f"mtl-sed/{metadata.version('mtl-sed')}"
    return "mtl-sed"


def _version(response: Response) -> str:
    """Return the file's version in a form that `If-Range` accepts: a strong ETag, or else its date."""
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")


def _extent(response: Response) -> tuple[int | None, int | None]:
    """Return where the body starts in the file, and the file's length. Each is None if the server does not say."""
    if response.status_code == 200:
        return 0, response.raw.length_remaining
    match = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
    first, total = (int(number) if number else None for number in (match.groups() if match else (None, None)))
    return first, total


def _retry_after(response: Response) -> float:
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(response.raw) or 0
    return 0


def _first_cause(error: BaseException) -> BaseException:
    """Return the innermost error, such as "Connection refused", which the libraries wrap in errors of their own."""
    cause = error.__cause__ or error.__context__
    return _first_cause(cause) if cause else error
