"""A loss term: the Dice loss of the events' frames, which weighs a rare class as much as a common one.

python train.py +loss.terms.dice._target_=examples.dice.Dice +loss.terms.dice.weight=0.5
"""

from torch import Tensor, nn

from mtl_sed import Batch, Outputs


class Dice(nn.Module):
    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, logits: dict[str, Outputs], batch: Batch) -> Tensor:
        labels = batch.targets["events"]
        counted = labels.frames_known & batch.audible[..., None]  # (clips, frames, classes)
        found, wanted = logits["events"].frames.sigmoid() * counted, labels.frames * counted
        overlap = (2 * (found * wanted).sum((0, 1)) + 1) / ((found + wanted).sum((0, 1)) + 1)
        return self.weight * (1 - overlap).mean()
