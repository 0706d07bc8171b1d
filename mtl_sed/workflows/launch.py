"""From a job's settings to its processes, and from a sweep's jobs to its summary."""

import logging
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtl_sed.errors import UserError
from mtl_sed.files import read_json
from mtl_sed.launching.children import Outcome, run_in_children
from mtl_sed.launching.gpus import claimed_gpus, visible_gpus
from mtl_sed.launching.places import leads, places_to_fill
from mtl_sed.launching.sweep import Sweep
from mtl_sed.settings import Settings
from mtl_sed.workflows.trainer_settings import TrainerSettings

log = logging.getLogger(__name__)

SUMMARY_METRICS = ("psds1_exact", "psds2_exact", "frame_f1", "scene_f1", "tag_f1_macro")


@dataclass(frozen=True)
class Job:
    settings: dict[str, Any]  # resolved, and not yet checked
    number: int | None = None  # in its sweep
    shares_gpus: bool = False  # with jobs that run beside it
    has_own_folder: bool = False  # one that the user named; otherwise a neighbour that holds the same run is used


class _Devices(Settings):
    trainer: TrainerSettings


def launch(job: Job) -> Outcome:
    """A run with one rank to fill stays in this process, where a debugger can reach it."""
    trainer = _Devices.parse({"trainer": job.settings["trainer"]}).trainer
    places = places_to_fill(trainer.num_nodes, trainer.ranks_per_node)
    if job.number is None and len(places) == 1:
        from mtl_sed.workflows.rank import run_rank

        return run_rank(job, places[0], None)
    with ExitStack() as held:
        environment = {}
        if job.shares_gpus and trainer.accelerator != "cpu" and visible_gpus():
            if not isinstance(trainer.devices, int):
                raise UserError("jobs that run side by side take any free GPU: list the GPUs in CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = gpus = ",".join(held.enter_context(claimed_gpus(trainer.devices)))
            log.info("Job %s has GPU %s.", job.number, gpus)
        meeting = None
        if len(places) == places[0].size > 1:  # a file needs no free port
            meeting = Path(held.enter_context(tempfile.TemporaryDirectory()), "ranks")
        return run_in_children("mtl_sed.workflows.rank:run_rank", [(job, p, meeting) for p in places], environment)


def launch_alone(job: Job) -> None:
    outcome = launch(job)
    if outcome.status == "failed":
        sys.exit(outcome.traceback if outcome.is_bug else f"error: {outcome.error}")
    if outcome.status == "skipped" and outcome.folder and leads():
        from mtl_sed.workflows.console import format_table

        print(format_table(["metric", "value"], list(read_json(outcome.folder / "metrics.json").items())))


def launch_in_sweep(job: Job, sweep: Sweep, name: str) -> None:
    """A failure is shown and saved, and not raised."""
    assert job.number is not None
    if leads():
        log.info("\nJob %d: %s", job.number, name)
        sweep.note(job.number, name, None)
    try:
        outcome = launch(job)
    except Exception as error:
        outcome = Outcome.of(error)
    record(sweep, job.number, name, outcome)


def record(sweep: Sweep, number: int, name: str, outcome: Outcome) -> None:
    if outcome.status == "failed":
        log.error("Job %d, %s, failed: %s", number, name, outcome.traceback if outcome.is_bug else outcome.error)
    if leads():
        sweep.note(number, name, outcome)


def summarise(sweep: Sweep, notes: list[dict[str, Any]]) -> None:
    """The table of jobs and the report. It is an error if any job has not finished."""
    from mtl_sed.workflows.console import format_records
    from mtl_sed.workflows.report import report

    scores: list[dict[str, float]] = [
        read_json(Path(note["folder"], "metrics.json")) if note["folder"] else {} for note in notes
    ]
    shown = [metric for metric in SUMMARY_METRICS if any(metric in metrics for metrics in scores)]
    rows = [
        {"job": note["name"], "status": note["status"]} | {metric: metrics.get(metric) for metric in shown}
        for note, metrics in zip(notes, scores, strict=True)
    ]
    print(f"\n{format_records(rows)}\n", flush=True)
    if any(scores):
        report([sweep.folder], None)
    if failed := [note for note in notes if not note["folder"]]:
        raise UserError(
            f"{len(failed)} of {len(notes)} jobs did not finish; see {sweep.error_file('*')}. "
            "The same command tries them again"
        )
