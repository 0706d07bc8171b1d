"""From a run's settings to its data module and system."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from mtl_sed.data.cache import band_statistics
from mtl_sed.data.clip_set import ClipSet, FrameGrid
from mtl_sed.data.corpus import Corpus, Source
from mtl_sed.data.module import SoundDataModule
from mtl_sed.errors import UserError
from mtl_sed.nn.network import Network, NetworkSettings
from mtl_sed.nn.pretrained import Cnn14Weights
from mtl_sed.objective import Objective
from mtl_sed.tasks import Task, TaskName
from mtl_sed.training.system import MultiTaskSystem
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.earlier_run import earlier_run, start_from


def frame_grid(model: NetworkSettings) -> FrameGrid:
    return FrameGrid(model.clip_frames, model.frame_seconds)


def clips_for(network: Network, sources: Sequence[Source], cache_dir: Path) -> ClipSet:
    """Clips for a trained network to score."""
    return ClipSet(sources, [], network.settings.features, frame_grid(network.settings), cache_dir)


def read_corpus(config: RunConfig) -> Corpus:
    corpus = config.read()
    return replace(corpus, training=tuple(s for s in corpus.training if s.name not in config.skip_sources))


def require_labels(config: RunConfig, corpus: Corpus) -> None:
    """For each task that has weight."""
    for name in config.task_weights:
        lacks = f"experiment={config.experiment} has the task {name}, and dataset={config.dataset.name} has no"
        if name == "scene" and len(corpus.scene_classes) < 2:
            remedy = "choose an experiment without scenes, such as experiment=recommended"
            raise UserError(f"{lacks} scene labels that tell its clips apart; {remedy}")
        if name == "events" and all(clip.events is None for clip in corpus.test.listed):
            raise UserError(f"{lacks} timed events; give dataset.events, or use experiment=tagger or tut_scene")
        if name == "acc" and not config.grouping:
            raise UserError(f"{lacks} acoustic groups; find some with grouping=auto, or choose them with grouping=NAME")
        if name == "acc" and isinstance(config.grouping, dict):
            Task.of_groups(config.grouping, corpus.event_classes)


def build_tasks(config: RunConfig, corpus: Corpus) -> list[Task]:
    """Automatic and random groups must be resolved first."""

    def task(name: TaskName) -> Task:
        if name != "acc":
            return Task.of_classes(name, corpus.scene_classes if name == "scene" else corpus.event_classes)
        assert isinstance(config.grouping, dict)
        return Task.of_groups(config.grouping, corpus.event_classes)

    return [task(name) for name in config.task_weights]


def build_data(config: RunConfig, corpus: Corpus) -> SoundDataModule:
    tasks, features, grid = build_tasks(config, corpus), config.model.features, frame_grid(config.model)
    corpus = corpus.in_clips(features.clip_seconds)
    return SoundDataModule(
        corpus, tasks, features, grid, config.quotas, config.balance_classes, config.seed, config.cache_dir
    )


def with_its_front_end(config: RunConfig) -> RunConfig:
    """Pretrained weights bring the features that they were trained on."""
    if not config.pretrained or earlier_run(config):
        return config
    features = Cnn14Weights.get(config.pretrained, config.cache_dir).front_end(config.model.features)
    return config.model_copy(update={"model": config.model.model_copy(update={"features": features})})


def build_network(config: RunConfig, corpus: Corpus) -> Network:
    torch.manual_seed(config.seed)
    network = Network(config.model, {task.name: task.classes for task in build_tasks(config, corpus)})
    if run := earlier_run(config):
        start_from(run, network)
    elif config.pretrained:
        Cnn14Weights.get(config.pretrained, config.cache_dir).load_into(network)
    return network


def build_system(config: RunConfig, network: Network, data: SoundDataModule) -> MultiTaskSystem:
    if not earlier_run(config):  # whose weights suit its own statistics
        mean, deviation = band_statistics(data.training.entries)
        network.scaling.mean.copy_(torch.from_numpy(mean))
        network.scaling.deviation.copy_(torch.from_numpy(deviation))
    return MultiTaskSystem(
        network,
        Objective(config.weighting.build(config.tasks), config.loss),
        config.augment,
        config.optimizer,
        config.teacher,
        data.sampler.steps_per_epoch,
        data.sampler.quotas.get("unlabelled", 0),
        config.seed,
    )
