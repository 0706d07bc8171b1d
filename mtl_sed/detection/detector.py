"""A trained model: the network without its auxiliary branches, and all else that inference needs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from mtl_sed.core.batch import Batch, Outputs
from mtl_sed.core.devices import choose_device, exact_float32
from mtl_sed.core.errors import UserError, require_format, some
from mtl_sed.core.features import FeatureSettings, MelMagnitudes
from mtl_sed.core.parts import code_of, require_same_code, require_trusted, unless_empty
from mtl_sed.core.settings import Settings
from mtl_sed.core.tasks import BUILT_IN_TASKS, TaskSpec, built_in_specs
from mtl_sed.detection.base import BaseDetector, ScoredClips, Wanted
from mtl_sed.detection.live_frames import FramesAsInFile, HurriedFrames, LiveFrames
from mtl_sed.detection.model_files import (
    DESCRIPTION_FILE,
    ENCODER_FILE,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    is_ensemble,
    load_weights,
    model_folder,
    require_single,
    save_weights,
)
from mtl_sed.detection.pipeline import Pipeline, Source
from mtl_sed.detection.result import BOUNDARIES, EVENTS, Detection, Piece
from mtl_sed.detection.tracks import FrameTracks, RawTracks
from mtl_sed.io.files import read_json, write_json
from mtl_sed.nn.blocks import Cnn14Block
from mtl_sed.nn.fast.mels import FastMelMagnitudes
from mtl_sed.nn.network import Network
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.nn.settings import NetworkSettings
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput, Predictions

if TYPE_CHECKING:  # These are imported only for the models that need them, so that other models load quickly.
    from mtl_sed.detection.ensemble import Ensemble
    from mtl_sed.nn.encoder import FrozenEncoder


class _Description(Settings):
    format_version: int
    network: NetworkSettings
    tasks: Annotated[dict[str, TaskSpec], Field(min_length=1)]
    built_for: Annotated[tuple[str, ...], unless_empty(tuple)]  # the tasks that a user's own network has layers for
    code: Annotated[dict[str, str], unless_empty(dict)]  # the digests of a user's own layers
    post_processing: PostProcessing
    weights_digest: str | None = None  # the start of the file's SHA-256, which formats before 4 lack
    encoder_digest: Annotated[str | None, unless_empty(lambda: None)]  # the same for a frozen encoder's weights
    channel: Annotated[PositiveInt | None, unless_empty(lambda: None)]


class _EarlierClasses(Settings):
    classes: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]]


def _with_tasks(stored: dict[str, Any], source: Path) -> dict[str, Any]:
    """Convert a description from before format 5, which had only built-in tasks and stored only their classes."""
    rest = dict(stored)
    classes = _EarlierClasses.parse({"classes": rest.pop("classes", None)}, source).classes
    if unknown := classes.keys() - BUILT_IN_TASKS:
        raise UserError(f"{source} is damaged: its format has no task {some(sorted(unknown))}")
    return rest | {"tasks": built_in_specs(classes)}


@torch.no_grad()
@exact_float32()
def score_clips(network: Network, mels: Tensor, audible: Tensor, encoded: Tensor | None = None) -> list[ClipOutput]:
    """Run the network, and return each clip's probabilities with its padding cut off."""
    device = network.scaling.mean.device
    logits = network(mels.to(device), audible.to(device), encoded=None if encoded is None else encoded.to(device))
    return clip_outputs(network.probabilities(logits), audible)


def clip_outputs(outputs: Mapping[str, Outputs], audible: Tensor) -> list[ClipOutput]:
    """Split a batch's probabilities into one output for each clip, without padding."""
    # Nothing trains the boundaries' clip scores.
    by_task = {task: output.clip.cpu().numpy() for task, output in outputs.items() if task != BOUNDARIES}
    framed = {task: output.frames.cpu().numpy() for task, output in outputs.items() if output.frames is not None}
    found = []
    for clip, length in enumerate(audible.sum(1).tolist()):
        events, boundaries = (framed[task][clip, :length] if task in framed else None for task in (EVENTS, BOUNDARIES))
        found.append(ClipOutput(events, {task: scores[clip] for task, scores in by_task.items()}, boundaries))
    return found


@dataclass(frozen=True)
class Detector(BaseDetector):
    network: Network
    post_processing: PostProcessing
    encoder: "FrozenEncoder | None" = None
    channel: int | None = None

    def __post_init__(self) -> None:
        self.network.eval()

    @property
    def tasks(self) -> Mapping[str, TaskSpec]:
        return self.network.tasks

    @property
    def features(self) -> FeatureSettings:
        return self.network.settings.features

    @property
    def frame_seconds(self) -> float:
        return self.network.settings.frame_seconds

    @property
    def parameter_count(self) -> int:
        return sum(each.numel() for part in (self.network, self.encoder) if part for each in part.parameters())

    def with_post_processing(self, post_processing: PostProcessing) -> Self:
        return replace(self, post_processing=post_processing)

    def detections(self, sources: Sequence[Source], wanted: Wanted) -> Iterator[Detection | UserError]:
        return (piece for piece in self._run(sources, wanted, FrameTracks) if not isinstance(piece, np.ndarray))

    def raw_pieces(self, sources: Sequence[Source], wanted: Wanted) -> Iterator[Piece]:
        return self._run(sources, wanted, RawTracks)

    def _run(self, sources: Sequence[Source], wanted: Wanted, tracks: type[RawTracks]) -> Iterator[Piece]:
        pipeline = replace(self._pipeline(wanted.float32), limits_scores=wanted.limits_scores, tracks=tracks)
        return pipeline.run(sources, wanted.scores, wanted.overview, wanted.progress)

    def live_frames(self, rate: float, float32: bool, hurries: bool) -> LiveFrames:
        return (HurriedFrames if hurries else FramesAsInFile)(self._pipeline(float32), rate)

    def through_networks(self, score: Callable[["Detector"], ScoredClips]) -> ScoredClips:
        return score(self)

    @cached_property
    def _front_end(self) -> MelMagnitudes:
        return FastMelMagnitudes(self.network.settings.features)

    def _pipeline(self, float32: bool) -> Pipeline:
        device = self.network.scaling.mean.device
        front_end = self._front_end.to(device)
        in_bfloat16 = not float32 and has_bfloat16(device)
        score = torch.autocast(device.type, torch.bfloat16, in_bfloat16)(partial(score_clips, self.network))
        return Pipeline(self.network, self.post_processing, front_end, score, self.encoder and self.encoder.to(device))

    def predict(self, batches: Iterable[Batch], durations: Mapping[str, float]) -> Predictions:
        """Score the batches. `durations` names the clips, in the order in which the batches hold them."""
        outputs = [each for b in batches for each in score_clips(self.network, b.mels, b.audible, b.encoded)]
        return Predictions.of(outputs, durations, self.network.classes, self.network.settings.frame_seconds)

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        description = _Description(
            format_version=FORMAT_VERSION,
            network=self.network.settings,
            tasks=self.network.tasks,
            built_for=self.network.built_for,
            code=code_of(self.network.settings.model_dump()),
            post_processing=self.post_processing,
            weights_digest=save_weights(self.network, folder / WEIGHTS_FILE),
            encoder_digest=save_weights(self.encoder, folder / ENCODER_FILE) if self.encoder else None,
            channel=self.channel,
        )
        write_json(folder / DESCRIPTION_FILE, description.model_dump(mode="json"))

    @classmethod
    def load(
        cls, path: str | Path, device: str | torch.device = "cpu", *, trust: Collection[str] = ()
    ) -> "Detector | Ensemble":
        """Load a model from the folder of a run or an ensemble, or from its `model/`. The files are plain data.

        A model with a user's own classes imports them, and so loads only if `trust` names their modules.
        """
        device = choose_device(str(device), "device='cpu'")
        folder = model_folder(Path(path))
        if is_ensemble(folder):
            from mtl_sed.detection.ensemble import Ensemble

            return Ensemble.read(folder, partial(cls.load, device=device, trust=trust))
        return cls.load_single(folder, device, trust=trust)

    @classmethod
    def load_single(cls, path: Path, device: str | torch.device = "cpu", *, trust: Collection[str] = ()) -> "Detector":
        """Load a model as `load` does, but refuse an ensemble, for callers that need the network itself."""
        require_single(path)
        folder = model_folder(path)
        description_path, weights_path = folder / DESCRIPTION_FILE, folder / WEIGHTS_FILE
        stored = read_json(description_path)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if version in (1, 2, 3, 4):  # The other fields that these formats lack default to the old behaviour.
            stored = _with_tasks(stored, description_path)
        else:
            require_format(version, FORMAT_VERSION, description_path)
        description = _Description.parse(stored, description_path)
        require_trusted(settings := description.network.model_dump(), trust, folder)
        harmless = f'. If the edit changes no result, delete the class from "code" in {description_path}'
        require_same_code(settings, description.code, folder, harmless)
        network = Network(description.network, description.tasks, description.built_for)
        load_weights(network, weights_path, description.weights_digest)
        for block in network.modules():
            if isinstance(block, Cnn14Block):  # otherwise each pass copies weights of up to 150 MB into this order
                block.to(memory_format=torch.channels_last)
        encoder = None
        if spec := network.settings.encoder:
            from mtl_sed.nn.encoder import FrozenEncoder

            encoder = FrozenEncoder.untrained(spec, network.settings)
            load_weights(encoder, folder / ENCODER_FILE, description.encoder_digest)
        return cls(network.to(device), description.post_processing, encoder and encoder.to(device), description.channel)
