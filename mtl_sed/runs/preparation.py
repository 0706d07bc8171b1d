"""All that is known about a run before anything is written: its device, its data, and its derived settings."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mtl_sed.core.devices import has_gpu, working_gpu
from mtl_sed.core.errors import UserError
from mtl_sed.core.parts import TARGET, code_of, modules_of
from mtl_sed.data.module import require_trainable
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.datasets.inventory import Inventory
from mtl_sed.datasets.pseudo_labels import with_pseudo_labels
from mtl_sed.detection.model_files import WEIGHTS_FILE, model_folder, require_single
from mtl_sed.distributed.places import current_place
from mtl_sed.io.digests import digests_of
from mtl_sed.nn.encoder import with_revision
from mtl_sed.nn.pretrained import RELEASES
from mtl_sed.planning.choices import Choice, values_of
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.data_rules import following_the_data
from mtl_sed.runs.distilling import TeachingModel
from mtl_sed.runs.earlier_run import earlier_runs, require_no_leaks
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.identity import identity
from mtl_sed.runs.naming import default_folder
from mtl_sed.runs.plan import make_plan
from mtl_sed.runs.tasks import require_labels
from mtl_sed.training.initial import pretrained_folder, with_its_front_end
from mtl_sed.training.trainer_settings import TrainerSettings


@dataclass(frozen=True)
class Preparation:
    config: RunConfig
    device: torch.device
    corpus: Corpus  # as it was read
    usable: Corpus  # in clips, without leaks, and with the pseudo-labels of a user's file
    inventory: Inventory
    plan: dict[str, Choice]  # empty unless some settings were `auto`
    teaching: TeachingModel | None  # the model that `distil_from` names

    @classmethod
    def of(cls, config: RunConfig, corpus: Corpus | None = None, needs_folder: bool = True) -> "Preparation":
        """Prepare a run. A broken GPU or unusable data are refused now, rather than after hours of stage 1.

        Pass `needs_folder=False` under a user's own Trainer, which needs no run folder and chooses the device itself.
        """
        device = training_device(config.trainer) if needs_folder else torch.device("cpu")
        config = config.model_copy(update={"code": _code_in_use(config)})
        folder = (config.run_dir or default_folder(config.model_dump(mode="json"))) if needs_folder else None
        config = _keeping_stored_choices(config.model_copy(update={"run_dir": folder}))
        if start := pretrained_folder(config):
            require_single(start)
        if config.encoder:
            config = config.model_copy(update={"encoder": with_revision(config.encoder, config.cache_dir)})
        corpus = corpus or config.read()
        plan = make_plan(config, corpus) if config.planned else {}
        if plan:
            config = config.following(values_of(plan))
            corpus = config.read()  # in clips of the planned length
        require_labels(config, corpus)
        require_trainable(corpus, config.quotas)
        config = config.model_copy(update={"model": with_its_front_end(config)})
        teaching = _teaching_model(config, corpus, device)
        for key, earlier in () if _has_progress(config) else earlier_runs(config).items():
            require_no_leaks(key, earlier, corpus)
        file = config.pseudo_labels.file
        labelled = with_pseudo_labels(corpus, file, config.pseudo_labels.quota) if file else corpus
        usable = labelled.in_clips(config.model.features.clip_seconds).without_leaks()
        if config.runs_stage1 and not any(source.clips for source in usable.training if source.kind == "unlabelled"):
            needs = f"experiment={config.experiment} pseudo-labels unlabelled clips"
            raise UserError(f"{needs}, and dataset={config.dataset.name} has none; experiment=fdy_mtl needs none")
        config = RunConfig.parse(following_the_data(config.model_dump(mode="json"), usable, config.runs_stage1))
        trained = [source for source in usable.training if config.runs_stage1 or config.quotas.get(source.kind)]
        weights = f"{_pretrained_weights(config)} {teaching.digest}" if teaching else _pretrained_weights(config)
        inventory = Inventory.of(usable, [s for s in trained if s.clips], weights, config.cache_dir)
        return cls(config, device, corpus, usable, inventory, plan, teaching)

    @property
    def run(self) -> RunFolder:
        assert self.config.run_dir
        return RunFolder(self.config.run_dir)

    @property
    def has_progress(self) -> bool:
        return _has_progress(self.config)

    @property
    def settings(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json")

    @property
    def key(self) -> str:
        """A hash that is the same for runs that have the same result."""
        content = json.dumps([identity(self.settings), self.inventory.digest], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]


def training_device(settings: TrainerSettings) -> torch.device:
    """Return this rank's device. A broken GPU is an error even under `auto`, since the CPU could take days."""
    if settings.accelerator == "cpu" or (settings.accelerator == "auto" and not has_gpu()):
        return torch.device("cpu")
    if (found := torch.cuda.device_count()) and found <= max(settings.gpu_indices):
        raise UserError(
            f"trainer.devices needs {max(settings.gpu_indices) + 1} CUDA devices, and PyTorch finds {found}"
        )
    return working_gpu(settings.gpu_indices[current_place().local_rank], "trainer.accelerator=cpu")


def _teaching_model(config: RunConfig, corpus: Corpus, device: torch.device) -> TeachingModel | None:
    if not config.distil_from:
        return None
    trust = {*config.trust, *modules_of(config.model_dump(include={"model", "encoder"}))}
    teaching = TeachingModel.load(config.distil_from, device, trust, config.cache_dir)
    teaching.require_classes(corpus.event_classes)
    return teaching


def _code_in_use(config: RunConfig) -> dict[str, str]:
    used = identity(config.model_dump(mode="json"))
    return code_of([{TARGET: value} if key.endswith(TARGET) else value for key, value in used.items()])


def _has_progress(config: RunConfig) -> bool:
    return config.run_dir is not None and RunFolder(config.run_dir).has_progress


def _keeping_stored_choices(config: RunConfig) -> RunConfig:
    """When resuming, keep the stored choices that a new run would ignore, but that shaped the split or checkpoint."""
    if not (config.run_dir and (run := RunFolder(config.run_dir)).has_progress and run.config.exists()):
        return config
    stored, settings = run.read_config(), config.model_dump(mode="json")
    settings["dataset"] = config.dataset.resuming(stored["dataset"]).model_dump(mode="json")
    if stored["grouping"] == settings["grouping"]:  # in any order, which is that of the network's outputs
        settings["grouping"] = stored["grouping"]
    as_stored = settings | {"model": settings["model"] | {"shared_blocks": stored["model"].get("shared_blocks")}}
    return RunConfig.parse(as_stored if identity(as_stored) == identity(settings) else settings)


def _pretrained_weights(config: RunConfig) -> str | None:
    if config.pretrained is None or config.pretrained in RELEASES:
        return config.pretrained
    path = Path(config.pretrained).expanduser()
    path = model_folder(path) / WEIGHTS_FILE if path.is_dir() else path
    return digests_of([path], config.cache_dir)[path]
