"""After training: the chosen network is tuned on validation, saved, and scored on the test set."""

import logging

from mtl_sed.data.module import CorpusDataModule
from mtl_sed.io.files import write_json
from mtl_sed.reporting import plots
from mtl_sed.reporting.curves import plot_curves, read_curves
from mtl_sed.reporting.results import Results, predict, reference_of
from mtl_sed.runs.preparation import Preparation
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.training.system import MultiTaskSystem

log = logging.getLogger(__name__)


def finish(prepared: Preparation, system: MultiTaskSystem, data: CorpusDataModule) -> Results:
    run, finalist = prepared.run, system.to(prepared.device).finalist(data)
    detector, choice = finalist.detector, system.selection.best
    assert choice and finalist.validation
    log.info("Chose the %s of step %d.", choice.network, choice.step)
    detector.save(run.model)
    run.validation.save(finalist.validation)
    summary = Results.of(detector, finalist.validation, official=False).card.metrics
    summary |= {"network": choice.network, "step": choice.step}  # type: ignore[dict-item]
    if data.tag_validation and "events" in detector.network.tasks:
        tagging = Scorecard(reference_of(data.tag_validation))
        tagging.add_tags(predict(detector, data.tag_validation), "events", detector.post_processing.threshold)
        summary |= tagging.overall
    write_json(run.validation.metrics, summary)

    prepared.config.dataset.write_split(prepared.corpus, run.split)
    run.test.save(finalist.evaluate(data.corpus.test, data.test))
    plots.save(plot_curves(read_curves(run.logs)), run.path / "plots" / "curves.png")
    results = Results.of(detector, run.test.load())
    results.save(run.path, data.corpus.test)
    return results
