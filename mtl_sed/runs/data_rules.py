"""The settings that follow from a run's data."""

from collections.abc import Mapping
from typing import Any

from mtl_sed.data.module import tags_suffice
from mtl_sed.datasets.corpus import Corpus


def following_the_data(settings: Mapping[str, Any], corpus: Corpus, awaits_tagger: bool) -> dict[str, Any]:
    """Return the settings with no quota for absent kinds of clip, and `silence_absent` only if tags train clip scores.

    Leaks must have been removed from the corpus. `awaits_tagger` means that stage 1 will tag its unlabelled clips.
    """
    pseudo_kind = settings["pseudo_labels"]["quota"] if awaits_tagger else "unlabelled"
    kinds = {pseudo_kind if source.kind == "unlabelled" else source.kind for source in corpus.training if source.clips}
    quotas = {kind: quota if kind in kinds else 0 for kind, quota in settings["quotas"].items()}
    drawn = [source for source in corpus.training if quotas.get(source.kind)]
    is_trained = settings["loss"]["weak_weight"] > 0 and (awaits_tagger or tags_suffice(drawn, corpus.event_classes))
    post_processing = settings["post_processing"] | ({} if is_trained else {"silence_absent": False})
    return {**settings, "quotas": quotas, "post_processing": post_processing}
