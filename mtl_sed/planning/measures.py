"""What the plan knows of a dataset. It comes from the training set alone."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from mtl_sed.core.gaps import seconds_in, unlabelled
from mtl_sed.core.labels import Clip, overlapping_share
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.io.audio import audio_seconds
from mtl_sed.planning import traits
from mtl_sed.planning.excerpts import evenly, read_excerpts, sample_rate_of

MOST_FILES = 2000  # the most files whose headers are read


@dataclass(frozen=True)
class Measures:
    """Statistics of the training set. The defaults suit everyday sounds, and apply if no file has a timed event."""

    short_event: float = 0.3  # seconds: a tenth of the events are shorter
    mean_event: float = 1.0
    long_event: float = 5.0  # A tenth are longer.
    long_file: float = 10.0  # A twentieth of the files are longer.
    uncut_file: float = 0.0  # the longest file that has to fit in one clip, such as one with only tags
    sample_rate: int = 16000  # the highest rate among the files
    band: tuple[float, float] | None = None  # Hz: the range in which events stand out from the background
    cut_off: float = math.inf  # Hz: the files hold nothing higher
    events: float = math.inf
    timed_seconds: float = math.inf  # of all files whose events are timed
    overlapping: float = 0.0  # the share of the events that overlap an earlier one
    length_spread: float = 1.0
    pitch_spread: float = 0.0
    apart_by_level: tuple[str, str] | None = None
    has_unlabelled: bool = False
    is_published: bool = False

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        file_seconds = cache(audio_seconds)

        def seconds_of(file: Clip) -> float:
            return (file.end or file_seconds(file.audio)) - file.start

        def labelled_seconds(file: Clip) -> float:
            return seconds_of(file) - seconds_in(unlabelled(file.unknown), 0, seconds_of(file))

        training = corpus.without_leaks().training
        tagged = [clip for source in training if source.kind == "weak" for clip in source.clips][:MOST_FILES]
        measures = cls(
            uncut_file=max(map(seconds_of, tagged), default=0.0),
            has_unlabelled=any(source.clips for source in training if source.kind == "unlabelled"),
            is_published=not corpus.validation.files,
        )
        timed = [file for source in training for file in source.files or source.clips if file.events is not None]
        if not (lengths := [event.offset - event.onset for file in timed for event in file.events or ()]):
            return measures
        files = evenly([file for file in timed if file.events], MOST_FILES)
        seconds = [*map(seconds_of, files)]
        comes_in_clips = not (corpus.long_files or corpus.own_files)
        short, long = np.quantile(lengths, [0.1, 0.9]).tolist()
        classes = read_excerpts(files, seconds)
        band = traits.telling_band(classes.values())
        return replace(
            measures,
            short_event=short,
            mean_event=float(np.mean(lengths)),
            long_event=long,
            long_file=float(np.quantile(seconds, 0.95)),
            uncut_file=max(measures.uncut_file, max(seconds) * comes_in_clips),
            sample_rate=max(map(sample_rate_of, files)),
            band=band,
            cut_off=traits.cut_off(classes.values(), band[1]) if band else math.inf,
            events=len(lengths),
            timed_seconds=len(timed) * float(np.mean([*map(labelled_seconds, evenly(timed, MOST_FILES))])),
            overlapping=overlapping_share(file.events or () for file in timed),
            length_spread=traits.length_spread(classes.values()),
            pitch_spread=traits.pitch_spread(classes.values()),
            apart_by_level=traits.apart_by_level_alone(classes),
        )
