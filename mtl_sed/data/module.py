"""The one LightningDataModule."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from mtl_sed.batch import Batch
from mtl_sed.data.clip_set import ClipSet, FrameGrid
from mtl_sed.data.corpus import Corpus, Source
from mtl_sed.data.sampler import QuotaSampler, balancing_repeats
from mtl_sed.errors import UserError
from mtl_sed.features import FeatureSettings
from mtl_sed.labels import LABEL_KINDS, LabelKind
from mtl_sed.tasks import Task


def require_scorable(source: Source, split: str) -> None:
    if not any(clip.present for clip in source.clips):
        raise UserError(f"there are no {split} clips with events: {source.why_unusable()}")


def require_trainable(corpus: Corpus, quotas: Mapping[LabelKind, int]) -> list[Source]:
    """The sources that batches draw on."""
    require_scorable(corpus.test, "test")
    drawn = [source for source in corpus.training if source.clips and quotas.get(source.kind)]
    if not any(clip.present for source in drawn for clip in source.clips):
        found = ", ".join(f"{len(source.clips)} of {len(source.listed)} in {source.name}" for source in corpus.training)
        raise UserError(f"there are no labelled training clips of a kind that quotas asks for (usable: {found})")
    return drawn


class SoundDataModule(LightningDataModule):
    """Decodes every split when it is made, so that a broken test clip stops a run before training, not after."""

    def __init__(
        self,
        corpus: Corpus,
        tasks: Sequence[Task],
        features: FeatureSettings,
        grid: FrameGrid,
        quotas: Mapping[LabelKind, int],
        balance_classes: bool,
        seed: int,
        cache_dir: Path,
    ) -> None:
        """The first task is the main one. A tagger is validated on the held-out weak clips, if there are any."""
        super().__init__()
        self.corpus = corpus = corpus.without_leaks()
        drawn = require_trainable(corpus, quotas)
        tagged = corpus.tag_validation
        tagged = tagged if tagged and any(clip.tags for clip in tagged.clips) else None
        validation = tagged if tagged and tasks[0].name == "tags" else corpus.validation
        require_scorable(validation, "validation")

        def clip_set(*sources: Source) -> ClipSet:
            return ClipSet(sources, tasks, features, grid, cache_dir)

        # Whole files are scored from their audio, which their reader has decoded.
        self.test = None if corpus.test.files else clip_set(corpus.test)
        self.validation_source, self.validation = validation, clip_set(validation)
        self.tag_validation = clip_set(tagged) if tagged else None
        self.training = clip_set(*drawn)
        pools = {kind: np.flatnonzero(self.training.kinds == index) for index, kind in enumerate(LABEL_KINDS)}
        if balance_classes:
            clips = self.training.clips
            pools = {kind: pool.repeat(balancing_repeats([clips[i] for i in pool])) for kind, pool in pools.items()}
        self.sampler = QuotaSampler(pools, quotas, seed)

    def train_dataloader(self) -> DataLoader[Batch]:
        is_for_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return DataLoader(self.training, batch_size=None, sampler=self.sampler, pin_memory=is_for_gpu)
