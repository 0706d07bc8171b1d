"""Generated frame scores and detections with their reference, and their form for sed_scores_eval."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mtl_sed.core.labels import Event, merge_overlaps
from mtl_sed.scoring.frame_scores import Detections, FrameScores
from mtl_sed.scoring.psds import INSTABILITY_WEIGHT, MAX_FALSE_POSITIVES, SCENARIOS
from mtl_sed.scoring.reference import Reference

FRAME_SECONDS = 0.064


def plausible_system(clips: int, classes: int = 10, seed: int = 0) -> tuple[FrameScores, Reference]:
    """About 3.6 events a clip, as in DESED, and scores that follow them through slow and fast noise."""
    rng = np.random.default_rng(seed)
    labels = [f"class_{index}" for index in range(classes)]
    events, scores, durations = {}, {}, {}
    for clip in range(clips):
        name, frames = f"clip_{clip}", 156 if clip % 10 else int(rng.integers(30, 156))
        durations[name] = frames * FRAME_SECONDS
        edges = np.arange(frames + 1) * FRAME_SECONDS
        drawn = [clip] if clip < classes else []  # every class occurs
        drawn += rng.integers(classes, size=rng.poisson(3.6)).tolist()
        onsets = rng.uniform(0, durations[name] - 0.3, len(drawn)).round(2) + 0.005  # never on an offset
        offsets = np.minimum(onsets + 0.25 + rng.exponential(1.5, len(drawn)), durations[name]).round(2)
        events[name] = merge_overlaps(map(Event, [labels[index] for index in drawn], onsets.tolist(), offsets.tolist()))
        logits = 5 * gaussian_filter1d(rng.standard_normal((frames, classes)), 6, axis=0) - 3
        for label, onset, offset in events[name]:
            logits[(edges[1:] > onset) & (edges[:-1] < offset), labels.index(label)] += rng.uniform(2, 7)
        scores[name] = (edges, 1 / (1 + np.exp(-logits - 0.3 * rng.standard_normal(logits.shape))))
    return FrameScores.join(labels, scores), Reference.of(events, events, durations)


def many_events(events: int, clips: int, classes: int = 10) -> tuple[Reference, Detections]:
    """Two events a second, none of which overlap within a class, and a detection near each."""
    rng, each = np.random.default_rng(0), events // clips
    truth, found = {}, {}
    for clip in range(clips):
        labels = [f"class_{index % classes}" for index in range(clip, clip + each)]
        onsets = 0.5 * np.arange(each) + rng.uniform(0.3, 0.8, each)
        spans = np.array([onsets, onsets + rng.uniform(0.7, 3, each)])
        name = f"recording_{clip:07}_030.000_040.000.wav"
        truth[name] = tuple(map(Event, labels, *spans.round(3).tolist()))
        found[name] = tuple(map(Event, labels, *(spans + rng.uniform(-0.3, 0.3, spans.shape)).round(3).tolist()))
    return Reference.of(truth, truth, dict.fromkeys(truth, 0.5 * each + 4)), found


def long_system(events: int, classes: int = 10) -> tuple[FrameScores, Reference]:
    """One recording. Its scores drift upwards, so the detections of falling thresholds nest deeply."""
    reference, found = many_events(events, 1, classes)
    ((name, seconds),), labels = reference.durations.items(), reference.classes
    rng, edges = np.random.default_rng(0), np.arange(0, seconds, FRAME_SECONDS).round(3)
    logits = np.linspace(-5, -2, len(edges) - 1)[:, None] + 0.3 * rng.standard_normal((len(edges) - 1, classes))
    for label, onset, offset in found[name]:
        logits[slice(*edges.searchsorted((onset, offset))), labels.index(label)] += rng.uniform(2, 7)
    return FrameScores.join(labels, {name: (edges, 1 / (1 + np.exp(-logits)))}), reference


def sed_scores_eval_inputs(scores: FrameScores, reference: Reference) -> tuple[dict, dict, dict]:
    import pandas as pd

    tables = {}
    for index, clip in enumerate(scores.clips):
        frames = scores.frames_of(index)
        columns = np.vstack([scores.onsets[frames], scores.offsets[frames], scores.values[:, frames]])
        tables[clip] = pd.DataFrame(columns.T, columns=["onset", "offset", *scores.classes])
    truth = {clip: sorted((e.onset, e.offset, e.label) for e in events) for clip, events in reference.events.items()}
    return tables, truth, dict(reference.durations)


def sed_scores_eval_psds(tables: dict, truth: dict, durations: dict) -> dict[str, tuple[float, dict[str, float]]]:
    """Each scenario's score, and its area for each class."""
    from sed_scores_eval.intersection_based import psds

    return {
        name: psds(
            tables,
            truth,
            durations,
            dtc_threshold=scenario.dtc,
            gtc_threshold=scenario.gtc,
            cttc_threshold=scenario.cttc if scenario.cross_trigger_weight else None,
            alpha_ct=scenario.cross_trigger_weight,
            alpha_st=INSTABILITY_WEIGHT,
            max_efpr=MAX_FALSE_POSITIVES,
        )[:2]
        for name, scenario in SCENARIOS.items()
    }
