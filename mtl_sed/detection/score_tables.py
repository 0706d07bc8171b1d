"""One recording's frame scores as a DCASE submission holds them, and sed_scores_eval reads them."""

from pathlib import Path

import numpy as np

from mtl_sed.detection.formats import tsv
from mtl_sed.detection.result import Detection
from mtl_sed.io.files import replacing
from mtl_sed.io.tables import as_text
from mtl_sed.scoring.score_files import TIME_COLUMNS

ROWS_AT_ONCE = 1024


def write_scores(detection: Detection, path: Path) -> None:
    """Write the frame scores as a table. Nine digits keep a float32 exact, so that scores near 1 keep their order."""
    scores = detection.frame_scores
    assert scores is not None
    edges = np.minimum(np.arange(len(scores) + 1) * detection.frame_seconds, detection.seconds)
    row = "%.6f\t%.6f" + "\t%.9g" * scores.shape[1] + "\n"
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.write(tsv([[*TIME_COLUMNS, *map(as_text, detection.classes)]]))
        for first in range(0, len(scores), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            numbers = np.column_stack([edges[:-1][part], edges[1:][part], scores[part]])
            file.write(row * len(numbers) % tuple(numbers.ravel().tolist()))
