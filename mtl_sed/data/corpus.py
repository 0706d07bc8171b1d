"""A corpus as every reader yields it, and the rules that keep its splits apart."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mtl_sed.labels import Clip, LabelKind
from mtl_sed.settings import Settings


@dataclass(frozen=True)
class Source:
    """Clips that come from one place and have one kind of label."""

    name: str
    kind: LabelKind
    listed: tuple[Clip, ...]  # all that its table names
    clips: tuple[Clip, ...]  # those in use
    missing: int  # clips with no audio
    withheld: int = 0  # clips left out because their recording is validated or tested on

    @classmethod
    def of(cls, name: str, kind: LabelKind, listed: Sequence[Clip]) -> "Source":
        present = tuple(clip for clip in listed if clip.audio.is_file())
        return cls(name, kind, tuple(listed), present, len(listed) - len(present))

    def without(self, recordings: set[str]) -> "Source":
        kept = tuple(clip for clip in self.clips if clip.recording not in recordings)
        return replace(self, clips=kept, withheld=self.withheld + len(self.clips) - len(kept))

    def held_out(self, share: float) -> "Source":
        """A share of the recordings, which depends on their names alone: not on the seed, row order or lost audio."""
        recordings = sorted(recordings_of(self.listed), key=lambda name: hashlib.sha256(name.encode()).digest())
        chosen = set(recordings[: round(share * len(recordings))])
        return Source.of(f"{self.name}, held out", self.kind, [c for c in self.listed if c.recording in chosen])


def recordings_of(clips: Sequence[Clip]) -> set[str]:
    return {clip.recording for clip in clips}


@dataclass(frozen=True)
class Corpus:
    event_classes: tuple[str, ...]
    training: tuple[Source, ...]
    validation: Source
    test: Source
    tag_validation: Source | None = None
    scene_classes: tuple[str, ...] = ()
    reserved: frozenset[str] = frozenset()  # recordings of test sets that this run does not score

    def without_leaks(self) -> "Corpus":
        """No training on a validation or test recording, and no validation on a test recording."""
        tested = recordings_of(self.test.listed) | self.reserved
        unseen = tested | recordings_of(self.validation.listed)
        if self.tag_validation:
            unseen |= recordings_of(self.tag_validation.listed)
        return replace(
            self,
            training=tuple(source.without(unseen) for source in self.training),
            validation=self.validation.without(tested),
            tag_validation=self.tag_validation and self.tag_validation.without(tested),
        )

    def sources(self) -> list[tuple[str, Source]]:
        """Every source with its split."""
        validation = [source for source in (self.validation, self.tag_validation) if source]
        splits = {"training": self.training, "validation": validation, "test": [self.test]}
        return [(split, source) for split, sources in splits.items() for source in sources]


class CorpusReader(Settings):
    @abstractmethod
    def read(self, cache_dir: Path) -> Corpus:
        """List the clips. No audio is decoded."""
