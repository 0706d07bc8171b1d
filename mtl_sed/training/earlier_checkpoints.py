"""The settings of a checkpoint from before format 3, which left them to its run's folder."""

from pathlib import Path
from typing import Any

import platformdirs
import yaml

from mtl_sed.core.errors import UserError
from mtl_sed.core.tasks import built_in_specs
from mtl_sed.datasets.readers import DatasetSettings
from mtl_sed.io.files import read_json
from mtl_sed.training.recipe import SystemSettings


def hyper_parameters_beside(checkpoint: Path) -> dict[str, Any]:
    """Rebuild an old checkpoint's hyperparameters from its run's folder, in the form that format 3 stores."""
    run = checkpoint.absolute().parents[1]
    if not ((run / "config.yaml").is_file() and (run / "run.json").is_file()):
        raise UserError(f"{checkpoint} is from release 0.4.0 or earlier, and opens only inside its run's folder")
    config = yaml.safe_load((run / "config.yaml").read_bytes())
    settings = {key: config[key] for key in SystemSettings.model_fields if key in config}
    classes = {"acc": read_json(run / "run.json")["data"].get("groups") or config["grouping"]} | _classes(run, config)
    tasks = built_in_specs({task: classes[task] for task in SystemSettings.parse(settings, run).task_weights})
    return settings | {"task_specs": {name: spec.model_dump(mode="json") for name, spec in tasks.items()}}


def _classes(run: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return each task's classes from the run's model, or from its dataset if the run has not finished."""
    if (description := run / "model" / "detector.json").is_file():
        model = read_json(description)  # A run that was scored again has a newer model than its checkpoint.
        return model.get("classes") or {name: task["classes"] for name, task in model["tasks"].items()}
    if config["dataset"].get("name") not in ("desed", "tut", "synthetic", "custom"):  # Others would run code.
        raise UserError(f"{run / 'config.yaml'} is damaged: it names no dataset of release 0.4.0")
    reader = {"dataset": config["dataset"], "cache_dir": platformdirs.user_cache_dir("mtl-sed")}
    corpus = DatasetSettings.parse(reader, run).read()
    return {"events": corpus.event_classes, "tags": corpus.event_classes, "scene": corpus.scene_classes}
