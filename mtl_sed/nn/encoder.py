"""The frozen part of a pretrained encoder. Like the mel transform it is a front end, and no part of the network."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import soxr
import torch
from torch import Tensor, nn

from mtl_sed.core.devices import exact_float32
from mtl_sed.core.errors import UserError
from mtl_sed.core.parts import Part
from mtl_sed.core.regridding import regridded
from mtl_sed.nn.encoder_families import FAMILIES, Family, blaming_the_files
from mtl_sed.nn.encoder_files import EncoderFiles
from mtl_sed.nn.encoder_settings import EncoderSettings, EncoderSpec
from mtl_sed.nn.own_parts import OwnEncoder
from mtl_sed.nn.precision import without_autocast
from mtl_sed.nn.settings import NetworkSettings

LARGEST_STORED = torch.finfo(torch.float16).max


class FrozenEncoder(nn.Module):
    """Turns a clip's samples into frames that line up with the network's output frames."""

    def __init__(self, spec: EncoderSpec, model: NetworkSettings, stack: Family | OwnEncoder) -> None:
        super().__init__()
        self.spec, self.stack = spec, stack
        self.sample_rate, self.clip_samples = model.features.sample_rate, model.features.clip_samples
        self.frames, self.frame_seconds = model.clip_frames, model.frame_seconds
        self.learning_weights: dict[str, Tensor] = {}  # of the layers that the network takes over to fine-tune them
        # Tracks the device, since a user's class may have no tensor of its own.
        self.place = nn.Buffer(torch.empty(0), persistent=False)
        self.requires_grad_(False).eval()

    @classmethod
    def pretrained(cls, asked: EncoderSettings, model: NetworkSettings, cache_dir: Path) -> Self:
        chosen = {"name": asked.name, "own": asked.part, "fine_tune": asked.fine_tune, "width": asked.width}
        if asked.part:
            own = _own(asked.part)
            features = own.features_of(min(model.features.clip_seconds, own.longest_seconds))
            found: dict[str, Any] = {
                "revision": _digest(own),
                "family": None,
                "architecture": {},
                "layers": [1],
                "features": features,
            }
            return cls(EncoderSpec.parse(chosen | found, asked.part.target), model, own)
        files = EncoderFiles.of(str(asked.name), asked.revision, cache_dir)
        family = FAMILIES[files.family]
        with blaming_the_files(asked.name):
            config = family.config_of(files.architecture)
            layers = _layers(asked, getattr(config, family.DEPTH_KEY))
            stack = family(files.architecture, max(layers), files.folder)
        found = {"revision": files.revision, "family": files.family, "architecture": files.architecture}
        spec = EncoderSpec.parse(chosen | found | {"layers": layers, "features": config.hidden_size}, asked.name)
        learning = stack.layers[spec.frozen_depth :]
        del stack.layers[spec.frozen_depth :]
        encoder = cls(spec, model, stack)
        encoder.learning_weights = learning.state_dict()
        return encoder

    @classmethod
    def untrained(cls, spec: EncoderSpec, model: NetworkSettings) -> Self:
        """Build an encoder to load stored weights into. It reads none of the encoder's files, and fetches nothing."""
        if spec.own:
            return cls(spec, model, _own(spec.own))
        with blaming_the_files(spec.name):
            return cls(spec, model, FAMILIES[str(spec.family)](spec.architecture, spec.frozen_depth))

    @property
    def features(self) -> int:
        return self.spec.features * len(self.spec.frozen_outputs)

    @torch.no_grad()
    @exact_float32()
    def forward(self, samples: np.ndarray) -> Tensor:
        """One clip's samples at the network's rate -> (frames, features), in the cache's half precision.

        A clip that is longer than the encoder accepts is encoded in equal pieces of whole frames.
        """
        stack, rate = self.stack, self.stack.sample_rate
        samples = samples[: self.clip_samples]
        waveform = samples if rate == self.sample_rate else soxr.resample(samples, self.sample_rate, rate)
        count = math.ceil(self.frames / max(1, int(min(self.frames, stack.longest_seconds / self.frame_seconds))))
        frames = math.ceil(self.frames / count)
        length = round(rate * min(max(frames * self.frame_seconds, stack.shortest_seconds), stack.longest_seconds))
        pieces = []
        for first in range(0, self.frames, frames):
            piece = waveform[round(first * self.frame_seconds * rate) :][:length]
            with without_autocast(self.place):
                values, seconds, first_centre = stack.frames(
                    np.pad(piece, (0, length - len(piece))), self.place.device, self.spec.frozen_outputs
                )
            pieces.append(
                regridded(values.float().numpy(force=True), seconds, frames, self.frame_seconds, first_centre)
            )
        return torch.from_numpy(np.concatenate(pieces)[: self.frames]).clamp(-LARGEST_STORED, LARGEST_STORED).half()


def with_revision(asked: EncoderSettings, cache_dir: Path) -> EncoderSettings:
    """Fill in the weights' commit or digest, so that other weights of the same name never pass for a run's own."""
    if asked.part:
        found = _digest(_own(asked.part))
    else:
        found = EncoderFiles.of(str(asked.name), asked.revision, cache_dir).revision
    if asked.revision not in (None, found) and (asked.part or Path(str(asked.name)).is_absolute()):
        raise UserError(f"encoder.revision={asked.revision} was asked for, and the weights have the digest {found}")
    return asked.model_copy(update={"revision": found})


def _layers(asked: EncoderSettings, depth: int) -> Sequence[int]:
    layers = sorted(set(asked.layers or (math.ceil(depth / 2), depth)))
    if layers[-1] > depth:
        raise UserError(f"encoder.layers names layer {layers[-1]}, and {asked.name} has {depth}")
    if asked.fine_tune > layers[-1]:
        raise UserError(f"encoder.fine_tune={asked.fine_tune} is more than the {layers[-1]} layers in use")
    return layers


def _own(part: Part) -> OwnEncoder:
    """Build a user's encoder with a fixed seed, so that any weights that it leaves random are the same each time."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return OwnEncoder(part)


def _digest(layers: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in layers.state_dict().values():
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]
