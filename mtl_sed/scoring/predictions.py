"""A network's scores for a set of clips, before post-processing, and their file."""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtl_sed.core.errors import UserError, require_format
from mtl_sed.io.files import replacing
from mtl_sed.scoring.frame_scores import FrameScores

FORMAT_VERSION = 2  # Format 1 is the same, without boundaries and the frames' exact length.
FRAME_ARRAYS = ("bounds", "onsets", "offsets", "values")


class ClipOutput(NamedTuple):
    frames: np.ndarray | None  # the events task's scores, (frames, classes), without padding
    by_task: dict[str, np.ndarray]  # each task's clip scores, (classes,)
    boundaries: np.ndarray | None = None  # (frames, 2 + 2 * classes)

    @property
    def columns(self) -> np.ndarray:
        """The events' frame scores, and beside them any boundary scores."""
        return np.hstack([scores for scores in (self.frames, self.boundaries) if scores is not None])


@dataclass(frozen=True)
class Predictions:
    clips: tuple[str, ...]
    classes: Mapping[str, tuple[str, ...]]  # of each task
    clip_scores: Mapping[str, np.ndarray]  # of each task, (clips, classes)
    frame_scores: FrameScores | None  # of the events task
    frame_seconds: float = math.nan  # NaN for a file of format 1, which does not store it
    boundaries: np.ndarray | None = None  # (2 + 2 * classes, frames), for the same frames

    @property
    def frames(self) -> FrameScores:
        if self.frame_scores is None:
            raise UserError(f"this model has no frame scores: its tasks are {', '.join(self.classes)}")
        return self.frame_scores

    def chosen(self, task: str, threshold: float = 0.5) -> np.ndarray:
        """Mark each clip's best scene, or for other tasks its classes above the threshold, as (clips, classes)."""
        scores = self.clip_scores[task]
        return np.eye(scores.shape[1], dtype=bool)[scores.argmax(1)] if task == "scene" else scores > threshold

    def outputs(self) -> dict[str, ClipOutput]:
        """Return each clip's scores, keyed by the clip's name."""
        frames, outputs = self.frame_scores, {}
        for index, clip in enumerate(self.clips):
            span = frames.frames_of(index) if frames else None
            outputs[clip] = ClipOutput(
                frames.values[:, span].T if frames else None,
                {task: scores[index] for task, scores in self.clip_scores.items()},
                None if self.boundaries is None else self.boundaries[:, span].T,
            )
        return outputs

    @classmethod
    def of(
        cls,
        outputs: Sequence[ClipOutput],
        durations: Mapping[str, float],
        classes: Mapping[str, tuple[str, ...]],
        frame_seconds: float,
    ) -> "Predictions":
        """Collect `outputs`, which are in the order of `durations`. A clip's last frame ends where its audio does."""
        timed = {}
        for (name, seconds), output in zip(durations.items(), outputs, strict=True):
            if not all(np.isfinite(scores).all() for scores in output.by_task.values()):
                raise UserError(
                    f"the network's scores for {name} are NaN; training has diverged, so lower optimizer.lr"
                )
            if output.frames is not None:
                edges = np.minimum(np.arange(len(output.frames) + 1) * frame_seconds, seconds).round(6)
                timed[name] = (edges, output.frames)
        scores = {task: np.array([output.by_task[task] for output in outputs], float) for task in outputs[0].by_task}
        frames = FrameScores.join(classes["events"], timed) if timed else None
        edge_scores = [output.boundaries.T for output in outputs if output.boundaries is not None]
        boundaries = np.concatenate(edge_scores, 1, dtype=np.float32) if edge_scores else None
        return cls(
            tuple(durations), {task: classes[task] for task in scores}, scores, frames, frame_seconds, boundaries
        )

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "clips": self.clips, "tasks": list(self.classes)}
        for task, classes in self.classes.items():
            arrays |= {f"{task}_classes": classes, f"{task}_clip_scores": self.clip_scores[task]}
        if self.frame_scores is not None:
            arrays |= {name: getattr(self.frame_scores, name) for name in FRAME_ARRAYS}
            arrays["frame_seconds"] = self.frame_seconds
        if self.boundaries is not None:
            arrays["boundaries"] = self.boundaries
        with replacing(path) as draft:
            np.savez(draft, **arrays)  # Compressing would save a third of the size, and take seconds.

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        try:
            with np.load(path, allow_pickle=False) as file:
                if (version := file["format_version"].item()) != 1:
                    require_format(version, FORMAT_VERSION, path)
                clips = tuple(file["clips"].tolist())
                classes = {task: tuple(file[f"{task}_classes"].tolist()) for task in file["tasks"].tolist()}
                frames = None
                if "events" in classes:
                    frames = FrameScores(clips, classes["events"], *(file[name] for name in FRAME_ARRAYS))
                clip_scores = {task: file[f"{task}_clip_scores"] for task in classes}
                return cls(
                    clips,
                    classes,
                    clip_scores,
                    frames,
                    float(file.get("frame_seconds", math.nan)),
                    file.get("boundaries"),
                )
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"{path} is damaged: {error}") from None
