"""Holding out whole recordings, so that each class has its share of clips in both the held-out set and the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from mtl_sed.core.labels import Clip
from mtl_sed.datasets.corpus import lot

Stratum = tuple[str, str]
SILENCE: Stratum = ("silence", "")


def _strata(clip: Clip) -> list[Stratum]:
    classes = [("class", label) for label in clip.present or ()] or [SILENCE]
    return [*classes, ("scene", clip.scene)] if clip.scene else classes


def draw(clips: Iterable[Clip], share: float, most: float) -> set[str]:
    """Choose recordings to hold out, with about `share` of each class's clips.

    They have at most the share `most` of all clips, unless a single recording exceeds that. The rarest class is served
    first (iterative stratification). A class with two or more recordings has one held out if it fits, and keeps one.
    The result depends only on the names and labels.
    """
    counts: dict[str, Counter[Stratum]] = defaultdict(Counter)
    sizes: Counter[str] = Counter()
    for clip in clips:
        counts[clip.recording].update(_strata(clip))
        sizes[clip.recording] += 1
    holders = defaultdict(list)
    for name in sorted(counts, key=lot):
        for stratum in counts[name]:
            holders[stratum].append(name)
    left = {stratum: len(names) for stratum, names in holders.items()}
    room = most * sizes.total()
    drawn: set[str] = set()
    considered: set[str] = set()
    held: Counter[Stratum] = Counter()

    def classes_lost(name: str) -> int:
        return sum(left[stratum] == 1 for stratum in counts[name] if stratum != SILENCE)

    def can_take(name: str) -> bool:
        return sizes[name] <= room + 1e-6 and not classes_lost(name)

    def take(name: str) -> None:
        nonlocal room
        room -= sizes[name]
        drawn.add(name)
        held.update(counts[name])
        for stratum in counts[name]:
            left[stratum] -= 1

    # Clips without events come last, so that they never take the room that a class needs.
    for stratum in sorted(holders, key=lambda stratum: (stratum == SILENCE, len(holders[stratum]), stratum)):
        names = holders[stratum]
        wanted = share * sum(counts[name][stratum] for name in names)
        for name in names:
            if name not in considered and held[stratum] + counts[name][stratum] / 2 <= wanted and can_take(name):
                take(name)
        considered.update(names)
        if not held[stratum] and stratum != SILENCE and (possible := [*filter(can_take, names)]):
            take(min(possible, key=sizes.__getitem__))

    labelled = {name for stratum, names in holders.items() if stratum[0] == "class" for name in names}
    # Something must be scored, even if that leaves a class with no training recording.
    if len(labelled) > 1 and not labelled & drawn:
        drawn.add(min(labelled, key=lambda name: (classes_lost(name), sizes[name], lot(name))))
    return drawn
