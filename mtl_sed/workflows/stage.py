"""One network from its clips to its scores: fit, choose, tune, save and score."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from mtl_sed import plots, ranks
from mtl_sed.data.custom import Custom
from mtl_sed.data.module import SoundDataModule
from mtl_sed.data.pseudo_labels import with_pseudo_labels
from mtl_sed.detector import Detector
from mtl_sed.errors import NEW_FOLDER, UserError, some
from mtl_sed.files import write_json
from mtl_sed.labels import LabelKind
from mtl_sed.nn.network import Network
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.scoring.tuning import with_tuned_thresholds
from mtl_sed.training.curves import Listener, plot_curves, read_curves
from mtl_sed.training.validation import Choice, Selection
from mtl_sed.workflows.assemble import build_data, build_network, build_system
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.console import format_records
from mtl_sed.workflows.data_rules import following_the_data
from mtl_sed.workflows.fit import fit
from mtl_sed.workflows.groups import make_groups
from mtl_sed.workflows.preparation import Preparation
from mtl_sed.workflows.records import record_start, source_counts
from mtl_sed.workflows.results import Results, predict, predict_source, reference_of
from mtl_sed.workflows.resuming import has_finished
from mtl_sed.workflows.run_folder import RunFolder

log = logging.getLogger(__name__)


@contextmanager
def claimed(prepared: Preparation) -> Iterator[None]:
    """The first rank holds the folder for this run. Earlier progress stays as it is until training starts."""
    run = prepared.run

    def claim() -> None:
        run.require_no_other_files()
        held.enter_context(run.locked())
        if has_finished(prepared):
            raise UserError(f"{run.path} holds a finished run, which is never overwritten; {NEW_FOLDER}")
        if not run.has_progress:
            run.write_config(prepared.settings)

    with ExitStack() as held:
        ranks.on_first(claim)
        yield


def run_stage(prepared: Preparation, listener: Listener, pseudo_labels: Path | None = None) -> Results | None:
    """In a claimed folder. The first rank gets the results. The run keeps a copy of the `pseudo_labels` file."""
    config, corpus, run = prepared.config, prepared.corpus, prepared.run
    if pseudo_labels:
        corpus = with_pseudo_labels(corpus, pseudo_labels, config.pseudo_labels.quota)
        config = RunConfig.parse(following_the_data(prepared.settings, corpus.without_leaks(), awaits_tagger=False))
    groups = None
    if "acc" in config.task_weights and not isinstance(config.grouping, dict):
        groups = ranks.on_first(partial(make_groups, config.grouping, config, corpus, run))
        config = config.model_copy(update={"grouping": groups})
    network, data = build_network(config, corpus), build_data(config, corpus)
    _introduce(config, data)
    _require_a_clip_for_each_rank(config, data.sampler.quotas)
    untuned = config.post_processing.untuned(network.classes.get("events", ()))
    selection = Selection(config.selection, data.validation, reference_of(data.validation), untuned)
    system, begin = build_system(config, network, data), partial(record_start, prepared, data, groups, pseudo_labels)
    choice = fit(run, config.trainer, prepared.device, system, data, selection, listener, begin)
    log.info("Chose the %s of step %d.", choice.network, choice.step)
    finished: list[Results] = []

    def finish() -> None:
        detector = _tune(run, config, Detector(_chosen(network, choice).to(prepared.device), untuned), choice, data)
        if isinstance(config.dataset, Custom):
            config.dataset.write_split(corpus, run.split)
        run.test.save(*predict_source(detector, data.corpus.test, config.cache_dir))
        plots.save(plot_curves(read_curves(run.logs)), run.path / "plots" / "curves.png")
        finished.append(Results.of(detector, *run.test.load()))
        finished[0].save(run.path, data.corpus.test)

    ranks.on_first(finish)
    return finished[0] if finished else None


def _introduce(config: RunConfig, data: SoundDataModule) -> None:
    quotas = " + ".join(f"{quota} {kind}" for kind, quota in data.sampler.quotas.items())
    sources = format_records(source_counts(data.corpus))
    log.info("%s\n\nQuotas: %s. An epoch is %d steps.", sources, quotas, data.sampler.steps_per_epoch)
    log.info("Tasks: %s.", _weights_in_words(config))
    for _, source in data.corpus.sources():
        if source.listed and source.missing == len(source.listed):
            log.warning("Warning: %s.", source.why_unusable())


def _weights_in_words(config: RunConfig) -> str:
    main, *auxiliary = config.tasks
    if config.alpha is None:
        return f"{some(config.tasks)}, with learned weights in place of alpha"
    if auxiliary and config.weighting.is_single_task:
        return f"{main} alone, since alpha={config.alpha:g} gives {some(auxiliary)} no weight"
    return ", ".join(f"{task} at {weight:.3g}" for task, weight in config.task_weights.items())


def _require_a_clip_for_each_rank(config: RunConfig, quotas: Mapping[LabelKind, int]) -> None:
    if (clips := sum(quotas.values())) < ranks.count():
        raise UserError(f"{ranks.count()} ranks share a batch, and its quotas add up to {clips}")
    if config.teacher and config.teacher.interpolation_beta and 0 < quotas.get("unlabelled", 0) < ranks.count():
        raise UserError(f"{ranks.count()} ranks share the mixtures of unlabelled clips; raise their quota to that")


def _chosen(network: Network, choice: Choice) -> Network:
    """ACC only helps training. A scene is an answer in its own right, so its branch stays."""
    network.load_state_dict(choice.weights)
    return network.keeping([task for task in network.classes if task != "acc"])


def _tune(run: RunFolder, config: RunConfig, untuned: Detector, choice: Choice, data: SoundDataModule) -> Detector:
    """Save the detector with the post-processing that suits it best on validation, and its scores there."""
    predictions, reference = predict_source(untuned, data.validation_source, config.cache_dir)
    run.validation.save(predictions, reference)
    post_processing = with_tuned_thresholds(
        config.post_processing.tuned(predictions, reference), predictions, reference
    )
    if post_processing.boxes:
        log.info("Post-processing: %s.", post_processing.method)
    detector = Detector(untuned.network, post_processing)
    detector.save(run.model)
    card = Results.of(detector, predictions, reference, official=False).card
    summary = card.metrics | {"network": choice.network, "step": choice.step}
    if data.tag_validation and "events" in predictions.classes:
        tagging = Scorecard(reference_of(data.tag_validation))
        tagging.add_tags(predict(detector, data.tag_validation), "events", detector.post_processing.threshold)
        summary |= tagging.overall
    write_json(run.validation.folder / "metrics.json", summary)
    return detector
