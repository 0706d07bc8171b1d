"""Writing one table as Markdown, CSV and LaTeX. Users' text is escaped, so that it is never read as markup."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from mtl_sed.io.tables import as_text

Cell = str | int | float | list[float] | None  # a list has one value for each seed
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def deviation(values: list[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def _text(cell: Cell) -> str:
    if isinstance(cell, list):
        return (
            " ± ".join(f"{value:.4f}" for value in (fmean(cell), deviation(cell)) if value is not None) if cell else ""
        )
    return "" if cell is None else f"{cell:g}" if isinstance(cell, float) else " ".join(str(cell).split())


def markdown_text(cell: Cell) -> str:
    # An underscore inside a word starts no emphasis, and is easier to read unescaped.
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", _text(cell))


def latex_text(cell: Cell) -> str:
    return _text(cell).translate(LATEX_ESCAPES)


def _spreadsheet_cells(cell: Cell) -> list[object]:
    if isinstance(cell, list):
        return [fmean(cell), deviation(cell)] if cell else [None, None]
    return [as_text(cell) if isinstance(cell, str) else cell]


@dataclass(frozen=True)
class ReportTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    lead: Sequence[str] = ()  # what a reader needs to know before the figures
    csv_only: int = 0  # how many of the last columns are too long for a page

    @property
    def _page(self) -> list[Sequence[Cell]]:
        return [line[: len(line) - self.csv_only] for line in (self.header, *self.rows)]

    def markdown(self) -> str:
        header, *rows = self._page
        lines = [header, ["---"] * len(header), *rows]
        table = "\n".join(f"| {' | '.join(map(markdown_text, line))} |" for line in lines)
        return "\n\n".join([f"## {self.title}", *map(markdown_text, self.lead), table, *self.notes]) + "\n"

    def csv(self) -> str:
        """A score over seeds takes two columns, NAME and NAME_sd."""
        header: list[Cell] = []
        for name, cell in zip(self.header, self.rows[0], strict=True):
            header += [name, f"{name}_sd"] if isinstance(cell, list) else [name]
        text = io.StringIO()
        lines = ([part for cell in line for part in _spreadsheet_cells(cell)] for line in (header, *self.rows))
        csv.writer(text, lineterminator="\n").writerows(lines)
        return text.getvalue()

    def latex(self) -> str:
        """Return the table as LaTeX that needs no package."""
        header, *rows = (" & ".join(map(latex_text, line)) + r" \\" for line in self._page)
        columns = "".join("l" if isinstance(cell, str) else "r" for cell in self._page[1])
        tabular = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        notes = [rf"\par{{\footnotesize {latex_text(note)}}}" for note in (*self.lead, *self.notes)]
        return "\n".join([r"\begin{table}", rf"\caption{{{self.title}}}", *tabular, *notes, r"\end{table}"]) + "\n"
