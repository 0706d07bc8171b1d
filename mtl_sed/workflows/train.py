"""`mtl-sed train`: fit, choose, tune, save and score."""

import hashlib
import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from mtl_sed.callbacks import Choice, LastCheckpoint, ProgressBar, Selection, Throughput
from mtl_sed.data.module import SoundDataModule
from mtl_sed.detector import Detector
from mtl_sed.errors import UserError, some
from mtl_sed.files import write_json
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.scoring.tags import macro_f1
from mtl_sed.system import MultiTaskSystem
from mtl_sed.workflows.assemble import build_data, build_system
from mtl_sed.workflows.config import RunConfig, TrainerSettings
from mtl_sed.workflows.console import format_scores, format_table
from mtl_sed.workflows.results import Results, listed_events, predict, reference_of
from mtl_sed.workflows.run_folder import RunFolder

log = logging.getLogger(__name__)


def train(config: RunConfig) -> dict[str, float]:
    run = RunFolder(config.run_dir)
    run.require_unfinished()
    device = _device(config.trainer)
    data = build_data(config)
    with run.claimed():
        _begin_or_resume(run, config, data)
        system = build_system(config, data)
        choice = _fit(run, config, system, data, device)
        detector = _tune(run, config, system, choice, data, device)
        run.test.save(predict(detector, data.test), listed_events(data.corpus.test), data.test.durations())
        results = Results.of(detector, *run.test.load())
        results.save(run.path, data.test)
    print(f"\n{format_scores(results.card, results.metrics)}\n\nRun folder: {run.path}")
    print(*(f"Plot: {path}" for path in sorted(run.path.glob("plots/*.png"))), sep="\n")
    return results.metrics


def _device(settings: TrainerSettings) -> torch.device:
    if settings.accelerator == "cpu" or (settings.accelerator == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = 0 if settings.devices == 1 else settings.devices[0]
    if not torch.cuda.is_available() or index >= torch.cuda.device_count():
        raise UserError(f"trainer.accelerator={settings.accelerator}: PyTorch finds no CUDA device {index}")
    return torch.device("cuda", index)


def _begin_or_resume(run: RunFolder, config: RunConfig, data: SoundDataModule) -> None:
    description = _describe(data)
    log.info(format_table(list(description["sources"][0]), [list(row.values()) for row in description["sources"]]))
    quotas = " + ".join(f"{quota} {kind}" for kind, quota in data.sampler.quotas.items())
    log.info("\nA batch is %s clips, and an epoch is %d steps.", quotas, len(data.sampler))
    if not run.checkpoint.exists():
        run.begin(config.model_dump(mode="json"), description)
        return
    record, earlier = run.read_record(), RunConfig.parse(run.read_config(), run.config)
    if changed := list(_differences(earlier.identity(), config.identity())):
        raise UserError(f"run_dir={run.path} holds an unfinished run with other settings: {some(changed)}")
    if record["data"] != description:
        raise UserError(f"run_dir={run.path} holds an unfinished run, and the dataset's clips or labels have changed")
    log.info("Resuming from %s", run.checkpoint)


def _describe(data: SoundDataModule) -> dict[str, Any]:
    sources = data.corpus.sources()
    clips = [clip for _, source in sources for clip in source.clips]
    labels = [(clip.name, clip.events, sorted(clip.tags or ()), clip.scene) for clip in clips]
    return {
        "sources": [
            {
                "split": split,
                "source": source.name,
                "listed": len(source.listed),
                "no audio": source.missing,
                "withheld": source.withheld,
                "usable": len(source.clips),
            }
            for split, source in sources
        ],
        "labels_sha256": hashlib.sha256(ascii(labels).encode()).hexdigest(),
        "training_recordings": sorted({clip.recording for clip in data.training.clips}),
    }


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in before | now:
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key} was {old}"


def _fit(
    run: RunFolder, config: RunConfig, system: MultiTaskSystem, data: SoundDataModule, device: torch.device
) -> Choice:
    reference = reference_of(data.corpus.validation, data.validation)
    selection = Selection(reference, config.post_processing.untuned(data.corpus.event_classes))
    trainer = _trainer(run, config.trainer, selection, device)
    log.info("Training on %s in %s.", device, trainer.precision)
    with warnings.catch_warnings():
        # A batch is a few reads from a memory map, which workers would only slow down.
        warnings.filterwarnings("ignore", ".*(does not have many workers|smaller than the logging interval|LeafSpec)")
        try:
            trainer.fit(system, data, ckpt_path=run.checkpoint if run.checkpoint.exists() else None, weights_only=True)
            if selection.validated_step != trainer.global_step:  # a limit was reached between validations
                trainer.validate(system, data, verbose=False)
        except SIGTERMException:  # Lightning would exit with status 0
            log.warning("Stopped by SIGTERM. The same command goes on from the last whole epoch.")
            sys.exit(128 + signal.SIGTERM)
    assert selection.best is not None
    return selection.best


def _trainer(run: RunFolder, settings: TrainerSettings, selection: Selection, device: torch.device) -> Trainer:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    callbacks: list[Callback] = [Throughput(), selection, LastCheckpoint(run.checkpoint)]
    if settings.enable_progress_bar:
        callbacks.append(ProgressBar())
    fastest = "bf16-mixed" if has_bfloat16(device.type) else "32-true"
    arguments = settings.model_dump() | {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "precision": fastest if settings.precision == "auto" else settings.precision,
        "max_steps": settings.max_steps or -1,
    }
    return Trainer(
        **arguments,
        callbacks=callbacks,
        logger=CSVLogger(run.path, name="logs", flush_logs_every_n_steps=10),
        plugins=[LightningEnvironment()],  # a single process, also inside a cluster's job
        default_root_dir=run.path,
        num_sanity_val_steps=0,
        enable_model_summary=False,
    )


def _tune(
    run: RunFolder,
    config: RunConfig,
    system: MultiTaskSystem,
    choice: Choice,
    data: SoundDataModule,
    device: torch.device,
) -> Detector:
    """Save the chosen network with the post-processing that suits it best on validation."""
    log.info("Chose the %s of step %d.", choice.network, choice.step)
    system.student.load_state_dict(choice.weights)
    network = system.student.keeping(["events"]).to(device)
    predictions = predict(Detector(network, config.post_processing.untuned(data.corpus.event_classes)), data.validation)
    run.validation.save(predictions, listed_events(data.corpus.validation), data.validation.durations())
    card = Scorecard(reference_of(data.corpus.validation, data.validation))
    detector = Detector(network, config.post_processing.tuned(predictions, card.reference))
    detector.save(run.model)

    card.add_exact_psds(detector.post_processing(predictions))
    summary = card.metrics | {"network": choice.network, "step": choice.step}
    if tagged := data.tag_validation:
        present = torch.cat([batch.targets["events"].clip for batch in tagged.in_order()]).bool().numpy()
        summary["tag_f1_macro"] = macro_f1(predict(detector, tagged).tags > detector.post_processing.threshold, present)
    write_json(run.validation.folder / "metrics.json", summary)
    return detector
