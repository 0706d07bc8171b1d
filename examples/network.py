"""A whole network: dilated convolutions over time, with a last layer for each task. From the checkout's root:

    python train.py experiment=demo +model.network._target_=examples.network.Dilated

The package scales the input and adds each task's classifier. To pool 4 input frames into each output frame, add
`+model.network.stride=4`.
"""

from torch import Tensor, nn


class Dilated(nn.Module):
    def __init__(self, bands: int, channels: int, stride: int, tasks: list[str], width: int = 64) -> None:
        super().__init__()
        self.into = nn.Sequential(layer(channels * bands, width), nn.AvgPool1d(stride))
        self.shared = nn.ModuleList(layer(width, width, dilation) for dilation in (1, 2, 4))
        self.by_task = nn.ModuleDict({task: layer(width, width) for task in tasks})

    def forward(self, maps: Tensor) -> dict[str, Tensor]:
        """(clips, channels, bands, input frames) -> for each task, (clips, input frames // stride, width).

        A network whose tasks share everything may return one such tensor.
        """
        x = self.into(maps.flatten(1, 2))
        for shared in self.shared:
            x = x + shared(x)
        return {task: own(x).mT for task, own in self.by_task.items()}


def layer(width_in: int, width: int, dilation: int = 1) -> nn.Module:
    conv = nn.Conv1d(width_in, width, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm1d(width), nn.ReLU())
