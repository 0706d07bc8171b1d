"""Tables for the terminal."""

from collections.abc import Mapping, Sequence

from mtl_sed.scoring.scorecard import Scorecard


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Text is aligned left and numbers right."""
    cells = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [str.ljust if isinstance(value, str) else str.rjust for value in rows[0]]
    cells.insert(1, ["-" * width for width in widths])
    lines = (zip(aligns, row, widths, strict=True) for row in cells)
    return "\n".join("  ".join(align(cell, width) for align, cell, width in line).rstrip() for line in lines)


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def format_records(records: Sequence[Mapping[str, object]]) -> str:
    return format_table(list(records[0]), [list(record.values()) for record in records])


def format_scores(card: Scorecard, metrics: Mapping[str, float]) -> str:
    tables = []
    if columns := card.per_class:
        labels = next(iter(columns.values()))
        tables.append(
            format_records([{"class": c} | {key: columns[key].get(c, "") for key in columns} for c in labels])
        )
    if card.confusion:
        rows = [[scene, *chosen.values()] for scene, chosen in card.confusion.items()]
        tables.append(format_table(["true scene, chosen as", *card.confusion], rows))
    return "\n\n".join([*tables, format_table(["metric", "value"], list(metrics.items()))])
