"""Praat's TextGrids, in the long and the short text form."""

import re
from collections.abc import Iterator

from mtl_sed.io.label_formats.documents import number, reading_as
from mtl_sed.io.label_formats.marks import LabelFile, Mark, Span
from mtl_sed.io.label_formats.tiers import Tier, tier_marks
from mtl_sed.io.label_text import read_lines

# In the long form, praatio drops a time's minus sign, and reads neither exponents nor the older key `time`.
TIME = re.compile(r"(\s*)(xmin|xmax|number|time) ?= ?(-?[\d.]+(?:[eE][+-]?\d+)?)\s*")


def read_textgrid(file: LabelFile) -> Iterator[Mark]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    with reading_as(file, "a TextGrid"):
        lines = [line for line in read_lines(file.path, file.settings).lines if line.strip()]
        if len(lines) < 5 or "ooTextFile" not in lines[0] or "TextGrid" not in lines[1]:
            raise ValueError("in Praat, write it with 'Save as text file'")
        # The library finds the header's values by their lines' numbers, and needs the last line to be ended.
        text = "".join([*lines[:2], "\n", *map(_with_plain_time, lines[2:]), "\n"])
        try:
            grid = parseTextgridStr(text, includeEmptyIntervals=True)
        except PraatioException as error:
            raise ValueError("it is cut short or damaged") from error
        tiers = []
        for tier in grid["tiers"]:
            spans = [Span(entry[-1], number(entry[0]), number(entry[-2])) for entry in tier["entries"]]
            has_intervals = tier["class"] == "IntervalTier"
            if has_intervals and spans and spans[-1].offset < tier["xmax"] - 1e-3:
                raise ValueError(f"the tier {tier['name']} is cut short at {spans[-1].offset:g} s")
            # The intervals fill a tier, so those with no text are the gaps between events.
            marked = [(n, span) for n, span in enumerate(spans, 1) if span.label or not has_intervals]
            tiers.append(Tier(tier["name"], bool(marked), marked))
    return tier_marks(file, tiers, "interval")


def _with_plain_time(line: str) -> str:
    if not (time := TIME.fullmatch(line)):
        return line
    if (seconds := float(time[3])) < 0:
        raise ValueError(f"the time {time[3]} is negative; in Praat, shift the times to start at 0")
    return f"{time[1]}{'number' if time[2] == 'time' else time[2]} = {abs(seconds):.16f}\n"
