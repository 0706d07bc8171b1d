"""`mtl-sed check`: what a dataset holds, from its tables and whatever audio is there."""

import json
import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import PositiveFloat
from tqdm import tqdm

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.gaps import Gaps, seconds_in
from mtl_sed.core.labels import Clip, Event
from mtl_sed.core.settings import AbsolutePath
from mtl_sed.datasets.corpus import Corpus, Source, cut_file, recordings_of
from mtl_sed.datasets.readers import DatasetSettings
from mtl_sed.io.audio import audio_seconds, usable_seconds
from mtl_sed.io.problems import ProblemsFound
from mtl_sed.planning.choices import as_yaml
from mtl_sed.planning.learning import Run
from mtl_sed.planning.measures import Measures
from mtl_sed.planning.plan import planned
from mtl_sed.reporting import plots
from mtl_sed.reporting.console import format_records, format_table

log = logging.getLogger(__name__)

BANDS = 64  # of experiment=recommended, whose plan is shown


class CheckConfig(DatasetSettings):
    clip_seconds: PositiveFloat
    plot: AbsolutePath | None
    as_json: bool


def check(config: CheckConfig) -> None:
    try:
        corpus = _read(config)
    except ProblemsFound as error:
        problems = error.problems
        if config.as_json:
            listed = [
                {"problem": text, "kind": kind} for kind, found in problems.by_heading().items() for text in found
            ]
            print(json.dumps({"problems": listed}, indent=2))
        raise UserError(problems.listing(len(problems))) from None
    seconds, unreadable = _measure(corpus, math.inf if corpus.long_files else config.clip_seconds)
    training = [file for source in corpus.training for file in source.listed]
    trained_on = recordings_of(training)
    sources = zip(corpus.sources(), corpus.without_leaks().sources(), strict=True)
    files = {file.audio: file for _, source in corpus.sources() for file in source.listed}
    report: dict[str, Any] = {
        "sources": [
            {"split": split, "source": source.name}
            | _describe(source, seconds, config.clip_seconds, corpus.long_files)
            | {"unreadable": sum(file.audio in unreadable for file in source.listed)}
            | {"usable": len({file.audio for file in used.clips if file.audio in seconds})}
            for (split, source), (_, used) in sources
        ],
        "classes": _classes(corpus, training),
        "scenes": dict(Counter(file.scene for file in files.values() if file.scene)),
        "files": len(files),
        "recordings": len(recordings_of(file for _, source in corpus.sources() for file in source.listed)),
        "test_clips_in_training": sum(file.recording in trained_on for file in corpus.test.listed),
        "validation_clips_in_training": _shared_with_validation(corpus),
        "missing_audio": [str(path) for path in files if path not in seconds and path not in unreadable],
        "unreadable_audio": list(unreadable.values()),
    }
    if corpus.own_files:
        report |= {"split": _split(corpus), "copies": [list(map(str, paths)) for paths in corpus.own_files.copies]}
    if corpus.own_files and any(file.events for source in corpus.without_leaks().training for file in source.files):
        report["plan"] = planned(Measures.of(corpus), {"model.features.bands": BANDS}, Run())
    print(json.dumps(report, indent=2) if config.as_json else _format(report))
    if config.plot and (timed := [row for row in report["classes"] if row["events"]]):
        durations = {row["class"]: (row["mean_seconds"], row["median_seconds"]) for row in timed}
        try:
            plots.save(plots.class_durations(durations), config.plot)
            log.info("Plot: %s", config.plot)
        except OSError as error:
            log.warning(
                "There is no plot, since %s cannot be written: %s. Name another plot=FILE.png.",
                config.plot,
                error.strerror,
            )


def _read(config: CheckConfig) -> Corpus:
    """Read the dataset, with a temporary cache if it needs one and the usual one cannot be written."""
    with suppress(OSError):
        config.cache_dir.mkdir(parents=True, exist_ok=True)
    if os.access(config.cache_dir, os.W_OK) or config.dataset.name != "custom":
        return config.read()
    with TemporaryDirectory() as scratch:
        return config.dataset.read(Path(scratch))


def _measure(corpus: Corpus, clip_seconds: float) -> tuple[dict[Path, float], dict[Path, str]]:
    seconds, unreadable = {}, {}
    present = {file.audio: file for _, source in corpus.sources() for file in source.clips}
    for path, file in tqdm(present.items(), "Opening audio", unit="file", leave=False, delay=1):
        try:
            seconds[path] = usable_seconds(file, audio_seconds(file.audio, file.channel), clip_seconds)
        except UserError as error:
            unreadable[path] = str(error)
    return seconds, unreadable


def _describe(source: Source, measured: dict[Path, float], clip_seconds: float, long_files: bool) -> dict[str, Any]:
    """Count a source's files, clips and hours. An unmeasured file counts as one clip, or if long, to its last label."""
    files = source.listed
    seconds = [
        file.end - file.start
        if file.end
        else measured.get(file.audio, file.labelled_seconds if long_files else clip_seconds)
        for file in files
    ]
    clips = sum(len(cut_file(f, s, clip_seconds)) if long_files else 1 for f, s in zip(files, seconds, strict=True))
    count = len({file.audio for file in files})
    return {"files": count, "clips": clips, "hours": sum(seconds) / 3600, "missing": source.missing}


def _shared_with_validation(corpus: Corpus) -> int:
    """Count the validation files whose recording also has another file in a training source."""
    validation = [file for split, source in corpus.sources() if split == "validation" for file in source.listed]
    held_out = {file.audio for file in validation}
    others = recordings_of(file for s in corpus.training for file in s.listed if file.audio not in held_out)
    return sum(file.recording in others for file in validation)


def _classes(corpus: Corpus, training: list[Clip]) -> list[dict[str, Any]]:
    lengths = defaultdict(list)
    for event in _whole_events(corpus.training):
        lengths[event.label].append(event.offset - event.onset)
    tagged = Counter(label for file in training for label in file.tags or ())
    tested = Counter(event.label for event in _whole_events([corpus.test]))
    doubts = _doubts(corpus.event_classes, [clip for source in corpus.training for clip in source.clips])
    return [
        {
            "class": label,
            "events": len(lengths[label]),
            "hours": sum(lengths[label]) / 3600,
            "mean_seconds": fmean(lengths[label] or [0.0]),
            "median_seconds": median(lengths[label] or [0.0]),
            "tagged_clips": tagged[label],
            "test_events": tested[label],
        }
        | {column: values[label] for column, values in doubts.items()}
        for label in corpus.event_classes
    ]


def _doubts(classes: Sequence[str], clips: Iterable[Clip]) -> dict[str, dict[str, float]]:
    """Return each class's hours of soft labels and of unknown labels. A column that is all 0 is left out."""
    soft, unknown = dict.fromkeys(classes, 0.0), dict.fromkeys(classes, 0.0)
    for clip in clips:
        for label, onset, offset, probability in clip.soft:
            soft[label] += (offset - onset) / 3600 * (probability < 1)
        if clip.unknown and clip.end:
            gaps = Gaps(clip.unknown, clip.events or ())
            for label in classes:
                unknown[label] += seconds_in(gaps[label], 0, clip.end - clip.start) / 3600
    return {name: hours for name, hours in (("soft_hours", soft), ("unknown_hours", unknown)) if any(hours.values())}


def _whole_events(sources: Iterable[Source]) -> list[Event]:
    """Return the sources' events, from whole files where possible, rejoining those that a cut between clips split."""
    events: list[Event] = []
    unfinished: dict[tuple[Path, float, str], int] = {}
    for clip in (clip for source in sources for clip in source.files or source.listed):
        for label, onset, offset in clip.events or ():
            index = unfinished.pop((clip.audio, round(clip.start + onset, 6), label), len(events))
            if index == len(events):
                events.append(Event(label, clip.start + onset, clip.start + offset))
            else:
                events[index] = events[index]._replace(offset=clip.start + offset)
            if clip.end and math.isclose(clip.start + offset, clip.end):
                unfinished[clip.audio, round(clip.end, 6), label] = index
    return events


def _split(corpus: Corpus) -> dict[str, dict[str, Any]]:
    """Return each set's recordings, and how many of its clips hold each class and each scene."""
    sides: dict[str, list[Clip]] = {"training": [], "validation": [], "test": []}
    for side, source in corpus.without_leaks().sources():
        sides[side] += source.clips
    return {
        side: {
            "recordings": sorted(recordings_of(clips)),
            "classes": dict.fromkeys(corpus.event_classes, 0)
            | Counter(c for clip in clips for c in clip.present or ()),
            "scenes": dict.fromkeys(corpus.scene_classes, 0) | Counter(clip.scene for clip in clips if clip.scene),
        }
        for side, clips in sides.items()
    }


def _format_split(split: dict[str, dict[str, Any]]) -> list[str]:
    rows = {
        label: [label, *(side[kind][label] for side in split.values())]
        for kind in ("classes", "scenes")
        for label in split["test"][kind]
    }
    lines = [format_table(["clips with", *split], list(rows.values())), ""]
    for column, (name, side) in enumerate(split.items(), 1):
        lines.append(f"Recordings for {name} ({len(side['recordings']):,}): {some(side['recordings'])}")
        if lacking := [label for label, row in rows.items() if not row[column]]:
            lines.append(f"  They have no {some(lacking)}")
    return lines


def _format(report: dict[str, Any]) -> str:
    lines = [format_records(report["sources"]), "", format_records(report["classes"]), ""]
    if "split" in report:
        lines += _format_split(report["split"])
    if report["scenes"]:
        lines.append("Files of each scene: " + ", ".join(f"{scene} {n}" for scene, n in report["scenes"].items()))
    lines.append(f"{report['files']:,} files from {report['recordings']:,} recordings.")
    lines.append(
        f"The training tables also list the recordings of {report['test_clips_in_training']} test clips and "
        f"{report['validation_clips_in_training']} validation clips. Training leaves those out."
    )
    if "plan" in report:
        lines.append(f"\nFor its default length, experiment=recommended would set:\n{as_yaml(report['plan'])}")
    if report["missing_audio"]:
        lines.append(f"Missing audio, whose hours are estimated: {some(report['missing_audio'], 3)}")
    return "\n".join(lines + report["unreadable_audio"])
