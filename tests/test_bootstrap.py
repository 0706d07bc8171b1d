from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cases import plausible_system
from mtl_sed.reporting.bootstrap import DRAWS, Scored, _draw_recordings, drawn_scores
from mtl_sed.reporting.intervals import interval, seeds_to_settle
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.scorecard import Scorecard

COLLAR = 0.5


def scored(clips, classes, seed=0, clips_a_recording=1, levels=10**6):
    scores, reference = plausible_system(clips, classes, seed)
    scores = replace(scores, values=(scores.values * levels).round() / levels)
    recordings = {clip: f"{seed}/{index // clips_a_recording}" for index, clip in enumerate(scores.clips)}
    predictions = Predictions(scores.clips, {"events": scores.classes}, {}, scores)
    post = PostProcessing(median_frames=dict.fromkeys(scores.classes, 1), silence_absent=False, threshold=0.5)
    return Scored(predictions, replace(reference, recordings=recordings), post)


def score_of_copies(fold, times):
    """The usual scorer, on a test set that really repeats its clips."""
    scores, reference, copies, events, durations = fold.predictions.frames, fold.reference, {}, {}, {}
    for index, clip in enumerate(scores.clips):
        frames = scores.frames_of(index)
        for name in (f"{clip}/{copy}" for copy in range(int(times[reference.recordings[clip]]))):
            copies[name] = (np.append(0, scores.offsets[frames]), scores.values[:, frames].T)
            events[name], durations[name] = reference.events[clip], reference.durations[clip]
    card, copied = Scorecard(Reference.of(events, events, durations)), FrameScores.join(scores.classes, copies)
    card.add_exact_psds(copied)
    card.add_frame_counts(found := copied.detect(0.5))
    card.add_f1_scores(found)
    card.add_event_f1(found, COLLAR)
    return card


@pytest.mark.parametrize(
    ("clips", "classes", "per_recording", "levels"), [(90, 4, 3, 10**6), (9, 9, 1, 20), (30, 1, 1, 50)]
)
def test_each_draw_scores_as_the_drawn_test_set_would(clips, classes, per_recording, levels):
    fold = scored(clips, classes, clips_a_recording=per_recording, levels=levels)
    found, times = drawn_scores([fold], COLLAR), _draw_recordings(fold.reference.recordings.values())
    for draw in range(12):
        expected = score_of_copies(fold, {name: counts[draw] for name, counts in times.items()}).overall
        expected["psds_sum"] = expected["psds1_exact"] + expected["psds2_exact"]
        del expected["intersection_f1"], expected["event_collar_seconds"]
        assert {metric: values[draw] for metric, values in found.items()} == pytest.approx(expected, abs=1e-6)
    assert found["psds2_exact"].std() > 0.005


def test_only_what_the_wanted_metrics_need_is_counted():
    fold = scored(20, 3)
    found = drawn_scores([fold], COLLAR, ["event_f1"])
    assert found.keys() == {"event_f1", "event_f1_macro"}
    assert found["event_f1"].tolist() == drawn_scores([fold], COLLAR)["event_f1"].tolist()


def test_folds_are_drawn_together_and_pooled_by_counts():
    folds = [scored(20, 3, seed, clips_a_recording=5) for seed in (1, 2)]
    times = _draw_recordings(name for fold in folds for name in fold.reference.recordings.values())
    first, second = (score_of_copies(fold, {n: t[1] for n, t in times.items()}).counts["frame"] for fold in folds)
    found = drawn_scores(folds)
    assert "psds1_exact" not in found and len(times) == 8
    assert found["frame_f1"][1] == pytest.approx((first + second).f1)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "seed_noise"), [(1, 0), (2, 1), (3, 1), (3, 0.1), (8, 1)])
def test_the_interval_holds_the_true_difference_about_19_times_in_20(seeds, seed_noise):
    rng = np.random.default_rng(0)
    weights = np.array(list(_draw_recordings(map(str, range(100))).values())) / 100
    assert weights.shape == (100, 1 + DRAWS)
    trials = (0.3 + rng.normal(size=100) + seed_noise * rng.normal(size=(seeds, 1)) for _ in range(2000))
    gains = [interval([by_clip @ weights]) for by_clip in trials]
    assert 0.92 <= np.mean([gain.low <= 0.3 <= gain.high for gain in gains]) <= 0.995


def simulated(rng, seeds, mean=0.3, seed_noise=1):
    """A term over 100 recordings, with noise that is the recording's, the seed's, and that of both together."""
    weights = np.array(list(_draw_recordings(map(str, range(100))).values())) / 100
    by_clip = rng.normal(size=100) + seed_noise * rng.normal(size=(seeds, 1)) + rng.normal(size=(seeds, 100))
    return (mean + by_clip) @ weights


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(3, 2), (3, 3, 3, 3, 3)], ids=["other seeds", "five data sets"])
def test_the_interval_of_several_terms_holds_their_sum_about_19_times_in_20(seeds):
    rng = np.random.default_rng(0)
    gains = [interval([simulated(rng, count) for count in seeds]) for _ in range(300)]
    assert 0.92 <= np.mean([gain.low <= 0.3 * len(seeds) <= gain.high for gain in gains]) <= 0.995


def test_the_seeds_to_settle_a_difference_narrow_its_interval_just_enough():
    def term(seeds, mean):
        """With exactly this mean and a deviation of 1 over seeds."""
        drawn = simulated(np.random.default_rng(0), seeds)
        observed = drawn[:, :1]
        return drawn - observed + mean + (observed - observed.mean()) / observed.std(ddof=1)

    needed = seeds_to_settle([term(3, 0.5)])
    assert interval([term(round(0.7 * needed), 0.5)]).low < 0 < interval([term(round(1.4 * needed), 0.5)]).low
    assert seeds_to_settle([term(3, 0.1)]) is None
