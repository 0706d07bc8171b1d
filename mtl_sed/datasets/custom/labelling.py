"""What a user's tables say about each file in their folder."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import Event
from mtl_sed.datasets.custom.audio_folder import AudioFolder, measure
from mtl_sed.io.annotations import (
    Row,
    Vocabulary,
    event_rows,
    events_by_file,
    past_the_end,
    tag_rows,
    tags_by_file,
    value_rows,
)

log = logging.getLogger(__name__)

MOST_CLASSES = 1000
LATEST_OFFSET = 1.0  # seconds past the audio's end, which rounding up to whole seconds explains


@dataclass(frozen=True)
class OwnLabels:
    events: dict[Path, tuple[Event, ...]]
    tags: dict[Path, frozenset[str]]
    scenes: dict[Path, str]
    seconds: dict[Path, float]  # of every file that has any of them

    @classmethod
    def read(cls, audio: AudioFolder, events: Path | None, tags: Path | None, scenes: Path | None) -> "OwnLabels":
        vocabulary = Vocabulary()
        timed = event_rows(events, vocabulary) if events else []
        tagged = list(tag_rows(tags, vocabulary)) if tags else []
        scene_of = read_values(audio, scenes, "scene_label", Vocabulary())
        timed_files, tagged_files = audio.locate(timed), audio.locate(tagged)
        events_of = {timed_files[name]: found for name, found in events_by_file(timed).items()}
        tags_of = {tagged_files[name]: found for name, found in tags_by_file(tagged).items()}
        for path, found in ((events, events_of), (tags, tags_of), (scenes, scene_of)):
            if path and not any(found.values()):
                raise UserError(f"{path} gives no file a label")
        if (count := max(len(vocabulary), len(set(scene_of.values())))) > MOST_CLASSES:
            raise UserError(f"the labels make {count:,} classes, and a dataset may have {MOST_CLASSES:,} at most")
        _require_timed((row, events_of.get(tagged_files[row.filename])) for row in tagged)

        seconds = measure(sorted({*events_of, *tags_of, *scene_of}))
        lengths = {name: seconds[path] for name, path in timed_files.items()}
        if late := past_the_end(timed, lengths.__getitem__, LATEST_OFFSET):
            raise UserError(f"these events lie beyond the end of their audio; times are in seconds:\n  {late}")
        if late := past_the_end(timed, lengths.__getitem__):
            log.warning("These events are cut at the end of their audio:\n  %s", late)
        return cls(events_of, tags_of, scene_of, seconds)


def read_values(audio: AudioFolder, path: Path | None, column: str, vocabulary: Vocabulary) -> dict[Path, str]:
    rows = list(value_rows(path, column, vocabulary)) if path else []
    files = audio.locate(rows)
    return {files[row.filename]: row.value for row in rows}


def _require_timed(tagged: Iterable[tuple[Row[frozenset[str]], tuple[Event, ...] | None]]) -> None:
    """A file's events say that no other class is in it."""
    untimed = [
        f"{row.place}: {row.filename} has the tag {some(sorted(lacking))}"
        for row, events in tagged
        if events is not None and (lacking := row.value - {event.label for event in events})
    ]
    if untimed:
        raise UserError(
            "these files have events, but none of a class that they are tagged with; "
            "add those events, or keep the file in one table:\n  " + some(untimed, 10, "\n  ")
        )
