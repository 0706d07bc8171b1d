"""A run's ACC groups. Those of `grouping=auto` and `grouping=random` are made here, and saved for the user."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import yaml

from mtl_sed.core.errors import UserError
from mtl_sed.data.clip_set import ClipSet, FrameGrid
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.grouping.plot import plot_groups
from mtl_sed.grouping.profiles import class_profiles
from mtl_sed.grouping.settings import AutoGroups, Groups, Measure, RandomGroups
from mtl_sed.io.files import write_text
from mtl_sed.reporting import plots
from mtl_sed.runs.preparation import Preparation

log = logging.getLogger(__name__)

HEADING = "# To use these groups, edited or not, add to a command: --config-dir <the run's folder> grouping=saved\n"


class RunGroups(NamedTuple):
    members: Groups
    are_made: bool = False  # true if generated, false if written in the settings
    profiles: Mapping[str, Mapping[Measure, float]] | None = None  # of the classes, if they were measured


def groups_of(prepared: Preparation, corpus: Corpus) -> RunGroups:
    """Return the run's groups. Automatic ones come from the training clips alone; a resumed run keeps its own."""
    config, grouping = prepared.config, prepared.config.grouping
    if "acc" not in config.task_weights or isinstance(grouping, dict):
        return RunGroups(grouping if isinstance(grouping, dict) else {})
    if prepared.has_progress:
        stored = prepared.run.read_record()["data"]["groups"]
        return RunGroups({name: tuple(labels) for name, labels in stored.items()}, are_made=True)
    if isinstance(grouping, RandomGroups):
        groups = RunGroups(grouping.deal(corpus.event_classes, config.seed), are_made=True)
    else:
        features = config.model.features
        training = corpus.in_clips(features.clip_seconds).without_leaks().training
        if not (timed := [source for source in training if any(clip.events for clip in source.clips)]):
            raise UserError("grouping=auto measures timed events, and no training clip has any")
        profiles = class_profiles(ClipSet(timed, {}, features, FrameGrid.of(config.model), config.cache_dir), features)
        groups = RunGroups(grouping.cluster(profiles, corpus.event_classes), True, profiles)
    log.info("ACC groups:\n%s", _as_yaml(groups.members))
    return groups


def save_groups(groups: RunGroups, prepared: Preparation) -> None:
    run, grouping = prepared.run, prepared.config.grouping
    if groups.are_made:
        write_text(run.groups, HEADING + _as_yaml(groups.members).replace("${", r"\${"))  # Hydra would resolve it.
    if groups.profiles and isinstance(grouping, AutoGroups):
        plots.save(plot_groups(groups.members, groups.profiles, grouping.measures), run.path / "plots" / "grouping.png")


def _as_yaml(groups: Groups) -> str:
    return yaml.safe_dump(groups, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
