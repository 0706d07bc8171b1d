"""`mtl-sed score`: any system's detections or frame scores against a reference."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PureWindowsPath

import numpy as np

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import Event, clip_name
from mtl_sed.io.annotations import events_by_file, past_the_end, read_durations, read_events
from mtl_sed.io.label_flags import NO_FLAGS, LabelFlags
from mtl_sed.io.label_formats.files import label_files
from mtl_sed.io.label_formats.marks import Row
from mtl_sed.io.label_formats.tabular import lists_its_audio
from mtl_sed.io.search import suffix_of
from mtl_sed.io.tables import TABLE_SUFFIXES, fold
from mtl_sed.io.timed_labels import FileLabels, TimedLabels, stretch_rows
from mtl_sed.io.vocabulary import Vocabulary
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.psds import THRESHOLDS
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.score_files import read_score_files, tables_in
from mtl_sed.scoring.scorecard import Scorecard

log = logging.getLogger(__name__)
Naming = Callable[[str], str]


def score_detections(
    reference_path: Path, durations_path: Path | None, path: Path, extra: Sequence[str], flags: LabelFlags = NO_FLAGS
) -> Scorecard:
    """Score detections. One set of them gives the F1 scores, and a folder with a table per threshold gives PSDS."""
    rows, by_file = _read_reference(reference_path, flags)
    # Files of one name in several folders are told apart by their paths.
    name_of = clip_name if len({*map(clip_name, by_file)}) == len(by_file) else _with_folders
    listed = _within_stretches(_by_clip(by_file, reference_path, name_of), flags, name_of)
    tables = [file for file in label_files(path) if suffix_of(file) in TABLE_SUFFIXES]
    by_threshold = path.is_dir() and bool(tables) and lists_its_audio(tables[0], flags.detections)
    durations = _durations(reference_path, durations_path, listed, flags, name_of) if by_threshold else {}
    if durations is None:
        raise UserError("PSDS counts false positives an hour, so it needs --durations")
    card = _scorecard(listed, listed, durations)
    given = _read_durations(durations_path, flags, name_of) if durations_path else durations
    _mention_late(rows, given, name_of)
    del rows, by_file, given  # to make room for the detections

    def read(file: Path) -> Detections:
        detections = _by_clip(read_events(file, [*extra, *card.reference.classes], flags.detections), file, name_of)
        _require_listed(detections, listed, file)
        return detections

    if by_threshold:
        files = tables_in(path)
        card.add_psds(map(read, files))
        if len(files) != len(THRESHOLDS):
            log.warning(
                "This PSDS is from %d operating points, and published ones from %d.", len(files), len(THRESHOLDS)
            )
    else:
        detections = read(path)
        card.add_f1_scores(detections)
        card.add_frame_counts(detections)
    return card


def score_frames(
    reference_path: Path, durations_path: Path | None, folder: Path, threshold: float, flags: LabelFlags = NO_FLAGS
) -> Scorecard:
    rows, by_file = _read_reference(reference_path, flags)
    listed, scores = _within_stretches(_by_clip(by_file, reference_path), flags), read_score_files(folder)
    _require_listed(scores.clips, listed, folder)
    if unscored := sorted(set(listed) - set(scores.clips)):
        log.warning("Left out of the reference, since they have no score file: %s", some(unscored))
    durations = _durations(reference_path, durations_path, scores.clips, flags)
    ends = scores.offsets[scores.bounds[1:] - 1]
    if durations is None:
        log.warning("Without --durations, each clip is taken to end with its last frame.")
        durations = dict(zip(scores.clips, ends.tolist(), strict=True))
    elif not 0.5 < ends.sum() / (total := sum(durations[clip] for clip in scores.clips)) < 2:
        raise UserError(f"the frames in {folder} span {ends.sum():g} and the durations {total:g}; give both in seconds")
    card = _scorecard(listed, scores.clips, durations)
    _mention_late(rows, durations)

    spellings = {fold(label): label for label in card.reference.classes}
    # A column that is neither a class of the reference nor a probability, such as an index, is no class at all.
    in_range = np.array([row.min() >= 0 and row.max() <= 1 for row in scores.values])
    ignored = [*map(Vocabulary(None, flags.reference).ignores, scores.classes)]
    kept = np.flatnonzero((in_range & ~np.array(ignored)) | [fold(label) in spellings for label in scores.classes])
    classes = tuple(spellings.get(fold(scores.classes[index]), scores.classes[index]) for index in kept)
    scores = replace(scores, classes=classes, values=scores.values[kept])
    if lacking := [label for label in card.reference.classes if label not in scores.classes]:
        raise UserError(f"the files in {folder} have no column for {some(lacking)}, which {reference_path} has")
    if absent := [label for label in scores.classes if label not in card.reference.classes]:
        log.warning("The scored clips have no %s, so the means over classes leave that out.", some(absent))
    if in_range[kept].all():
        card.add_thresholded(scores, scores.detect(threshold))
        card.add_frame_counts(scores.detect(threshold))
    else:
        log.warning("Some scores lie outside [0, 1], where fixed thresholds mean nothing: giving the exact PSDS alone.")
    card.add_exact_psds(scores)
    return card


def _read_reference(path: Path, flags: LabelFlags) -> tuple[list[Row[Event | None]], dict[str, FileLabels]]:
    labels = TimedLabels.read(path, Vocabulary(None, flags.reference), flags.reference)
    return labels.events, labels.by_file()


def _within_stretches(
    listed: dict[str, FileLabels], flags: LabelFlags, name_of: Naming = clip_name
) -> dict[str, FileLabels]:
    """Mark the time outside the `--labelled` stretches as unknown. Clips that the reference lacks are ignored."""
    if not (path := flags.reference.labelled):
        return listed
    stretches = _by_clip(events_by_file(stretch_rows(flags.reference)), path, name_of)
    if others := [clip for clip in stretches if clip not in listed]:
        log.warning("%s has clips that the reference lacks, which are not scored: %s", path, some(others))
    return listed | {clip: listed[clip].only_within(stretches[clip]) for clip in stretches if clip in listed}


def _read_durations(path: Path, flags: LabelFlags, name_of: Naming) -> dict[str, float]:
    """Read the durations without the reference's `columns`, in which a duration is an event's and not a clip's."""
    return _by_clip(read_durations(path, flags.reference.model_copy(update={"columns": None})), path, name_of)


def _scorecard(listed: Mapping[str, FileLabels], scored: Iterable[str], durations: Mapping[str, float]) -> Scorecard:
    reference = Reference.of({clip: labels.events for clip, labels in listed.items()}, scored, durations)
    reference = replace(reference, unknown={clip: labels.unknown for clip, labels in listed.items() if labels.unknown})
    if not reference.classes:
        raise UserError("the reference has no events in the clips to be scored")
    if reference.durations:
        longest = max(reference.durations.values())
        latest = max(event.offset for events in reference.events.values() for event in events)
        if not longest / 100 < latest < 2 * longest:
            raise UserError(
                f"the longest clip lasts {longest:g} and the last event ends at {latest:g}; give both in seconds"
            )
    return Scorecard(reference)


def _mention_late(
    rows: Iterable[Row[Event | None]], durations: Mapping[str, float], name_of: Naming = clip_name
) -> None:
    """Warn of events that end after their clip. They are not trimmed, since published DESED scores count them."""
    if durations and (late := past_the_end(rows, lambda filename: durations.get(name_of(filename), math.inf))):
        log.warning("Some events of the reference outlast their clip:\n  %s", some(late, 10, "\n  "))


@lru_cache
def _with_folders(filename: str) -> str:
    return (PureWindowsPath(filename).parent / clip_name(filename)).as_posix()


def _by_clip[Value](by_filename: Mapping[str, Value], path: Path, name_of: Naming = clip_name) -> dict[str, Value]:
    by_clip = {}
    for filename, value in by_filename.items():
        if (name := name_of(filename)) in by_clip:
            raise UserError(f"{path} has two file names for the clip {name}, one of them {filename}")
        by_clip[name] = value
    return by_clip


def _require_listed(clips: Iterable[str], listed: Mapping[str, object], path: Path) -> None:
    if unknown := [clip for clip in clips if clip not in listed]:
        raise UserError(
            f"{path} has clips that the reference lacks: {some(unknown)}. "
            "In the reference, a clip with no events is a row with its filename alone"
        )


def _durations(
    reference_path: Path, path: Path | None, clips: Iterable[str], flags: LabelFlags, name_of: Naming = clip_name
) -> dict[str, float] | None:
    """Read the durations from `path`, or else from the table that DESED keeps beside the reference, if it exists."""
    if path is None:
        beside = (reference_path.parent / name for name in (f"{reference_path.stem}_durations.tsv", "durations.tsv"))
        if (path := next(filter(Path.is_file, beside), None)) is None:
            return None
        log.info("Durations: %s", path)
    durations = _read_durations(path, flags, name_of)
    if lacking := [clip for clip in clips if clip not in durations]:
        raise UserError(f"{path} has no duration for {some(lacking)}")
    return durations
