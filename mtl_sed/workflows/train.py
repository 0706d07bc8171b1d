"""`mtl-sed train`: a run of one stage or two."""

from mtl_sed import ranks
from mtl_sed.devices import computing_on
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.console import format_scores
from mtl_sed.workflows.dashboard import open_dashboard
from mtl_sed.workflows.preparation import Preparation
from mtl_sed.workflows.stage import claimed, run_stage
from mtl_sed.workflows.tagging import stage1_pseudo_labels


def train(config: RunConfig) -> dict[str, float]:
    return train_prepared(Preparation.of(config), in_sweep=False)


def train_prepared(prepared: Preparation, in_sweep: bool) -> dict[str, float]:
    """Every rank calls this. The first gets the test scores."""
    config, run = prepared.config, prepared.run
    with computing_on(prepared.device), claimed(prepared), open_dashboard(config, in_sweep) as dashboard:
        pseudo_labels = config.pseudo_labels.file
        if config.runs_stage1 and ranks.on_first(run.checkpoint.exists):
            pseudo_labels = run.pseudo_labels  # a run that has begun stage 2 has its own copy
        elif config.runs_stage1:
            pseudo_labels = stage1_pseudo_labels(prepared, dashboard.listener("stage1/"))
        results = run_stage(prepared, dashboard.listener(), pseudo_labels)
        if results is None:
            return {}
        dashboard.publish(results, run)
    print(f"\n{format_scores(results.card, results.metrics)}\n\nRun folder: {config.run_dir}")
    for path in sorted(config.run_dir.glob("plots/*.png")):
        print(f"Plot: {path}")
    return results.metrics
