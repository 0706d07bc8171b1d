"""The part of an exported model's decoder that passes its settings to the package's own kernels.

`decoder_source` copies what a model needs of this file and of those kernels into a file that needs only NumPy.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mtl_sed.scoring.boxes import Rule, boxes_in
from mtl_sed.scoring.median import median_filter
from mtl_sed.scoring.paths import edge_scores, paths_in

Run = tuple[int, float, float, float]  # the class, the onset and offset in frames, and the confidence


def by_median(scores: np.ndarray, boundaries: np.ndarray | None, settings: dict[str, Any]) -> Iterator[Run]:
    """Yield the runs of frames whose median-filtered scores are above the threshold."""
    for row, (length, threshold) in enumerate(zip(settings["median_frames"], settings["thresholds"], strict=True)):
        filtered = median_filter(scores[row], np.array([0, scores.shape[1]]), length)
        edges = np.flatnonzero(np.diff(filtered > threshold, prepend=False, append=False))
        for first, stop in edges.reshape(-1, 2).tolist():
            yield row, first, stop, float(filtered[first:stop].mean())


def by_boxes(scores: np.ndarray, boundaries: np.ndarray | None, settings: dict[str, Any]) -> Iterator[Run]:
    """Yield the change-point bounding boxes (Ebbers et al., 2024)."""
    for row, (half_window, rule) in enumerate(settings["boxes"]):
        for first, stop, total in boxes_in(scores[row], half_window, Rule(*rule)).tolist():
            yield row, first, stop, total / (stop - first)


def by_paths(scores: np.ndarray, boundaries: np.ndarray | None, settings: dict[str, Any]) -> Iterator[Run]:
    """Yield the events on the best path through the frames (Viterbi), for each group of classes that shares a path."""
    for first, stop, onsets, offsets in settings["groups"]:
        edges, bounds = edge_scores(boundaries, onsets, offsets), np.array([0, scores.shape[1]])
        found = paths_in(scores[first:stop], *edges, bounds, settings["path_numbers"])
        for row, onset, offset, confidence, _ in found.tolist():
            yield first + int(row), onset, offset, confidence


def events_in(
    session: Any, samples: np.ndarray, find: Callable[..., Iterator[Run]], settings: dict[str, Any]
) -> list[tuple[str, float, float, float]]:
    if np.ndim(samples) != 1 or not len(samples) or np.asarray(samples).dtype.kind != "f":
        raise ValueError(f"give mono samples at {settings['sample_rate']} Hz, as floats with a full scale of 1")
    outputs = session.run(settings["outputs"], {"waveform": np.asarray(samples, np.float32)[None]})
    scores, *boundaries = (np.ascontiguousarray(output[0].T, np.float64) for output in outputs)

    def time(frame: float) -> float:
        return round(min(frame * settings["frame_seconds"], len(samples) / settings["sample_rate"]), 6)

    events = [
        (settings["classes"][row], time(onset), time(offset), round(confidence, 4))
        for row, onset, offset, confidence in find(scores, boundaries[0] if boundaries else None, settings)
        if confidence > settings["thresholds"][row]
    ]
    return sorted(events, key=lambda event: event[1])
