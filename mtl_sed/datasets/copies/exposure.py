"""The recordings that a run has trained or validated on, kept so that no later test set holds them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip
from mtl_sed.datasets.copies.heard import Heard
from mtl_sed.datasets.copies.own_files import OwnFiles
from mtl_sed.io.files import read_json, write_json

Span = tuple[str, float, float]  # the digest of a file, and a start and an end in it


@dataclass(frozen=True)
class Exposure:
    """A set of recordings that a run has used.

    Audio that has a sketch (an audio fingerprint) is recognised by its sound, since recorders reuse file names. Other
    audio is recognised by name.
    """

    names: frozenset[str] = frozenset()  # of all the recordings
    unsketched: frozenset[str] = frozenset()  # the names of the recordings that have no usable sketch
    groups: frozenset[str] = frozenset()  # the recordings' names in a user's `recordings` table
    heard: Heard = field(default_factory=lambda: Heard({}))
    spared: frozenset[Span] = frozenset()  # sections of the `heard` files that the run did not use

    @classmethod
    def of(cls, clips: Sequence[Clip], own: OwnFiles | None, other_sections: Iterable[Clip] = ()) -> "Exposure":
        names = frozenset(clip.recording for clip in clips)
        if own is None:
            return cls(names, names)
        files = {clip.audio for clip in clips}
        return cls(
            names,
            frozenset(clip.recording for clip in clips if not own.has_sketch(clip.audio)),
            frozenset(own.groups[path] for path in files if path in own.groups),
            own.heard_in(files),
            frozenset((own.digests[s.audio], s.start, s.end) for s in other_sections if s.end and s.audio in files),
        )

    def __or__(self, other: "Exposure") -> "Exposure":
        """Return the union. A section stays spared only if neither run has used it."""
        spared = {span for span in self.spared if other._spares(span)} | set(filter(self._spares, other.spared))
        united = (self.names | other.names, self.unsketched | other.unsketched, self.groups | other.groups)
        return Exposure(*united, self.heard | other.heard, frozenset(spared))

    def among(self, clips: Iterable[Clip], own: OwnFiles | None) -> set[str]:
        """Return the names of the `clips`' recordings that the run has used."""
        if own is None:
            return {clip.recording for clip in clips} & self.names
        copied = self.heard.recognises(own.heard) if self.heard.sketches else set()

        def holds(clip: Clip) -> bool:
            digest = own.digests[clip.audio]
            if digest in self.heard.sketches:
                return not self._spares((digest, clip.start, clip.end or own.seconds[clip.audio]))
            names = self.unsketched if own.has_sketch(clip.audio) else self.names
            return digest in copied or clip.recording in names or own.groups.get(clip.audio) in self.groups

        return {clip.recording for clip in clips if holds(clip)}

    def _spares(self, span: Span) -> bool:
        digest, start, end = span
        covering = (first <= start and end <= last + 1e-6 for file, first, last in self.spared if file == digest)
        return digest not in self.heard.sketches or any(covering)

    def save(self, path: Path) -> None:
        """Write a JSON file, and the sketches in an .npz file beside it."""
        self.heard.save(path.with_suffix(".npz"))
        write_json(path, {name: sorted(value) for name, value in vars(self).items() if name != "heard"})

    @classmethod
    def load(cls, path: Path) -> "Exposure":
        if lost := next((file for file in (path, path.with_suffix(".npz")) if not file.exists()), None):
            raise UserError(f"{lost} is missing, so the run's recordings cannot be kept out of a test set; restore it")
        stored = read_json(path)
        names, unsketched, groups = (frozenset(stored[key]) for key in ("names", "unsketched", "groups"))
        return cls(
            names, unsketched, groups, Heard.load(path.with_suffix(".npz")), frozenset(map(tuple, stored["spared"]))
        )
