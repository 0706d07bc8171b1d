"""The partial area under each class's ROC curve on segments of 1 s, as in DCASE 2024 task 4 and sed_scores_eval.

Consecutive segments in which nothing changes are scored as one piece, so the cost does not grow with their length.
"""

import numpy as np

from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.spans import Spans, keys
from mtl_sed.scoring.truth import Truth

MAX_FALSE_POSITIVE_RATE = 0.1


def partial_aucs(scores: FrameScores, reference: Reference) -> dict[str, float]:
    """Return the partial AUC of each class that is present in some segments and absent from others."""
    truth = Truth(reference, scores.clips)
    frames = Spans(1, scores.clip_of_frame(), scores.onsets.round(6), scores.offsets.round(6))
    pieces = _pieces(truth, frames)
    firsts, stops = frames.overlapping(pieces)
    edges, rows = np.column_stack([firsts, stops]).ravel(), dict(zip(scores.classes, scores.values, strict=True))
    areas = {}
    for number, label in enumerate(reference.classes):
        own = Spans(
            len(reference.classes), pieces.tracks * len(reference.classes) + number, pieces.onsets, pieces.offsets
        )
        present, unknown = (np.less(*spans.overlapping(own)) for spans in (truth.events, truth.gaps))
        absent = ~(present | unknown)
        if present.any() and absent.any():
            highest = np.where(firsts < stops, np.maximum.reduceat(np.append(rows[label], 0), edges)[::2], 0)
            areas[label] = _area(highest, pieces.lengths * present, pieces.lengths * absent)
    return areas


def _pieces(truth: Truth, frames: Spans) -> Spans:
    """Cut each clip into runs of whole segments. No frame, event or gap starts or ends inside a run of several."""
    clips, ends = np.arange(len(truth.durations)), np.ceil(truth.durations)
    cuts = [keys(clips, np.zeros(len(clips))), keys(clips, ends)]
    for spans in (frames, truth.events, truth.gaps):
        for times in (spans.onsets, spans.offsets):
            rounded = (keys(spans.clips, whole(times).clip(0, ends[spans.clips])) for whole in (np.floor, np.ceil))
            cuts += (each[np.diff(each, prepend=-1) != 0] for each in rounded)
    edges = np.unique(np.concatenate(cuts))
    pieces = Spans(1, edges.real[:-1].astype(int), edges.imag[:-1], edges.imag[1:])
    return pieces[np.diff(edges.real) == 0]


def _area(scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the partial area under the ROC staircase, as a share of its maximum, without scikit-learn's rescaling."""
    order = (-scores).argsort()
    settled = np.diff(scores[order], append=-np.inf) != 0  # equal scores pass a threshold together
    found, false = (each[order].cumsum()[settled] / each.sum() for each in (positives, negatives))
    widths = np.diff(false.clip(max=MAX_FALSE_POSITIVE_RATE), append=MAX_FALSE_POSITIVE_RATE)
    return float(widths @ found / MAX_FALSE_POSITIVE_RATE)
