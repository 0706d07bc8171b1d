"""What the plan knows of a dataset. It comes from the training side alone."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.io.audio import audio_seconds
from mtl_sed.planning.contrast import sample_rate_of, telling_band

MOST_FILES = 2000  # whose headers are read


@dataclass(frozen=True)
class Measures:
    """The defaults are those of everyday sounds."""

    short_event: float = 0.3  # seconds: a tenth of the events are shorter
    median_event: float = 1.0
    long_event: float = 5.0  # A tenth are longer.
    long_file: float = 10.0  # A twentieth of the files are longer.
    uncut_file: float = 0.0  # the longest that has to fit in one clip, such as one with only tags
    sample_rate: int = 16000  # the highest of the files
    band: tuple[float, float] | None = None  # Hz

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        training = corpus.without_leaks().training
        timed = [file for source in training for file in source.files or source.clips if file.events is not None]
        if not (lengths := [event.offset - event.onset for file in timed for event in file.events or ()]):
            raise UserError("a plan follows from timed events, and no training file has any")
        with_events = [file for file in timed if file.events]
        files = with_events[:: -(-len(with_events) // MOST_FILES)]
        file_seconds = cache(audio_seconds)
        seconds = [(file.end or file_seconds(file.audio)) - file.start for file in files]
        tagged = [clip for source in training if source.kind == "weak" for clip in source.clips][:MOST_FILES]
        uncut = [(clip.end or file_seconds(clip.audio)) - clip.start for clip in tagged]
        if not (corpus.long_files or corpus.own_files):  # A published corpus comes in clips.
            uncut += seconds
        short, median, long = np.quantile(lengths, [0.1, 0.5, 0.9]).tolist()
        long_file, rate = float(np.quantile(seconds, 0.95)), max(map(sample_rate_of, files))
        return cls(short, median, long, long_file, max(uncut, default=0.0), rate, telling_band(files, seconds))
