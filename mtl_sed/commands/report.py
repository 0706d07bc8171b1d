"""`mtl-sed report`: the runs under some folders as tables and a plot."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mtl_sed.commands.report_rows import load_scored, read_rows
from mtl_sed.core.errors import UserError, some
from mtl_sed.io.files import write_text
from mtl_sed.reporting import plots
from mtl_sed.reporting.alpha_plot import against_alpha
from mtl_sed.reporting.formats import markdown_text
from mtl_sed.reporting.gain_tables import gain_tables
from mtl_sed.reporting.paper_tables import paper_classes, paper_gains, paper_scores
from mtl_sed.reporting.provenance import what_ran
from mtl_sed.reporting.summary import event_table, score_table

TABLES = ("scores", "baseline", "gains", "controls", "pooled", "events")
FILES = (  # all that a report may have beside report.md
    *(f"{table}.{suffix}" for table in TABLES for suffix in ("csv", "tex")),
    *("paper_scores.tex", "paper_classes.tex", "paper_gains.tex", "alpha.png", "alpha.pdf"),
)


def report(sweeps: Sequence[Path], out: Path | None, baselines: Sequence[Path] = ()) -> None:
    rows = read_rows(sweeps, baselines)
    out = out or sweeps[0] / "report"
    trained = [row for row in rows if not row.members]
    compared, gains, refusals = gain_tables(rows, load_scored)
    refused = "".join(f"\nNot compared: {markdown_text(refusal)}.\n" for refusal in refusals)
    tables = {"scores": score_table(rows)} | compared | ({"events": events} if (events := event_table(rows)) else {})
    lead = what_ran(rows)
    tables["scores"] = replace(tables["scores"], lead=lead)
    files = {"report.md": "\n".join(table.markdown() for table in tables.values()) + refused}
    for name, table in tables.items():  # a LaTeX table goes into a paper alone, so each says what ran
        files |= {f"{name}.csv": table.csv(), f"{name}.tex": replace(table, lead=lead).latex()}
    files |= {"paper_scores.tex": paper_scores(rows), "paper_classes.tex": paper_classes(rows)}
    files["paper_gains.tex"] = paper_gains(rows, gains)
    files = {name: text for name, text in files.items() if text}
    _make_room(out)
    for name, text in files.items():
        write_text(out / name, text)
    if trained:
        plots.save_for_paper(against_alpha(trained), out / "alpha.png")
    shown = "\n".join(table.markdown() for name, table in tables.items() if name != "events")
    print(f"{shown}{refused}\nWritten to {out}: {', '.join([*files, *['alpha.png', 'alpha.pdf'] * bool(trained)])}")


def _make_room(out: Path) -> None:
    """Delete all of an earlier report's tables and plots, so none is taken for new. Refuse to replace other files."""
    present = [name for name in FILES if (out / name).exists()]
    if present and not (out / "report.md").exists():
        raise UserError(f"{out} holds {some(present)}, and no report; name another folder with --out")
    for name in present:
        (out / name).unlink(missing_ok=True)
