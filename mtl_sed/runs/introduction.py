"""What a run tells the user before it trains."""

import logging

from mtl_sed.core.errors import some
from mtl_sed.data.module import CorpusDataModule
from mtl_sed.planning.choices import as_yaml
from mtl_sed.reporting.console import format_records
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.preparation import Preparation
from mtl_sed.runs.records import source_counts

log = logging.getLogger(__name__)


def introduce(prepared: Preparation, data: CorpusDataModule) -> None:
    config, sampler = prepared.config, data.sampler()
    if prepared.plan:
        log.info("The plan:\n%s", as_yaml(prepared.plan))
    quotas = " + ".join(f"{quota} {kind}" for kind, quota in sampler.quotas.items())
    log.info(
        "%s\n\nQuotas: %s. An epoch is %d steps.", format_records(source_counts(data.corpus)), quotas, len(sampler)
    )
    log.info("Tasks: %s.", _weights_in_words(config))
    for _, source in data.corpus.sources():
        if source.listed and source.missing == len(source.listed):
            log.warning("Warning: %s.", source.why_unusable())
    for name in config.task.keys() - set(config.tasks):  # A sweep over `tasks` may omit a task on purpose.
        log.warning("Warning: task.%s is not trained. Add it with 'tasks=[%s,%s]'.", name, config.tasks[0], name)
    if "limit_test_batches" in config.trainer.extra:
        log.warning("Warning: trainer.limit_test_batches has no effect, since the test set is always scored whole.")


def _weights_in_words(config: RunConfig) -> str:
    main, *auxiliary = config.tasks
    if auxiliary and config.weighting.is_single_task:
        return f"{main} alone, since alpha={config.alpha:g} gives {some(auxiliary)} no weight"
    if auxiliary and config.weighting.part:
        return f"{some(config.tasks)}, weighted by {config.weighting.part.target}"
    if config.alpha is None:
        return f"{some(config.tasks)}, with learned weights in place of alpha"
    return ", ".join(f"{task} at {weight:.3g}" for task, weight in config.task_weights.items())
