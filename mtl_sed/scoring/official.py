"""The published metrics, from psds_eval and sed_eval.

Both are imported on use, so that training needs neither. Both leave a class that is never detected out of their
macro F1, which rewards missing it; here it counts as 0.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from mtl_sed.annotations import EVENT_COLUMNS
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.psds import INSTABILITY_WEIGHT, MAX_FALSE_POSITIVES, Scenario
from mtl_sed.scoring.reference import Reference

COLLAR_SECONDS = 0.2
OFFSET_COLLAR_SHARE = 0.2
SEGMENT_SECONDS = 1.0
INTERSECTION = Scenario(dtc=0.5, gtc=0.5, cttc=0.3, cross_trigger_weight=0.0)


@contextmanager
def _quiet() -> Iterator[None]:
    """They warn of their own deprecated calls, and of each 0/0 that is handled here."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@_quiet()
def psds(operating_points: Iterable[Detections], reference: Reference, scenario: Scenario) -> float:
    evaluator = _psds_evaluator(reference, reference.durations, scenario)
    for detections in operating_points:
        evaluator.add_operating_point(_frame(detections, reference))
    if len(reference.classes) == 1:  # its mean over no other classes is NaN, which spoils even scenario 1
        evaluator.operating_points["ctr"] = evaluator.operating_points["ctr"].map(np.nan_to_num)
    return float(evaluator.psds(scenario.cross_trigger_weight, INSTABILITY_WEIGHT, MAX_FALSE_POSITIVES).value)


@_quiet()
def intersection_f1(detections: Detections, reference: Reference) -> dict[str, float]:
    # Durations play no part in F1, but a false positive is only counted inside its clip.
    spans = {clip: max([1.0, *(event.offset for event in detections.get(clip, ()))]) for clip in reference.events}
    _, by_class = _psds_evaluator(reference, spans, INTERSECTION).compute_macro_f_score(_frame(detections, reference))
    return {label: float(np.nan_to_num(by_class[label])) for label in reference.classes}


@_quiet()
def collar_metrics(detections: Detections, reference: Reference) -> tuple[dict[str, float], float]:
    """F1 for each class, and over all events."""
    from sed_eval.sound_event import EventBasedMetrics

    labels = _all_labels(detections, reference)
    metrics = EventBasedMetrics(labels, t_collar=COLLAR_SECONDS, percentage_of_length=OFFSET_COLLAR_SHARE)
    return _f1_scores(metrics, detections, reference)


@_quiet()
def segment_metrics(detections: Detections, reference: Reference) -> tuple[dict[str, float], float, float]:
    """F1 for each class, F1 over all segments, and the error rate."""
    from sed_eval.sound_event import SegmentBasedMetrics

    metrics = SegmentBasedMetrics(_all_labels(detections, reference), time_resolution=SEGMENT_SECONDS)
    return *_f1_scores(metrics, detections, reference), float(metrics.overall_error_rate()["error_rate"])


def _f1_scores(metrics: Any, detections: Detections, reference: Reference) -> tuple[dict[str, float], float]:
    for clip, events in reference.events.items():
        truth, found = (
            [{"event_label": label, "onset": onset, "offset": offset} for label, onset, offset in listed]
            for listed in (events, detections.get(clip, ()))
        )
        metrics.evaluate(truth, found)
    by_class = {label: metrics.class_wise_f_measure(label)["f_measure"] for label in reference.classes}
    overall = metrics.overall_f_measure()["f_measure"]
    return {label: float(np.nan_to_num(f1)) for label, f1 in by_class.items()}, float(np.nan_to_num(overall))


def _all_labels(detections: Detections, reference: Reference) -> list[str]:
    return sorted({event.label for events in detections.values() for event in events}.union(reference.classes))


def _psds_evaluator(reference: Reference, durations: Mapping[str, float], scenario: Scenario) -> Any:
    import pandas as pd
    from psds_eval import PSDSEval

    metadata = pd.DataFrame(durations.items(), columns=["filename", "duration"])
    truth = _frame(reference.events, reference)
    return PSDSEval(scenario.dtc, scenario.gtc, scenario.cttc, ground_truth=truth, metadata=metadata)


def _frame(detections: Detections, reference: Reference) -> Any:
    import pandas as pd

    classes = set(reference.classes)
    rows = [
        (clip, e.onset, e.offset, e.label) for clip, found in detections.items() for e in found if e.label in classes
    ]
    return pd.DataFrame(rows, columns=EVENT_COLUMNS).astype({"onset": float, "offset": float})
