"""An auxiliary task: how many events sound at once in each frame.

python train.py 'tasks=[events,count]' +task.count._target_=examples.count.Count
"""

import numpy as np

from mtl_sed import Clip, Task, frames_of


class Count(Task):
    is_exclusive = True  # A frame has exactly one count.

    def __init__(self, most: int = 3) -> None:
        self.most = most
        self.classes = [*map(str, range(most)), f"{most} or more"]

    def frame_target(self, clip: Clip, frames: int, frame_seconds: float) -> np.ndarray | None:
        if clip.events is None:  # The clip has only tags, or no labels.
            return None
        counts = np.zeros(frames, int)
        for event in clip.events:
            counts[frames_of(event, frame_seconds)] += 1
        return np.eye(self.most + 1)[counts.clip(max=self.most)]
