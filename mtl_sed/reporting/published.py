"""The papers' figures, and the test labels that they belong to."""

from typing import NamedTuple

from mtl_sed.reporting.pooling import Row


class Paper(NamedTuple):
    test_labels: tuple[str, ...]  # the hash of each fold's test table
    figures: dict[tuple[str, float], dict[str, float]]  # by experiment and alpha
    footnote: str


def _psds(first: float, second: float) -> dict[str, float]:
    return {"psds1": first, "psds2": second}


def _joint(frame_f1: float, frame_er: float, scene_f1: float) -> dict[str, float]:
    return {"frame_f1": frame_f1, "frame_er": frame_er, "scene_f1": scene_f1}


PAPERS = [
    Paper(
        ("c239a647eaed95d7fa0b2d768e2ebab99774d3072a8fa7c499d7766974301e99",),
        {
            ("crnn", 1): _psds(0.351, 0.552),
            ("tss", 1): _psds(0.472, 0.721),
            ("tss_mtl", 1): _psds(0.472, 0.721),
            ("tss_mtl", 0.5): _psds(0.476, 0.751),
            ("tss_mtl", 0.6): _psds(0.457, 0.740),
            ("tss_mtl", 0.7): _psds(0.479, 0.738),
            ("tss_mtl", 0.8): _psds(0.480, 0.751),
            ("tss_mtl", 0.9): _psds(0.490, 0.729),
            ("tss_rmtl", 0.8): _psds(0.461, 0.713),
        },
        "Published: Khandelwal and Das (2023), Table 3, single runs scored on all 1,168 clips. Their two-stage runs "
        "list all 3,470 real strong clips for training, 35 test clips among them, and their best alpha is named by "
        "its test score. Runs here train on no test clip and choose on synthetic validation.",
    ),
    Paper(
        (
            "bc1ee1fe10603e60868e38f44cb528ecacd2bfb4ff60876a898f5ca7003ba563",
            "fc3180dfea4423dec980abfba135385187d4f21a9656bc353becbbd6cec160cb",
            "9ad72b9d7116f9f8200c6ce3633ff4eeae3e4cebe6192d4d2876d758d6475d96",
            "260c7b900150fe07258396bd63d895dbd5ecae42480444ac324003f222963e27",
        ),
        {
            ("tut_event", 0): {"frame_f1": 0.3890, "frame_er": 0.776},
            ("tut_mtl", 0): {"frame_f1": 0.3890, "frame_er": 0.776},
            ("tut_scene", 0): {"scene_f1": 0.6636},
            ("tut_mtl", 0.1): _joint(0.4431, 0.721, 0.4672),
            ("tut_mtl", 0.01): _joint(0.4956, 0.695, 0.5894),
            ("tut_mtl", 0.001): _joint(0.4111, 0.760, 0.5293),
        },
        "Published: Tonami et al. (2019), Table 2, single runs over four folds. The paper names no validation set; "
        "runs here hold out a tenth of the training recordings to choose the epoch. The authors' 2021 journal "
        "version reports a gain of 1.31 points from the scene task, where this table has 10.66.",
    ),
]


def paper_for(row: Row) -> Paper | None:
    """Return the paper whose test labels the row was scored on in all of its folds, or None."""
    labels = tuple(run.test_labels for run in row.runs)
    return next((paper for paper in PAPERS if paper.test_labels == labels), None)


def published_figures(row: Row) -> dict[str, float]:
    paper = paper_for(row)
    return paper.figures.get((row.settings["experiment"], row.settings["alpha"]), {}) if paper else {}
