"""A reference as arrays: its events, and the gaps in which a class is unknown."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mtl_sed.scoring.psds import error_costs
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.spans import Spans

# An unmatched detection is not counted as false if more than this share of it is unknown. Cutting the unknown part away
# would leave its two ends, and so turn one detection that is likely right into two false ones. The share is a little
# over a half, so that rounding does not decide.
EXCUSED_ABOVE = 0.500001


class Truth:
    """The reference's events and gaps as `Spans`. Classes are numbered by their index in `reference.classes`."""

    def __init__(self, reference: Reference, clips: Sequence[str]) -> None:
        self._reference, self._clips, classes = reference, clips, reference.classes
        self.events = Spans.of(reference.events, clips, classes)
        rows = (
            (index * len(classes) + number, *gap)
            for index, clip in enumerate(clips)
            if (gaps := reference.gaps.get(clip))
            for number, label in enumerate(classes)
            for gap in gaps[label]
        )
        self.gaps = Spans.of_rows(rows, len(classes))
        self._has_gaps = self.gaps.by_class() > 0
        self._class_seconds = self.events.by_class(self.events.lengths)

    @cached_property
    def durations(self) -> np.ndarray:
        """Each clip's length in seconds, (clips,)."""
        return np.array([self._reference.durations[clip] for clip in self._clips], float)

    def known_seconds(self, number: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the seconds of each clip, and of each event, in which a class is known. None if it has no gaps."""
        if not self._has_gaps[number]:
            return None

        def known(clips: np.ndarray, onsets: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            spans = Spans(self.events.class_count, clips * self.events.class_count + number, onsets, offsets)
            return (spans.lengths - self.gaps.seconds_in(spans)).round(6)

        whole = known(np.arange(len(self._clips)), np.zeros(len(self._clips)), self.durations)
        return whole, known(self.events.clips, self.events.onsets, self.events.offsets)

    def error_costs(self, number: int, total_seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """Return `psds.error_costs` for one class, counting only the time in which that class is known."""
        if known := self.known_seconds(number):
            return error_costs(max(known[0].sum(), 1e-9), self.events.by_class(known[1]))
        return error_costs(total_seconds, self._class_seconds)
