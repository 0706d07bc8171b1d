"""A trained model: the network without its auxiliary branches, and all else that inference needs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor

from mtl_sed.core.batch import Batch, Outputs
from mtl_sed.core.devices import choose_device, exact_float32
from mtl_sed.core.errors import UserError, require_format, some
from mtl_sed.core.features import MelMagnitudes
from mtl_sed.core.labels import Clip
from mtl_sed.core.parts import code_of, require_same_code, require_trusted, unless_empty
from mtl_sed.core.settings import Settings
from mtl_sed.core.tasks import BUILT_IN_TASKS, TaskSpec, built_in_specs
from mtl_sed.detection.arrays import array_stream
from mtl_sed.detection.inputs import find_audio
from mtl_sed.detection.pipeline import Pipeline
from mtl_sed.detection.result import BOUNDARIES, EVENTS, Detection
from mtl_sed.io.audio import read_mono
from mtl_sed.io.digests import digest_of
from mtl_sed.io.files import read_json, replacing, write_json
from mtl_sed.io.streams import Stream, file_stream
from mtl_sed.nn.blocks import Cnn14Block
from mtl_sed.nn.network import Network
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.nn.settings import NetworkSettings
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput, Predictions

FORMAT_VERSION = 5
DESCRIPTION_FILE = "detector.json"
WEIGHTS_FILE = "weights.safetensors"


class _Description(Settings):
    format_version: int
    network: NetworkSettings
    tasks: Annotated[dict[str, TaskSpec], Field(min_length=1)]
    built_for: Annotated[tuple[str, ...], unless_empty(tuple)]  # the tasks that a user's own network has layers for
    code: Annotated[dict[str, str], unless_empty(dict)]  # the digests of a user's own layers
    post_processing: PostProcessing
    weights_digest: str | None = None  # the start of the file's SHA-256, which formats before 4 lack


class _EarlierClasses(Settings):
    classes: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]]


def _with_tasks(stored: dict[str, Any], source: Path) -> dict[str, Any]:
    """Formats before 5 have built-in tasks alone, and store only their classes."""
    rest = dict(stored)
    classes = _EarlierClasses.parse({"classes": rest.pop("classes", None)}, source).classes
    if unknown := classes.keys() - BUILT_IN_TASKS:
        raise UserError(f"{source} is damaged: its format has no task {some(sorted(unknown))}")
    return rest | {"tasks": built_in_specs(classes)}


def model_folder(path: Path) -> Path:
    """From a run folder or its `model/`."""
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION_FILE).is_file():
            return folder
    hint = "; its training command resumes it" if (path / "run.json").exists() else ""
    raise UserError(f"{path} holds no trained model: there is no model/{DESCRIPTION_FILE}{hint}")


@torch.no_grad()
@exact_float32()
def score_clips(network: Network, mels: Tensor, audible: Tensor, tasks: Collection[str] = ()) -> list[ClipOutput]:
    """Each clip's probabilities, with its padding cut off, for the tasks named or for all."""
    device = network.scaling.mean.device
    return clip_outputs(network.probabilities(network(mels.to(device), audible.to(device), tasks)), audible)


def clip_outputs(outputs: Mapping[str, Outputs], audible: Tensor) -> list[ClipOutput]:
    """From a batch's probabilities."""
    # Nothing trains the boundaries' clip scores.
    by_task = {task: output.clip.cpu().numpy() for task, output in outputs.items() if task != BOUNDARIES}
    framed = {task: output.frames.cpu().numpy() for task, output in outputs.items() if output.frames is not None}
    found = []
    for clip, length in enumerate(audible.sum(1).tolist()):
        events, boundaries = (framed[task][clip, :length] if task in framed else None for task in (EVENTS, BOUNDARIES))
        found.append(ClipOutput(events, {task: scores[clip] for task, scores in by_task.items()}, boundaries))
    return found


@dataclass(frozen=True)
class Detector:
    network: Network
    post_processing: PostProcessing

    def __post_init__(self) -> None:
        self.network.eval()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.network.classes[self.network.main_task]

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def at_threshold(self, threshold: float) -> "Detector":
        """A copy with one threshold for all classes, in place of the tuned ones."""
        settings = self.post_processing.model_dump() | {"threshold": threshold, "tuned_thresholds": {}}
        return Detector(self.network, PostProcessing.parse(settings))

    def __call__(
        self,
        audio: str | Path | np.ndarray | Tensor,
        sample_rate: float | None = None,
        *,
        scores: bool = True,
        float32: bool = False,
        progress: bool = True,
    ) -> Detection:
        """The events in a file, or in an array of samples with its `sample_rate`.

        `scores` keeps the frame scores. `float32` forgoes bfloat16 on hardware that has it.
        """
        if not isinstance(audio, str | Path):
            source = partial(array_stream, audio, sample_rate)
        elif sample_rate is None:
            source = partial(file_stream, Path(audio))
        else:
            raise UserError("sample_rate is for arrays; a file has its own")
        (outcome,) = self._pipeline(float32).run([source], scores=scores, overview=False, progress=progress)
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    def detect_files(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        scores: bool = True,
        float32: bool = False,
        progress: bool = True,
        overview: bool = False,
    ) -> Iterator[tuple[Path, Detection | UserError]]:
        """Each audio file in these files and folders, with its events or what is wrong with it.

        Short files share batches. `overview` keeps a spectrogram to plot.
        """
        files = list(find_audio([paths] if isinstance(paths, str | Path) else paths))
        sources = [partial(file_stream, file) for file in files]
        outcomes = self._pipeline(float32).run(sources, scores=scores, overview=overview, progress=progress)
        return zip(files, outcomes, strict=True)

    @cached_property
    def _front_end(self) -> MelMagnitudes:
        return MelMagnitudes(self.network.settings.features)

    def _pipeline(self, float32: bool) -> Pipeline:
        device = self.network.scaling.mean.device
        front_end = self._front_end.to(device)
        in_bfloat16 = not float32 and has_bfloat16(device)
        score = torch.autocast(device.type, torch.bfloat16, in_bfloat16)(partial(score_clips, self.network))
        return Pipeline(self.network, self.post_processing, front_end, score)

    def predict(self, batches: Iterable[Batch], durations: Mapping[str, float]) -> Predictions:
        """`durations` names the clips, in the order in which the batches hold them."""
        outputs = [output for batch in batches for output in score_clips(self.network, batch.mels, batch.audible)]
        return Predictions.of(outputs, durations, self.network.classes, self.network.settings.frame_seconds)

    def predict_files(self, files: Sequence[Clip]) -> tuple[Predictions, dict[str, float]]:
        """The scores that detection would filter and threshold, already silenced, and the files' durations."""
        rate = self.network.settings.features.sample_rate
        sources = [
            partial(file_stream, file.audio) if file.end is None else partial(_section_stream, file, rate)
            for file in files
        ]
        raw = replace(self, post_processing=self.post_processing.unfiltered()).at_threshold(1)
        outputs, durations = [], {}
        outcomes = replace(raw._pipeline(float32=False), limits_scores=False).run(sources, True, False, True)
        for file, found in zip(files, outcomes, strict=True):
            if isinstance(found, UserError):
                raise found
            by_task = {task: np.array(list(scores.values())) for task, scores in found.clip_scores.items()}
            if found.frame_scores is not None:
                by_task = {EVENTS: found.frame_scores.max(0)} | by_task  # which silences nothing further
            outputs.append(ClipOutput(found.frame_scores, by_task, found.boundary_scores))
            durations[file.name] = found.seconds
        return Predictions.of(outputs, durations, self.network.classes, self.network.settings.frame_seconds), durations

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        # Each is copied, since the file format refuses weights that are tied.
        state = self.network.state_dict()
        weights = {name: t.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in state.items()}
        with replacing(folder / WEIGHTS_FILE) as draft:
            draft.write_bytes(safetensors.torch.save(weights))
        description = _Description(
            format_version=FORMAT_VERSION,
            network=self.network.settings,
            tasks=self.network.tasks,
            built_for=self.network.built_for,
            code=code_of(self.network.settings.model_dump()),
            post_processing=self.post_processing,
            weights_digest=digest_of(folder / WEIGHTS_FILE),
        )
        write_json(folder / DESCRIPTION_FILE, description.model_dump(mode="json"))

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "cpu", *, trust: Collection[str] = ()) -> "Detector":
        """From a run folder or its `model/`. Both files are plain data.

        A model with a user's own classes imports them, and so loads only if `trust` names their modules.
        """
        device = choose_device(str(device), "device='cpu'")
        folder = model_folder(Path(path))
        description_path, weights_path = folder / DESCRIPTION_FILE, folder / WEIGHTS_FILE
        stored = read_json(description_path)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if version in (1, 2, 3, 4):  # The other fields that they lack have their behaviour as defaults.
            stored = _with_tasks(stored, description_path)
        else:
            require_format(version, FORMAT_VERSION, description_path)
        description = _Description.parse(stored, description_path)
        require_trusted(settings := description.network.model_dump(), trust, folder)
        harmless = f'. If the edit changes no result, delete the class from "code" in {description_path}'
        require_same_code(settings, description.code, folder, harmless)
        network = Network(description.network, description.tasks, description.built_for)
        _load_weights(network, weights_path, description.weights_digest)
        for block in network.modules():
            if isinstance(block, Cnn14Block):  # otherwise each pass copies weights of up to 150 MB into this order
                block.to(memory_format=torch.channels_last)
        return cls(network.to(device), description.post_processing)


def _section_stream(section: Clip, rate: int) -> AbstractContextManager[Stream]:
    assert section.end is not None
    return array_stream(read_mono(section.audio, rate, section.start, section.end - section.start), rate)


def _load_weights(network: Network, path: Path, digest: str | None) -> None:
    damaged = f"{path} is damaged, or belongs to another model"
    remedy = "Copy it again, or delete the run's metrics.json and repeat its training command to write it anew"
    if digest and digest_of(path) != digest:
        raise UserError(f"{damaged}: it does not match its checksum. {remedy}")
    try:
        network.load_state_dict(weights := safetensors.torch.load_file(path))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise UserError(f"{damaged}: {error}. {remedy}") from None
    # Without a checksum, lost bytes still show: training leaves no matrix and no variance at zero throughout.
    for name, values in () if digest else weights.items():
        if (values.ndim > 1 or name.endswith(("running_var", "deviation"))) and not values.any():
            raise UserError(f"{damaged}: {name} holds only zeros. {remedy}")
