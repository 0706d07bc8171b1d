"""A corpus reader, for folders training/, validation/ and test/ in which take.wav has its labels in take.json.

    [{"label": "dog", "start": 0.5, "end": 1.25}]

python train.py experiment=recommended dataset=reader dataset._target_=examples.json_reader.JsonReader dataset.root=DIR
"""

import json
from pathlib import Path

from mtl_sed import Clip, Event


class JsonReader:
    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self) -> dict[str, list[Clip]]:
        sides = ("training", "validation", "test")
        return {side: [self.clip(audio) for audio in (self.root / side).glob("*.wav")] for side in sides}

    def clip(self, audio: Path) -> Clip:
        events = None  # Audio without a label file is unlabelled, which is not the same as having no events.
        if (labels := audio.with_suffix(".json")).exists():
            events = tuple(Event(row["label"], row["start"], row["end"]) for row in json.loads(labels.read_text()))
        return Clip(audio.name, audio, recording=audio.stem, events=events)
