"""The audio files of a user's dataset, and the recording that each belongs to."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from mtl_sed.core.errors import UserError, some
from mtl_sed.datasets.copies.heard import NO_SKETCH, Heard, cached_copy_pairs, listen
from mtl_sed.io.audio import audio_seconds
from mtl_sed.io.digests import digests_of

log = logging.getLogger(__name__)

CODEC_PADDING_SECONDS = 0.25  # the most by which encoding makes a whole copy longer
FEWEST_SKETCHED_PEAKS = 32


@dataclass(frozen=True)
class OwnFiles:
    seconds: dict[Path, float]
    digests: dict[Path, str]
    heard: Heard
    copies: list[list[Path]]  # each set of files that hold the same audio
    groups: Mapping[Path, str] = field(default_factory=dict)  # the recordings that a user's table gives

    @classmethod
    def read(
        cls,
        labelled: Mapping[Path, float],
        unlabelled: Collection[Path],
        root: Path,
        by_sound: bool,
        cache_dir: Path,
        channel: int | None = None,
    ) -> "OwnFiles":
        """Measure and sketch the files. `labelled` gives the length in seconds of each labelled file.

        A broken labelled file is an error, and a broken unlabelled one is left out with a warning.
        """
        seconds, problems = dict(labelled), {}
        for path in unlabelled:
            try:
                seconds[path] = audio_seconds(path, channel)
            except (UserError, OSError) as error:
                problems[path] = str(error)
        digests = digests_of(seconds, cache_dir)
        heard, pairs = Heard(dict.fromkeys(digests.values(), NO_SKETCH)), []
        if by_sound:
            heard, undecodable = listen(digests, root, cache_dir)
            problems |= undecodable
            if broken := [problem for path, problem in problems.items() if path in labelled]:
                raise UserError("mend or remove these audio files:\n  " + some(broken, 20, "\n  "))
            pairs = cached_copy_pairs(heard, cache_dir)
        if problems:
            log.warning("These unlabelled files are left out:\n  %s", some(problems.values(), 10, "\n  "))
        digests = {path: digest for path, digest in digests.items() if path not in problems}
        return cls({path: seconds[path] for path in digests}, digests, heard, _copies(digests, pairs))

    def copies_among(self, files: Collection[Path]) -> Iterator[tuple[list[Path], bool]]:
        """Yield each set of copies that has any of the `files`, and whether some of those files are excerpts."""
        for paths in self.copies:
            if lengths := [self.seconds[path] for path in paths if path in files]:
                yield paths, max(lengths) - min(lengths) > CODEC_PADDING_SECONDS

    def has_sketch(self, path: Path) -> bool:
        """Return whether the file's sketch has enough peaks for its copies to be found."""
        return len(self.heard.sketches[self.digests[path]]) >= FEWEST_SKETCHED_PEAKS

    def heard_in(self, paths: Iterable[Path]) -> Heard:
        return Heard({digest: self.heard.sketches[digest] for digest in sorted(self.digests[path] for path in paths)})

    def recordings(self, names: Mapping[Path, str], order: Sequence[Path]) -> dict[Path, str]:
        """Return each file's recording, which is named after its first file in `order`.

        Files are one recording if they share a name, their audio or a group.
        """
        same = DisjointSet([*order, *(names[path] for path in order), *((name,) for name in self.groups.values())])
        for path in order:
            same.merge(path, names[path])
            if path in self.groups:
                same.merge(path, (self.groups[path],))
        for first, *others in self.copies:
            for other in others:
                same.merge(first, other)
        chosen: dict[object, str] = {}
        return {path: chosen.setdefault(same[path], names[path]) for path in order}


def _copies(digests: Mapping[Path, str], pairs: Sequence[tuple[str, str]]) -> list[list[Path]]:
    same = DisjointSet(digests.values())
    for pair in pairs:
        same.merge(*pair)
    sets = defaultdict(list)
    for path, digest in digests.items():
        sets[same[digest]].append(path)
    return [paths for paths in sets.values() if len(paths) > 1]
