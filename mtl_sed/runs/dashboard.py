"""Showing a run on TensorBoard or Weights & Biases. Each library is imported only when it is asked for."""

import logging
import os
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger

from mtl_sed.datasets.corpus import Corpus
from mtl_sed.distributed import ranks
from mtl_sed.distributed.stopping import Stopped
from mtl_sed.inspection.page import inspection_page
from mtl_sed.io.audio import read_mono
from mtl_sed.io.files import read_json, write_text
from mtl_sed.reporting.results import Results
from mtl_sed.runs.config import RunConfig, WandbSettings
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.identity import flattened

log = logging.getLogger(__name__)

PROBE_SECONDS, START_SECONDS, UPLOAD_SECONDS = 5, 30, 300
# The score that the job returns. It needs a name of its own, or W&B would rank by the curve `validation/score` too.
FINAL_SCORE = "validation/final_score"


class Dashboard:
    """The base class for dashboards, which itself shows nothing."""

    def loggers(self, prefix: str = "") -> list[Logger]:
        """Return the loggers for one stage's Trainer."""
        return []

    def publish(self, results: Results, folder: RunFolder, corpus: Corpus) -> None:
        pass

    def summarise(self, folder: RunFolder) -> None:
        """Show a finished run's scores, without its plots or model."""


class TensorBoardDashboard(Dashboard):
    """Logs to TensorBoard. A resumed run adds to the same curves."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config

    def loggers(self, prefix: str = "") -> list[Logger]:
        return [self._logger(prefix.rstrip("/"))]

    def _logger(self, stage: str = "") -> TensorBoardLogger:
        assert self.config.run_dir
        return TensorBoardLogger(self.config.run_dir, "tensorboard", stage, default_hp_metric=False)

    def publish(self, results: Results, folder: RunFolder, corpus: Corpus) -> None:
        scores = {f"test/{key}": value for key, value in results.metrics.items()}
        scores[FINAL_SCORE] = folder.validation_score()
        logger = self._logger()
        logger.log_hyperparams(flattened(self.config.model_dump(mode="json")), scores)
        logger.finalize("success")


class _WandbCurves(WandbLogger):
    """Plots each value against its stage's `step`. W&B's own step may never go back, and a resumed run's does."""

    def __init__(self, run: Any, prefix: str) -> None:
        super().__init__(experiment=run)
        self.stage = prefix
        self.defined: set[str] = set()

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        axis = f"{self.stage}step"
        values = {self.stage + name: value for name, value in metrics.items()}
        # Each name is defined exactly, because W&B matches globs such as `*` and `stage1/*` in no fixed order.
        for name in sorted(values.keys() - self.defined):
            self.experiment.define_metric(name, step_metric=axis)
        self.defined.update(values)
        self.experiment.log(values | ({} if step is None else {axis: step}))


class WandbDashboard(Dashboard):
    def __init__(self, run: Any, settings: WandbSettings) -> None:
        self.run = run
        self.settings = settings

    def loggers(self, prefix: str = "") -> list[Logger]:
        return [_WandbCurves(self.run, prefix)]

    def publish(self, results: Results, folder: RunFolder, corpus: Corpus) -> None:
        import wandb

        media: dict[str, Any] = {f"plots/{p.stem}": wandb.Image(p) for p in sorted(folder.path.glob("plots/*.png"))}
        if columns := results.card.per_class:
            labels = dict.fromkeys(label for column in columns.values() for label in column)
            rows = [[label, *(column.get(label) for column in columns.values())] for label in labels]
            media["per_class"] = wandb.Table(["class", *columns], rows)
        if self.settings.upload_audio:
            features = results.detector.features
            for number, clip in enumerate(results.examples, 1):
                samples = read_mono(clip.audio, features.sample_rate, clip.start, features.clip_seconds, clip.channel)
                media[f"audio/example_{number}"] = wandb.Audio(samples, features.sample_rate, clip.name)
        if results.detections:
            scored, has_sound = folder.test.load(), self.settings.upload_audio
            page = inspection_page(folder.path.name, "test", results.detector, scored, corpus, has_sound)
            media["mistakes"] = wandb.Html(page, inject=False, data_is_not_path=True)
        self.run.log(media)
        if self.settings.upload_model:
            self.run.log_artifact(folder.model, f"model-{self.run.id}", "model")
        self.summarise(folder)

    def summarise(self, folder: RunFolder) -> None:
        self.run.summary.update(read_json(folder.metrics) | {FINAL_SCORE: folder.validation_score()})


def agents_sweep() -> str | None:
    """Return the id of the W&B sweep whose agent started this job, if there is one."""
    return os.environ.get("WANDB_SWEEP_ID") or None


def answer_agent(config: RunConfig, finished: RunFolder) -> None:
    """Report a finished run's scores to a W&B agent, which needs a score from each job even if nothing is trained."""
    if agents_sweep():
        with open_dashboard(config, in_sweep=False) as dashboard:
            dashboard.summarise(finished)


@contextmanager
def open_dashboard(config: RunConfig, in_sweep: bool) -> Iterator[Dashboard]:
    if config.logger.name != "wandb" or ranks.index() > 0:
        yield TensorBoardDashboard(config) if config.logger.name == "tensorboard" else Dashboard()
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # W&B would send crash reports even when offline.
    import wandb

    exit_code = 1
    try:
        yield WandbDashboard(_start(config, config.logger, in_sweep), config.logger)
        exit_code = 0
    except Stopped as stop:
        exit_code = 128 + stop.signal
        raise
    finally:
        wandb.finish(exit_code)
        wandb.teardown()  # a forked job skips the exit handler that would stop W&B's service


def _start(config: RunConfig, settings: WandbSettings, in_sweep: bool) -> Any:
    """Start the W&B run. Online, a resumed job continues its earlier run. Offline, each start makes a new one."""
    import wandb

    assert config.run_dir
    if key := os.environ.get("WANDB_API_KEY"):  # A pasted key may end in a newline, which W&B refuses even offline.
        os.environ["WANDB_API_KEY"] = key.strip()
    fold = {"fold": fold} if (fold := getattr(config.dataset, "fold", None)) else {}
    values, sweep = config.model_dump(mode="json") | fold, agents_sweep()
    arguments: dict[str, Any] = {
        "dir": config.run_dir,
        # An agent names the entity, the project and the run in variables, which W&B reads itself.
        "entity": None if sweep else settings.entity,
        "project": None if sweep else settings.project,
        "group": settings.group or sweep or (config.sweep_dir if in_sweep else config.run_dir).name,
        "name": config.run_dir.name,
        "tags": settings.tags,
        # An agent's parameters take the top level, where model=small would replace all the model's settings.
        "config": {"settings": values} if sweep else values,
        "settings": wandb.Settings(
            console="off",
            save_code=False,
            disable_git=True,
            quiet=True,
            init_timeout=START_SECONDS,
            finish_timeout=UPLOAD_SECONDS,
        ),
    }
    mode: Any = settings.mode or wandb.setup().settings.mode
    if mode == "online":
        if not (obstacle := _obstacle()):
            try:
                run_id = None if sweep else _lasting_id(RunFolder(config.run_dir))
                return wandb.init(mode=mode, id=run_id, resume="allow", **arguments)
            except wandb.Error as error:
                obstacle = str(error)
        log.warning(
            "W&B logs offline: %s. `wandb sync` uploads the runs in %s later.", obstacle, config.run_dir / "wandb"
        )
        mode = "offline"
    return wandb.init(mode=mode, id=None if sweep else uuid.uuid4().hex[:12], **arguments)


def _obstacle() -> str | None:
    """Return the reason why logging online would prompt, wait or fail, or None if it would work."""
    import wandb

    try:
        if not wandb.login(prompt=False, verify=False):
            return "there is no API key"
    except wandb.errors.AuthenticationError as error:  # The key is malformed.
        return str(error).rstrip(".")
    server = wandb.setup().settings.base_url
    try:
        with suppress(urllib.error.HTTPError):  # any answer will do
            urllib.request.urlopen(urllib.request.Request(server, method="HEAD"), timeout=PROBE_SECONDS).close()
    except OSError:
        return f"{server} cannot be reached"
    return None


def _lasting_id(folder: RunFolder) -> str:
    path = folder.path / "wandb" / "run_id"
    if not path.exists():
        write_text(path, uuid.uuid4().hex[:12])
    return path.read_text()
