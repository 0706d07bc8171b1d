"""`mtl-sed train`: a run of one stage or two."""

from mtl_sed.data.module import require_trainable
from mtl_sed.data.pseudo_labels import with_pseudo_labels
from mtl_sed.workflows.assemble import build_tasks, read_corpus
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.console import format_scores
from mtl_sed.workflows.fit import choose_device
from mtl_sed.workflows.run_folder import RunFolder
from mtl_sed.workflows.stage import run_stage
from mtl_sed.workflows.tagging import stage1_pseudo_labels


def train(config: RunConfig) -> dict[str, float]:
    # Refuse a taken folder or unfit data now, and not after hours of stage 1.
    RunFolder(config.run_dir).require_unfinished()
    choose_device(config.trainer)
    corpus = read_corpus(config)
    build_tasks(config, corpus)
    require_trainable(corpus, config.quotas)

    pseudo_labels = config.pseudo_labels.file
    if config.stage1 and not pseudo_labels:
        pseudo_labels = stage1_pseudo_labels(config, config.stage1, corpus)
    if pseudo_labels:
        corpus = with_pseudo_labels(corpus, pseudo_labels, config.pseudo_labels.quota)
    results = run_stage(config, corpus, pseudo_labels)
    print(f"\n{format_scores(results.card, results.metrics)}\n\nRun folder: {config.run_dir}")
    for path in sorted(config.run_dir.glob("plots/*.png")):
        print(f"Plot: {path}")
    return results.metrics
