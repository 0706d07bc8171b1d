"""`mtl-sed detect`: a saved model on any audio files."""

import logging
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from mtl_sed.commands.destinations import Destinations, chosen_format, require_new, require_writable
from mtl_sed.core.devices import choose_device
from mtl_sed.core.errors import UserError, some
from mtl_sed.detection.base import BaseDetector
from mtl_sed.detection.detector import Detector
from mtl_sed.detection.formats import Format, format_named, spans
from mtl_sed.detection.inputs import find_audio, printable
from mtl_sed.detection.journal import Entry, Journal
from mtl_sed.detection.model_files import model_digest
from mtl_sed.detection.result import EVENTS, Detection
from mtl_sed.detection.score_tables import write_scores
from mtl_sed.io.pipes import output_is_unread

log = logging.getLogger(__name__)

Results = Iterable[tuple[str, Detection]]  # by the recordings' names


def detect(
    model: str | Path,
    audio: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    format: str | None = None,
    scores: str | Path | None = None,
    classes: Iterable[str] | None = None,
    threshold: float | None = None,
    false_alarms: float | None = None,
    channel: int | Literal["mean"] | None = None,
    plot: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    float32: bool = False,
    trust: Collection[str] = (),
) -> None:
    """Do what `mtl-sed detect` does with files. Each argument is the command's option of the same name.

    detect("RUN", "recordings/", "tables/", format="raven", classes=["Dog"], resume=True)
    """
    if not (inputs := [Path(audio)] if isinstance(audio, str | Path) else list(map(Path, audio))):
        raise UserError("name at least one audio file or folder")
    out, scores = (None if path is None else Path(path) for path in (out, scores))
    detector, chosen = configured(Path(model), classes, threshold, false_alarms, device, trust)
    if channel is not None:
        detector = detector.on_channel(None if channel == "mean" else channel)
    if scores and EVENTS not in detector.tasks:
        raise UserError(f"--scores writes the frame scores of events, and this model's task is {detector.main_task}")
    names = find_audio(inputs)
    files, format_name = {name: path for path, name in names.items()}, chosen_format(out, format)
    places = Destinations.of(inputs, files, out, format_name, scores, plot)
    if resume and not places.journal:
        raise UserError("--resume keeps its record beside the results, so it needs --out or --scores")
    settings = {
        "model": model_digest(Path(model)),
        "thresholds": [detector.post_processing.threshold, detector.post_processing.tuned_thresholds],
        "--classes": chosen,
        "--channel": detector.channel,
        "--format": format_name,
        "--scores": scores and os.path.realpath(scores),
        "--plot": plot,
        "--float32": float32,
    }
    new_format = partial(format_named, format_name, detector, {} if places.tracks else files)
    job = _Job(files, places, new_format, Journal(places.journal, settings, files), overwrite)
    done = job.prepare(resume, chosen or detector.classes if EVENTS in detector.tasks else ())
    left = [path for path, name in names.items() if name not in done]
    outcomes = detector.detect_files(left, classes=chosen, scores=bool(scores), float32=float32, overview=plot)
    job.run(done.items(), ((names[path], outcome) for path, outcome in outcomes))
    if plot and len(job.skipped) < len(names):
        log.info("Plots: %s", places.plot_folder)
    if job.skipped:
        raise UserError(f"skipped {len(job.skipped)} of {len(names)} files: {some(job.skipped)}")
    if not resume:
        job.journal.remove()


def configured(
    model: Path,
    classes: Iterable[str] | None,
    threshold: float | None,
    false_alarms: float | None,
    device: str,
    trust: Collection[str],
) -> tuple[BaseDetector, tuple[str, ...] | None]:
    """Return the model with its threshold set, and the classes to report."""
    if threshold is not None and false_alarms is not None:
        raise UserError("--false-alarms chooses the threshold, so give either that or --threshold")
    detector = Detector.load(model, choose_device(device, "--device cpu"), trust=trust)
    chosen = detector.chosen_classes(classes)
    if false_alarms is not None:
        from mtl_sed.runs.budget import at_false_alarms  # Importing it late keeps start-up fast.

        return at_false_alarms(detector, model, false_alarms, chosen), chosen
    return detector if threshold is None else detector.at_threshold(threshold), chosen


class _Job:
    """Writes each recording's own files, then its journal entry, and then its rows of the table.

    In this order, the journal holds everything in the table whenever the job is killed, so the table can be rebuilt.
    """

    def __init__(
        self,
        files: Mapping[str, Path],
        places: Destinations,
        new_format: Callable[[], Format],
        journal: Journal,
        overwrite: bool,
    ) -> None:
        self._files, self._places, self._new_format, self._overwrite = files, places, new_format, overwrite
        self._inputs = set(map(os.path.realpath, files.values()))
        self._begun: set[str] = set()  # recordings that an earlier command began, whose outputs may be replaced
        self.journal = journal
        self.skipped: dict[str, None] = {}  # a set that keeps its order

    def prepare(self, resume: bool, classes: tuple[str, ...]) -> dict[str, Detection]:
        """Check that no file would be lost, and return the results that an earlier command has already found."""
        places, earlier = self._places, self.journal.read() if resume else None
        self._new_format()  # This raises an error for an unknown format.
        self._begun = {entry.name for entry in earlier or ()}
        results = {entry.name: entry.detection(classes) for entry in earlier or () if entry.result}
        tables = [places.table] if places.table else []
        require_writable(tables, True, self._inputs)
        if not self._overwrite:
            new = [path for name in self._files if name not in self._begun for path in places.own(name)]
            if earlier is None:
                require_new([*tables, *new], self._advice(resume))
            else:
                require_new(new)
                self._require_unedited(results.items())
        if earlier is None:
            return {}
        kept = [entry if self._stands(entry) else Entry(entry.name, entry.path) for entry in earlier]
        self.journal.start(kept)
        done = {entry.name: results[entry.name] for entry in kept if entry.result}
        log.info("Resuming: %d of %d files are done.", len(done), len(self._files))
        return done

    def run(self, done: Results, outcomes: Iterable[tuple[str, Detection | UserError]]) -> None:
        found = self._saved(outcomes)
        if not self._places.tracks:
            with suppress(BrokenPipeError):  # --out may name a pipe too
                _write(chain(done, found), self._new_format(), self._places.table)
        if self._places.tracks or self._places.scores:  # These are finished even if nobody reads the table.
            for _ in found:
                pass

    def _advice(self, resume: bool) -> str:
        if resume:
            return ". There is nothing to resume: a command that finishes without --resume keeps no record"
        return ", or --resume to go on" if self._places.journal and self._places.journal.is_file() else ""

    def _stands(self, entry: Entry) -> bool:
        return entry.describes(self._files[entry.name]) and all(map(os.path.isfile, self._places.own(entry.name)))

    def _require_unedited(self, results: Results) -> None:
        if (table := self._places.table) and table.is_file():
            form = self._new_format()
            written = form.opening + form.separator.join(form.entry(*result) for result in results) + form.closing
            if not written.encode().startswith(table.read_bytes().removesuffix(form.closing.encode())):
                raise UserError(f"{table} has been edited, and resuming writes it again; move it, or add --overwrite")

    def _saved(self, outcomes: Iterable[tuple[str, Detection | UserError]]) -> Iterator[tuple[str, Detection]]:
        places = self._places
        for name, outcome in outcomes:
            if isinstance(outcome, UserError):
                self._skip(name, outcome)
                continue
            if places.own(name):
                self.journal.begin(name)
            if places.tracks:
                self._save(name, places.tracks[name], partial(_write, [(name, outcome)], self._new_format()))
            if places.scores:
                self._save(name, places.scores[name], partial(write_scores, outcome))
            if places.plots:
                self._save(name, places.plots[name], partial(_plot, name, outcome))
            self.journal.finish(name, outcome)
            yield name, outcome
            if not (places.out or places.own(name)) and output_is_unread():
                return

    def _save(self, name: str, path: Path, write: Callable[[Path], None]) -> None:
        """Write one of a recording's output files. A failure marks the recording as skipped, and the job continues."""
        try:
            require_writable([path], self._overwrite or name in self._begun, self._inputs)
            if path.exists() and not path.is_file():  # opening a FIFO would wait for ever
                raise UserError(f"{path} is not a file")
            write(path)
        except UserError as error:
            self._skip(name, error)
        except OSError as error:
            self._skip(name, f"{path} cannot be written: {error.strerror or error}")

    def _skip(self, name: str, problem: object) -> None:
        log.error("Skipped: %s", printable(str(problem)))
        self.skipped[name] = None


def _write(detections: Results, form: Format, path: Path | None) -> None:
    """Write entry by entry, so that an interruption keeps what is done. The file is opened only at the first entry."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    entries = (form.entry(name, detection) for name, detection in detections)
    if (first := next(entries, None)) is None:
        return
    with path.open("w", encoding="utf-8", newline="") if path else nullcontext(sys.stdout) as file:
        try:
            for text in chain([form.opening + first], (form.separator + entry for entry in entries)):
                tqdm.write(text, file, end="")
                file.flush()
        finally:
            file.write(form.closing)


def _plot(name: str, detection: Detection, path: Path) -> None:
    from mtl_sed.reporting import plots  # Matplotlib takes long to import

    assert detection.overview is not None
    title = name if detection.scene is None else f"{name} ({detection.scene})"
    plots.save(plots.clip_events(title, detection.overview, detection.seconds, None, spans(detection)), path)
