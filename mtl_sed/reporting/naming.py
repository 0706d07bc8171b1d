"""The names of a report's rows: no longer than it takes to tell them apart."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from mtl_sed.reporting.pooling import MEMBERS, Row


def system_names(rows: Sequence[Row]) -> list[str]:
    """Name each row by its experiment, plus the settings other than alpha in which that experiment's rows differ."""
    names = [" ".join([row.settings["experiment"], *_distinctions(row, rows)]) for row in rows]
    if not all(_is_on_same_data(rows[0], row) for row in rows):
        names = [f"{name} on {data}" for name, data in zip(names, data_names(rows), strict=True)]
    taken = {(name, row.alpha) for name, row in zip(names, rows, strict=True) if not row.is_baseline}
    names = [
        name + " (baseline)" * (row.is_baseline and (name, row.alpha) in taken)
        for name, row in zip(names, rows, strict=True)
    ]
    labels = defaultdict(set)
    for name, row in zip(names, rows, strict=True):
        labels[name].add(row.used_labels)
    return [
        f"{name} data={row.used_labels[0][:6]}" if len(labels[name]) > 1 else name
        for name, row in zip(names, rows, strict=True)
    ]


def data_names(rows: Sequence[Row]) -> list[str]:
    """Name each row's data set by the distinct part of its path: `birds`, `cattle` for birds/audio, cattle/audio."""
    runs = [next(first for first in rows if _is_on_same_data(first, row)).runs[0] for row in rows]
    paths = [PurePath(run.data_root or run.settings["dataset.name"]).parts for run in runs]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while min(map(len, paths)) > 1 and len({parts[end] for parts in paths}) == 1 < len(set(paths)):
            paths = [parts[rest] for parts in paths]
    return [str(PurePath(*parts)) for parts in paths]


def by_data_set(rows: Sequence[Row]) -> list[list[Row]]:
    groups = defaultdict(list)
    for name, row in zip(data_names(rows), rows, strict=True):
        groups[name].append(row)
    return list(groups.values())


def _is_on_same_data(row: Row, other: Row) -> bool:
    """Tell whether two rows share their test clips or their folder: data may move, or be scored on other folds."""
    return row.scored_clips == other.scored_clips or row.runs[0].dataset == other.runs[0].dataset


def _distinctions(row: Row, rows: Sequence[Row]) -> list[str]:
    own = row.settings
    peers = [peer for peer in rows if peer.settings["experiment"] == own["experiment"] and _is_on_same_data(row, peer)]
    differing = [(key, peer) for peer in peers for key in row.differences(peer) if key in own and key != "alpha"]
    # A setting that only one kind of weighting, grouping or encoder has is no difference from the other kinds.
    varying = {
        key
        for key, peer in differing
        if key in (*peer.settings, "encoder.name", "encoder._target_")
        or not key.startswith(("weighting.", "grouping.", "code.", "encoder."))
    }
    if row.members:  # Each member's name ends in a hash.
        return [f"of {'+'.join(name.rpartition('_')[2] for name in row.members)}"] if MEMBERS in varying else []
    parts = [f"{key}={own[key]}" for key in sorted(varying) if not key.startswith("grouping.")]
    if any(key.startswith("grouping.") for key, _ in differing):
        is_made = isinstance(method := own.get("grouping.method"), str)
        details = [f"{key}={own[key]}" for key in ("grouping.count", "grouping.measures") if key in varying]
        # The name of a written grouping's file is not among the settings.
        written = () if is_made else ("+".join(own[key]) for key in sorted(own) if key.startswith("grouping."))
        parts += [f"grouping={method}", *details] if is_made else [f"grouping={'/'.join(written)}"]
    return parts


def setting_names(rows: Sequence[Row]) -> list[str]:
    """Return the `system_names`, with each row's alpha added."""
    names = zip(system_names(rows), rows, strict=True)
    return [name if row.alpha is None or row.members else f"{name} alpha={row.alpha:g}" for name, row in names]
