"""Choosing a detector's threshold to meet a budget of false alarms, from the validation scores of its run."""

import logging
import math
import numbers
from collections.abc import Iterable
from pathlib import Path

from scipy.special import gammaincinv

from mtl_sed.core.errors import UserError
from mtl_sed.detection.base import BaseDetector
from mtl_sed.detection.result import EVENTS
from mtl_sed.runs.folder import RunFolder
from mtl_sed.scoring.false_alarms import best_within, known_seconds
from mtl_sed.scoring.reference import Evaluation

log = logging.getLogger(__name__)

CONFIDENCE = 0.95


def at_false_alarms[Model: BaseDetector](
    detector: Model, run: str | Path, per_hour: float, classes: Iterable[str] | None = None
) -> Model:
    """Return a copy of the detector that gives at most `per_hour` false alarms on validation, over all `classes`.

    detector = at_false_alarms(Detector.load("RUN"), "RUN", 5, classes=["Dog"])
    """
    if not isinstance(per_hour, numbers.Real) or not 0 < per_hour < math.inf:
        raise UserError(f"a budget of false alarms an hour is a number above 0, and not {per_hour!r}")
    if EVENTS not in detector.tasks:
        raise UserError(f"a budget of false alarms is for events, and this model's task is {detector.main_task}")
    labels = detector.tasks[EVENTS].classes
    validation, chosen = _validation(Path(run), labels), detector.chosen_classes(classes) or labels
    hours = max(known_seconds(validation.reference, chosen), 1) / 3600
    events = sum(event.label in chosen for events in validation.reference.events.values() for event in events)
    if not events:
        raise UserError(f"validation has no events of these classes, so {run} cannot set a budget; give a threshold")
    if not (point := best_within(per_hour * hours, detector.post_processing, validation, chosen)):
        raise UserError(
            f"no threshold finds an event in the {_length(hours)} of validation within a budget of {per_hour:g} an "
            "hour; allow more false alarms, or give a threshold"
        )
    highest = _most_expected(point.false_alarms) / hours
    log.info(
        f"Threshold {point.threshold:g}: in {_length(hours)} of validation it finds {point.hits} of {events} events, "
        f"with {point.false_alarms} false alarm(s). On such audio, expect under {highest:,.1f} an hour "
        f"({CONFIDENCE:.0%} confidence)."
    )
    if hours < (needed := _most_expected(0) / per_hour):
        log.warning(
            f"Validation is too short to support a budget of {per_hour:g} an hour: it lasts {_length(hours)}, and that "
            f"takes {_length(needed)}. There may be up to {highest:,.0f} false alarms an hour."
        )
    thresholds = {"tuned_thresholds": dict.fromkeys(labels, point.threshold)}  # The threshold for tags is unchanged.
    return detector.with_post_processing(detector.post_processing.model_copy(update=thresholds))


def _validation(path: Path, classes: tuple[str, ...]) -> Evaluation:
    """Load the validation scores, given a run folder or its `model/`."""
    real = path.resolve()
    runs = [RunFolder(path), *([RunFolder(real.parent)] if RunFolder(real.parent).model == real else [])]
    if not (stored := next((run.validation for run in runs if run.validation.exists()), None)):
        raise UserError(
            f"a budget of false alarms is set on a run's validation scores, and {path} has none. Name the folder of "
            "the whole run, which has validation/scores.npz, or give a threshold"
        )
    if (validation := stored.load()).predictions.classes.get(EVENTS) != classes:
        raise UserError(f"the scores in {stored.folder} are those of another model: their classes differ")
    return validation


def _most_expected(count: int) -> float:
    """The upper confidence limit of a Poisson mean, from one count."""
    return float(gammaincinv(count + 1, CONFIDENCE))


def _length(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
