"""The record of a command's finished recordings, from which it resumes.

The first line holds the settings. Each further line says that a recording's files are being written, or holds its
result.
"""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mtl_sed.core.errors import UserError, some
from mtl_sed.detection.result import DetectedEvent, Detection
from mtl_sed.io.files import fingerprint, write_text

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
STORED = ("events", "seconds", "scene", "tags", "clip_scores", "frame_seconds")
START_OVER = "To start over, give --overwrite in place of --resume"


class Entry(NamedTuple):
    name: str
    path: str
    stamp: list[int] | None = None  # the audio file's fingerprint
    result: dict[str, Any] | None = None  # None until the recording is done

    def describes(self, audio: Path) -> bool:
        """Tell whether this entry has a result, and the audio file has not changed since."""
        return self.result is not None and self.stamp == _stamp(audio)

    def detection(self, classes: tuple[str, ...]) -> Detection:
        assert self.result
        events = tuple(map(DetectedEvent._make, self.result["events"]))
        fields: dict[str, Any] = self.result | {"events": events, "classes": classes}
        return Detection(**fields, frame_scores=None, boundary_scores=None, overview=None)


class Journal:
    def __init__(self, path: Path | None, settings: Mapping[str, object], files: Mapping[str, Path]) -> None:
        """Without a `path`, nothing is recorded. `files` maps each recording's name to its audio file."""
        self._path, self._files = path, files
        self._header = json.dumps({"version": FORMAT_VERSION, **settings})
        self._has_started = False

    def read(self) -> list[Entry] | None:
        """Return each recording's last entry, in the order of writing, or None if there is no journal."""
        if not (self._path and self._path.is_file()):
            return None
        try:
            header, *lines = self._whole_lines(self._path)
            then, now = dict(json.loads(header)), json.loads(self._header)
            if changed := [key for key in then | now if then.get(key) != now.get(key)]:
                raise UserError(f"cannot resume, since the earlier command differs in: {some(changed)}. {START_OVER}")
            entries: dict[str, Entry] = {}
            for entry in (Entry(*json.loads(line)) for line in lines):
                entries.pop(entry.name, None)
                entries[entry.name] = entry
        except (ValueError, TypeError):
            raise UserError(f"cannot resume, since {self._path} is damaged. {START_OVER}") from None
        if lost := [path for name, path, _, _ in entries.values() if path != self._location(name)]:
            raise UserError(f"cannot resume, since the earlier command had other inputs: {some(lost)}. {START_OVER}")
        return list(entries.values())

    def start(self, kept: Iterable[Entry] = ()) -> None:
        """Replace any earlier record."""
        self._has_started = True
        try:
            if self._path:
                write_text(self._path, "".join(f"{line}\n" for line in (self._header, *map(json.dumps, kept))))
        except OSError as error:
            log.warning("This command cannot be resumed, since %s cannot be written: %s", self._path, error.strerror)
            self._path = None

    def begin(self, name: str) -> None:
        self._append(Entry(name, self._location(name)))

    def finish(self, name: str, detection: Detection) -> None:
        result = {key: getattr(detection, key) for key in STORED}
        self._append(Entry(name, self._location(name), _stamp(self._files[name]), result))

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)

    def _append(self, entry: Entry) -> None:
        if not self._has_started:
            self.start()
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")

    def _location(self, name: str) -> str:
        return os.path.abspath(self._files[name]) if name in self._files else ""  # noqa: PTH100 (links keep their names)

    @staticmethod
    def _whole_lines(path: Path) -> Iterator[bytes]:
        """Yield only complete lines, since the last one may have been cut short when the process was killed."""
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))


def _stamp(audio: Path) -> list[int] | None:
    try:
        return list(fingerprint(audio))
    except OSError:
        return None
