"""What a stream's delay costs in event F1 and in time: python -m benchmarks.stream_delay RUN AUDIO_FOLDER [DELAY...]

Each of the run's validation recordings is a stream of its own, and is pushed a tenth of a second at a time.
"""

import sys
import time
from pathlib import Path

import numpy as np
import soundfile

from mtl_sed import Detector, Event
from mtl_sed.runs.folder import RunFolder
from mtl_sed.scoring.collars import count_matches


def measure(run: Path, audio: Path, delay: float | None) -> str:
    detector, reference = Detector.load(run), RunFolder(run).validation.load().reference
    found, waits, seconds = {}, [], 0.0
    for name in reference.events:
        samples, rate = soundfile.read(audio / name, dtype="float32")
        start, stream, events = time.process_time(), detector.stream(rate, delay=delay), []
        for first in range(0, len(samples), rate // 10):
            events += (ended := stream.push(samples[first : first + rate // 10]))
            waits += [stream.seconds - event.offset for event in ended]
        found[name] = [Event(*event[:3]) for event in events + stream.flush()]
        seconds += time.process_time() - start
    f1 = count_matches(found, reference, detector.post_processing.collar).f1
    waited = f"median wait {np.median(waits):.2f} s, longest {max(waits):.2f} s" if waits else "all at the end"
    return f"delay {delay}: event F1 {f1:.3f}, {waited}, {seconds / sum(reference.durations.values()):.1%} of a core"


if __name__ == "__main__":
    for delay in (None, *map(float, sys.argv[3:])):
        print(measure(Path(sys.argv[1]), Path(sys.argv[2]), delay), flush=True)
