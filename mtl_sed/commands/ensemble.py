"""`mtl-sed ensemble`: several runs as one model, in a folder like a run's."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mtl_sed.commands.stored_data import dataset_of
from mtl_sed.core.devices import choose_device
from mtl_sed.core.errors import UserError
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.datasets.readers import DatasetSettings
from mtl_sed.detection.base import BaseDetector
from mtl_sed.detection.detector import Detector
from mtl_sed.detection.ensemble import Ensemble, require_alike
from mtl_sed.io.files import require_unused, write_json
from mtl_sed.reporting.console import format_scores
from mtl_sed.reporting.pooling import MEMBERS
from mtl_sed.reporting.results import Results, evaluation_on
from mtl_sed.runs.earlier_run import joint_exposures, leaks
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.identity import identity
from mtl_sed.runs.naming import digest, run_name
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Evaluation


def ensemble(paths: Sequence[Path], out: Path, device: str, trust: Collection[str] = ()) -> None:
    """Build, tune and score an ensemble, with the first run's validation set, test set and tuning settings."""
    require_unused(out)
    runs, chosen = _finished_runs(paths), choose_device(device, "--device cpu")
    require_alike(members := {run.path: Detector.load(run.path, chosen, trust=trust) for run in runs})
    first, leader = runs[0], members[runs[0].path]
    held_out = _HeldOut(first, leader, trust)
    by_side = zip(*(held_out.scored_by(run, members[run.path]) for run in runs), strict=True)
    untuned = Ensemble(tuple(members.values()), leader.post_processing, leader.channel)
    validation, test = (
        Evaluation(untuned.mean_of(predictions, dict(side.reference.durations)), side.reference)
        for predictions, side in zip(by_side, held_out.sides, strict=True)
    )
    detector = untuned.with_post_processing(first.tuned_on(validation, silence_absent=False))

    folder = RunFolder(out)
    detector.save(folder.model)
    _record_origin(folder, runs)
    folder.validation.save(validation)
    write_json(folder.validation.metrics, Results.of(detector, validation, official=False).card.metrics)
    folder.test.save(test)
    results = Results.of(detector, folder.test.load())
    results.save(out, None)
    print(f"{format_scores(results.card, results.metrics)}\n\nEnsemble of {len(runs)} runs: {out}")


def _finished_runs(paths: Sequence[Path]) -> list[RunFolder]:
    runs: dict[Path, RunFolder] = {}
    for run in map(RunFolder, paths):
        run.read_record()  # refuses a folder that is no run
        if not (run.metrics.exists() and run.validation.exists() and run.test.exists()):
            raise UserError(f"{run.path} has not finished, or has lost its scores; repeat its training command")
        if runs.setdefault(run.path.resolve(), run) is not run:
            raise UserError(f"{run.path} is named twice")
    if len(runs) < 2:
        raise UserError("an ensemble needs two runs or more; for those of a sweep, write SWEEP/*_seed*")
    return list(runs.values())


@dataclass(frozen=True)
class _HeldOut:
    """The first run's validation and test sets. Its dataset is read only for a member that was scored on others."""

    run: RunFolder
    detector: BaseDetector
    trust: Collection[str]

    @cached_property
    def sides(self) -> tuple[Evaluation, Evaluation]:
        return self.run.validation.load(), self.run.test.load()

    def scored_by(self, run: RunFolder, member: BaseDetector) -> list[Predictions]:
        """Return a member's validation and test predictions. A run with the same sets has them stored already."""
        if self._is_shared_by(run):
            return [run.validation.load().predictions, run.test.load().predictions]
        corpus = self._corpus
        if problem := leaks(run, corpus, corpus.validated_clips, corpus.test.clips):
            uses = f"the ensemble validates or tests on, as {self.run.path} does"
            raise UserError(f"{run.path} {problem}, which {uses}. Train all members with the same split")
        sources = [source for side, source in corpus.sources() if side != "training"]
        scored = []
        for side in self.sides:
            wanted = set(side.predictions.clips)
            source = next((s for s in sources if {clip.name for clip in s.files or s.clips} == wanted), None)
            if source is None:
                raise UserError(f"the dataset of {self.run.path} no longer has the clips that it was scored on")
            scored.append(evaluation_on(member, source, self._clip_seconds, self._dataset.cache_dir).predictions)
        return scored

    def _is_shared_by(self, run: RunFolder) -> bool:
        """Tell whether a run has the same validation and test sets. Audio is compared unless a run is of format 1."""
        both = (self.run, run)
        audio = {each.read_record()["data"].get("test_audio_sha256") for each in both} - {None}
        return len(audio) < 2 and len({(each.validation.digest(), each.test.digest()) for each in both}) == 1

    @property
    def _clip_seconds(self) -> float:
        return self.detector.features.clip_seconds

    @cached_property
    def _dataset(self) -> DatasetSettings:
        return dataset_of(self.run, self.trust)

    @cached_property
    def _corpus(self) -> Corpus:
        return self._dataset.read().in_clips(self._clip_seconds).without_leaks()


def _record_origin(folder: RunFolder, runs: Sequence[RunFolder]) -> None:
    """Write the first run's config and record, with the recordings that any member trained or validated on."""
    configs, records = [run.read_config() for run in runs], [run.read_record()["data"] for run in runs]
    names = [
        f"{run_name(config)}_{digest([identity(config), record.get('sha256')])}"
        for config, record in zip(configs, records, strict=True)
    ]
    folder.write_config(configs[0] | {"experiment": "ensemble", MEMBERS: names})
    training, validation = joint_exposures(runs)
    training.save(folder.trained_on)
    validation.save(folder.validated_on)
    if runs[0].split.exists():
        shutil.copyfile(runs[0].split, folder.split)
    folder.write_record({"sha256": None} | records[0] | {"training_recordings": sorted(training.names)})
