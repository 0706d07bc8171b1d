"""Pseudo-labels: a DCASE weak table of stage 1's tags for the unlabelled clips, which stage 2 trains on."""

import logging
from dataclasses import replace
from pathlib import Path

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import LabelKind, clip_name
from mtl_sed.datasets.corpus import Corpus, Source
from mtl_sed.io.annotations import read_tags

log = logging.getLogger(__name__)


def with_pseudo_labels(corpus: Corpus, path: Path, quota: LabelKind) -> Corpus:
    """Give the unlabelled clips their tags, and drop those that get none. They then fill the `quota` of that kind."""
    tags = {clip_name(filename): labels for filename, labels in read_tags(path, corpus.event_classes).items()}
    unlabelled = {clip_name(clip.name) for s in corpus.training if s.kind == "unlabelled" for clip in s.listed}
    if unknown := [name for name in tags if name not in unlabelled]:
        raise UserError(f"{path} names clips that are not in the dataset's unlabelled set: {some(unknown)}")

    def tagged(source: Source) -> Source:
        clips = tuple(replace(clip, tags=found) for clip in source.clips if (found := tags.get(clip_name(clip.name))))
        log.info("Pseudo-labels cover %d of %d unlabelled clips.", len(clips), len(source.clips))
        return replace(source, name="pseudo_weak", kind=quota, clips=clips)

    if not any(tags.values()):
        raise UserError(f"{path} gives no clip a label; a tagger that is this unsure needs more training")
    return replace(corpus, training=tuple(tagged(s) if s.kind == "unlabelled" else s for s in corpus.training))
