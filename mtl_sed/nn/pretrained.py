"""PANNs' CNN14 weights (Kong et al., 2020): where they are, their front ends, and loading them."""

import logging
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.features import FeatureSettings
from mtl_sed.io.fetch import fetch
from mtl_sed.nn.network import Network

log = logging.getLogger(__name__)

ADDRESS = "https://zenodo.org/record/3987831/files/{}?download=1"
WINDOW_KEY = "spectrogram_extractor.stft.conv_real.weight"
# The 16 kHz file also holds its sampler's state, as arrays pickled by NumPy 1.
_RECONSTRUCT = np.empty(0).__reduce__()[0]
ARRAY_TYPES = [
    _RECONSTRUCT,
    (_RECONSTRUCT, "numpy.core.multiarray._reconstruct"),
    np.ndarray,
    np.dtype,
    np.dtypes.Int64DType,
]


class Release(NamedTuple):
    filename: str
    sha256: str
    front_end: dict[str, int]  # what differs between the releases


RELEASES = {
    "cnn14_16k": Release(
        "Cnn14_16k_mAP=0.438.pth",
        "e2ee543a27919542c2ea03eabaa70b24dcd4e6c8e05621de6b67a94e4c5058e6",
        {"sample_rate": 16000, "window_size": 512, "hop": 160, "highest_hz": 8000},
    ),
    "cnn14_32k": Release(
        "Cnn14_mAP=0.431.pth",
        "0dc499e40e9761ef5ea061ffc77697697f277f6a960894903df3ada000e34b31",
        {"sample_rate": 32000, "window_size": 1024, "hop": 320, "highest_hz": 14000},
    ),
}
COMMON_FRONT_END = {"window": "hann", "bands": 64, "lowest_hz": 50, "power": 2, "mel_scale": "slaney"}


@dataclass(frozen=True)
class Cnn14Weights:
    path: Path
    tensors: dict[str, Tensor]

    @classmethod
    def get(cls, name_or_path: str, cache_dir: Path) -> "Cnn14Weights":
        """Load a published release by its name, downloading it once, or the user's own file by its path."""
        if release := RELEASES.get(name_or_path):
            path = cache_dir / "weights" / f"{name_or_path}.pth"
            with FileLock(path.with_suffix(".lock")):
                fetch(ADDRESS.format(quote(release.filename)), f"sha256:{release.sha256}", path)
        elif not (path := Path(name_or_path).expanduser()).is_file():
            raise UserError(f"pretrained={name_or_path} is neither a run's folder, a file nor one of {some(RELEASES)}")
        try:
            with torch.serialization.safe_globals(ARRAY_TYPES):  # type: ignore[arg-type]
                return cls(path, dict(torch.load(path, "cpu", weights_only=True)["model"]))
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError):
            raise UserError(f"{path} is not a PANNs checkpoint: plain tensors under the key 'model'") from None

    def front_end(self, asked: FeatureSettings) -> FeatureSettings:
        """Return the feature settings that these weights were trained on, which their window's size identifies."""
        known = [asked.model_copy(update=COMMON_FRONT_END | release.front_end) for release in RELEASES.values()]
        if asked not in known:
            raise UserError(
                "model.features must stay as model=cnn14 sets them, since the weights were trained on those"
            )
        window = self.tensors[WINDOW_KEY].shape[-1] if WINDOW_KEY in self.tensors else None
        for features in known:
            if features.window_size == window:
                return features
        raise UserError(f"{self.path} has neither of CNN14's published front ends: its {WINDOW_KEY} gives {window}")

    def load_into(self, network: Network) -> None:
        """Copy all convolution and norm tensors into the network. If any is missing or does not fit, copy none."""
        ours = {
            name.replace("scaling.norm", "bn0"): t
            for name, t in network.state_dict().items()
            if name.startswith("scaling.norm")
        }
        for index, block in enumerate(network.shared.children(), 1):
            # PANNs' maps have time before frequency.
            ours |= {f"conv_block{index}.{name}": t.mT if t.ndim == 4 else t for name, t in block.state_dict().items()}
        theirs = {name: tensor for name, tensor in self.tensors.items() if name.startswith(("bn0.", "conv_block"))}
        names = sorted(name for name in ours | theirs if not name.endswith("num_batches_tracked"))
        if unfit := [
            name for name in names if name not in ours or name not in theirs or ours[name].shape != theirs[name].shape
        ]:
            raise UserError(
                f"{self.path} does not fit this model: {some(unfit)} are missing or of another shape. "
                "To train from scratch, set pretrained=null"
            )
        for name in names:
            ours[name].copy_(theirs[name])
        log.info("Loaded %d tensors from %s", len(names), self.path)
