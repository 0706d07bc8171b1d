"""Which audio file each row of a user's tables is about."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mtl_sed.core.errors import some
from mtl_sed.core.labels import clip_name
from mtl_sed.datasets.custom.audio_folder import AudioFolder
from mtl_sed.io.label_formats.marks import UPLOAD_PREFIX, Row
from mtl_sed.io.problems import Problems

log = logging.getLogger(__name__)

AUDIOSET_SEGMENT = re.compile(r"([\w-]{11})_\d+")  # a video, and the clip's start in milliseconds
AUDIOSET_FILE = re.compile(r"Y?([\w-]{11})_(\d+\.\d+)_\d+\.\d+")  # a video, and the clip's start and end in seconds


@dataclass
class Locator:
    audio: AudioFolder
    skip_missing: bool
    problems: Problems
    skipped: dict[str, None] = field(default_factory=dict)  # the names that have no audio, in order

    def locate(self, rows: Iterable[Row]) -> dict[str, Path]:
        """Return the audio file for each of the rows' filenames. A name that matches none, or several, is left out."""
        first_rows: dict[str, Row] = {}
        for row in rows:
            first_rows.setdefault(row.filename, row)
        naming: dict[Path, Row] = {}
        unclear = f"these rows do not match the audio in {self.audio.folder}"
        missing = f"these files are not in {self.audio.folder}; to go on without them, add dataset.skip_missing=true"
        for filename, row in first_rows.items():
            if not (paths := self.audio.matches(filename) or self._by_other_name(filename)):
                if self.skip_missing:
                    self.skipped[filename] = None
                else:
                    self.problems.add(f"{row.place}: there is no audio for {filename}", missing)
            elif len(paths) > 1:
                names = some(map(self.audio.all_names.get, paths), 3, " or ")
                self.problems.add(f"{row.place}: {filename} could be {names}", unclear)
            elif (other := naming.setdefault(paths[0], row)) is not row:
                problem = f"{row.place}: {filename} is called {other.filename} in {other.place}; use one name"
                self.problems.add(problem, unclear)
        self.audio.use(naming)
        return {row.filename: path for path, row in naming.items()}

    def mention_skipped(self) -> None:
        if self.skipped:
            log.warning("Going on without %d files that have no audio: %s.", len(self.skipped), some(self.skipped))

    def _by_other_name(self, filename: str) -> list[Path]:
        if "/" in filename or "\\" in filename:
            return []
        segment = AUDIOSET_SEGMENT.fullmatch(name := clip_name(filename))
        return self._other_names.get(name) or self._other_names.get(f"Y{segment[1]}" if segment else "", [])

    @cached_property
    def _other_names(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path in self.audio.names:
            for name in set(_names_in_tools(path.stem)):
                paths[name].append(path)
        return paths


def _names_in_tools(stem: str) -> Iterator[str]:
    """Yield the names that labelling tools may have for a file.

    Label Studio changes the name of an upload, and AudioSet's downloaders each name a clip their own way.
    """
    yield UPLOAD_PREFIX.sub("", stem)
    yield re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))
    if file := AUDIOSET_FILE.fullmatch(stem):
        yield f"{file[1]}_{round(1000 * float(file[2]))}"
