"""The steps of a run, from its prepared settings to its finished folder. Every rank runs them."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from pytorch_lightning.loggers import Logger

from mtl_sed.core.devices import computing_on
from mtl_sed.data.clip_set import FrameGrid
from mtl_sed.data.module import CorpusDataModule
from mtl_sed.datasets.pseudo_labels import with_pseudo_labels
from mtl_sed.distributed import ranks
from mtl_sed.nn.encoder import FrozenEncoder
from mtl_sed.planning.choices import values_of
from mtl_sed.reporting.console import format_scores
from mtl_sed.reporting.results import Results
from mtl_sed.runs import tagging
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.dashboard import open_dashboard
from mtl_sed.runs.finishing import finish
from mtl_sed.runs.fit import fit
from mtl_sed.runs.groups import RunGroups, groups_of
from mtl_sed.runs.introduction import introduce
from mtl_sed.runs.preparation import Preparation
from mtl_sed.runs.records import claimed, record_start
from mtl_sed.runs.tasks import build_tasks, require_targets
from mtl_sed.training.system import MultiTaskSystem

log = logging.getLogger(__name__)


class SoundDataModule(CorpusDataModule):
    """A config's data, for any Trainer.

    >>> data = SoundDataModule.from_config(load_config("experiment=demo"))
    """

    groups: RunGroups

    @classmethod
    def from_config(cls, config: RunConfig) -> Self:
        """Build the data module, writing only to the cache. A two-stage experiment first trains its tagger there."""
        prepared = Preparation.of(config, needs_folder=False)
        pseudo_labels = _stage1(prepared, []) if config.runs_stage1 else config.pseudo_labels.file
        return cls.prepared_by(prepared, pseudo_labels)

    @classmethod
    def prepared_by(cls, prepared: Preparation, pseudo_labels: Path | None) -> Self:
        config, corpus = prepared.config, prepared.corpus
        if pseudo_labels:
            corpus = with_pseudo_labels(corpus, pseudo_labels, config.pseudo_labels.quota)
        groups = ranks.on_first(partial(groups_of, prepared, corpus))
        tasks, model = build_tasks(config, corpus, groups.members), config.model
        grid, encoder, soft_targets = FrameGrid.of(model), None, None
        if config.encoder:
            encoder = FrozenEncoder.pretrained(config.encoder, model, config.cache_dir).to(prepared.device)
        if prepared.teaching:
            soft_targets = prepared.teaching.soft_targets(grid, model.features.clip_seconds, config.distil_share)
        data = cls(corpus, tasks, model.features, grid, config, config.cache_dir, encoder, soft_targets)
        data.groups, data.plan = groups, values_of(prepared.plan)
        require_targets(config, data.training)
        return data


def run(prepared: Preparation, in_sweep: bool) -> None:
    config, folder = prepared.config, prepared.run
    with computing_on(prepared.device), claimed(prepared), open_dashboard(config, in_sweep) as dashboard:
        pseudo_labels = config.pseudo_labels.file
        if config.runs_stage1 and ranks.on_first(folder.checkpoint.exists):
            pseudo_labels = folder.pseudo_labels  # A run that has begun stage 2 has its own copy.
        elif config.runs_stage1:
            pseudo_labels = _stage1(prepared, dashboard.loggers("stage1/"))
        if not (results := _train_network(prepared, dashboard.loggers(), pseudo_labels)):
            return
        dashboard.publish(results, folder, prepared.corpus)
    print(f"\n{format_scores(results.card, results.metrics)}\n\nRun folder: {folder.path}")
    for path in sorted(folder.path.glob("plots/*.png")):
        print(f"Plot: {path}")


def _train_network(prepared: Preparation, loggers: Sequence[Logger], pseudo_labels: Path | None) -> Results | None:
    """Train in a folder that is already claimed. Only the first rank tunes, saves, scores and returns results."""
    data = SoundDataModule.prepared_by(prepared, pseudo_labels)
    system = MultiTaskSystem.from_config(prepared.config, data)
    introduce(prepared, data)
    fit(prepared, system, data, loggers, begin=partial(record_start, prepared, data, data.groups, pseudo_labels))
    finished: list[Results] = []
    ranks.on_first(lambda: finished.append(finish(prepared, system, data)))
    return finished[0] if finished else None


def _stage1(prepared: Preparation, loggers: Sequence[Logger]) -> Path:
    """Return the path of the tagger's pseudo-labels. Jobs share a tagger: one trains it while the others wait."""
    tagger, unlabelled = tagging.prepare(prepared)
    with ExitStack() as held:
        ranks.on_first(lambda: tagging.await_turn(tagger.run, held))
        if ranks.on_first(tagger.run.metrics.exists):
            log.info("Stage 1 has run before, in %s", tagger.run.path)
        else:
            log.info("Stage 1, in %s", tagger.run.path)
            with claimed(tagger):
                if results := _train_network(tagger, loggers, None):
                    scores = ", ".join(f"{key} {results.metrics[key]:.4f}" for key in ("tag_f1_macro", "tag_map"))
                    log.info("Stage 1 on the test set: %s", scores)
        ranks.on_first(lambda: tagging.label(tagger, unlabelled))
    return tagger.run.pseudo_labels
