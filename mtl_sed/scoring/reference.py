"""The right answers for a test set."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from mtl_sed.errors import UserError
from mtl_sed.labels import Event


@dataclass(frozen=True)
class Reference:
    events: Mapping[str, tuple[Event, ...]]  # of each clip that is scored, also those with none
    durations: Mapping[str, float]  # PSDS alone needs them
    clips_listed: int

    @classmethod
    def of(
        cls, listed: Mapping[str, tuple[Event, ...]], scored: Iterable[str], durations: Mapping[str, float]
    ) -> "Reference":
        """Clips that are listed but not scored leave the reference, and are only counted."""
        events = {clip: listed[clip] for clip in scored}
        if not any(events.values()):
            raise UserError("the reference has no events in the clips to be scored")
        return cls(events, {clip: durations[clip] for clip in events if clip in durations}, len(listed))

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Those that occur. A class with no events has no true-positive rate, and is in no mean over classes."""
        return tuple(sorted({event.label for events in self.events.values() for event in events}))
