"""The audio files of a user's dataset, and the recording that each belongs to."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from mtl_sed.audio import audio_seconds
from mtl_sed.data.heard import NO_SKETCH, Heard, cached_copy_pairs, listen
from mtl_sed.digests import digests_of
from mtl_sed.errors import UserError, some

log = logging.getLogger(__name__)

CODEC_PADDING_SECONDS = 0.25  # the most by which encoding makes a whole copy longer


@dataclass(frozen=True)
class OwnFiles:
    seconds: dict[Path, float]
    digests: dict[Path, str]
    heard: Heard
    copies: list[list[Path]]  # each set of files that hold the same audio

    @classmethod
    def read(
        cls, labelled: Mapping[Path, float], unlabelled: Collection[Path], root: Path, by_sound: bool, cache_dir: Path
    ) -> "OwnFiles":
        """`labelled` gives each such file's seconds. One that is broken is refused, and an unlabelled one left out."""
        seconds, problems = dict(labelled), {}
        for path in unlabelled:
            try:
                seconds[path] = audio_seconds(path)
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

    def with_excerpts(self) -> Iterator[Path]:
        """The files of each set of copies in which some are shorter than others."""
        for paths in self.copies:
            lengths = [self.seconds[path] for path in paths]
            yield from paths if max(lengths) - min(lengths) > CODEC_PADDING_SECONDS else ()

    def heard_in(self, paths: Iterable[Path]) -> Heard:
        return Heard({digest: self.heard.sketches[digest] for digest in sorted(self.digests[path] for path in paths)})

    def recognised_by(self, other: Heard) -> set[Path]:
        """The files whose audio the `other` holds too."""
        digests = other.recognises(self.heard) if other.sketches else set()
        return {path for path, digest in self.digests.items() if digest in digests}

    def recordings(
        self, names: Mapping[Path, str], given: Mapping[Path, str], order: Sequence[Path]
    ) -> dict[Path, str]:
        """Files are one recording if they share a name, their audio or a `given` one. The first in `order` names it."""
        same = DisjointSet([*order, *(names[path] for path in order), *((name,) for name in given.values())])
        for path in order:
            same.merge(path, names[path])
            if path in given:
                same.merge(path, (given[path],))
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
