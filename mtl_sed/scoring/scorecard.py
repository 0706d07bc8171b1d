"""Every metric that a system's output allows, under its public key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from tqdm import tqdm

from mtl_sed.scoring.collars import count_matches
from mtl_sed.scoring.counts import FRAME_SECONDS, SEGMENT_SECONDS, Counts, average_precision, count_segments
from mtl_sed.scoring.exact import class_curves
from mtl_sed.scoring.frame_scores import Detections, FrameScores
from mtl_sed.scoring.intersection import count_intersections, psds_of
from mtl_sed.scoring.partial_auc import partial_aucs
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.psds import THRESHOLDS, Curve, overall_curve
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.spans import Spans
from mtl_sed.scoring.truth import Truth


@dataclass
class Scorecard:
    reference: Reference
    overall: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # metric -> event class -> value
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)  # scenario -> class -> curve
    counts: dict[str, Counts] = field(default_factory=dict)  # of frames, segments and scenes, for pooling folds
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)  # true scene -> chosen scene -> clips

    @property
    def metrics(self) -> dict[str, float]:
        return self.overall | {"clips_scored": len(self.reference.events), "clips_listed": len(self.reference.listed)}

    def add_exact_psds(self, scores: FrameScores) -> None:
        self.curves = class_curves(scores, self.reference)
        for name, curves in self.curves.items():
            self.overall[f"{name}_exact"] = overall_curve(curves.values()).area
            self.per_class[f"{name}_exact"] = {label: curve.area for label, curve in curves.items()}

    def add_partial_auc(self, scores: FrameScores) -> None:
        if areas := partial_aucs(scores, self.reference):
            self.overall["segment_mpauc"], self.per_class["segment_pauc"] = fmean(areas.values()), areas

    def add_psds(self, operating_points: Iterable[Detections]) -> None:
        clips, classes = list(self.reference.events), self.reference.classes
        self._add_psds(map(partial(Spans.of, clips=clips, classes=classes), operating_points), clips)

    def _add_psds(self, operating_points: Iterable[Spans], clips: Sequence[str]) -> None:
        shown = tqdm(operating_points, "Scoring thresholds", leave=False, delay=1, disable=None)
        self.overall |= psds_of(shown, Truth(self.reference, clips))

    def add_f1_scores(self, detections: Detections) -> None:
        collars = count_matches(detections, self.reference)
        self.counts["segment"] = segments = count_segments(detections, self.reference, SEGMENT_SECONDS, tolerance=0)
        intersections = count_intersections(detections, self.reference)
        self.per_class |= {
            "collar_f1": collars.class_f1,
            "segment_f1": segments.class_f1,
            "intersection_f1": intersections.class_f1,
        }
        self.overall |= {
            "collar_f1_macro": collars.macro_f1,
            "collar_f1_micro": collars.f1,
            "segment_f1_macro": segments.macro_f1,
            "segment_f1_micro": segments.f1,
            "segment_er": segments.error_rate,
            "intersection_f1": intersections.macro_f1,
        }

    def add_thresholded(self, scores: FrameScores, detections: Detections) -> None:
        """Add PSDS at the 50 standard thresholds, the partial AUC, and the F1 scores of `detections`."""
        self._add_psds((Spans.above(level, scores, self.reference.classes) for level in THRESHOLDS), scores.clips)
        self.add_f1_scores(detections)
        self.add_partial_auc(scores)

    def add_event_f1(self, detections: Detections, collar: float) -> None:
        """Add event F1 at the given collar, in seconds."""
        counts = count_matches(detections, self.reference, collar)
        self.overall |= {"event_f1": counts.f1, "event_f1_macro": counts.macro_f1, "event_collar_seconds": collar}
        self.per_class["event_f1"] = counts.class_f1

    def add_frame_counts(self, detections: Detections) -> None:
        self.counts["frame"] = frames = count_segments(detections, self.reference, FRAME_SECONDS)
        self.overall |= {"frame_f1": frames.f1, "frame_er": frames.error_rate}
        self.per_class |= {"frame_f1": frames.class_f1, "frame_er": frames.class_error_rates}

    def add_tuned_f1(self, detections: Detections) -> None:
        """Add frame F1 for the events that `detect` reports, which use the thresholds tuned on validation."""
        frames = count_segments(detections, self.reference, FRAME_SECONDS)
        self.overall["tuned_frame_f1"], self.per_class["tuned_frame_f1"] = frames.f1, frames.class_f1

    def add_tags(self, predictions: Predictions, task: str, threshold: float) -> None:
        scores, classes = predictions.clip_scores[task], predictions.classes[task]
        present, known = self.reference.present(task, predictions), self.reference.known(task, predictions)
        counts = Counts.of(self.reference.chosen(task, predictions, threshold), present, classes)
        columns = {label: classes.index(label) for label in counts.class_f1}
        precisions = {c: average_precision(scores[known[:, i], i], present[known[:, i], i]) for c, i in columns.items()}
        self.per_class |= {"tag_f1": counts.class_f1, "tag_ap": precisions}
        self.overall |= {
            "tag_f1_macro": counts.macro_f1,
            "tag_f1_micro": counts.f1,
            "tag_map": fmean(precisions.values()),
        }

    def add_scenes(self, predictions: Predictions) -> None:
        classes = predictions.classes["scene"]
        chosen, true = predictions.chosen("scene"), self.reference.present("scene", predictions)
        matrix = (true.T.astype(int) @ chosen).tolist()
        self.confusion = {
            scene: dict(zip(classes, row, strict=True)) for scene, row in zip(classes, matrix, strict=True)
        }
        self.counts["scene"] = counts = Counts.of(chosen, true, classes)
        self.overall |= {"scene_f1": counts.f1, "scene_f1_macro": counts.macro_f1}
