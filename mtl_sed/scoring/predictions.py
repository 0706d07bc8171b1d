"""A network's scores for a set of clips, before post-processing, and their file."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtl_sed.errors import UserError, require_format
from mtl_sed.files import replacing
from mtl_sed.scoring.frame_scores import FrameScores

FORMAT_VERSION = 1


class ClipOutput(NamedTuple):
    frames: np.ndarray  # (frames, classes), without padding
    tags: np.ndarray  # (classes,)


@dataclass(frozen=True)
class Predictions:
    frames: FrameScores
    tags: np.ndarray  # (clips, classes)

    @classmethod
    def of(
        cls, outputs: Iterable[ClipOutput], durations: Mapping[str, float], classes: Sequence[str], frame_seconds: float
    ) -> "Predictions":
        """`outputs` are in the order of `durations`. A clip's last frame ends where its audio does."""
        clips, tags = {}, []
        for (name, seconds), output in zip(durations.items(), outputs, strict=True):
            if not (np.isfinite(output.frames).all() and np.isfinite(output.tags).all()):
                raise UserError(
                    f"the network's scores for {name} are NaN; training has diverged, so lower optimizer.lr"
                )
            edges = np.minimum(np.arange(len(output.frames) + 1) * frame_seconds, seconds).round(6)
            clips[name] = (edges, output.frames)
            tags.append(output.tags)
        return cls(FrameScores.join(classes, clips), np.array(tags, np.float64))

    def save(self, path: Path) -> None:
        arrays = {field.name: getattr(self.frames, field.name) for field in fields(FrameScores)}
        with replacing(path) as draft:
            np.savez_compressed(draft, format_version=FORMAT_VERSION, tags=self.tags, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        try:
            with np.load(path, allow_pickle=False) as file:
                require_format(file["format_version"].item(), FORMAT_VERSION, path)
                names = (tuple(file[key].tolist()) for key in ("clips", "classes"))
                arrays = (file[key] for key in ("bounds", "onsets", "offsets", "values"))
                return cls(FrameScores(*names, *arrays), file["tags"])  # type: ignore[arg-type]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged: {error}") from None
