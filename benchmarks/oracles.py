"""The published metrics from psds_eval and sed_eval, to compare values and speed with.

Both leave a class that is never detected out of their macro F1. Here it counts as 0, as in mtl-sed.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal
from unittest.mock import patch

import numpy as np

from mtl_sed.io.annotations import EVENT_COLUMNS
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.psds import INSTABILITY_WEIGHT, MAX_FALSE_POSITIVES, Scenario
from mtl_sed.scoring.reference import Reference


@contextmanager
def _quiet() -> Iterator[None]:
    """They warn of their own deprecated calls, and of each 0/0 that is handled here."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@_quiet()
def psds_eval_psds(operating_points: Iterable[Detections], reference: Reference, scenario: Scenario) -> float:
    evaluator = _evaluator(reference, reference.durations, scenario)
    for detections in operating_points:
        evaluator.add_operating_point(_frame(detections, reference))
    if len(reference.classes) == 1:  # its mean over no other classes is NaN, which spoils even scenario 1
        evaluator.operating_points["ctr"] = evaluator.operating_points["ctr"].map(np.nan_to_num)
    # It calls int() on an array of one element, which NumPy refuses from 2.4 on.
    with patch("psds_eval.psds.int", lambda array: int(array.item()), create=True):
        return float(evaluator.psds(scenario.cross_trigger_weight, INSTABILITY_WEIGHT, MAX_FALSE_POSITIVES).value)


@_quiet()
def psds_eval_f1(detections: Detections, reference: Reference) -> dict[str, float]:
    # Durations play no part in F1, but a false positive is only counted inside its clip.
    spans = {clip: max([1.0, *(event.offset for event in detections.get(clip, ()))]) for clip in reference.events}
    evaluator = _evaluator(reference, spans, Scenario(dtc=0.5, gtc=0.5, cttc=0.3, cross_trigger_weight=0.0))
    _, by_class = evaluator.compute_macro_f_score(_frame(detections, reference))
    return {label: float(np.nan_to_num(by_class[label])) for label in reference.classes}


@_quiet()
def sed_eval_scores(
    kind: Literal["collar", "segment"], detections: Detections, reference: Reference
) -> tuple[dict[str, float], float, float]:
    """F1 for each class, F1 over all classes, and the error rate."""
    from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics

    labels = sorted({event.label for events in detections.values() for event in events}.union(reference.classes))
    if kind == "collar":
        metrics = EventBasedMetrics(labels, t_collar=0.2, percentage_of_length=0.2)
    else:
        metrics = SegmentBasedMetrics(labels, time_resolution=1.0)
    for clip, events in reference.events.items():
        truth, found = (
            [{"event_label": label, "onset": onset, "offset": offset} for label, onset, offset in listed]
            for listed in (events, detections.get(clip, ()))
        )
        metrics.evaluate(truth, found)
    by_class = {c: float(np.nan_to_num(metrics.class_wise_f_measure(c)["f_measure"])) for c in reference.classes}
    f1 = float(np.nan_to_num(metrics.overall_f_measure()["f_measure"]))
    return by_class, f1, float(metrics.overall_error_rate()["error_rate"])


def _evaluator(reference: Reference, durations: Mapping[str, float], scenario: Scenario) -> Any:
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
