"""The built-in corpus, generated into the cache on first use."""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile
from filelock import FileLock
from pydantic import NonNegativeInt, PositiveInt, field_validator
from tqdm import tqdm

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip, Event, LabelKind, merge_overlaps
from mtl_sed.datasets.corpus import Corpus, CorpusReader, Source
from mtl_sed.datasets.synthesis import RATE, SCENES, SECONDS, SOUNDS, mix
from mtl_sed.io.files import read_json, replacing, write_json

SYNTHESIS_VERSION = 1  # raise it when the sounds change, so that cached audio is not reused


class Synthetic(CorpusReader):
    name: Literal["synthetic"]
    root: None = None
    seed: NonNegativeInt
    strong_clips: NonNegativeInt
    weak_clips: NonNegativeInt
    unlabelled_clips: NonNegativeInt
    validation_clips: PositiveInt
    test_clips: PositiveInt

    @field_validator("root", mode="before")
    @classmethod
    def _has_no_root(cls, value: object) -> None:
        if value is not None:
            raise ValueError("the built-in corpus has no root; add an experiment, such as experiment=fdy_mtl")

    def read(self, cache_dir: Path) -> Corpus:
        folder = cache_dir / f"synthetic-v{SYNTHESIS_VERSION}-seed{self.seed}"
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            return Corpus(
                tuple(SOUNDS),
                training=(
                    self._source(folder, "strong", "strong", self.strong_clips),
                    self._source(folder, "weak", "weak", self.weak_clips),
                    self._source(folder, "unlabelled", "unlabelled", self.unlabelled_clips),
                ),
                validation=self._source(folder, "validation", "strong", self.validation_clips),
                test=self._source(folder, "test", "strong", self.test_clips),
                scene_classes=tuple(SCENES),
            )

    def _source(self, folder: Path, name: str, kind: LabelKind, count: int) -> Source:
        clips = []
        for index in tqdm(range(count), f"Generating {name}", unit="clip", delay=0.3, leave=False):
            audio, scene = folder / f"{name}_{index:04}.wav", list(SCENES)[index % len(SCENES)]
            events = self._events(audio, scene)
            clips.append(
                Clip(
                    audio.name,
                    audio,
                    recording=audio.stem,
                    events=events if kind == "strong" else None,
                    tags=frozenset(event.label for event in events) if kind == "weak" else None,
                    scene=None if kind == "unlabelled" else scene,
                )
            )
        return Source.of(name, kind, clips)

    def _events(self, audio: Path, scene: str) -> tuple[Event, ...]:
        """Return the clip's events, and write its audio if that is missing or damaged."""
        labels = audio.with_suffix(".json")
        with suppress(OSError, UserError):
            if audio.stat().st_size > 2 * RATE * SECONDS:  # A whole file has its 16-bit samples and a header.
                return merge_overlaps(Event(*fields) for fields in read_json(labels))
        waveform, events = mix(np.random.default_rng([self.seed, zlib.crc32(audio.name.encode())]), scene)
        with replacing(audio) as draft:
            soundfile.write(draft, waveform, RATE)
        write_json(labels, events)
        return merge_overlaps(events)
