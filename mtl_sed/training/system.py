"""The LightningModule: a student, its mean teacher, and how they are trained, chosen and scored."""

import copy
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from mtl_sed.core.batch import Batch, Outputs
from mtl_sed.core.devices import rounding_to_tf32
from mtl_sed.core.errors import UserError
from mtl_sed.core.parts import code_of, require_same_code, require_trusted
from mtl_sed.core.tasks import TaskSpec
from mtl_sed.data.augment.chain import Augmentation
from mtl_sed.data.module import CorpusDataModule
from mtl_sed.detection.detector import Detector
from mtl_sed.distributed import ranks
from mtl_sed.nn.fast.backends import using_triton
from mtl_sed.nn.network import Network
from mtl_sed.nn.streams import side_by_side
from mtl_sed.reporting.results import Results
from mtl_sed.training.checkpoint import FORMAT_VERSION, migrate, read_checkpoint
from mtl_sed.training.earlier_checkpoints import hyper_parameters_beside
from mtl_sed.training.finalist import ClipPrediction, Finalist
from mtl_sed.training.graphed_step import GraphedStep, suits_graphs
from mtl_sed.training.initial import initial_network
from mtl_sed.training.objective import Consistency, Objective
from mtl_sed.training.position import Position
from mtl_sed.training.recent_losses import RecentLosses
from mtl_sed.training.recipe import SystemSettings, WeightedRecipe
from mtl_sed.training.schedule import progress, ramp
from mtl_sed.training.teacher import interpolated
from mtl_sed.training.validation import Selection
from mtl_sed.training.weighting import LearnedWeights

OBJECTIVE_STREAM = 2**31  # a random stream that all ranks share, since a user's loss or weighting may draw from it


class MultiTaskSystem(LightningModule):
    """The LightningModule. It trains under any Trainer as `mtl-sed train` does.

    >>> system = MultiTaskSystem.from_config(config, data)
    >>> Trainer(max_epochs=9).fit(system, data)
    >>> system.detector(data).save("model")
    """

    def __init__(self, network: Network, settings: SystemSettings, compiles: bool = False) -> None:
        super().__init__()
        self.settings, self.compiles = settings, compiles
        self.student = network
        self.teacher = copy.deepcopy(network).requires_grad_(False) if settings.teacher else None
        self.objective = Objective(settings.weighting.build(settings.tasks, network), settings.loss)
        self.augmentation = Augmentation(settings.augment)
        events = network.classes.get("events", ())
        self.selection = Selection(settings.selection, settings.post_processing.untuned(events))
        self.steps = self.batches = 0  # totals over all Trainers so far; one step may accumulate several batches
        self._epoch_length, self._losses, self._peak_rates = 1, RecentLosses(), list[float]()
        self._graphed: GraphedStep | None = None
        specs = {name: task.model_dump(mode="json") for name, task in network.tasks.items()}
        self.save_hyperparameters(settings.model_dump(mode="json") | {"task_specs": specs})

    @classmethod
    def from_config(cls, config: WeightedRecipe, data: CorpusDataModule) -> Self:
        config = config.following(data.plan)
        network = initial_network(config, data)
        settings = {key: getattr(config, key) for key in SystemSettings.model_fields} | {"model": network.settings}
        if not (data.has_enough_tags and config.loss.weak_weight):  # Untrained clip scores must not silence frames.
            settings["post_processing"] = config.post_processing.model_copy(update={"silence_absent": False})
        return cls(network, SystemSettings.parse(settings), config.trainer.compile)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = "cpu", *, strict: bool = True, trust: Collection[str] = ()
    ) -> Self:
        """Load a checkpoint from any release. No code is run, except that of the modules in `trust`."""
        checkpoint = read_checkpoint(path := Path(checkpoint_path))
        stored = dict(checkpoint.get("hyper_parameters") or hyper_parameters_beside(path))
        require_trusted(stored, trust, path)
        require_same_code(stored["model"], checkpoint.get("code", {}), path)
        tasks = {name: TaskSpec.parse(spec, path) for name, spec in stored.pop("task_specs").items()}
        settings = SystemSettings.parse(stored, path)
        system = cls(Network(settings.model, tasks), settings)
        system.on_load_checkpoint(checkpoint)
        system.load_state_dict(checkpoint["state_dict"], strict)
        return system.to(map_location)

    def detector(self, data: CorpusDataModule) -> Detector:
        """Return the network that did best on validation, with its post-processing tuned on validation too."""
        return self.finalist(data).detector

    def finalist(self, data: CorpusDataModule) -> Finalist:
        """Return the detector with its validation scores. The current weights are validated first, if need be."""
        data.require_fit_for(self.student)
        if not self.selection.is_current(self.steps, data.validation):
            student, teacher = copy.deepcopy(self.student).eval(), self.teacher and copy.deepcopy(self.teacher).eval()
            passes = self.selection.passes(student, teacher, data.validation)
            scores = self.selection.scores({name: each.over_all_clips() for name, each in passes.items()})
            self.selection.consider(passes, scores, self.steps)
        assert self.selection.best is not None
        network = copy.deepcopy(self.student).eval()
        network.load_state_dict(self.selection.best.weights)
        return Finalist.tuned(network, self.settings.post_processing, self.settings.selection, data)

    def forward(self, mels: Tensor, audible: Tensor, encoded: Tensor | None = None) -> dict[str, Outputs]:
        """Return the student's logits for a batch's tensors."""
        return self.student(mels, audible, encoded=encoded)

    def setup(self, stage: str) -> None:
        if isinstance(data := self.trainer.datamodule, CorpusDataModule):  # type: ignore[attr-defined]
            data.require_fit_for(self.student)

    def configure_optimizers(self) -> Any:
        # A fused AdamW unscales float16's gradients itself, too late for Muon, and Lightning refuses to clip for it.
        sees_gradients = getattr(self.trainer.precision_plugin, "scaler", None) or self.trainer.gradient_clip_val
        optimizer = self.settings.optimizer.build(self.student, fused=not sees_gradients)
        held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        pretrained = [parameter for parameter in self.student.pretrained_parameters if parameter not in held]
        if pretrained and self.settings.encoder:  # Weight decay would wear away what they have learnt.
            optimizer.add_param_group({"params": pretrained, "lr": self.settings.encoder.lr, "weight_decay": 0})
        of_student = set(self.student.parameters())  # which a user's weighting may hold too
        for part in (self.objective.weights, self.objective.criterion, self.objective.terms, self.augmentation):
            if parameters := [p for p in part.parameters() if p not in of_student] if part is not None else []:
                constant = {"lr": part.lr, "keeps_lr": True} if isinstance(part, LearnedWeights) else {}
                optimizer.add_param_group({"params": parameters, "weight_decay": 0, **constant})
        self._peak_rates = [group["lr"] for group in optimizer.param_groups]
        return optimizer

    def on_train_start(self) -> None:
        self._epoch_length, self._losses = int(self.trainer.num_training_batches), RecentLosses()
        is_graphed = self.compiles and suits_graphs(self.trainer.strategy)
        self._graphed = GraphedStep(self.losses, self) if is_graphed else None

    def on_train_end(self) -> None:
        self._graphed = None
        self.zero_grad()  # This frees memory for the copies that scoring and saving make.

    def on_train_batch_start(self, batch: Batch, batch_index: int) -> None:
        trainer, fitted = self.trainer, self.settings.optimizer.fitted
        self._steps_before = trainer.global_step
        # Lightning logs by this count, which it raises once too often when it resumes.
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step
        if not trainer.lr_scheduler_configs:  # A subclass's scheduler takes over.
            share = fitted(progress(trainer)) if fitted else 1
            for group, peak in zip(trainer.optimizers[0].param_groups, self._peak_rates, strict=False):
                group["lr"] = peak if group.get("keeps_lr") else peak * self._ramp() * share

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        self._require_a_clip_for_each_rank(batch)
        weight = 0.0
        self._weights = {f"weight/{task}": weight for task, weight in self.objective.weights.current().items()}
        if teaching := self.settings.teacher:
            self._weights["consistency_weight"] = weight = teaching.consistency * self._ramp()
        self._reseed()
        with self._as_compiled():
            losses = self._graphed(batch, weight) if self._graphed else self.losses(batch, weight)
        self._losses.add(self.steps + 1, losses, len(batch.mels))
        self.batches += 1
        return losses["total"]

    def backward(self, *arguments: Any, **options: Any) -> None:
        with self._as_compiled():
            super().backward(*arguments, **options)

    def losses(self, batch: Batch, consistency_weight: float | Tensor) -> dict[str, Tensor]:
        """Every rank augments the whole batch alike and computes the whole loss. Only the networks' work is shared."""
        teaching = self.settings.teacher if self._is_taught else None
        batch = self.augmentation(batch)
        teachers_view = self.augmentation.view(batch.mels) if teaching else batch.mels
        students_view = self.augmentation.view(batch.mels)
        share = teaching.draw_share(batch.mels.device) if teaching else None

        self._reseed(1 + ranks.index())  # for dropout
        passes = [partial(self._teach, teachers_view), partial(_shared_forward, self.student, students_view)]
        inputs = [batch.audible] if batch.encoded is None else [batch.audible, batch.encoded]
        taught, logits = side_by_side([partial(each, *inputs) for each in passes], [teachers_view, *inputs])
        consistencies = {}
        if teaching:
            found = self.student.probabilities(logits)
            consistencies["consistency"] = Consistency(found, taught, batch.audible, consistency_weight)
            if share is not None and batch.unlabelled:
                mels, audible, encoded, wanted = interpolated(batch, taught, share)
                found = self.student.probabilities(_shared_forward(self.student, mels, audible, encoded))
                consistencies["interpolation"] = Consistency(found, wanted, audible, consistency_weight)
        self._reseed(OBJECTIVE_STREAM)
        return self.objective(batch, logits, consistencies)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        if self.teacher and self.settings.teacher:
            self.settings.teacher.follow(self.teacher, self.student, self.steps)
        self.steps += 1

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_index: int) -> None:
        """Log the losses only when loggers need them or an epoch ends, since reading them waits for the GPU."""
        trainer, step = self.trainer, self.trainer.global_step
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        is_logged = every and step > self._steps_before and step % every == 0
        if is_logged or trainer.is_last_batch or trainer.should_stop or step == trainer.max_steps:
            values = self._losses.read() | self._weights | {"lr": trainer.optimizers[0].param_groups[0]["lr"]}
            self._log("train", values, shown="loss")

    def on_validation_epoch_start(self) -> None:
        self._losses.require_finite()
        self._validation_start = time.perf_counter()
        loader: Any = self.trainer.val_dataloaders
        self._passes = self.selection.passes(self.student, self.teacher, loader.clips)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        with self._as_compiled():
            for scoring in self._passes.values():
                scoring.add(batch)

    def on_validation_epoch_end(self) -> None:
        passes, self._passes = {name: each.gathered() for name, each in self._passes.items()}, {}
        if not self.trainer.sanity_checking:
            scores = ranks.on_first(lambda: self.selection.scores(passes))
            values = self.selection.consider(passes, scores, self.steps)
            self._losses.leave_out(seconds := time.perf_counter() - self._validation_start)
            self._log("validation", values | {"seconds": seconds}, shown="score")

    def on_test_epoch_start(self) -> None:
        self._finalist = self.finalist(self._data())
        self._passes = {"test": self._finalist.scoring_pass(self._data().test)}

    def test_step(self, batch: Batch, batch_index: int) -> None:
        with torch.autocast(self.device.type, enabled=False):
            self._passes["test"].add(batch)

    def on_test_epoch_end(self) -> None:
        """Log the scores of `metrics.json`: the detector's, and those of the auxiliary branches that it drops."""
        evaluation = self._finalist.completed(self._data().corpus.test, self._passes.pop("test").gathered())
        self._log("test", Results.of(self._finalist.detector, evaluation).metrics)

    def on_predict_start(self) -> None:
        self._finalist = self.finalist(self._data())

    def predict_step(self, batch: Batch, batch_index: int) -> dict[str, ClipPrediction]:
        """Return what the detector finds in each clip, keyed by the clip's name."""
        loader: Any = self.trainer.predict_dataloaders
        with torch.autocast(self.device.type, enabled=False):
            return self._finalist.predict(batch, loader.clips)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the counts and the selection. Batches, learning rates and random numbers follow from seed and counts."""
        self._losses.require_finite()
        counts = {"steps": self.steps, "batches": self.batches}
        checkpoint |= {"format_version": FORMAT_VERSION, "counts": counts, "selection": self.selection.state_dict()}
        checkpoint["code"] = code_of(self.settings.model.model_dump())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint, "the checkpoint")
        self.steps, self.batches = checkpoint["counts"]["steps"], checkpoint["counts"]["batches"]
        self.selection.load_state_dict(checkpoint["selection"])
        if self._trainer:
            if "loops" in checkpoint:
                position = Position.of_loops(checkpoint["loops"])
            else:
                position = Position.after(self.steps, len(self._data().sampler()))
            checkpoint["loops"] = position.loops(is_validated=self.selection.validated_step == self.steps)

    def _data(self) -> CorpusDataModule:
        if not isinstance(data := self.trainer.datamodule, CorpusDataModule):  # type: ignore[attr-defined]
            raise UserError("the detector is tuned on validation clips, so pass the data module and not its loader")
        return data

    @property
    def _is_taught(self) -> bool:
        return bool(self.settings.teacher and self.settings.teacher.consistency)

    def _ramp(self) -> float:
        return ramp(self.batches, self.settings.optimizer.ramp_epochs * self._epoch_length)

    def _reseed(self, stream: int = 0) -> None:
        """Seed the generator from the batch's number, so that a resumed run needs no saved random state.

        A CUDA graph cannot change the seed, so it takes all of a batch's numbers from the first stream.
        """
        if stream and self._graphed:
            return
        # Seeding a GPU that is not in use would queue the call, with a slow record of the stack.
        seed = torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        seed(int(np.random.SeedSequence([self.settings.seed, self.batches, stream]).generate_state(1)[0]))

    @contextmanager
    def _as_compiled(self) -> Iterator[None]:
        """Use Triton's kernels if compiling on a GPU, and in mixed precision let matrix products round to TF32."""
        with ExitStack() as modes:
            if self.compiles and self.device.type == "cuda":
                modes.enter_context(using_triton())
                if "mixed" in self.trainer.precision:
                    modes.enter_context(rounding_to_tf32())
            yield

    def _require_a_clip_for_each_rank(self, batch: Batch) -> None:
        if len(batch.mels) < ranks.count():
            raise UserError(f"{ranks.count()} ranks share a batch, and its quotas add up to {len(batch.mels)}")
        if self.settings.teacher and self.settings.teacher.interpolation_beta and 0 < batch.unlabelled < ranks.count():
            raise UserError(f"{ranks.count()} ranks share the mixtures of unlabelled clips; raise their quota to that")

    @torch.no_grad()
    def _teach(self, mels: Tensor, audible: Tensor, encoded: Tensor | None = None) -> dict[str, Outputs]:
        """Return the teacher's probabilities. It runs in training mode, and so keeps its own batch-norm statistics."""
        if not (self.teacher and self._is_taught):
            return {}
        return self.teacher.probabilities(_shared_forward(self.teacher, mels, audible, encoded))

    def _log(self, stage: str, values: Mapping[str, float | Tensor], shown: str = "") -> None:
        """Log values, with `shown` in the progress bar. Training values stay on the CPU, where reading is free."""
        options: dict[str, Any] = {"batch_size": 1}
        if stage != "train":  # All ranks have the same values, but Lightning warns unless it may compare them.
            options |= {"sync_dist": True, "reduce_fx": "max"}
        for name, value in values.items():
            exact = torch.tensor(float(value), dtype=torch.float64, device="cpu" if stage == "train" else self.device)
            self.log(f"{stage}/{name}", exact, prog_bar=name == shown, **options)


def _shared_forward(
    network: Network, mels: Tensor, audible: Tensor, encoded: Tensor | None = None
) -> dict[str, Outputs]:
    """Return the logits of all the clips. Each rank computes its share, and gathers the rest from the others."""
    logits = network(mels[ranks.own()], audible[ranks.own()], encoded=None if encoded is None else encoded[ranks.own()])
    return {task: outputs.map(lambda share: ranks.gathered(share, len(mels))) for task, outputs in logits.items()}
