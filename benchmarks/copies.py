"""How well and how quickly copies of a recording are found. Each folder must hold different takes and no copies."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import soxr

from mtl_sed.core.labels import AUDIO_SUFFIXES
from mtl_sed.datasets.copies.matching import copies
from mtl_sed.datasets.copies.sketches import sketch
from mtl_sed.io.audio import audio_seconds
from mtl_sed.io.search import files_under
from mtl_sed.reporting.console import format_records

COPIED_FILES = 25  # of each folder
# How the samples change, the copy's rate, and how it is encoded.
FORMS: dict[str, tuple[Callable[[np.ndarray, int], np.ndarray], int, dict]] = {
    "8 kHz": (lambda audio, _: audio, 8000, {"format": "WAV"}),
    "-26 dB": (lambda audio, _: audio / 20, 44100, {"format": "FLAC"}),
    "MP3": (lambda audio, rate: np.pad(audio, (rate // 40, 0)), 44100, {"format": "MP3", "compression_level": 0.85}),
    "Opus": (lambda audio, _: audio, 16000, {"format": "OGG", "subtype": "OPUS", "compression_level": 0.92}),
    "Vorbis": (lambda audio, _: audio, 22050, {"format": "OGG", "compression_level": 0.9}),
    "excerpt": (lambda audio, _: audio[len(audio) // 5 : -len(audio) // 10], 16000, {"format": "WAV"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    print(format_records([_measured(folder) for folder in parser.parse_args().folders]))


def _measured(folder: Path) -> dict[str, object]:
    files, start = files_under(folder, AUDIO_SUFFIXES), time.process_time()
    takes = list(map(sketch, files))
    joined, seconds = len(list(copies(takes))), time.process_time() - start
    row = {"folder": str(folder), "files": len(files), "minutes": round(sum(map(audio_seconds, files)) / 60)}
    row |= {"CPU s": f"{seconds:.1f}", "takes joined": joined}
    chosen = np.random.default_rng(1).permutation(len(files))[:COPIED_FILES].tolist()
    with tempfile.TemporaryDirectory() as scratch:
        for form in FORMS:
            made = [sketch(_copy(files[index], form, Path(scratch, "copy"))) for index in chosen]
            pairs = set(map(frozenset, copies(takes + made)))
            found = sum({index, len(takes) + number} in pairs for number, index in enumerate(chosen))
            row[form] = f"{found} of {len(chosen)}"
    return row


def _copy(file: Path, form: str, path: Path) -> Path:
    (change, new_rate, encoding), (audio, rate) = FORMS[form], soundfile.read(file, dtype="float32")
    audio = soxr.resample(change(audio / max(1, 1.1 * np.abs(audio).max()), rate), rate, new_rate)
    with soundfile.SoundFile(path, "w", new_rate, 1 if audio.ndim == 1 else audio.shape[1], **encoding) as output:
        for first in range(0, len(audio), new_rate):  # the Vorbis encoder overflows its stack on a long block
            output.write(audio[first : first + new_rate])
    return path


if __name__ == "__main__":
    main()
