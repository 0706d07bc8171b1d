"""Detections as DCASE tables, JSON, Audacity labels and Raven selection tables."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Event
from mtl_sed.detection.base import BaseDetector
from mtl_sed.detection.inputs import printable
from mtl_sed.detection.result import EVENTS, DetectedEvent, Detection, scores_name
from mtl_sed.io.annotations import EVENT_COLUMNS
from mtl_sed.io.label_formats.raven import RAVEN_OFFSET, RAVEN_TIMES
from mtl_sed.io.tables import as_text

SAME_PATH = "./"
STREAM_NAME = "stdin"
RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", *RAVEN_TIMES),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Confidence"),
)


class Format(NamedTuple):
    entry: Callable[[str, Detection], str]  # whole lines, from a file's name and its result
    opening: str = ""
    separator: str = ""
    closing: str = ""


class LiveFormat(NamedTuple):
    rows: Callable[[Sequence[DetectedEvent]], str]  # formats each event as one line
    opening: str = ""


def format_named(name: str, detector: BaseDetector, files: Mapping[str, Path]) -> Format:
    """Build the format for one output. A Raven table lists its recordings' paths if `files` maps names to them."""
    if name == "json":
        return Format(_json_entry, "[", ",", "]\n")
    if name == "audacity":
        return Format(lambda _, detection: _audacity_rows(spans(detection)))
    if name == "raven":
        return Format((table := _RavenTable(detector, files)).entry, table.header)
    if name != "tsv":
        raise UserError(f"the format is tsv, json, audacity or raven, and not {name!r}")
    if EVENTS in (tasks := detector.tasks):
        return Format(_file_events, tsv([EVENT_COLUMNS]))
    columns = [column for task, column in (("tags", "event_labels"), ("scene", "scene_label")) if task in tasks]
    return Format(_file_row, tsv([["filename", *columns]]))


def live_format(name: str, detector: BaseDetector) -> LiveFormat:
    """Build the format for a stream. A stream may never end, so JSON is written as one object on each line."""
    if name == "json":
        return LiveFormat(lambda events: "".join(json.dumps(event._asdict()) + "\n" for event in events))
    if name == "raven":
        return LiveFormat((table := _RavenTable(detector, {})).rows, table.header)
    if name == "audacity":
        return LiveFormat(_audacity_rows)
    return LiveFormat(partial(_event_rows, STREAM_NAME), tsv([EVENT_COLUMNS]))


class _RavenTable:
    """Formats Raven selections that span the model's frequency range. Time runs on from one recording to the next."""

    def __init__(self, detector: BaseDetector, files: Mapping[str, Path]) -> None:
        self._band, self._files = (detector.features.lowest_hz, detector.features.highest_hz), files
        self._channel = detector.channel or 1
        self._numbers, self._elapsed = count(1), 0.0
        self.header = tsv([[*RAVEN_COLUMNS, *(("Begin Path", RAVEN_OFFSET) if files else ())]])

    def entry(self, name: str, detection: Detection) -> str:
        scores = detection.scene_scores | detection.tag_scores
        events = detection.events or [DetectedEvent(*span, round(scores[span.label], 4)) for span in spans(detection)]
        rows = self.rows(events, printable(str(self._files[name].absolute())) if self._files else None)
        self._elapsed += detection.seconds
        return rows

    def rows(self, events: Sequence[DetectedEvent], path: str | None = None) -> str:
        rows = []
        for label, onset, offset, confidence in events:
            times = (f"{self._elapsed + time:.6f}" for time in (onset, offset))
            selection = next(self._numbers), "Spectrogram 1", self._channel, *times, *self._band
            rows.append([*selection, as_text(_one_line(label)), confidence, *((path, f"{onset:.6f}") if path else ())])
        return tsv(rows)


def spans(detection: Detection) -> list[Event]:
    """Return the events. For a model without events, return its tags and scene, each spanning the whole recording."""
    if detection.classes:
        return [Event(*event[:3]) for event in detection]
    return [Event(label, 0, detection.seconds) for label in (*(detection.tags or ()), detection.scene) if label]


def _file_events(name: str, detection: Detection) -> str:
    return _event_rows(name, detection) or tsv([(as_text(name, SAME_PATH), "", "", "")])


def _event_rows(name: str, events: Sequence[DetectedEvent]) -> str:
    return tsv((as_text(name, SAME_PATH), event.onset, event.offset, as_text(event.label)) for event in events)


def _file_row(name: str, detection: Detection) -> str:
    cells = [None if detection.tags is None else ",".join(detection.tags), detection.scene]
    return tsv([[as_text(name, SAME_PATH), *(as_text(cell) for cell in cells if cell is not None)]])


def tsv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def _json_entry(name: str, detection: Detection) -> str:
    entry: dict[str, Any] = {"filename": name, "seconds": round(detection.seconds, 6)}
    entry |= {key: value for key, value in (("scene", detection.scene), ("tags", detection.tags)) if value is not None}
    entry |= {scores_name(task): _rounded(scores) for task, scores in detection.clip_scores.items()}
    if detection.classes:
        entry["events"] = [event._asdict() for event in detection]
    return json.dumps(entry) + "\n"


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {label: round(score, 4) for label, score in scores.items()}


def _audacity_rows(events: Iterable[Event | DetectedEvent]) -> str:
    return "".join(f"{event.onset:.6f}\t{event.offset:.6f}\t{_one_line(event.label)}\n" for event in events)


def _one_line(label: str) -> str:
    return " ".join(label.split())
