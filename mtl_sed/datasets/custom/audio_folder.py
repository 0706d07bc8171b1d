"""A user's folder of audio, and which of its files a table means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import clip_name
from mtl_sed.io.audio import audio_seconds, measure_all
from mtl_sed.io.audio_file import warn_once
from mtl_sed.io.problems import Problems
from mtl_sed.io.recordings import recordings_under
from mtl_sed.io.search import require_readable, suffix_of

ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")
EXPORTED_SUFFIXES = {"wav", "flac", "ogg", "opus", "mp3", "aif", "aiff"}  # what people convert other recordings to


def _parts(filename: str) -> list[str]:
    """Split a path into its parts, whichever way macOS or Windows has written its accents and separators."""
    return [part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", filename)) if part.strip(".")]


def _key(filename: str) -> tuple[str, ...]:
    *folders, name = _parts(filename.casefold()) or [""]
    return *folders, clip_name(name)


def _originals(paths: Sequence[Path]) -> set[Path]:
    """Return the files that have a converted copy beside them, such as take.mp4 beside take.wav.

    Under `dataset.unlisted=empty`, such a file would count as empty, and contradict its copy's labels.
    """
    exported = {path.with_suffix("") for path in paths if suffix_of(path) in EXPORTED_SUFFIXES}
    return {path for path in paths if suffix_of(path) not in EXPORTED_SUFFIXES and path.with_suffix("") in exported}


class AudioFolder:
    def __init__(self, folder: Path, setting: str) -> None:
        if not folder.is_dir():
            raise UserError(f"{setting}={folder} is not a folder")
        self.folder = folder = folder.resolve()
        paths, unreadable = recordings_under(folder)
        require_readable(unreadable)
        if not paths:
            raise UserError(f"{setting}={folder} holds no audio or video files")
        self.all_names = {path: str(path.relative_to(folder)) for path in paths}
        self._originals = originals = _originals(paths)
        self.names = {path: name for path, name in self.all_names.items() if path not in originals}  # the files in use
        if originals:
            problem = "has converted copies of these files, which are used only if a table gives their suffix: %s"
            warn_once(folder, problem, some(sorted(map(self.all_names.__getitem__, originals))))
        self._whole: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path, name in self.all_names.items():
            self._whole[key := _key(name)].append(path)
            for start in range(len(key)):
                self._ending[key[start:]].append(path)

    def recording(self, path: Path) -> str:
        """Return the file's recording name, which depends neither on the folder's location nor on the audio format."""
        return "/".join(_parts(self.names[path])).rpartition(".")[0]

    def use(self, paths: Iterable[Path]) -> None:
        """Mark files that a table names as in use, even if they have a converted copy."""
        self.names |= {path: self.all_names[path] for path in paths}

    def matches(self, filename: str) -> list[Path]:
        """Return the files that a table's filename could mean. Case and suffix only break ties.

        The filename may have more leading folders than the file's path under this folder, or fewer.
        """
        key = _key(filename)
        indices = [self._whole, self._ending] if ABSOLUTE.match(filename) else [self._whole]
        longer = (index.get(key[start:]) for start in range(1, len(key)) for index in indices)
        paths = self._whole.get(key) or self._ending.get(key) or next(filter(None, longer), [])
        exact = [path for path in paths if _parts(path.name) == _parts(filename)[-1:]]
        return exact or [path for path in paths if path not in self._originals] or paths


def measure(paths: Sequence[Path], channel: int | None, outer: Problems | None = None) -> dict[Path, float]:
    """Return the length in seconds of each file that can be read and has the `channel`."""
    shown = tqdm(paths, "Opening audio", unit="file", leave=False, delay=1)
    return measure_all(lambda path: audio_seconds(path, channel), shown, outer)
