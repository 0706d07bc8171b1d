"""A corpus that a user's own class lists."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from mtl_sed.core.errors import some
from mtl_sed.core.labels import LABEL_KINDS, Clip, Event, LabelKind, clip_name, merge_overlaps
from mtl_sed.core.parts import TARGET, Part, Role, described
from mtl_sed.core.settings import AbsolutePath, OpenSettings
from mtl_sed.datasets.corpus import Corpus, CorpusReader, Source

SIDES = ("training", "validation", "test")
READER = Role(
    "A reader's read() gives a dict with a list of mtl_sed.Clip for each of training, validation and test. A Clip is "
    "a whole audio file, with a name of its own",
    methods=("read",),
)


class OwnReader(CorpusReader, OpenSettings):
    name: Literal["reader"]
    root: AbsolutePath | None = None

    def read(self, cache_dir: Path) -> Corpus:
        part = Part(self.extra)
        sides = part.build(READER, {"root": self.root} if self.root else {}).read()
        if not isinstance(sides, Mapping) or set(sides) != set(SIDES):
            found = f"the keys {some(sides)}" if isinstance(sides, Mapping) else described(sides)
            raise READER.broken(part.target, f"gave {found}")
        training, validation, test = (self._checked(list(sides[side]), side) for side in SIDES)
        files = [*training, *validation, *test]
        if repeated := [name for name, count in Counter(clip_name(file.name) for file in files).items() if count > 1]:
            raise READER.broken(part.target, f"gave these names more than once: {some(repeated)}")
        if len({_kind(file) for file in validation + test}) > 1 or any(f.present is None for f in validation + test):
            raise READER.broken(part.target, "must give events for all validation and test files, or tags for all")
        scenes = tuple(sorted({file.scene for file in files if file.scene}))
        if scenes and (lacking := [file.name for file in validation + test if not file.scene]):
            raise READER.broken(part.target, f"gave scenes, but none for the held-out {some(lacking)}")
        by_kind = {kind: [file for file in training if _kind(file) == kind] for kind in LABEL_KINDS}
        return Corpus(
            tuple(sorted({label for file in files for label in file.classes})),
            tuple(Source.of(kind, kind, listed) for kind, listed in by_kind.items() if listed),
            _held_out("validation", validation),
            _held_out("test", test),
            scene_classes=scenes,
            long_files=True,
        )

    def _checked(self, files: Sequence[Any], side: str) -> list[Clip]:
        """Check the files, and sort them by name so that a run does not depend on the order of a folder listing."""
        target = self.extra[TARGET]
        if not files:
            raise READER.broken(target, f"gave no {side} files")
        for file in files:
            if not isinstance(file, Clip):
                raise READER.broken(target, f"gave {described(file)} for {side}")
            if file.start or file.end is not None:
                raise READER.broken(target, f"gave {file.name} a start or an end")
            if isinstance(file.tags, str):
                raise READER.broken(target, f"gave {file.name} one text as its tags, and not a set of them")
            for event in file.events or ():
                if not _is_sound(event):
                    problem = "is not Event(label, onset, offset) with a text and two times in seconds, in order"
                    raise READER.broken(target, f"gave {file.name} the event {event}, which {problem}")
        return sorted(map(_tidied, files), key=lambda file: file.name)


def _is_sound(event: Any) -> bool:
    try:
        label, onset, offset = event
        return isinstance(label, str) and 0 <= onset <= offset < float("inf")
    except (TypeError, ValueError):
        return False


def _tidied(file: Clip) -> Clip:
    timed = file.events and (Event(label, float(onset), float(offset)) for label, onset, offset in file.events)
    return replace(
        file,
        audio=Path(file.audio).absolute(),
        events=None if timed is None else merge_overlaps(timed),
        tags=None if file.tags is None or timed is not None else frozenset(file.tags),
    )


def _kind(file: Clip) -> LabelKind:
    return "unlabelled" if file.present is None else "weak" if file.events is None else "strong"


def _held_out(side: str, files: Sequence[Clip]) -> Source:
    source = Source.of(side, _kind(files[0]), files)
    return replace(source, files=source.clips)
