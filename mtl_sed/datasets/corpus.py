"""A corpus as every reader yields it, and the rules that keep its splits apart."""

import hashlib
import math
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PositiveInt

from mtl_sed.core.errors import UserError
from mtl_sed.core.gaps import unlabelled
from mtl_sed.core.labels import LATEST_SECONDS, Clip, Event, LabelKind, SoftLabel, Unknown, clip_name
from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import Settings
from mtl_sed.datasets.copies.exposure import Exposure
from mtl_sed.datasets.copies.own_files import OwnFiles
from mtl_sed.io.audio import audio_seconds

SHORTEST_CLIP = 0.02  # seconds: a remainder of less than one frame stays with the clip before it
# In `evaluate`, null means the run's own channel, so "mean" is accepted for the mean of all channels.
Channel = Annotated[
    PositiveInt | None, BeforeValidator(lambda value: None if value == "mean" else value), unless_empty(lambda: None)
]


@dataclass(frozen=True)
class Source:
    """Clips that come from one place and have one kind of label."""

    name: str
    kind: LabelKind
    listed: tuple[Clip, ...]  # every clip that the source's table names
    clips: tuple[Clip, ...]  # the clips in use
    missing: int  # clips with no audio
    withheld: int = 0  # clips left out because their recording is validated or tested on
    files: tuple[Clip, ...] = ()  # the whole files that a user's clips were cut from, for measuring and scoring

    @classmethod
    def of(cls, name: str, kind: LabelKind, listed: Sequence[Clip]) -> "Source":
        present = tuple(clip for clip in listed if clip.audio.is_file())
        return cls(name, kind, tuple(listed), present, len(listed) - len(present))

    def without(self, recordings: set[str]) -> "Source":
        kept = tuple(clip for clip in self.clips if clip.recording not in recordings)
        files = tuple(file for file in self.files if file.recording not in recordings)
        return replace(self, clips=kept, files=files, withheld=self.withheld + len(self.clips) - len(kept))

    def held_out(self, share: float) -> "Source":
        """Return a share of each scene's recordings as a new source.

        The choice depends only on their names: not on the seed, the order of rows or missing audio.
        """
        by_scene = defaultdict(set)
        for clip in self.listed:
            by_scene[clip.scene].add(clip.recording)
        chosen: set[str] = set()
        for recordings in by_scene.values():
            count = min(max(1, round(share * len(recordings))), len(recordings) - 1)
            chosen.update(sorted(recordings, key=lot)[:count])
        return Source.of(f"{self.name}, held out", self.kind, [c for c in self.listed if c.recording in chosen])

    def cut(self, clip_seconds: float) -> "Source":
        """Cut each file into consecutive clips. A file whose audio is missing is taken to end with its last event."""
        pieces = []
        for file in self.listed:
            seconds = audio_seconds(file.audio, file.channel) if file.audio.is_file() else file.labelled_seconds
            pieces += cut_file(file, seconds, clip_seconds)
        return replace(Source.of(self.name, self.kind, pieces), files=self.files)

    def why_unusable(self) -> str:
        if not self.listed:
            return f"{self.name} has no table, or an empty one"
        counts = [f"{self.name} lists {len(self.listed)} clips"]
        if absent := next((clip.audio for clip in self.listed if not clip.audio.is_file()), None):
            counts.append(f"{self.missing} have no audio, such as {absent}")
        if self.withheld:
            counts.append(f"{self.withheld} are withheld, since another split has their recording")
        if self.clips and not any(clip.present for clip in self.clips):
            counts.append(f"the {len(self.clips)} in use have no events or tags")
        return "; ".join(counts)


def lot(recording: str) -> bytes:
    """Return a sort key that puts recordings in a random-looking order, which is the same on every machine."""
    return hashlib.sha256(recording.encode()).digest()


def cut_file(file: Clip, seconds: float, clip_seconds: float) -> list[Clip]:
    """Cut a file, or a section of one, into clips. No audio is dropped, and an event that crosses a cut is split.

    A clip that is unknown throughout, for every class, becomes unlabelled.
    """
    count = max(1, math.ceil((seconds - SHORTEST_CLIP) / clip_seconds))
    edges = [*(index * clip_seconds for index in range(count)), seconds]
    events, soft, unknown = _cut(file.events or (), edges), _cut(file.soft, edges), _cut(file.unknown, edges)
    pieces = []
    for index, (start, end) in enumerate(pairwise(edges)):
        # An unknown stretch that reaches the clip's end is made endless. Decoded audio may last a little longer than
        # `length`, and that extra moment would otherwise count as known.
        length = round(end - start, 6)
        endless = tuple(u._replace(offset=LATEST_SECONDS) if u.offset == length else u for u in unknown[index])
        piece = replace(
            file,
            name=f"{clip_name(file.name)}-{index:03}",
            start=file.start + start,
            end=file.start + end,
            events=None if file.events is None else tuple(events[index]),
            soft=tuple(soft[index]),
            unknown=endless,
        )
        is_blank = unlabelled(endless) == [(0, LATEST_SECONDS)] and not piece.classes
        pieces.append(replace(piece, events=None, tags=None) if is_blank else piece)
    return pieces


def _cut[Span: (Event, SoftLabel, Unknown)](spans: Iterable[Span], edges: Sequence[float]) -> dict[int, list[Span]]:
    """Split the spans at the edges. Return the parts by interval, with times counted from that interval's start."""
    parts = defaultdict(list)
    for span in spans:
        first, stop = bisect_right(edges, span.onset) - 1, bisect_left(edges, span.offset)
        for index in range(max(0, first), min(stop, len(edges) - 1)):
            start, end = edges[index : index + 2]
            onset, offset = round(max(span.onset, start) - start, 6), round(min(span.offset, end) - start, 6)
            if offset > onset:
                parts[index].append(span._replace(onset=onset, offset=offset))
    return parts


def require_scorable(source: Source, split: str) -> None:
    if not any(clip.present for clip in source.clips):
        raise UserError(f"there are no {split} clips with events: {source.why_unusable()}")


def recordings_of(clips: Iterable[Clip]) -> set[str]:
    return {clip.recording for clip in clips}


def labels_digest(clips: Iterable[Clip]) -> str:
    """Return a digest of the clips' names and labels, which does not depend on their location or order."""
    facts = ((c.name, [*map(tuple, c.events or ())], sorted(c.tags or ()), c.scene, *c.doubts) for c in clips)
    rows = sorted(map(ascii, facts))
    return hashlib.sha256("\n".join(rows).encode()).hexdigest()


@dataclass(frozen=True)
class Corpus:
    event_classes: tuple[str, ...]
    training: tuple[Source, ...]
    validation: Source
    test: Source
    tag_validation: Source | None = None
    scene_classes: tuple[str, ...] = ()
    reserved: frozenset[str] = frozenset()  # recordings of test sets that this run does not score
    long_files: bool = False  # whether the files are yet to be cut into clips
    own_files: OwnFiles | None = None  # Only a user's dataset has this, since its file names do not identify its audio.

    def in_clips(self, clip_seconds: float) -> "Corpus":
        if not self.long_files:
            return self
        return replace(
            self,
            training=tuple(source.cut(clip_seconds) for source in self.training),
            validation=self.validation.cut(clip_seconds),
            test=self.test.cut(clip_seconds),
            long_files=False,
        )

    def without_leaks(self) -> "Corpus":
        """Drop validation and test recordings from training, and test recordings from validation."""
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

    @property
    def validated_clips(self) -> list[Clip]:
        return [clip for side, source in self.sources() if side == "validation" for clip in source.clips]

    def sources(self) -> list[tuple[str, Source]]:
        """Return every source with its split's name: training, validation or test."""
        validation = [source for source in (self.validation, self.tag_validation) if source]
        splits: dict[str, Sequence[Source]] = {"training": self.training, "validation": validation, "test": [self.test]}
        return [(split, source) for split, sources in splits.items() for source in sources]


class CorpusReader(Settings):
    @abstractmethod
    def read(self, cache_dir: Path) -> Corpus:
        """List the files with their labels. A published corpus's reader opens no audio, so the audio may be absent."""

    def read_for_scoring(self, main_task: str, met: Exposure, cache_dir: Path) -> Corpus:
        """Read the corpus to score a trained model. `met` has the recordings that it was trained or validated on.

        Only a dataset without a test set of its own needs `met`.
        """
        return self.read(cache_dir)

    def resuming(self, stored: Mapping[str, Any]) -> Self:
        """Return a reader that reproduces the split of a run with these `stored` dataset settings."""
        return self

    def write_split(self, corpus: Corpus, path: Path) -> None:
        """Write the split as a table that the reader can take back. A dataset with a fixed split writes nothing."""
