"""`mtl-sed train`: a run of one stage or two."""

from pathlib import Path

from mtl_sed import ranks
from mtl_sed.data.corpus import Corpus
from mtl_sed.data.module import require_trainable
from mtl_sed.data.pseudo_labels import with_pseudo_labels
from mtl_sed.errors import UserError
from mtl_sed.workflows.assemble import read_corpus, require_labels, with_its_front_end
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.console import format_scores
from mtl_sed.workflows.dashboard import open_dashboard
from mtl_sed.workflows.fit import training_device
from mtl_sed.workflows.run_folder import RunFolder
from mtl_sed.workflows.stage import claimed, run_stage, used_labels
from mtl_sed.workflows.tagging import stage1_pseudo_labels


def train(config: RunConfig, in_sweep: bool = False) -> dict[str, float]:
    """Every rank calls this. The first gets the test scores."""
    # Refuse a taken folder or unfit data now, and not after hours of stage 1.
    training_device(config.trainer)
    corpus = read_corpus(config)
    require_labels(config, corpus)
    require_trainable(corpus, config.quotas)
    config, run = with_its_front_end(config), RunFolder(config.run_dir)
    with claimed(run, config), open_dashboard(config, in_sweep) as dashboard:
        source = config.pseudo_labels.file
        if config.stage1 and not source and not ranks.on_first(run.checkpoint.exists):
            source = stage1_pseudo_labels(config, config.stage1, corpus, dashboard.listener("stage1/"))
        results = run_stage(config, _labelled(corpus, config, source), dashboard.listener(), source)
        if results is None:
            return {}
        dashboard.publish(results, run)
    print(f"\n{format_scores(results.card, results.metrics)}\n\nRun folder: {config.run_dir}")
    for path in sorted(config.run_dir.glob("plots/*.png")):
        print(f"Plot: {path}")
    return results.metrics


def has_finished(config: RunConfig) -> bool:
    """Whether the run's folder holds the result of these settings on this data."""
    run = RunFolder(config.run_dir)
    if not run.metrics.exists() or run.changes(with_its_front_end(config).model_dump(mode="json")):
        return False
    corpus = _labelled(read_corpus(config), config, config.pseudo_labels.file)
    corpus = corpus.in_clips(config.model.features.clip_seconds).without_leaks()
    if used_labels(corpus) != run.read_record()["data"]["labels_sha256"]:
        raise UserError(f"{run.path} holds a finished run on other clips or labels; name another folder")
    return True


def _labelled(corpus: Corpus, config: RunConfig, source: Path | None) -> Corpus:
    """A run that has begun stage 2 uses its own copy of the pseudo-labels."""
    path = source or (RunFolder(config.run_dir).pseudo_labels if config.stage1 else None)
    return with_pseudo_labels(corpus, path, config.pseudo_labels.quota) if path else corpus
