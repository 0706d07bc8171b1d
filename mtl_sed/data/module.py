"""The one LightningDataModule."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from mtl_sed.batch import Batch
from mtl_sed.data.clip_set import ClipSet, FrameGrid
from mtl_sed.data.corpus import Corpus, Source
from mtl_sed.data.sampler import QuotaSampler
from mtl_sed.errors import UserError
from mtl_sed.features import FeatureSettings
from mtl_sed.labels import LABEL_KINDS, LabelKind
from mtl_sed.tasks import Task


class SoundDataModule(LightningDataModule):
    """Decodes every split when it is made, so that a broken test clip stops a run before training, not after."""

    def __init__(
        self,
        corpus: Corpus,
        tasks: Sequence[Task],
        features: FeatureSettings,
        grid: FrameGrid,
        quotas: Mapping[LabelKind, int],
        seed: int,
        cache_dir: Path,
    ) -> None:
        super().__init__()
        self.corpus = corpus = corpus.without_leaks()
        drawn = [source for source in corpus.training if source.clips and quotas.get(source.kind)]
        if all(source.kind == "unlabelled" for source in drawn):
            found = ", ".join(f"{len(s.clips)} of {len(s.listed)} in {s.name}" for s in corpus.training)
            raise UserError(f"there are no labelled training clips of a kind that quotas asks for (usable: {found})")
        if not any(clip.events for clip in corpus.validation.clips):
            raise UserError(f"there are no validation clips with timed events in {corpus.validation.name}")
        if not any(clip.events for clip in corpus.test.clips):
            raise UserError(f"there are no test clips with timed events in {corpus.test.name}")

        def clip_set(*sources: Source) -> ClipSet:
            return ClipSet(sources, tasks, features, grid, cache_dir)

        self.test = clip_set(corpus.test)
        self.validation = clip_set(corpus.validation)
        tagged = corpus.tag_validation
        self.tag_validation = clip_set(tagged) if tagged and tagged.clips else None
        self.training = clip_set(*drawn)
        pools = {kind: np.flatnonzero(self.training.kinds == index) for index, kind in enumerate(LABEL_KINDS)}
        self.sampler = QuotaSampler(pools, quotas, seed)

    def train_dataloader(self) -> DataLoader[Batch]:
        return DataLoader(self.training, batch_size=None, sampler=self.sampler, pin_memory=torch.cuda.is_available())

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.validation.in_order()

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.test.in_order()
