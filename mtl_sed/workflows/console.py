"""Tables and progress messages for the terminal."""

import logging
import sys
from collections.abc import Mapping, Sequence

from tqdm import tqdm

from mtl_sed.scoring.scorecard import Scorecard


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def show_messages() -> None:
    logger = logging.getLogger("mtl_sed")
    logger.handlers = [_AboveProgressBars()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Text is aligned left and numbers right."""
    cells = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [str.ljust if isinstance(value, str) else str.rjust for value in rows[0]]
    cells.insert(1, ["-" * width for width in widths])
    lines = (zip(aligns, row, widths, strict=True) for row in cells)
    return "\n".join("  ".join(align(cell, width) for align, cell, width in line).rstrip() for line in lines)


def _format_cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def format_scores(card: Scorecard, metrics: Mapping[str, float]) -> str:
    tables = [format_table(["metric", "value"], list(metrics.items()))]
    if card.per_class:
        rows = [[label, *(column[label] for column in card.per_class.values())] for label in card.reference.classes]
        tables.insert(0, format_table(["class", *card.per_class], rows))
    return "\n\n".join(tables)
