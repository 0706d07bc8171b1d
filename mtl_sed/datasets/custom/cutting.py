"""Cutting a user's files into sections and clips, as far as their labels allow."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mtl_sed.core.labels import Clip, clip_name
from mtl_sed.datasets.corpus import cut_file
from mtl_sed.io.audio import LONGEST_CLIP


@dataclass(frozen=True)
class Cutter:
    """Cuts files into pieces. A tag says only that a sound is somewhere in a file, so it may not hold for a piece."""

    file_seconds: Mapping[Path, float]
    tags_hold_throughout: bool

    def is_vague(self, file: Clip, piece_seconds: float) -> bool:
        """Return whether the file is so long that its tags may not hold for a piece of this length."""
        return self._is_only_tagged(file) and self._seconds(file) > LONGEST_CLIP * piece_seconds

    def sections(self, file: Clip, length: float | None) -> list[Clip]:
        """Cut a file into sections, each a recording of its own. With no `length`, return the whole file.

        Events are cut off at the end of the audio.
        """
        sections = cut_file(file, self._seconds(file), length or self._seconds(file))
        if not length:
            return [replace(sections[0], name=file.name, start=file.start, end=file.end)]
        if len(sections) > 1 and self._is_only_tagged(file):
            sections = [replace(section, tags=None) for section in sections]
        return [replace(section, recording=f"{file.recording}@{n}") for n, section in enumerate(sections)]

    def clips(self, files: Iterable[Clip], length: float) -> Iterator[tuple[Clip, list[Clip]]]:
        """Yield each file or section with its clips. A tagged one that is only a little too long stays whole."""
        counts = Counter[Path]()
        for file in files:
            stays_whole = self._is_only_tagged(file) and not self.is_vague(file, length)
            clips = cut_file(file, self._seconds(file), self._seconds(file) if stays_whole else length)
            if file.end is not None:  # a section's clips are numbered from the start of its file
                stem = clip_name(file.name).rpartition("-")[0]
                clips = [replace(clip, name=f"{stem}-{n:03}") for n, clip in enumerate(clips, counts[file.audio])]
                counts[file.audio] += len(clips)
            yield file, clips

    def _is_only_tagged(self, file: Clip) -> bool:
        return bool(file.tags) and not self.tags_hold_throughout

    def _seconds(self, file: Clip) -> float:
        return (file.end or self.file_seconds[file.audio]) - file.start
