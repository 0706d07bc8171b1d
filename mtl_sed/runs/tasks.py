"""A run's tasks, from their names and the corpus's labels."""

from mtl_sed.core.errors import UserError
from mtl_sed.core.tasks import Boundaries, Characteristics, Events, Scene, Tags, Task
from mtl_sed.data.clip_set import TASK, ClipSet
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.grouping.settings import Groups
from mtl_sed.runs.config import RunConfig


def require_labels(config: RunConfig, corpus: Corpus) -> None:
    """Raise an error unless the corpus has the labels that each task with a non-zero weight needs."""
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
            Characteristics(config.grouping, corpus.event_classes)
        if name in config.task:
            _own_task(config, name, corpus)


def build_tasks(config: RunConfig, corpus: Corpus, groups: Groups) -> dict[str, Task]:
    """Build the tasks that have a non-zero weight, the main one first."""
    built_in = {
        "events": lambda: Events(corpus.event_classes),
        "acc": lambda: Characteristics(groups, corpus.event_classes),
        "boundaries": lambda: Boundaries(corpus.event_classes),
        "tags": lambda: Tags(corpus.event_classes),
        "scene": lambda: Scene(corpus.scene_classes),
    }
    return {
        name: built_in[name]() if name in built_in else _own_task(config, name, corpus) for name in config.task_weights
    }


def require_targets(config: RunConfig, training: ClipSet) -> None:
    for name, task in training.tasks.items():
        if name in config.task and not training.has_targets(task):
            raise TASK.broken(config.task[name].target, "gives no training clip a target")


def _own_task(config: RunConfig, name: str, corpus: Corpus) -> Task:
    part, offered = config.task[name], {"event_classes": corpus.event_classes, "scene_classes": corpus.scene_classes}
    task = part.build(TASK, offered=offered)
    if not len(getattr(task, "classes", ())) > task.is_exclusive:
        raise TASK.broken(part.target, "has no classes" if not task.is_exclusive else "has fewer than two classes")
    if len(set(task.spec.classes)) < len(task.classes):
        raise TASK.broken(part.target, "has two classes of the same name")
    if type(task).clip_target is Task.clip_target and not (
        task.has_frames and type(task).frame_target is not Task.frame_target
    ):
        raise TASK.broken(part.target, f"has no {'frame_target or ' * task.has_frames}clip_target")
    if task.is_kept and task.has_frames:
        raise UserError(f"{part.target} has is_kept and has_frames, but a detector gives frame scores only for events")
    return task
