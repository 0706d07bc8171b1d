"""One recording's result, built up from its windows."""

import numpy as np
import torch
from torch import Tensor

from mtl_sed.core.errors import UserError
from mtl_sed.core.features import decibels, frames_covering
from mtl_sed.detection.decoding import event_decoder
from mtl_sed.detection.overview import Overview
from mtl_sed.detection.result import Detection
from mtl_sed.detection.stitching import Stitcher
from mtl_sed.detection.windows import Window, Windowing
from mtl_sed.nn.network import Network
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput


class Recording:
    """Its scene's scores are the mean of its windows', and its tags' are the highest."""

    def __init__(self, network: Network, post_processing: PostProcessing, scores: bool, overview: bool) -> None:
        self.name = ""
        self.seconds = 0.0
        self.error: UserError | None = None
        self._settings, self._classes, self._post_processing = network.settings, network.classes, post_processing
        self._events = network.classes.get("events", ())
        self._stitcher = Stitcher(len(self._events))
        self._decoder = event_decoder(self._events, post_processing, scores) if self._events else None
        self._overview = Overview(network.settings.features.bands) if overview else None
        self._scene_sums = np.zeros(len(network.classes.get("scene", ())))
        self._tag_peaks = np.zeros(len(network.classes.get("tags", ())))

    def add(self, window: Window, mels: Tensor, output: ClipOutput) -> None:
        if not all(np.isfinite(scores).all() for scores in output.by_task.values()):
            self.error = UserError(f"{self.name} gets scores that are NaN, so the model is broken")
        if self.error:
            return
        if self._decoder and output.frames is not None:
            ceiling = output.by_task["events"] if self._post_processing.silence_absent else 1.0
            weights = Windowing(self._settings).weights(window.frames)
            self._decoder.add(self._stitcher.add(window.start, output.frames, weights, ceiling))
        self._scene_sums += output.by_task.get("scene", 0)
        self._tag_peaks = np.maximum(self._tag_peaks, output.by_task.get("tags", 0))
        if self._overview:
            self._overview.add(window.start * self._settings.time_stride, mels.float().numpy(force=True))

    def finish(self) -> Detection | UserError:
        if self.error:
            return self.error
        decoder, frame_seconds, features = self._decoder, self._settings.frame_seconds, self._settings.features
        events = decoder.finish(self._stitcher.rest(), frame_seconds, self.seconds) if decoder else ()
        scene_scores = self._named("scene", self._scene_sums / self._scene_sums.sum())
        tag_scores = self._named("tags", self._tag_peaks)
        tags = tuple(tag for tag, score in tag_scores.items() if score > self._post_processing.threshold)
        levels = None
        if self._overview:
            magnitudes = self._overview.magnitudes(frames_covering(self.seconds, features.hop_seconds))
            levels = decibels(torch.from_numpy(magnitudes), features.db_range).numpy()
        return Detection(
            events=events,
            seconds=self.seconds,
            scene=max(scene_scores, key=scene_scores.__getitem__, default=None),
            tags=tags if tag_scores else None,
            scene_scores=scene_scores,
            tag_scores=tag_scores,
            classes=self._events,
            frame_seconds=frame_seconds,
            frame_scores=decoder.frame_scores if decoder else None,
            overview=levels,
        )

    def _named(self, task: str, scores: np.ndarray) -> dict[str, float]:
        return dict(zip(self._classes.get(task, ()), scores.tolist(), strict=True))
