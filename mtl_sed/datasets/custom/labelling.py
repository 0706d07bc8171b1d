"""What a user's tables say about each file in their folder."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mtl_sed.core.errors import some
from mtl_sed.core.labels import Unknown
from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import AbsolutePath
from mtl_sed.datasets.custom.audio_folder import AudioFolder, measure
from mtl_sed.datasets.custom.locating import Locator
from mtl_sed.datasets.custom.sides import SPELLINGS
from mtl_sed.io.annotations import TagSet, events_by_file, past_the_end, tag_rows, tags_by_file, value_rows
from mtl_sed.io.label_formats.marks import Row
from mtl_sed.io.label_settings import LabelSettings
from mtl_sed.io.problems import Problems, gathering
from mtl_sed.io.timed_labels import FileLabels, TimedLabels, outside_own_set, stretch_rows
from mtl_sed.io.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MOST_CLASSES = 1000
LATEST_OFFSET = 1.0  # seconds past the audio's end, which rounding up to whole seconds explains
TABLES = ("events", "tags", "scenes", "split", "recordings")
TOO_LATE = (
    "these events lie beyond the end of their audio; times count from its start, in seconds or as h:mm:ss, "
    "unless dataset.milliseconds=true"
)
UNTIMED = (
    "these files have events, but none of a class that they are tagged with; "
    "add those events, or keep the file in one table"
)


class OwnTables(LabelSettings):
    """Where a user's tables are, and how they are read."""

    events: AbsolutePath | None
    tags: AbsolutePath | None
    scenes: AbsolutePath | None
    split: AbsolutePath | None
    recordings: AbsolutePath | None
    skip_missing: bool = unless_empty(bool)


@dataclass(frozen=True)
class OwnLabels:
    timed: dict[Path, FileLabels]
    tags: dict[Path, frozenset[str]]
    untagged: dict[Path, tuple[Unknown, ...]]  # the classes that a file's tags leave unknown
    scenes: dict[Path, str]
    seconds: dict[Path, float]  # the length of each file that has events, tags or a scene
    sides: dict[Path, str]  # each file's set (training, validation or test), as the split table spells it
    groups: dict[Path, str]  # from the table of recordings

    @classmethod
    def read(cls, audio: AudioFolder, tables: OwnTables, channel: int | None) -> "OwnLabels":
        """Read every table to its end and open every file, so that one error can list all the problems."""
        with gathering() as problems:
            paths = dict(_existing(tables, problems))
            vocabulary, locator = Vocabulary(None, tables), Locator(audio, tables.skip_missing, problems)
            events = paths.get("events")
            read = TimedLabels.read(events, vocabulary, tables, problems) if events else TimedLabels()
            stretches = stretch_rows(tables, problems)
            tagged = tag_rows(paths["tags"], vocabulary, tables, problems) if "tags" in paths else []
            vocabulary.mention_unused()

            def values(key: str, column: str, known: Iterable[str] | None = None) -> dict[Path, str]:
                rows = value_rows(paths[key], column, Vocabulary(known), tables, problems) if key in paths else []
                files = locator.locate(rows)
                return {files[row.filename]: row.value for row in rows if row.filename in files}

            timed_files, tagged_files = locator.locate(read.events), locator.locate(tagged)
            partial_files = locator.locate(stretches)
            tagged = [row for row in tagged if row.filename in tagged_files]
            labels_of = {timed_files[name]: found for name, found in read.by_file().items() if name in timed_files}
            for name, labelled in events_by_file(stretches).items():
                if path := partial_files.get(name):
                    labels_of[path] = labels_of.get(path, FileLabels()).only_within(labelled)
            named_in = {path: found.classes for path, found in labels_of.items()}
            tags_of = {tagged_files[name]: found for name, found in tags_by_file(tagged).items()}
            untagged = {tagged_files[name]: found for name, found in _untagged(tagged, tables).items()}
            scene_of, sides = values("scenes", "scene_label"), values("split", "split", SPELLINGS)
            groups = values("recordings", "recording")
            locator.mention_skipped()
            if not problems:  # Otherwise a table might seem empty only because its faulty rows were left out.
                for key, found in (("events", named_in), ("tags", tags_of), ("scenes", scene_of)):
                    if key in paths and not any(found.values()):
                        problems.add(f"{paths[key]} gives no file{' that is there' * bool(locator.skipped)} a label")
            problems.extend(_untimed((row, named_in.get(tagged_files[row.filename])) for row in tagged), UNTIMED)
            classes = frozenset[str]().union(*named_in.values(), *tags_of.values())
            if (count := max(len(classes), len(set(scene_of.values())))) > MOST_CLASSES:
                problems.add(f"the labels make {count:,} classes, and a dataset may have {MOST_CLASSES:,} at most")

            seconds = measure(sorted({*labels_of, *tags_of, *scene_of}), channel, problems)
            lengths = {name: seconds[path] for name, path in (timed_files | partial_files).items() if path in seconds}
            timed, stretches = ([row for row in rows if row.filename in lengths] for rows in (read.events, stretches))
            problems.extend(past_the_end(timed + stretches, lengths.__getitem__, LATEST_OFFSET), TOO_LATE)
        if late := past_the_end(timed, lengths.__getitem__):
            log.warning("These events are cut at the end of their audio:\n  %s", some(late, 10, "\n  "))
        return cls(labels_of, tags_of, untagged, scene_of, seconds, sides, groups)


def _existing(tables: OwnTables, problems: Problems) -> Iterator[tuple[str, Path]]:
    for key in TABLES:
        if (path := getattr(tables, key)) and path.exists():
            yield key, path
        elif path:
            problems.add(f"dataset.{key}={path} does not exist; give its place with dataset.{key}=FILE")


def _untagged(rows: Sequence[Row[TagSet]], tables: OwnTables) -> dict[str, tuple[Unknown, ...]]:
    """Return the classes that each file's tags leave unknown: those outside its set of labels (`dataset.sets`).

    All classes are unknown in a file with an ignored tag, which may stand for any of them.
    """
    unknown = {}
    if tables.sets and tables.tags:
        unknown = outside_own_set(((row, row.value.classes) for row in rows), tables.tags)
    unknown |= {row.filename: Unknown() for row in rows if row.value.has_ignored}
    return {filename: (each,) for filename, each in unknown.items()}


def _untimed(tagged: Iterable[tuple[Row[TagSet], frozenset[str] | None]]) -> Iterator[str]:
    """Yield a problem for each tag that has no event, in a file whose events are timed.

    Each row comes with the classes of its file's events, or None if the file has no timed labels.
    """
    for row, timed in tagged:
        if timed is not None and (lacking := row.value.classes - timed):
            yield f"{row.place}: {row.filename} has the tag {some(sorted(lacking))}"
