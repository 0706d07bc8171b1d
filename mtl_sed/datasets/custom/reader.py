"""A user's own folder of audio, with any of events, tags and scenes."""

import logging
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import LABEL_KINDS, Clip, LabelKind
from mtl_sed.core.settings import AbsolutePath
from mtl_sed.datasets.copies.exposure import Exposure
from mtl_sed.datasets.copies.own_files import OwnFiles
from mtl_sed.datasets.corpus import Channel, Corpus, CorpusReader, Source, recordings_of
from mtl_sed.datasets.custom.audio_folder import AudioFolder, measure
from mtl_sed.datasets.custom.cutting import Cutter
from mtl_sed.datasets.custom.labelling import OwnLabels, OwnTables
from mtl_sed.datasets.custom.sides import Sides
from mtl_sed.io.audio import LONGEST_CLIP
from mtl_sed.io.tables import write_table

log = logging.getLogger(__name__)

Share = Annotated[float, Field(gt=0, lt=1)]


class Custom(OwnTables, CorpusReader):
    name: Literal["custom"]
    root: AbsolutePath
    unlabelled: AbsolutePath | None
    channel: Channel
    copies: Literal["sound", "bytes"] = "sound"
    unlisted: Literal["unknown", "empty"] = "unknown"
    tags_hold_throughout: bool = False
    section_seconds: PositiveFloat | None = None
    test_share: Share = 0.15
    validation_share: Share = 0.15
    clip_seconds: PositiveFloat
    split_seconds: PositiveFloat = 10  # The split counts each file in pieces of this length, whatever the model.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.events or self.tags or self.scenes):
            raise ValueError("give labels with dataset.events=FILE, dataset.tags=FILE or dataset.scenes=FILE")
        if self.unlisted == "empty" and not (self.events or self.tags):
            raise ValueError("dataset.unlisted=empty needs dataset.events or dataset.tags")
        if self.labelled and not self.events:
            raise ValueError("dataset.labelled says where the events were marked, so it needs dataset.events")
        if self.test_share + self.validation_share >= 1:
            raise ValueError("test_share and validation_share leave nothing to train on")
        return self

    def read(self, cache_dir: Path) -> Corpus:
        audio = AudioFolder(self.root, "dataset.root")
        files, own, given = self._files(audio, cache_dir)
        cutter = self._cutter(own.seconds)
        scorable = [file for file in files if self._is_scorable(file) and file.audio not in given.displaced]
        # Validation is clip by clip, so a file whose tags may not hold for its clips is the last choice.
        certain = [file for file in scorable if not cutter.is_vague(file, self.split_seconds)]
        drawable = certain if any(file.present for file in certain) else scorable
        cut = cutter.clips(drawable, self.split_seconds)
        pieces = [piece for _, clips in cut for piece in clips if piece.present is not None]
        sides = given.completed(pieces, {"test": self.test_share, "validation": self.validation_share})
        corpus = self._corpus(files, own, sides)
        usable = corpus.without_leaks().sources()
        for side in ("test", "validation", "training"):
            sources = [source for split, source in usable if split == side]
            if not any(clip.present for source in sources for clip in source.clips):
                raise UserError(self._why_none_for(side, scorable, own))
        return corpus

    def resuming(self, stored: Mapping[str, Any]) -> Self:
        """Return a reader with the run's `split_seconds`. A run that stores none was split by its `clip_seconds`."""
        seconds = stored.get("split_seconds", stored.get("clip_seconds", self.split_seconds))
        return self.model_copy(update={"split_seconds": seconds})

    def write_split(self, corpus: Corpus, path: Path) -> None:
        """Write the held-out files as a table for `dataset.split`, unless the split is by sections of files."""
        if not self.section_seconds:
            unseen = recordings_of(corpus.validation.clips + corpus.test.clips)
            labelled = [(side, source) for side, source in corpus.sources() if source.kind != "unlabelled"]
            listed = [(side, clip) for side, source in labelled for clip in source.clips]
            rows = {(c.audio.relative_to(self.root.resolve()), side) for side, c in listed if c.recording in unseen}
            write_table(path, ("filename", "split"), sorted(rows))

    def read_for_scoring(self, main_task: str, met: Exposure, cache_dir: Path) -> Corpus:
        """Read the corpus for scoring. Unless the split names a test set, every recording outside `met` is tested."""
        if not {"events": self.events, "scene": self.scenes}.get(main_task, True):
            raise UserError(f"this model's task is {main_task}, and these labels cannot score it")
        audio = AudioFolder(self.root, "dataset.root")
        names = {name.rpartition("@")[0] or name for name in met.names} if self.section_seconds else met.names
        files, own, sides = self._files(audio, cache_dir, names)
        if "test" not in sides.of_recordings.values():
            scorable = [file for file in files if self._is_scorable(file)]
            recordings, known = recordings_of(scorable), met.among(scorable, own) | sides.of_recordings.keys()
            if not (unseen := recordings - known):
                raise UserError(f"this run was trained or validated on every labelled recording in {self.root}")
            rest = f" Left out: {some(sorted(recordings & known))}." if recordings & known else ""
            counts = f"{len(unseen)} of {len(recordings)}"
            log.info("Scoring the %s labelled recordings that are new to the run.%s", counts, rest)
            sides.of_recordings.update(dict.fromkeys(unseen, "test"))
        return self._corpus(files, own, sides)

    def _files(
        self, audio: AudioFolder, cache_dir: Path, known_names: Set[str] = frozenset()
    ) -> tuple[list[Clip], OwnFiles, Sides]:
        """Return the labelled files (or their sections), the facts about their audio, and the split table's sets."""
        labels = OwnLabels.read(audio, self, self.channel)
        spare = AudioFolder(self.unlabelled, "dataset.unlabelled") if self.unlabelled else None
        names = {path: folder.recording(path) for folder in (spare, audio) if folder for path in folder.names}
        unlabelled = [path for path in spare.names if path not in labels.seconds] if spare else []
        unlisted = sorted(names.keys() - {*labels.timed, *labels.tags, *unlabelled})
        empty = set(unlisted if self.unlisted == "empty" else ())
        if unused := [audio.names[path] for path in unlisted if path not in empty and path not in labels.scenes]:
            log.info(
                "No table names %d audio files, so they are not used: %s. If they hold none of the classes, add "
                "dataset.unlisted=empty; to use them as unlabelled audio, dataset.unlabelled=DIR.",
                len(unused),
                some(unused, 3),
            )
        labelled = dict(sorted((labels.seconds | measure(sorted(empty - labels.seconds.keys()), self.channel)).items()))
        own = OwnFiles.read(labelled, unlabelled, audio.folder, self.copies == "sound", cache_dir, self.channel)
        if own.copies:
            sets = (some((audio.names.get(path, path) for path in paths), 4, " = ") for paths in own.copies)
            log.info("Files that hold the same audio count as one recording: %s.", some(sets, 3, "; "))
        # The first file names a recording, so unlabelled files and copies added since training come last.
        order = sorted(own.seconds, key=lambda path: names[path] not in known_names)
        own = replace(own, groups=labels.groups)
        recordings = own.recordings(names, order)

        files: dict[tuple[bool, str], Clip] = {}
        for path in own.seconds:
            # A clip's name becomes a file name when its scores are exported.
            name = re.sub(r"\s", "_", names[path].replace("/", "__"))
            file = self._labelled(Clip(name + path.suffix, path, recordings[path]), labels, path in empty)
            if (other := files.setdefault((file.present is None, name), file)) is not file:
                if other.recording == file.recording and file.present is None:
                    continue
                if other.name == file.name:
                    raise UserError(f"{other.audio} and {path} would give their clips the same names; rename one")
                # The same take in two formats, as take.wav and take.flac.
                files[file.present is None, file.name] = replace(file, name=f"{name}_{path.suffix[1:]}{path.suffix}")
        sections = self._in_sections(sorted(files.values(), key=lambda file: file.name), own)
        return sections, own, Sides.given(self.split, labels.sides, audio, sections)

    def _in_sections(self, files: list[Clip], own: OwnFiles) -> list[Clip]:
        """Cut the files into sections, without letting the same audio into two of training, validation and test.

        An excerpt's sections do not line up with its source's. So unlabelled copies of a labelled file are left out,
        and a recording with labelled excerpts is not divided.
        """
        labelled = {file.audio: file.recording for file in files if file.present is not None}
        left_out: set[Path] = set()
        undivided: set[str] = set()
        for paths, has_excerpts in own.copies_among(labelled) if self.section_seconds else ():
            left_out.update(path for path in paths if path not in labelled)
            undivided.update(labelled[path] for path in paths if has_excerpts and path in labelled)
        cutter = self._cutter(own.seconds)
        return [
            section
            for file in files
            if file.audio not in left_out
            for section in cutter.sections(file, None if file.recording in undivided else self.section_seconds)
        ]

    def _labelled(self, file: Clip, labels: OwnLabels, is_empty: bool) -> Clip:
        file = replace(file, scene=labels.scenes.get(file.audio), channel=self.channel)
        if is_empty:
            return replace(file, events=()) if self.events else replace(file, tags=frozenset())
        if file.audio in labels.timed:
            return replace(file, **labels.timed[file.audio]._asdict())
        if file.scene and not (self.events or self.tags):
            # With no events or tags, the scenes serve as the classes.
            return replace(file, tags=frozenset([file.scene]))
        return replace(file, tags=labels.tags.get(file.audio), unknown=labels.untagged.get(file.audio, ()))

    def _cutter(self, seconds: Mapping[Path, float]) -> Cutter:
        """Return the cutter. With no table of tags, a file's tag is its scene, which holds throughout."""
        return Cutter(seconds, self.tags_hold_throughout or not self.tags)

    def _is_scorable(self, clip: Clip) -> bool:
        """Return whether the clip has every kind of label that a run on this dataset may be scored against."""
        return (clip.events if self.events else clip.tags) is not None and bool(clip.scene or not self.scenes)

    def _why_none_for(self, side: str, scorable: list[Clip], own: OwnFiles) -> str:
        labels = "labels" if not self.scenes else "a scene and labels" if self.events or self.tags else "a scene"
        copies = ""
        if own.copies and self.copies == "sound":
            copies = ". If the copies named above are in fact different takes, add dataset.copies=bytes"
        if self.split:
            return f"{self.split} leaves no recording with {labels} for {side}{copies}"
        count = len(recordings_of(file for file in scorable if file.present))
        remedy = (
            "Label more audio, or lower dataset.section_seconds"
            if self.section_seconds
            else "To count each minute of a long file as a recording, add dataset.section_seconds=60; scores will "
            "then be higher than on new recordings"
        )
        need = f"training, validation and test each need a recording with {labels}"
        return f"{need}, and this dataset has {count}. {remedy}{copies}"

    def _corpus(self, files: list[Clip], own: OwnFiles, sides: Sides) -> Corpus:
        """Cut the files into clips, and sort those into sources.

        A held-out recording's unscorable files are listed under training, where `Corpus.without_leaks` drops them.
        """
        groups: dict[str, list[Clip]] = {name: [] for name in (*LABEL_KINDS, "validation", "test")}
        held_out: dict[str, list[Clip]] = {"validation": [], "test": []}
        timed: list[Clip] = []
        vague, cutter = [], self._cutter(own.seconds)
        for file, clips in cutter.clips(files, self.clip_seconds):
            side, known = sides.of(file), [clip for clip in clips if clip.present is not None]
            if side != "training" and self._is_scorable(file) and file.audio not in sides.displaced:
                held_out[side].append(file)
                groups[side] += known
            elif cutter.is_vague(file, self.clip_seconds):
                vague.append(file.audio.name)
                groups["unlabelled"] += [replace(clip, tags=None) for clip in clips]
            elif file.present is None:
                groups["unlabelled"] += clips
            else:
                groups["weak" if self.tags and file.events is None else "strong"] += known
                groups["unlabelled"] += [clip for clip in clips if clip.present is None]
                timed += [file] * (file.events is not None)
        # Unlabelled clips may later get pseudo-labels, which cover all classes, so no stretch stays unknown.
        groups["unlabelled"] = [replace(clip, unknown=()) for clip in groups["unlabelled"]]
        self._mention_vague(vague, any(clip.present for kind in LABEL_KINDS for clip in groups[kind]))
        kind: LabelKind = "weak" if self.tags and not self.events else "strong"
        validation, test = (
            replace(Source.of(side, kind, groups[side]), files=tuple(whole)) for side, whole in held_out.items()
        )
        training = [Source.of(kind, kind, groups[kind]) for kind in LABEL_KINDS if groups[kind]]
        unseen = {name for name, side in sides.of_recordings.items() if side != "training"}
        return Corpus(
            tuple(sorted({label for clips in groups.values() for clip in clips for label in clip.classes})),
            tuple(replace(source, files=tuple(timed)) if source.kind == "strong" else source for source in training),
            validation,
            test,
            scene_classes=tuple(sorted({file.scene for file in files if file.scene})),
            reserved=frozenset(unseen - recordings_of(validation.clips)),
            own_files=own,
        )

    def _mention_vague(self, names: list[str], has_other_labels: bool) -> None:
        if not names:
            return
        problem = (
            f"{len(names)} tagged files last over {LONGEST_CLIP * self.clip_seconds:g} s ({some(names, 3)}), and "
            f"a tag does not say which {self.clip_seconds:g} s hold its sound. If every part does, add "
            "dataset.tags_hold_throughout=true"
        )
        if not has_other_labels:
            raise UserError(f"{problem}; otherwise give times in dataset.events")
        log.warning("%s. Until then they count as unlabelled.", problem)
