"""Choosing the settings under `model.features` from a dataset's measures."""

import math
from collections.abc import Mapping
from typing import Any

from mtl_sed.planning.choices import Choice, Choices, in_words, rounded
from mtl_sed.planning.measures import Measures

KEYS = ("lowest_hz", "highest_hz", "sample_rate", "hop", "window_size", "clip_seconds")
RATES = (500, 1000, 2000, 4000, 8000, 16000, 24000, 32000, 48000, 64000, 96000, 128000, 192000, 256000, 384000)
FRAMES_OF_A_MEAN_EVENT, FRAMES_OF_A_SHORT_EVENT = 10, 2
COARSEST_FRAME = 0.064  # seconds, unless events would not fit in a clip
CLIP_FRAMES, FEWEST_CLIP_FRAMES = 156, 16


def for_features(data: Measures, given: Mapping[str, Any], stride: int) -> dict[str, Choice]:
    """Choose the KEYS that are not `given`. `given` must have `bands`; `stride` is input frames per output frame."""
    choose = (choices := Choices(given)).choose
    low, high = data.band or (0, math.inf)
    found = f"Events stand out from {low:,.0f} to {high:,.0f} Hz" if data.band else "No band makes events stand out"
    nyquist = given.get("sample_rate", data.sample_rate) / 2
    top = min(rounded(max(min(1.5 * high, data.cut_off), 2 * given.get("lowest_hz", 0))), nyquist)
    highest = choose("highest_hz", top, f"{found}. This is 1.5 times as high, or as high as the audio goes")
    choose("lowest_hz", rounded(min(low / 2, highest / 4)), "An octave below the events, and two below highest_hz")
    enough = next((rate for rate in RATES if rate >= 2 * highest), math.ceil(2 * highest))
    rate = data.sample_rate if 2 * highest <= data.sample_rate < enough else enough
    rate = choose("sample_rate", rate, "The lowest usual rate that holds highest_hz")

    frame, why = _frame_seconds(data)
    hop = choose("hop", max(1, round(frame * rate / stride)), f"Frames of {in_words(frame)}: {why}")
    frame = hop * stride / rate
    resolving = min(1 / _narrowest_band(choices.values), data.short_event / 2)
    window = max(2 * hop, 2 ** round(math.log2(max(resolving * rate, 1))))
    window = int(min(window, given.get("clip_seconds", math.inf) * rate))
    why = "Two hops, or more if the lowest mel bands need it, up to half a short event"
    window = choose("window_size", window, why)

    seconds = min(CLIP_FRAMES * frame, max(data.long_file, FEWEST_CLIP_FRAMES * frame))
    frames = math.ceil(max(seconds, data.uncut_file, window / rate) / frame - 1e-6)
    why = f"{CLIP_FRAMES} frames, or a file's length if that is less, or what a file with tags needs"
    choose("clip_seconds", round(frames * frame, 6), f"{why}. Most files last up to {in_words(data.long_file)}")
    return choices.made


def _frame_seconds(data: Measures) -> tuple[float, str]:
    """Return a frame length and its reason: the tightest limit, rounded to a power of two in milliseconds."""
    mean, short, long = map(in_words, (data.mean_event, data.short_event, data.long_event))
    limits = {
        f"a tenth of the mean event, {mean}": data.mean_event / FRAMES_OF_A_MEAN_EVENT,
        f"half a short event, {short}": data.short_event / FRAMES_OF_A_SHORT_EVENT,
    }
    if (holding := 2 * data.long_event / CLIP_FRAMES) > COARSEST_FRAME:
        limits[f"a clip then holds twice a long event, {long}"] = holding
    else:
        limits["longer ones would blur the edges"] = COARSEST_FRAME
    why, seconds = min(limits.items(), key=lambda limit: limit[1])
    return 2 ** round(math.log2(1000 * seconds)) / 1000, why


def _narrowest_band(features: Mapping[str, Any]) -> float:
    """Return the lowest mel band's width in Hz. A band's width is in proportion to its frequency plus 700 Hz."""
    lowest, highest = features["lowest_hz"] + 700, features["highest_hz"] + 700
    return 2 * lowest * ((highest / lowest) ** (1 / (features["bands"] + 1)) - 1)
