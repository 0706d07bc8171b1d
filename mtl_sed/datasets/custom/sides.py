"""Which set (training, validation or test) each of a user's recordings is in. The code calls these sets sides."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mtl_sed.core.errors import some
from mtl_sed.core.labels import Clip
from mtl_sed.datasets.custom.audio_folder import AudioFolder
from mtl_sed.datasets.custom.holdout import draw

log = logging.getLogger(__name__)

SPELLINGS = {
    **dict.fromkeys(["train", "training"], "training"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "evaluation", "eval"], "test"),
}
PRECEDENCE = ("test", "validation", "training")
MOST_HELD_OUT = {"test": 1 / 3, "validation": 1 / 2}  # of the remaining clips, so that training keeps a third


@dataclass(frozen=True)
class Sides:
    of_recordings: dict[str, str]  # any other recording is for training
    displaced: set[Path]  # files that are not used, since the table also puts their recording in a held-out set

    @classmethod
    def given(cls, table: Path | None, spelt: Mapping[Path, str], audio: AudioFolder, files: Iterable[Clip]) -> "Sides":
        """Return the sets that the split table gives. A recording in several goes to test, or else to validation."""
        given = {path: SPELLINGS[side] for path, side in spelt.items()}
        listed = sorted((file for file in files if file.audio in given), key=lambda f: PRECEDENCE.index(given[f.audio]))
        placed: dict[str, Path] = {}
        displaced = {}
        for file in listed:
            if given[kept := placed.setdefault(file.recording, file.audio)] != given[file.audio]:
                pair = (f"{audio.names[path]} ({given[path]})" for path in (file.audio, kept))
                displaced[file.audio] = " is the same recording as ".join(pair)
        if displaced:
            message = "%s puts some recordings in two sets. The first file of each pair is left out:\n  %s"
            log.warning(message, table, some(displaced.values(), 10, "\n  "))
        return cls({recording: given[path] for recording, path in placed.items()}, set(displaced))

    def of(self, clip: Clip) -> str:
        return self.of_recordings.get(clip.recording, "training")

    def completed(self, clips: Sequence[Clip], shares: Mapping[str, float]) -> "Sides":
        """Return a copy in which a missing validation or test set is drawn from the training `clips`."""
        sides, remaining = Sides(dict(self.of_recordings), self.displaced), 1.0
        for side, share in shares.items():
            if side not in sides.of_recordings.values():
                pool = [clip for clip in clips if sides.of(clip) == "training"]
                drawn = draw(pool, share / remaining, max(share / remaining, MOST_HELD_OUT[side]))
                sides.of_recordings.update(dict.fromkeys(drawn, side))
                remaining -= share
        return sides
