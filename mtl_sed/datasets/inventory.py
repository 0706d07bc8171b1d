"""The data that a run's result depends on: each set's clips, with digests of their labels and their audio."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import Clip
from mtl_sed.datasets.corpus import Corpus, Source
from mtl_sed.io.digests import digests_of, on_channel
from mtl_sed.io.files import read_json, write_text

AUDIO_DIGITS = 16


@dataclass(frozen=True)
class Inventory:
    clips: dict[str, dict[str, str]]  # "SIDE/SOURCE" -> clip -> the digests of its labels and of its audio
    classes: list[list[str]]  # the event classes and the scene classes
    pretrained: str | None  # the digest, or the public name, of the weights that training starts or learns from

    @classmethod
    def of(cls, corpus: Corpus, trained: Sequence[Source], pretrained: str | None, cache_dir: Path) -> "Inventory":
        """List the corpus's validation and test clips, and the clips of the training sources in `trained`."""
        sources = [(side, source) for side, source in corpus.sources() if side != "training"]
        sources += [("training", source) for source in trained]
        audio = digests_of((clip.audio for _, source in sources for clip in source.clips), cache_dir)
        clips = {
            f"{side}/{source.name}": {
                clip.name: f"{_labels(clip, side)} {on_channel(audio[clip.audio][:AUDIO_DIGITS], clip.channel)}"
                for clip in source.clips
            }
            for side, source in sources
        }
        return cls(clips, [list(corpus.event_classes), list(corpus.scene_classes)], pretrained)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(vars(self), sort_keys=True).encode()).hexdigest()

    @property
    def test_audio_digest(self) -> str:
        """Return a digest of the test audio, which does not depend on how the files are cut into clips."""
        audio = {entry.partition(" ")[2] for entry in self._side("test").values()}
        return hashlib.sha256("".join(sorted(audio)).encode()).hexdigest()

    def changes_since(self, before: "Inventory") -> list[str]:
        """Describe each change in words. The list is empty only if the two inventories are equal."""
        if self == before:
            return []
        changes = [change for side in ("test", "validation", "training") for change in self._changes(before, side)]
        changes += ["the classes differ"] * (self.classes != before.classes)
        changes += ["the pretrained weights differ"] * (self.pretrained != before.pretrained)
        return changes or ["clips have moved from one source to another"]

    def _changes(self, before: "Inventory", side: str) -> Iterator[str]:
        was, now = before._side(side), self._side(side)
        if lost := sorted(was.keys() - now.keys()):
            yield f"the {side} set has lost {some(lost, 3)}"
        if gained := sorted(now.keys() - was.keys()):
            yield f"the {side} set has gained {some(gained, 3)}"
        altered = [name for name in now if was.get(name, now[name]) != now[name]]
        for part, what in enumerate(("labels", "audio")):
            if names := [name for name in altered if was[name].split()[part] != now[name].split()[part]]:
                yield f"the {side} set has other {what} for {some(names, 3)}"

    def _side(self, side: str) -> dict[str, str]:
        sources = (clips for key, clips in self.clips.items() if key.startswith(f"{side}/"))
        return {name: entry for clips in sources for name, entry in clips.items()}

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(vars(self)))

    @classmethod
    def load(cls, path: Path) -> "Inventory":
        try:
            return cls(**read_json(path))
        except TypeError:
            raise UserError(f"{path} is damaged: it does not list a run's data") from None


def _labels(clip: Clip, side: str) -> str:
    """Return a digest of a clip's labels. A test clip's recording counts too, since reports bootstrap by recording."""
    tags = None if clip.tags is None else sorted(clip.tags)
    events = clip.events and [(label, float(onset), float(offset)) for label, onset, offset in clip.events]
    facts = (float(clip.start), events, tags, clip.scene, clip.recording if side == "test" else None, *clip.doubts)
    return f"{zlib.crc32(ascii(facts).encode()):08x}"
