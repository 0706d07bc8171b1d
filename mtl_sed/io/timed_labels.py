"""All that a user's timed labels say of each file: its events, its soft labels, and what is left unknown."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.gaps import joined, without
from mtl_sed.core.labels import LATEST_SECONDS, Event, SoftLabel, Unknown
from mtl_sed.io.annotations import Annotations, events_by_file, hardened, read_annotations
from mtl_sed.io.label_formats.marks import Row
from mtl_sed.io.label_settings import LabelSettings
from mtl_sed.io.problems import Problems, gathering
from mtl_sed.io.vocabulary import Vocabulary

log = logging.getLogger(__name__)

STRETCH = "the labelled stretch"  # in messages, where an event would have its class


class FileLabels(NamedTuple):
    events: tuple[Event, ...] = ()
    soft: tuple[SoftLabel, ...] = ()
    unknown: tuple[Unknown, ...] = ()

    @property
    def classes(self) -> frozenset[str]:
        return frozenset(event.label for event in self.events).union(each.label for each in self.soft)

    def only_within(self, stretches: Iterable[Event]) -> "FileLabels":
        """Return these labels with everything outside the `stretches` marked as unknown."""
        labelled = joined((onset, offset) for _, onset, offset in stretches)
        rest = (Unknown(*interval) for interval in without([(0, LATEST_SECONDS)], labelled))
        return self._replace(unknown=(*self.unknown, *rest))


@dataclass
class TimedLabels:
    events: list[Row[Event | None]] = field(default_factory=list)  # including the events made from likely soft labels
    soft: dict[str, list[SoftLabel]] = field(default_factory=lambda: defaultdict(list))  # by filename
    unknown: dict[str, list[Unknown]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def read(
        cls, path: Path, vocabulary: Vocabulary, settings: LabelSettings, outer: Problems | None = None
    ) -> "TimedLabels":
        labels = cls()
        with gathering(outer) as problems:
            found = read_annotations(path, vocabulary, settings, problems)
            labels.events = found.events + hardened(found.uncertain, vocabulary, settings, problems)
            for row in found.ignored:
                labels.unknown[row.filename].append(Unknown(row.value.onset, row.value.offset))
            if not settings.harden:
                labels._keep_uncertain(found, vocabulary, problems)
            if settings.sets:
                marked = [(row, [row.value.label] if row.value else []) for row in found.events]
                doubted = [(row, [vocabulary.spelt(row.value.label)]) for row in found.uncertain if row.value.label]
                for filename, others in outside_own_set([*marked, *doubted], path).items():
                    labels.unknown[filename].append(others)
        return labels

    def _keep_uncertain(self, found: Annotations, vocabulary: Vocabulary, problems: Problems) -> None:
        for origin, line, filename, (label, onset, offset, _, probability) in found.uncertain:
            if probability is not None:
                with problems.noting():
                    label = vocabulary.resolve(origin, line, label)
                    self.soft[filename].append(SoftLabel(label, onset, offset, probability))
        # Unknown labels come after the soft ones: they never create a class, and only take an existing class's
        # spelling.
        for _, _, filename, span in found.uncertain:
            if span.is_unknown:
                self.unknown[filename].append(Unknown(span.onset, span.offset, vocabulary.spelt(span.label) or None))
        # Soft labels override the events that they overlap, so each sure event becomes a soft label of 1 too.
        for row in found.events:
            if row.value and row.filename in self.soft:
                self.soft[row.filename].append(SoftLabel(*row.value, 1.0))
        if nameless := [row.place for row in found.uncertain if not row.value.label]:
            log.info("These stretches have no label, so they count as unknown: %s", some(nameless, 3, "; "))

    def by_file(self) -> dict[str, FileLabels]:
        """Return each file's labels, sorted so that the order of the rows makes no difference."""
        return {
            name: FileLabels(
                events,
                tuple(sorted(set(self.soft.get(name, ())))),
                tuple(sorted(set(self.unknown.get(name, ())), key=_order)),
            )
            for name, events in events_by_file(self.events).items()
        }


def _order(unknown: Unknown) -> tuple[float, float, str, int]:
    return unknown.onset, unknown.offset, unknown.label or "", len(unknown.excepted)


def outside_own_set(rows: Iterable[tuple[Row, Iterable[str]]], path: Path) -> dict[str, Unknown]:
    """For each filename, mark as unknown the classes that its set of labels never names.

    Each row comes with the classes that it names. A set is a file or a folder directly in `path`, or `path` itself if
    that is a file. Audio that is in several sets is labelled for the classes of all of them.
    """
    classes: dict[tuple[str, ...], set[str]] = defaultdict(set)
    sets: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    set_of = cache(lambda file: file.relative_to(path).parts[:1])
    for row, labels in rows:
        classes[name := set_of(row.origin.path)].update(labels)
        sets[row.filename].add(name)
    for name, labels in sorted(classes.items()):
        log.info("The label set %s has %s.", path.joinpath(*name), some(sorted(labels), 30) or "no classes")
    others = cache(lambda names: Unknown(excepted=frozenset().union(*map(classes.__getitem__, names))))
    return {filename: others(frozenset(names)) for filename, names in sets.items()}


def stretch_rows(settings: LabelSettings, outer: Problems | None = None) -> list[Row[Event | None]]:
    """Read the stretches in the file that the setting `labelled` names. Any labels in that file are ignored."""
    if not (path := settings.labelled):
        return []
    plain = settings.model_copy(update={"columns": {"label": None}, "rename": {"*": STRETCH}, "ignore": ()})
    with gathering(outer) as problems:
        if not path.exists():
            raise UserError(f"{settings.typed('labelled', str(path))} does not exist")
        found = read_annotations(path, Vocabulary(None, plain), plain, faults := Problems())
        heading = "the labelled stretches cannot be read; a table of them needs the columns filename, onset and offset"
        problems.extend(chain(*faults.by_heading().values()), heading)
        return found.events
    return []
