"""The dataset that a finished run's config names."""

from collections.abc import Collection

from mtl_sed.commands.hydra.loading import load_config
from mtl_sed.core.parts import require_trusted
from mtl_sed.datasets.readers import DatasetSettings
from mtl_sed.runs.folder import RunFolder


def dataset_of(run: RunFolder, trust: Collection[str]) -> DatasetSettings:
    """Return the run's dataset settings, with this user's cache folder in place of the run's."""
    require_trusted(stored := run.read_config()["dataset"], trust, run.config)
    return DatasetSettings.parse({"dataset": stored, "cache_dir": load_config().cache_dir}, run.config)
