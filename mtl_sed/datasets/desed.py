"""DESED as DCASE 2022 task 4 lays it out."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip, LabelKind, clip_name
from mtl_sed.core.settings import AbsolutePath
from mtl_sed.datasets.corpus import Corpus, CorpusReader, Source, recordings_of
from mtl_sed.io.annotations import read_events, read_filenames, read_tags

CLASSES = (
    "Alarm_bell_ringing",
    "Blender",
    "Cat",
    "Dishes",
    "Dog",
    "Electric_shaver_toothbrush",
    "Frying",
    "Running_water",
    "Speech",
    "Vacuum_cleaner",
)
VALIDATION_SHARE = 0.1
# Public eval names its clips VIDEO_START_END; the other recorded sets put a Y in front.
YOUTUBE_CLIP = re.compile(r"Y?([\w-]{11})_[\d.]+_[\d.]+")


class Part(NamedTuple):
    kind: LabelKind
    table: str  # under metadata/
    folder: str  # under audio/
    recorded: bool = True  # False for the two synthetic sets, which reuse each other's file names


PARTS = {
    "synthetic": Part(
        "strong", "train/synthetic21_train/soundscapes.tsv", "train/synthetic21_train/soundscapes", False
    ),
    "strong_real": Part("strong", "train/audioset_strong.tsv", "train/strong_label_real"),
    "weak": Part("weak", "train/weak.tsv", "train/weak"),
    "unlabelled": Part("unlabelled", "train/unlabel_in_domain.tsv", "train/unlabel_in_domain"),
    "synthetic_validation": Part(
        "strong",
        "validation/synthetic21_validation/soundscapes.tsv",
        "validation/synthetic21_validation/soundscapes",
        False,
    ),
    "validation": Part("strong", "validation/validation.tsv", "validation/validation"),
    "public_eval": Part("strong", "eval/public.tsv", "eval/public"),
}


class Desed(CorpusReader):
    name: Literal["desed"]
    root: AbsolutePath
    test: Literal["validation", "public_eval"]

    def read(self, cache_dir: Path) -> Corpus:
        if not (self.root / "metadata").is_dir():
            raise UserError(f"dataset.root={self.root} is not a DESED folder: it should hold metadata/ and audio/")
        tests = {name: self._source(name) for name in ("validation", "public_eval")}
        if not tests[self.test].listed:
            raise UserError(f"dataset.test={self.test} needs {self.root / 'metadata' / PARTS[self.test].table}")
        training = {name: self._source(name) for name in ("synthetic", "strong_real", "weak", "unlabelled")}
        validation = self._source("synthetic_validation")
        strong = [source for source in training.values() if source.kind == "strong" and source.clips]
        if not validation.clips and strong:
            validation = strong[0].held_out(VALIDATION_SHARE)
        return Corpus(
            CLASSES,
            tuple(training.values()),
            validation,
            tests[self.test],
            tag_validation=training["weak"].held_out(VALIDATION_SHARE),
            reserved=frozenset(name for source in tests.values() for name in recordings_of(source.listed)),
        )

    def _source(self, name: str) -> Source:
        part = PARTS[name]
        bases = (self.root, self.root / "dcase_synth")
        table = next((path for base in bases if (path := base / "metadata" / part.table).is_file()), None)
        if table is None:
            return Source.of(name, part.kind, [])
        folders = [base / "audio" / f"{part.folder}{suffix}" for suffix in ("", "_16k") for base in bases]
        files = _audio_files(folders)

        def clip(filename: str) -> Clip:
            stem = clip_name(filename)
            recording = _video(stem) if part.recorded else f"{name}/{stem}"
            return Clip(filename, files.get(stem, folders[0] / filename), recording)

        if part.kind == "strong":
            clips = [replace(clip(file), events=events) for file, events in read_events(table, CLASSES).items()]
        elif part.kind == "weak":
            clips = [replace(clip(file), tags=tags) for file, tags in read_tags(table, CLASSES).items()]
        else:
            clips = [clip(file) for file in read_filenames(table)]
        return Source.of(name, part.kind, sorted(clips, key=lambda clip: clip.name))


def _video(stem: str) -> str:
    match = YOUTUBE_CLIP.fullmatch(stem)
    return match[1] if match else stem


def _audio_files(folders: list[Path]) -> dict[str, Path]:
    """Return each clip's file, from the first folder that has it."""
    files: dict[str, Path] = {}
    for folder in filter(Path.is_dir, folders):
        with os.scandir(folder) as entries:
            for filename in sorted(entry.name for entry in entries if entry.is_file()):
                files.setdefault(clip_name(filename), folder / filename)
    return files
