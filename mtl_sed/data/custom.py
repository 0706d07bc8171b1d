"""A user's own folder of audio, with any of events, tags and scenes."""

import logging
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator
from scipy.cluster.hierarchy import DisjointSet

from mtl_sed.annotations import Vocabulary
from mtl_sed.audio import LONGEST_CLIP
from mtl_sed.data.audio_folder import AudioFolder, copies, measure
from mtl_sed.data.corpus import Corpus, CorpusReader, Source, cut_file, recordings_of
from mtl_sed.data.own_labels import OwnLabels, read_values
from mtl_sed.data.split import draw
from mtl_sed.errors import UserError, some
from mtl_sed.labels import LABEL_KINDS, Clip, LabelKind
from mtl_sed.settings import AbsolutePath
from mtl_sed.tables import write_table

log = logging.getLogger(__name__)

SIDES = {
    **dict.fromkeys(["train", "training"], "training"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "evaluation", "eval"], "test"),
}
MOST_HELD_OUT = {"test": 1 / 3, "validation": 1 / 2}  # of what is left, so that training keeps a third
Share = Annotated[float, Field(gt=0, lt=1)]


class Custom(CorpusReader):
    name: Literal["custom"]
    root: AbsolutePath
    events: AbsolutePath | None
    tags: AbsolutePath | None
    scenes: AbsolutePath | None
    unlabelled: AbsolutePath | None
    split: AbsolutePath | None
    recordings: AbsolutePath | None
    unlisted: Literal["unknown", "empty"]
    tags_hold_throughout: bool
    section_seconds: PositiveFloat | None
    test_share: Share
    validation_share: Share
    clip_seconds: PositiveFloat

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.events or self.tags or self.scenes):
            raise ValueError("give labels with dataset.events=FILE, dataset.tags=FILE or dataset.scenes=FILE")
        if self.unlisted == "empty" and not (self.events or self.tags):
            raise ValueError("unlisted=empty is about events and tags, and neither is given")
        if self.test_share + self.validation_share >= 1:
            raise ValueError("test_share and validation_share leave nothing to train on")
        return self

    def read(self, cache_dir: Path) -> Corpus:
        audio = AudioFolder(self.root, "dataset.root")
        clips = self._clips(audio)
        sides = self._given_sides(audio, clips)
        scorable, remaining = [*filter(self._is_scorable, clips)], 1.0
        for side, share in (("test", self.test_share), ("validation", self.validation_share)):
            if side not in sides.values():
                pool = [clip for clip in scorable if sides.get(clip.recording, "training") == "training"]
                most = max(share / remaining, MOST_HELD_OUT[side])
                sides |= dict.fromkeys(draw(pool, share / remaining, most), side)
                remaining -= share
        for side in ("test", "validation", "training"):
            usable = clips if side == "training" else scorable
            if not any(clip.present and sides.get(clip.recording, "training") == side for clip in usable):
                raise UserError(self._why_none_for(side, scorable))
        return self._corpus(clips, sides)

    def write_split(self, corpus: Corpus, path: Path) -> None:
        """The held-out files as a table for `dataset.split`. Sections of one file cannot be put in one."""
        if not self.section_seconds:
            held_out = {"validation": corpus.validation, "test": corpus.test}
            rows = {(c.audio.relative_to(self.root.resolve()), side) for side, s in held_out.items() for c in s.clips}
            write_table(path, ("filename", "split"), sorted(rows))

    def read_for_scoring(self, seen: Set[str]) -> Corpus:
        """Unless the split names a test set, that is every recording but those that a run has `seen`."""
        audio = AudioFolder(self.root, "dataset.root")
        clips = self._clips(audio, {name.rpartition("@")[0] for name in seen} if self.section_seconds else seen)
        sides = self._given_sides(audio, clips)
        if "test" not in sides.values():
            recordings = recordings_of(filter(self._is_scorable, clips))
            if not (unseen := recordings - seen - sides.keys()):
                raise UserError(f"this run was trained or validated on every labelled recording in {self.root}")
            log.info("Scoring the %d of %d labelled recordings that are new to the run.", len(unseen), len(recordings))
            sides |= dict.fromkeys(unseen, "test")
        return self._corpus(clips, sides)

    def _clips(self, audio: AudioFolder, known_names: Set[str] = frozenset()) -> list[Clip]:
        labels = OwnLabels.read(audio, self.events, self.tags, self.scenes)
        spare = AudioFolder(self.unlabelled, "dataset.unlabelled") if self.unlabelled else None
        names = {path: folder.recording(path) for folder in (spare, audio) if folder for path in folder.names}
        unlabelled = [path for path in spare.names if path not in labels.seconds] if spare else []
        unlisted = sorted(names.keys() - {*labels.events, *labels.tags, *unlabelled})
        empty = set(unlisted if self.unlisted == "empty" else ())
        if unused := [audio.names[path] for path in unlisted if path not in empty and path not in labels.scenes]:
            log.info(
                "No table names %d audio files, so they are not used: %s. If they hold none of the classes, add "
                "dataset.unlisted=empty; to use them as unlabelled audio, dataset.unlabelled=DIR.",
                len(unused),
                some(unused, 3),
            )
        seconds = labels.seconds | measure(sorted({*empty, *unlabelled} - labels.seconds.keys()))
        # Neither unlabelled audio nor a copy that was added after training renames a recording.
        paths = [*sorted({*labels.seconds, *empty}), *unlabelled]
        recordings = self._recordings(audio, names, sorted(paths, key=lambda path: names[path] not in known_names))

        files: dict[tuple[bool, str], Clip] = {}
        for path in paths:
            # A clip's name is also a file's, when its scores are exported.
            name = re.sub(r"\s", "_", names[path].replace("/", "__"))
            file = self._labelled(Clip(name + path.suffix, path, recordings[path]), labels, path in empty)
            other = files.setdefault((file.present is None, name), file)
            if other is not file and (file.present is not None or other.recording != file.recording):
                raise UserError(f"{other.audio} and {path} would give their clips the same names; rename one")
        return self._cut(sorted(files.values(), key=lambda file: file.name), seconds)

    def _labelled(self, file: Clip, labels: OwnLabels, is_empty: bool) -> Clip:
        file = replace(file, scene=labels.scenes.get(file.audio))
        if is_empty:
            return replace(file, events=()) if self.events else replace(file, tags=frozenset())
        if file.audio in labels.events:
            return replace(file, events=labels.events[file.audio])
        if file.scene and not (self.events or self.tags):
            return replace(file, tags=frozenset([file.scene]))  # the classes of a corpus that has no others
        return replace(file, tags=labels.tags.get(file.audio))

    def _recordings(self, audio: AudioFolder, names: Mapping[Path, str], paths: list[Path]) -> dict[Path, str]:
        """Files are one recording, named after the first, if they share a name, their bytes or a given recording."""
        given = read_values(audio, self.recordings, "recording", Vocabulary())
        same = DisjointSet([*paths, *(names[path] for path in paths), *((name,) for name in given.values())])
        for path in paths:
            same.merge(path, names[path])
            if path in given:
                same.merge(path, (given[path],))
        for first, *others in copies(paths):
            for other in others:
                same.merge(first, other)
        chosen: dict[object, str] = {}
        return {path: chosen.setdefault(same[path], names[path]) for path in paths}

    def _cut(self, files: Iterable[Clip], seconds: Mapping[Path, float]) -> list[Clip]:
        """A tag says that a sound is somewhere in a file, which says nothing of any one piece of it."""
        clips, vague = [], []
        for file in files:
            pieces = cut_file(file, seconds[file.audio], self.clip_seconds)
            if self.tags and file.tags and not self.tags_hold_throughout:
                if seconds[file.audio] <= LONGEST_CLIP * self.clip_seconds:
                    pieces = [replace(pieces[0], end=seconds[file.audio])]
                else:
                    pieces = [replace(piece, tags=None) for piece in pieces]
                    vague.append(file.audio.name)
            clips += pieces
        if vague:
            problem = (
                f"{len(vague)} tagged files last over {LONGEST_CLIP * self.clip_seconds:g} s ({some(vague, 3)}), and "
                f"a tag does not say which {self.clip_seconds:g} s hold its sound. If every part does, add "
                "dataset.tags_hold_throughout=true"
            )
            if not any(clip.present for clip in clips):
                raise UserError(f"{problem}; otherwise give times in dataset.events")
            log.warning("%s. Until then they count as unlabelled.", problem)
        if length := self.section_seconds:
            return [replace(clip, recording=f"{clip.recording}@{int(clip.start // length)}") for clip in clips]
        return clips

    def _is_scorable(self, clip: Clip) -> bool:
        """Whether it has every kind of label that a run on this dataset may be scored against."""
        return (clip.events if self.events else clip.tags) is not None and bool(clip.scene or not self.scenes)

    def _given_sides(self, audio: AudioFolder, clips: list[Clip]) -> dict[str, str]:
        given = read_values(audio, self.split, "split", Vocabulary(SIDES))
        placed: dict[str, Path] = {}
        for clip in (clip for clip in clips if clip.audio in given):
            other = placed.setdefault(clip.recording, clip.audio)
            if SIDES[given[other]] != SIDES[given[clip.audio]]:
                raise UserError(
                    f"{self.split} puts {audio.names[other]} in {given[other]} and {audio.names[clip.audio]} in "
                    f"{given[clip.audio]}, but they are copies or parts of one recording"
                )
        return {recording: SIDES[given[path]] for recording, path in placed.items()}

    def _why_none_for(self, side: str, scorable: list[Clip]) -> str:
        labels = "labels" if not self.scenes else "a scene and labels" if self.events or self.tags else "a scene"
        if self.split:
            return f"{self.split} leaves no recording with {labels} for {side}"
        return (
            f"training, validation and test each need a recording with {labels}, and this dataset has "
            f"{len(recordings_of(clip for clip in scorable if clip.present))}. To count each minute of a long file as "
            "a recording, add dataset.section_seconds=60; scores will then be higher than on new recordings"
        )

    def _corpus(self, clips: list[Clip], sides: Mapping[str, str]) -> Corpus:
        """What is left of a held-out recording stays listed for training, which withholds it."""
        groups: dict[str, list[Clip]] = {name: [] for name in (*LABEL_KINDS, "validation", "test")}
        for clip in clips:
            if self._is_scorable(clip) and (side := sides.get(clip.recording, "training")) != "training":
                groups[side].append(clip)
            elif clip.present is None:
                groups["unlabelled"].append(clip)
            else:
                groups["weak" if self.tags and clip.events is None else "strong"].append(clip)
        training = tuple(Source.of(kind, kind, groups[kind]) for kind in LABEL_KINDS if groups[kind])
        kind: LabelKind = "weak" if self.tags and not self.events else "strong"
        return Corpus(
            tuple(sorted({label for clip in clips for label in clip.present or ()})),
            training,
            Source.of("validation", kind, groups["validation"]),
            Source.of("test", kind, groups["test"]),
            scene_classes=tuple(sorted({clip.scene for clip in clips if clip.scene})),
            reserved=frozenset(name for name, side in sides.items() if side != "training")
            - recordings_of(groups["validation"]),
        )
