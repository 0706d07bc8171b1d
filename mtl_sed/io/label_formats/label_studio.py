"""Label Studio's exports of audio regions: JSON, JSON-MIN, and the file for each annotation in a cloud storage."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from mtl_sed.core.errors import UserError, some
from mtl_sed.io.label_formats.documents import number, read_json, reading_as
from mtl_sed.io.label_formats.marks import UPLOAD_PREFIX, LabelFile, Mark, NotLabels, Row, Span
from mtl_sed.io.label_formats.tiers import is_chosen
from mtl_sed.io.label_text import Origin
from mtl_sed.io.tables import AUDIO_FILE

log = logging.getLogger(__name__)


class Annotation(NamedTuple):
    """One person's annotation of one file."""

    annotator: str
    is_ground_truth: bool
    regions: list[dict[str, Any]]  # each with its start, end and labels
    is_untimed: bool = False  # whether it has labels, but only for the whole file


def read_export(file: LabelFile) -> Iterator[Mark]:
    with reading_as(file, "Label Studio's JSON"):
        document = read_json(file)
        tasks = document if isinstance(document, list) else [document]
        by_address: dict[str, list[Annotation]] = defaultdict(list)
        for task in tasks:
            if not (address := isinstance(task, dict) and _address(task)):
                raise NotLabels(f"{file.path} is not an export of audio tasks from Label Studio")
            by_address[address] += _annotations(task)
        annotations = [each for found in by_address.values() for each in found]
        if not annotations:
            raise NotLabels(f"{file.path} has no annotations from Label Studio")
        if any(each.is_untimed for each in annotations) and not any(each.regions for each in annotations):
            raise ValueError("its labels are for whole files, and have no start and end")
        names = _filenames(list(by_address))
        for index, (address, found) in enumerate(by_address.items(), 1):
            with file.problems.noting():
                yield from _marks(file, index, names[address], found)
        if waiting := [names[address] for address, found in by_address.items() if not found]:
            log.info("%s: not used, since they were skipped or are yet to be labelled: %s.", file.path, some(waiting))


def _address(task: dict[str, Any]) -> str | None:
    """Return the address of a task's audio, or None. A project may give that field any name."""
    task = task["task"] if isinstance(task.get("task"), dict) else task
    if not isinstance(data := task.get("data", task if "id" in task else None), dict):
        return None
    named = (value for value in data.values() if isinstance(value, str) and AUDIO_FILE.search(_path(value)))
    return data["audio"] if isinstance(data.get("audio"), str) else next(named, None)


def _path(address: str) -> str:
    parts = urlsplit(address)
    return parse_qs(parts.query)["d"][0] if "/data/local-files" in parts.path else unquote(parts.path)


def _filenames(addresses: list[str]) -> dict[str, str]:
    """Return each address's filename. An upload loses its folder, and its prefix too if it stays unique without it."""
    paths = {address: _path(address) for address in addresses}
    uploads = {address: path.rpartition("/")[2] for address, path in paths.items() if "/upload/" in path}
    plain = {address: UPLOAD_PREFIX.sub("", name) for address, name in uploads.items()}
    counts = Counter(plain.values())
    return paths | uploads | {address: name for address, name in plain.items() if counts[name] == 1}


def _annotations(task: dict[str, Any]) -> Iterator[Annotation]:
    if "result" in task or "data" in task:
        for each in [task] if "result" in task else task.get("annotations", task.get("completions", [])):
            if not each.get("was_cancelled"):
                regions = _regions(each["result"])
                is_untimed = bool(each["result"]) and not regions
                yield Annotation(_name(each.get("completed_by")), bool(each.get("ground_truth")), regions, is_untimed)
    elif task.get("annotation_id") or any(isinstance(value, list) for value in task.values()):
        # JSON-MIN has a list of regions under the name of each of the project's controls.
        items = [item for value in task.values() if isinstance(value, list) for item in value]
        regions = [item for item in items if isinstance(item, dict) and "start" in item]
        yield Annotation(_name(task.get("annotator")), False, regions, not regions)


def _name(annotator: Any) -> str:
    return str(annotator.get("email") or annotator.get("id") if isinstance(annotator, dict) else annotator)


def _regions(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Merge the results into regions. A region has one result for each control, such as labels or a transcript."""
    regions: dict[object, dict[str, Any]] = {}
    for index, result in enumerate(results):
        if "start" in (value := result.get("value", {})):
            region = regions.setdefault((result.get("id", index), value["start"], value["end"]), {})
            region |= value | {"labels": [*region.get("labels", []), *value.get("labels", [])]}
    return list(regions.values())


def _marks(file: LabelFile, index: int, filename: str, annotations: list[Annotation]) -> Iterator[Mark]:
    settings, origin = file.settings, Origin(file.path, unit="task")
    if len(annotations) > 1:
        chosen = [each for each in annotations if is_chosen(each.annotator, settings)]
        if not (chosen := chosen or [each for each in annotations if each.is_ground_truth]):
            names = [each.annotator for each in annotations]
            raise UserError(
                f"{origin.place(index)}: {filename} has annotations by the users {some(names)}; choose as in "
                f"{settings.typed('tiers', names[:1])}, or join them with {settings.typed('tiers', ['*'])}"
            )
        annotations = chosen
    for annotation in annotations:
        yield Row(origin, index, filename, None)
        for region in annotation.regions:
            for label in region.get("labels") or region.get("choices") or [""]:
                span = Span(str(label).strip(), number(region["start"]), number(region["end"]))
                yield file.mark(origin, index, filename, span)
