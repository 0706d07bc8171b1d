"""One network from its clips to its scores: fit, choose, tune, save and score."""

import logging
from pathlib import Path
from typing import Any

from mtl_sed.callbacks import Choice, Selection
from mtl_sed.data.corpus import Corpus, labels_digest, recordings_of
from mtl_sed.data.module import SoundDataModule
from mtl_sed.detector import Detector
from mtl_sed.files import replacing, write_json
from mtl_sed.nn.network import Network
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.workflows.assemble import build_data, build_network, build_system
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.console import format_records
from mtl_sed.workflows.fit import choose_device, fit
from mtl_sed.workflows.results import Results, predict, reference_of
from mtl_sed.workflows.run_folder import RunFolder

log = logging.getLogger(__name__)


def run_stage(config: RunConfig, corpus: Corpus, pseudo_labels: Path | None = None) -> Results:
    """`pseudo_labels` is the file that the corpus's came from, of which the run keeps a copy."""
    run = RunFolder(config.run_dir)
    network = build_network(config, corpus)
    config = config.model_copy(update={"model": network.settings})
    data = build_data(config, corpus)
    description = _describe(data, labels_digest(corpus.test.listed))
    quotas = " + ".join(f"{quota} {kind}" for kind, quota in data.sampler.quotas.items())
    log.info(
        "%s\n\nQuotas: %s. An epoch is %d steps.", format_records(description["sources"]), quotas, len(data.sampler)
    )
    for _, source in data.corpus.sources():
        if source.listed and source.missing == len(source.listed):
            log.warning("Warning: %s.", source.why_unusable())
    with run.claimed():
        run.begin_or_resume(config.model_dump(mode="json"), description)
        if pseudo_labels:
            with replacing(run.pseudo_labels) as draft:
                draft.write_bytes(pseudo_labels.read_bytes())
        untuned = config.post_processing.untuned(network.classes.get("events", ()))
        selection = Selection(config.selection, reference_of(data.validation), untuned)
        choice = fit(run, config.trainer, build_system(config, network, data), data, selection)
        log.info("Chose the %s of step %d.", choice.network, choice.step)
        detector = _tune(run, config, Detector(_chosen(network, choice, config), untuned), choice, data)
        run.test.save(predict(detector, data.test), reference_of(data.test))
        results = Results.of(detector, *run.test.load())
        results.save(run.path, data.test)
    return results


def _describe(data: SoundDataModule, test_labels: str) -> dict[str, Any]:
    sources = data.corpus.sources()
    return {
        "sources": [
            {
                "split": split,
                "source": source.name,
                "listed": len(source.listed),
                "no audio": source.missing,
                "withheld": source.withheld,
                "usable": len(source.clips),
            }
            for split, source in sources
        ],
        "labels_sha256": labels_digest(clip for _, source in sources for clip in source.clips),
        "test_labels_sha256": test_labels,  # before any cutting, so it does not depend on the audio
        "training_recordings": sorted(recordings_of(data.training.clips)),
    }


def _chosen(network: Network, choice: Choice, config: RunConfig) -> Network:
    """ACC only helps training. A scene is an answer in its own right, so its branch stays."""
    network.load_state_dict(choice.weights)
    return network.keeping([task for task in network.classes if task != "acc"]).to(choose_device(config.trainer))


def _tune(run: RunFolder, config: RunConfig, untuned: Detector, choice: Choice, data: SoundDataModule) -> Detector:
    """Save the detector with the post-processing that suits it best on validation, and its scores there."""
    predictions, reference = predict(untuned, data.validation), reference_of(data.validation)
    run.validation.save(predictions, reference)
    detector = Detector(untuned.network, config.post_processing.tuned(predictions, reference))
    detector.save(run.model)
    card = Results.of(detector, predictions, reference, official=False).card
    summary = card.metrics | {"network": choice.network, "step": choice.step}
    if data.tag_validation and "events" in predictions.classes:
        tagging = Scorecard(reference_of(data.tag_validation))
        tagging.add_tags(predict(detector, data.tag_validation), "events", detector.post_processing.threshold)
        summary |= tagging.overall
    write_json(run.validation.folder / "metrics.json", summary)
    return detector
