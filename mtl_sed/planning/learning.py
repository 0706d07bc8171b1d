"""Choosing the training settings from a dataset's measures: batch size, regularisation, augmentation and metric."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from mtl_sed.core.labels import RARELY_OVERLAPPING
from mtl_sed.planning.choices import Choice, Choices, rounded
from mtl_sed.planning.front_end import CLIP_FRAMES
from mtl_sed.planning.measures import Measures
from mtl_sed.planning.traits import pitch

USUAL_CLIPS, MOST_CLIPS = 8, 32
MANY_PASSES, MANY_WITH_ENCODER = 24, 8  # A network learns its clips by heart sooner from an encoder's frames.
LIGHT_DECAY, HEAVY_DECAY, DROPOUT = 0.1, 0.6, 0.1
MOST_STRETCH, MOST_BANDS, REMIXED = 1.3, 5, 0.3
# Until the data have been read, a setting that is `auto` has this value.
PLACEHOLDERS = {
    "model.any_gain": True,
    "quotas.strong": USUAL_CLIPS,
    "model.head_dropout": 0,
    "optimizer.weight_decay": LIGHT_DECAY,
    "augment.stretch.factor": 1,
    "augment.band_shift.bins": 0,
    "augment.remix.probability": 0,
    "teacher.consistency": 0,
    "selection.metric": "event_f1",
}


class Run(NamedTuple):
    """What the rules know of the other settings. The defaults are those of `experiment=recommended`."""

    stride: int = 2  # input frames to each output frame
    batches: float = 6000
    epochs: float = math.inf
    event_share: float = 0.33
    takes_unlabelled: bool = True
    has_encoder: bool = False


def for_learning(data: Measures, features: Mapping[str, Any], given: Mapping[str, Any], run: Run) -> dict[str, Choice]:
    """Choose the keys of PLACEHOLDERS that are not `given`."""
    choose = (choices := Choices(given)).choose
    if data.apart_by_level:
        choose("model.any_gain", False, "{!r} and {!r} differ in little but their level".format(*data.apart_by_level))
    choose("model.any_gain", True, "No two classes differ by their level alone")

    frames = features["clip_seconds"] * features["sample_rate"] / (features["hop"] * run.stride)
    clips = min(max(round(USUAL_CLIPS * CLIP_FRAMES / frames), USUAL_CLIPS), MOST_CLIPS)
    clips = choose("quotas.strong", clips, f"{USUAL_CLIPS} clips, or more if they have under {CLIP_FRAMES} frames")

    # `turns` is how often each event is seen, on average, for each clip that is sampled.
    turns = max(features["clip_seconds"] / data.timed_seconds, run.event_share / data.events)
    passes = min(run.batches * clips * turns, run.epochs) if clips and turns else 0
    can_overfit = passes >= (MANY_WITH_ENCODER if run.has_encoder else MANY_PASSES)
    seen = f"The run sees an event about {rounded(passes):,g} times, which is "
    seen += "enough to overfit" if can_overfit else "too few to overfit"
    choose("optimizer.weight_decay", HEAVY_DECAY if can_overfit else LIGHT_DECAY, seen)
    choose("model.head_dropout", DROPOUT if can_overfit else 0, seen)
    for key, choice in _augmentation(data, features).items():
        choose(key, *(choice if can_overfit else (PLACEHOLDERS[key], f"Off. {seen}")))

    if data.has_unlabelled and run.takes_unlabelled:
        choose("teacher.consistency", 1, "The teacher gives targets for the unlabelled clips")
    choose("teacher.consistency", 0, "With no unlabelled clips, the teacher only averages the weights")
    if data.is_published:
        choose("selection.metric", "psds", "Published results on this corpus use PSDS")
    choose("selection.metric", "event_f1", "It scores whole events, as `detect` reports them")
    return choices.made


def _augmentation(data: Measures, features: Mapping[str, Any]) -> dict[str, Choice]:
    """Choose augmentation no stronger than a class's own variation, so that no event sounds like another class."""
    band = (pitch(features["highest_hz"]) - pitch(features["lowest_hz"])) / (features["bands"] + 1)
    factor, bands = round(data.length_spread, 2), round(data.pitch_spread / float(band))
    overlap = f"{data.overlapping:.0%} of the events overlap another"
    return {
        "augment.stretch.factor": Choice(
            min(factor, MOST_STRETCH), f"A typical class's lengths vary by a factor of {factor:g}"
        ),
        "augment.band_shift.bins": Choice(min(bands, MOST_BANDS), f"A typical class's pitch varies by {bands} bands"),
        "augment.remix.probability": Choice(REMIXED if data.overlapping > RARELY_OVERLAPPING else 0, overlap),
    }
