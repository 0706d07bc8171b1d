"""Detections as DCASE tables, JSON and Audacity labels."""

import csv
import io
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from mtl_sed.core.labels import Event
from mtl_sed.detection.result import EVENTS, Detection, scores_name
from mtl_sed.io.annotations import EVENT_COLUMNS
from mtl_sed.io.tables import as_text

SAME_PATH = "./"


class Format(NamedTuple):
    entry: Callable[[str, Detection], str]  # whole lines, from a file's name and its result
    opening: str = ""
    separator: str = ""
    closing: str = ""


def format_named(name: str, tasks: Collection[str]) -> Format:
    if name == "json":
        return Format(_json_entry, "[", ",", "]\n")
    if name == "audacity":
        return Format(_audacity_entry)
    if EVENTS in tasks:
        return Format(_event_rows, _tsv([EVENT_COLUMNS]))
    columns = [column for task, column in (("tags", "event_labels"), ("scene", "scene_label")) if task in tasks]
    return Format(_file_row, _tsv([["filename", *columns]]))


def spans(detection: Detection) -> list[Event]:
    """The events. A model that has none marks the whole recording with its tags and scene."""
    if detection.classes:
        return [Event(*event[:3]) for event in detection]
    return [Event(label, 0, detection.seconds) for label in (*(detection.tags or ()), detection.scene) if label]


def _event_rows(name: str, detection: Detection) -> str:
    rows = [(as_text(name, SAME_PATH), event.onset, event.offset, as_text(event.label)) for event in detection]
    return _tsv(rows) or _tsv([(as_text(name, SAME_PATH), "", "", "")])


def _file_row(name: str, detection: Detection) -> str:
    cells = [None if detection.tags is None else ",".join(detection.tags), detection.scene]
    return _tsv([[as_text(name, SAME_PATH), *(as_text(cell) for cell in cells if cell is not None)]])


def _tsv(rows: Iterable[Sequence[object]]) -> str:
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


def _audacity_entry(_: str, detection: Detection) -> str:
    return "".join(f"{e.onset:.6f}\t{e.offset:.6f}\t{' '.join(e.label.split())}\n" for e in spans(detection))
