"""From a run's settings to its data module and system."""

import torch

from mtl_sed.data.cache import band_statistics
from mtl_sed.data.clip_set import FrameGrid
from mtl_sed.data.corpus import Corpus
from mtl_sed.data.module import SoundDataModule
from mtl_sed.errors import UserError
from mtl_sed.nn.network import Network, NetworkSettings
from mtl_sed.objective import Objective
from mtl_sed.system import MultiTaskSystem
from mtl_sed.tasks import Task, TaskName
from mtl_sed.workflows.config import RunConfig


def frame_grid(model: NetworkSettings) -> FrameGrid:
    return FrameGrid(model.clip_frames, model.frame_seconds)


def build_data(config: RunConfig) -> SoundDataModule:
    corpus = config.dataset.read(config.cache_dir)
    tasks = [_task(name, corpus, config) for name in config.weighting.task_weights(config.tasks)]
    grid = frame_grid(config.model)
    return SoundDataModule(corpus, tasks, config.model.features, grid, config.quotas, config.seed, config.cache_dir)


def build_system(config: RunConfig, data: SoundDataModule) -> MultiTaskSystem:
    torch.manual_seed(config.seed)
    network = Network(config.model, {task.name: task.classes for task in data.training.tasks})
    mean, deviation = band_statistics(data.training.entries)
    network.scaling.load_state_dict({"mean": torch.from_numpy(mean), "deviation": torch.from_numpy(deviation)})
    objective = Objective(config.weighting.task_weights(config.tasks), config.loss)
    return MultiTaskSystem(
        network, objective, config.augment, config.optimizer, config.teacher, len(data.sampler), config.seed
    )


def _task(name: TaskName, corpus: Corpus, config: RunConfig) -> Task:
    if name == "events":
        return Task.of_classes(name, corpus.event_classes)
    if name == "acc":
        return Task.of_groups(config.grouping, corpus.event_classes)
    if not corpus.scene_classes:
        raise UserError(
            f"experiment={config.experiment} has a scene task, and dataset={config.dataset.name} has no scene labels"
        )
    return Task.of_classes(name, corpus.scene_classes)
