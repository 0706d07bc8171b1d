"""An augmentation: each clip is made louder or quieter.

python train.py +augment.gain._target_=examples.gain.RandomGain +augment.gain.db=12
"""

import torch
from torch import Tensor


class RandomGain:
    def __init__(self, db: float = 6.0) -> None:
        self.db = db

    def view(self, mels: Tensor) -> Tensor:
        """Linear magnitudes, (clips, bands, frames)."""
        db = self.db * (2 * torch.rand(len(mels), 1, 1, device=mels.device) - 1)
        return mels * 10 ** (db / 20)
