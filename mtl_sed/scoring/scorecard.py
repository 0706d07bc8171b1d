"""Every metric that a system's output allows, under its public key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from tqdm import tqdm

from mtl_sed.scoring import official
from mtl_sed.scoring.exact import class_curves
from mtl_sed.scoring.frame_scores import Detections, FrameScores
from mtl_sed.scoring.psds import SCENARIOS, THRESHOLDS, Curve, overall_curve
from mtl_sed.scoring.reference import Reference


@dataclass
class Scorecard:
    reference: Reference
    overall: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # metric -> class -> value
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)  # scenario -> class -> curve

    @property
    def metrics(self) -> dict[str, float]:
        return self.overall | {"clips_scored": len(self.reference.events), "clips_listed": self.reference.clips_listed}

    def add_exact_psds(self, scores: FrameScores) -> None:
        self.curves = class_curves(scores, self.reference)
        for name, curves in self.curves.items():
            self.overall[f"{name}_exact"] = overall_curve(curves.values()).area
            self.per_class[f"{name}_exact"] = {label: curve.area for label, curve in curves.items()}

    def add_psds(self, operating_points: Sequence[Detections]) -> None:
        for name, scenario in SCENARIOS.items():
            shown: Iterable[Detections] = tqdm(operating_points, f"Scoring {name}", leave=False, delay=1)
            self.overall[name] = official.psds(shown, self.reference, scenario)

    def add_f1_scores(self, detections: Detections) -> None:
        collar, collar_micro = official.collar_metrics(detections, self.reference)
        segment, segment_micro, segment_er = official.segment_metrics(detections, self.reference)
        intersection = official.intersection_f1(detections, self.reference)
        self.per_class |= {"collar_f1": collar, "segment_f1": segment, "intersection_f1": intersection}
        self.overall |= {
            "collar_f1_macro": fmean(collar.values()),
            "collar_f1_micro": collar_micro,
            "segment_f1_macro": fmean(segment.values()),
            "segment_f1_micro": segment_micro,
            "segment_er": segment_er,
            "intersection_f1": fmean(intersection.values()),
        }

    def add_thresholded(self, scores: FrameScores, threshold: float) -> None:
        """PSDS at the 50 standard thresholds, and the F1 scores at one."""
        self.add_psds([scores.detect(level) for level in THRESHOLDS])
        self.add_f1_scores(scores.detect(threshold))
