"""`mtl-sed train`: one run, or a job of a sweep with the summary at its end."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

from mtl_sed.commands.sweep import Sweep
from mtl_sed.core.errors import UserError
from mtl_sed.distributed.children import Outcome
from mtl_sed.distributed.places import leads
from mtl_sed.io.files import read_json
from mtl_sed.runs.job import Job
from mtl_sed.runs.launch import launch

log = logging.getLogger(__name__)

SUMMARY_METRICS = ("event_f1", "psds1_exact", "psds2_exact", "frame_f1", "scene_f1", "tag_f1_macro")


def launch_alone(job: Job) -> float:
    """Run a job that is not part of a Hydra sweep, and return its validation score."""
    if os.environ.get("WANDB_SWEEP_ID") and job.settings["logger"]["name"] != "wandb":
        log.warning("The W&B sweep gets no score from this job. Add logger=wandb to the sweep's command.")
    outcome = launch(job)
    if outcome.status == "failed":
        sys.exit(outcome.traceback if outcome.is_bug else f"error: {outcome.error}")
    if outcome.status == "skipped" and outcome.folder and leads():
        from mtl_sed.reporting.console import format_table

        print(format_table(["metric", "value"], list(read_json(outcome.folder / "metrics.json").items())))
    return outcome.score


def launch_in_sweep(job: Job, sweep: Sweep, name: str) -> float:
    """Run a sweep's job and return its validation score. A failure is recorded, not raised, so a search continues."""
    assert job.number is not None
    if leads():
        log.info("\nJob %d: %s", job.number, name)
        sweep.note(job.number, name, None)
    try:
        outcome = launch(job)
    except Exception as error:
        outcome = Outcome.of(error)
    return record(sweep, job.number, name, outcome)


def record(sweep: Sweep, number: int, name: str, outcome: Outcome) -> float:
    if outcome.status == "failed":
        log.error("Job %d, %s, failed: %s", number, name, outcome.traceback if outcome.is_bug else outcome.error)
    if leads():
        sweep.note(number, name, outcome)
    return outcome.score


def summarise(sweep: Sweep, notes: list[dict[str, Any]]) -> None:
    """Print the table of jobs and write the report. Raise an error if any job has not finished."""
    from mtl_sed.commands.report import report
    from mtl_sed.reporting.console import format_records

    scores: list[dict[str, float]] = [
        read_json(Path(note["folder"], "metrics.json")) if note["folder"] else {} for note in notes
    ]
    shown = [metric for metric in SUMMARY_METRICS if any(metric in metrics for metrics in scores)]
    rows = [
        {"job": note["name"], "status": note["status"], "validation": note["score"]}
        | {metric: metrics.get(metric) for metric in shown}
        for note, metrics in zip(notes, scores, strict=True)
    ]
    print(f"\n{format_records(rows)}\n", flush=True)
    if finished := [note for note in notes if note["folder"]]:
        print(f"{_verdict(finished)}\n", flush=True)
        report([sweep.folder], None)
    if failed := [note for note in notes if not note["folder"]]:
        raise UserError(
            f"{len(failed)} of {len(notes)} jobs did not finish; see {sweep.error_file('*')}. "
            "The same command tries them again"
        )


def _verdict(finished: list[dict[str, Any]]) -> str:
    from mtl_sed.runs.folder import RunFolder

    runs = [RunFolder(Path(note["folder"])) for note in finished]
    if len({(run.read_config()["selection"]["metric"], run.validation.digest()) for run in runs}) > 1:
        return "No job is named the best, since they are validated on different clips or by different metrics."
    best = max(finished, key=lambda note: note["score"])
    return f"Best on validation: {best['name']}, in {best['folder']}"
