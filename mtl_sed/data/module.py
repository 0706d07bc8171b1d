"""The LightningDataModule."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule

from mtl_sed.core.errors import UserError
from mtl_sed.core.features import FeatureSettings
from mtl_sed.core.labels import LabelKind
from mtl_sed.core.tasks import Tags, Task
from mtl_sed.data.clip_set import SCORING_BATCH, ClipSet, FrameGrid
from mtl_sed.data.crops import Crops
from mtl_sed.data.feeds import feed_for
from mtl_sed.data.loaders import ScoringLoader, TrainingLoader
from mtl_sed.data.sampler import QuotaSampler, Sampling
from mtl_sed.data.soft_targets import SoftTargets
from mtl_sed.datasets.corpus import Corpus, Source, require_scorable
from mtl_sed.nn.encoder import FrozenEncoder
from mtl_sed.nn.network import Network

FEWEST_TAGS = 10  # of each class, before its clip scores are trusted to suppress its frame scores
SCORED_FOR_ONE_TRAINED = 4  # A scoring batch can hold this many times the clips of a training batch in the same memory.


def require_trainable(corpus: Corpus, quotas: Mapping[LabelKind, int]) -> list[Source]:
    """Return the training sources that batches draw on. Refuse a corpus with no labels to train or test on."""
    require_scorable(corpus.test, "test")
    drawn = [source for source in corpus.training if source.clips and quotas.get(source.kind)]
    if not any(clip.present for source in drawn for clip in source.clips):
        found = ", ".join(f"{len(source.clips)} of {len(source.listed)} in {source.name}" for source in corpus.training)
        raise UserError(f"there are no labelled training clips of a kind whose quota is above 0 (usable: {found})")
    return drawn


def tags_suffice(sources: Sequence[Source], classes: Sequence[str]) -> bool:
    """Return whether there are enough tags to train reliable clip scores.

    One class is never enough: attention weighs each class against the others, so a single class's clip score is only
    its mean frame score.
    """
    counts = Counter(tag for source in sources for clip in source.clips for tag in clip.tags or ())
    return len(classes) > 1 and all(counts[label] >= FEWEST_TAGS for label in classes)


class CorpusDataModule(LightningDataModule):
    """Decodes every split when it is made, so that a broken test clip stops a run before training, not after."""

    def __init__(
        self,
        corpus: Corpus,
        tasks: Mapping[str, Task],
        features: FeatureSettings,
        grid: FrameGrid,
        sampling: Sampling,
        cache_dir: Path,
        encoder: FrozenEncoder | None = None,
        soft_targets: SoftTargets | None = None,
    ) -> None:
        """The first task is the main one. A tagger is validated on the held-out weak clips, if there are any."""
        super().__init__()
        self.plan: Mapping[str, Any] = {}  # the values that the data gave to settings that were `auto`
        self.corpus = corpus = corpus.in_clips(features.clip_seconds).without_leaks()
        self.tasks, self.features, self.grid, self.cache_dir = tasks, features, grid, cache_dir
        self.encoder = encoder
        drawn = require_trainable(corpus, sampling.quotas)
        self.has_enough_tags = tags_suffice(drawn, corpus.event_classes)
        tagged = corpus.tag_validation
        tagged = tagged if tagged and any(clip.tags for clip in tagged.clips) else None
        is_tagger = isinstance(next(iter(tasks.values())), Tags)
        self.validation_source = tagged if tagged and is_tagger else corpus.validation
        require_scorable(self.validation_source, "validation")
        self.test = self._clip_set(corpus.test)
        self.validation = self._clip_set(self.validation_source)
        self.tag_validation = self._clip_set(tagged) if tagged else None
        self.training = self._clip_set(*drawn, soft_targets=soft_targets)
        pools = sampling.pools(self.training.clips, self.training.kinds)
        self.sampler = partial(QuotaSampler, pools, sampling.quotas, sampling.seed)
        self.crops = Crops(self.training, features.clip_seconds, sampling.seed) if sampling.random_crops else None

    def require_fit_for(self, network: Network) -> None:
        tasks = {name: task.spec for name, task in self.tasks.items()}
        model, spec = network.settings, self.encoder.spec if self.encoder else None
        differing = {
            "features or frames": (model.features, FrameGrid.of(model)) != (self.features, self.grid),
            "encoded frames": (model.encoder and model.encoder.frozen_part) != (spec and spec.frozen_part),
            "tasks or classes": not network.tasks.items() <= tasks.items(),
        }
        if problem := " and other ".join(what for what, differs in differing.items() if differs):
            remedy = "Make both from one config; to train a model on other classes, give pretrained=RUN"
            raise UserError(f"this data module has other {problem} than the network. {remedy}")

    def train_dataloader(self) -> TrainingLoader:
        sampler = self.sampler(repeats=bool(getattr(self.trainer, "overfit_batches", 0)))
        return TrainingLoader(self.training, sampler, feed_for(self.training, self._device), self.crops)

    def val_dataloader(self) -> ScoringLoader:
        return self._scoring_loader(self.validation)

    def test_dataloader(self) -> ScoringLoader:
        return self._scoring_loader(self.test)

    predict_dataloader = test_dataloader

    def _scoring_loader(self, clips: ClipSet) -> ScoringLoader:
        """Return a loader for scoring. To save kernel launches, a GPU's batches fill a training step's memory."""
        on_gpu = SCORED_FOR_ONE_TRAINED * sum(self.sampler().quotas.values()) * (self._device.type == "cuda")
        return ScoringLoader(clips, max(SCORING_BATCH, on_gpu), feed_for(clips, self._device))

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _clip_set(self, *sources: Source, soft_targets: SoftTargets | None = None) -> ClipSet:
        return ClipSet(sources, self.tasks, self.features, self.grid, self.cache_dir, self.encoder, soft_targets)
