"""Files that hold several tracks of labels: Praat's and ELAN's tiers, and their like in other tools."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mtl_sed.core.errors import UserError, some
from mtl_sed.io.label_formats.marks import LabelFile, Mark, Span
from mtl_sed.io.label_settings import LabelSettings
from mtl_sed.io.label_text import Origin
from mtl_sed.io.tables import fold


class Tier(NamedTuple):
    name: str
    is_filled: bool
    spans: Iterable[
        tuple[int, Span]
    ]  # each with its number in the tier; those of a tier that is not chosen stay unread


def is_chosen(name: str, settings: LabelSettings) -> bool:
    return any(wanted == "*" or fold(wanted) == fold(name) for wanted in settings.tiers)


def tier_marks(file: LabelFile, tiers: Sequence[Tier], unit: str, filename: str = "") -> Iterator[Mark]:
    """Yield the chosen tiers' marks.

    Tiers may hold different classes, or words and their phones, or notes, so several are joined only on request.
    """
    settings, filled = file.settings, [tier for tier in tiers if tier.is_filled]
    names = [tier.name for tier in filled]
    by_tier = settings.headers.get("label") == "tier"
    if settings.tiers and filled and not any(is_chosen(tier.name, settings) for tier in tiers):
        raise UserError(f"{file.path} has no tier {some(settings.tiers, separator=' or ')}, but {some(names, 30)}")
    if not settings.tiers and len(filled) > 1 and not by_tier:
        raise UserError(
            f"{file.path} has the tiers {some(names, 30)}; choose as in {settings.typed('tiers', names[:1])}, or all "
            f"with {settings.typed('tiers', ['*'])}. If each tier is a class, add {settings.choosing(label='tier')}"
        )
    yield file.labelled(filename)
    is_one_class = settings.headers.get("label", "") is None
    for tier in filled:
        if not settings.tiers or is_chosen(tier.name, settings):
            origin = Origin(file.path, f"tier {tier.name}", unit)
            for number, span in tier.spans:
                label = tier.name if by_tier else "" if is_one_class else " ".join(span.label.split())
                yield file.mark(origin, number, filename or file.own_name, span._replace(label=label))
