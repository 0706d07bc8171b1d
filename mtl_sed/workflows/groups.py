"""`grouping=auto` and `grouping=random`: making a run's ACC groups, and saving them for the user."""

import logging

import yaml

from mtl_sed import plots
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.data.corpus import Corpus
from mtl_sed.errors import UserError
from mtl_sed.files import write_text
from mtl_sed.grouping.plot import plot_groups
from mtl_sed.grouping.profiles import class_profiles
from mtl_sed.grouping.settings import AutoGroups, Groups, RandomGroups
from mtl_sed.workflows.assemble import frame_grid
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.run_folder import RunFolder

log = logging.getLogger(__name__)

HEADING = "# To use these groups, edited or not, add to a command: --config-dir <the run's folder> grouping=saved\n"


def make_groups(grouping: AutoGroups | RandomGroups, config: RunConfig, corpus: Corpus, run: RunFolder) -> Groups:
    """From the training clips alone. A run that resumes keeps those that it began with."""
    if run.has_progress:
        return {name: tuple(labels) for name, labels in run.read_record()["data"]["groups"].items()}
    if isinstance(grouping, RandomGroups):
        groups = grouping.deal(corpus.event_classes, config.seed)
    else:
        features = config.model.features
        training = corpus.in_clips(features.clip_seconds).without_leaks().training
        if not (timed := [source for source in training if any(clip.events for clip in source.clips)]):
            raise UserError("grouping=auto measures timed events, and no training clip has any")
        profiles = class_profiles(ClipSet(timed, [], features, frame_grid(config.model), config.cache_dir), features)
        groups = grouping.cluster(profiles, corpus.event_classes)
        plots.save(plot_groups(groups, profiles, grouping.measures), run.path / "plots" / "grouping.png")
    text = yaml.safe_dump(groups, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    log.info("ACC groups:\n%s", text)
    write_text(run.groups, HEADING + text.replace("${", r"\${"))  # Hydra would resolve it
    return groups
