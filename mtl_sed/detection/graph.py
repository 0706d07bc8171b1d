"""Detection up to the median filter or the boxes as one graph of tensor operations, for export."""

import torch
from torch import Tensor, nn

from mtl_sed.detection.onnx_layers import ConvolvedMelMagnitudes, exportable
from mtl_sed.detection.result import EVENTS
from mtl_sed.detection.windows import Windowing
from mtl_sed.nn.network import Network


class WaveformToScores(nn.Module):
    """The windows and stitching of the streaming pipeline, without a branch on the audio's length."""

    def __init__(self, network: Network, silence_absent: bool) -> None:
        super().__init__()
        self.network = exportable(network)
        self.front_end = ConvolvedMelMagnitudes(network.settings.features)
        self.windowing = Windowing(network.settings)
        self.silence_absent = silence_absent
        self.tasks = network.kept_tasks
        weights = torch.from_numpy(self.windowing.weights(self.windowing.frames))
        overhang = network.settings.clip_frames - len(weights)  # an extra frame, used only for one-clip audio
        self.weights = nn.Buffer(nn.functional.pad(weights, (0, overhang), value=1))

    def forward(self, waveform: Tensor) -> tuple[Tensor, ...]:
        """Score (batch, samples). Each task gives (batch, frames, classes) if it has frames, else (batch, classes)."""
        windowing, settings = self.windowing, self.network.settings
        samples, clip_samples = waveform.shape[1], settings.features.clip_samples
        covering = (samples + windowing.frame_samples - 1) // windowing.frame_samples
        is_long = torch.sym_min(samples // (windowing.longest_clip + 1), 1)
        frames = is_long * covering + (1 - is_long) * torch.sym_min(covering, settings.clip_frames)
        last = is_long * torch.sym_max(covering - windowing.frames, 0)
        count = (last + windowing.step - 1) // windowing.step + 1
        starts = (torch.arange(count) * windowing.step).clamp(max=last)

        padded = nn.functional.pad(waveform, (0, clip_samples))
        clips = padded[:, (starts[:, None] * windowing.frame_samples + torch.arange(clip_samples)).flatten()]
        offsets = torch.arange(settings.clip_frames)
        audible = offsets < is_long * windowing.frames + (1 - is_long) * frames
        clips = clips.reshape(-1, clip_samples)
        logits = self.network(self.front_end(clips), audible.expand(clips.shape[0], -1), self.tasks)

        outputs = []
        for task in self.tasks:
            is_exclusive = self.network.tasks[task].is_exclusive
            scores = logits[task].probabilities(is_exclusive)
            by_window = scores.clip.reshape(waveform.shape[0], -1, scores.clip.shape[-1])
            if scores.frames is None:
                outputs.append(by_window.mean(1) if is_exclusive else by_window.amax(1))
            else:
                by_frame = scores.frames.reshape(waveform.shape[0], -1, *scores.frames.shape[1:])
                places = torch.where(audible, starts[:, None] + offsets, frames)
                ceilings = by_window if self.silence_absent and task == EVENTS else None
                outputs.append(self._stitched(by_frame, ceilings, places, frames))
        return tuple(outputs)

    def _stitched(self, scores: Tensor, ceilings: Tensor | None, places: Tensor, frames: int | torch.SymInt) -> Tensor:
        """Stitch scores of (batch, windows, frames, classes). `places` maps padding to one frame past the end."""
        index = places[None, :, :, None].expand_as(scores).flatten(1, 2)
        empty = scores.new_zeros(scores.shape[0], frames + 1, scores.shape[3])

        def gathered(values: Tensor, reduction: str) -> Tensor:
            return empty.scatter_reduce(1, index, values.expand_as(scores).flatten(1, 2), reduction)[:, :-1]

        weights = self.weights[:, None]
        stitched = gathered(scores * weights, "sum") / gathered(weights, "sum")
        return stitched if ceilings is None else stitched.minimum(gathered(ceilings[:, :, None], "amax"))
