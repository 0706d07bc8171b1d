"""`mtl-sed export`: a model from waveform to scores as ONNX, checked against PyTorch, and its decoder."""

import json
import logging
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mtl_sed.commands.destinations import require_writable
from mtl_sed.core.devices import choose_device
from mtl_sed.core.errors import UserError, some
from mtl_sed.core.parts import targets_in
from mtl_sed.detection.decoder_source import decoder_source
from mtl_sed.detection.detector import Detector
from mtl_sed.detection.graph import WaveformToScores
from mtl_sed.detection.result import EVENTS, Detection, scores_name
from mtl_sed.io.files import fitting, replacing, write_text
from mtl_sed.scoring.postprocessing import PostProcessing

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
LIBRARIES = ("onnx", "onnxscript", "onnxruntime")
OLDEST_TORCH = "2.9"  # the first release whose exporter handles the graph
OPSET = 18
TRACED_SHAPE = (2, 2.3)  # recordings, and their length in clips
CHECKED_SHAPES = ((3, 0.37), (1, 1), (1, 3.1))
TOLERANCE = 2e-3


def export(run: Path, path: Path, overwrite: bool, device: str, trust: Collection[str] = ()) -> None:
    if torch.__version__ < OLDEST_TORCH:
        raise UserError(f"export needs torch {OLDEST_TORCH} or later; copy model/ to an environment that has it")
    if missing := [library for library in LIBRARIES if not find_spec(library)]:
        raise UserError(f"export needs {some(missing)}: pip install {' '.join(missing)}, or the extra mtl-sed[onnx]")
    require_writable([path], overwrite)
    detector = Detector.load_single(run, choose_device(device, "--device cpu"), trust=trust)
    if detector.encoder:
        remedy = f"Train a network without one on its scores, with distil_from={run}"
        raise UserError(f"{run} has a pretrained encoder, which cannot be exported. {remedy}")
    decoder = path.with_name(fitting(f"{path.stem}_decoder.py")) if EVENTS in detector.tasks else None
    require_writable([decoder] if decoder else [], overwrite)
    with replacing(path) as draft, _blaming_own_parts(detector):
        _write(Detector.load_single(run, trust=trust), draft)
        if not (difference := _largest_difference(detector, draft)) <= TOLERANCE:
            raise UserError(f"ONNX Runtime's scores differ from PyTorch's by {difference:.2g}, so nothing was written")
    log.info("Wrote %s. Its scores in ONNX Runtime are within %.1e of PyTorch's.", path, difference)
    if decoder:
        write_text(decoder, decoder_source(detector))
        log.info("Wrote %s, whose detect(session, samples) gives the events.", decoder)


@contextmanager
def _blaming_own_parts(detector: Detector) -> Iterator[None]:
    """Report an export failure as caused by the user's own layers, if any, since the package's layers all export."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        if not (targets := dict.fromkeys(targets_in(detector.network.settings.model_dump()))):
            raise
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise UserError(
            f"{some(targets)} cannot be exported to ONNX, so nothing was written. A part has to use tensor operations "
            "that ONNX has, for any number of clips, and must not branch on a tensor's values. The cause was "
            f"{type(cause).__name__}: {reason}"
        ) from error


def _write(detector: Detector, path: Path) -> None:
    graph = WaveformToScores(detector.network, detector.post_processing.silence_absent).eval()
    if len(names := {scores_name(task): task for task in graph.tasks}) < len(graph.tasks):
        raise UserError(f"two of the tasks {some(graph.tasks)} would give outputs of one name; rename your own task")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # The exporter warns about PyTorch's internals.
        program = torch.onnx.export(
            graph,
            (torch.from_numpy(_probe(detector, *TRACED_SHAPE)),),
            input_names=["waveform"],
            output_names=list(names),
            dynamic_shapes=[{0: "batch", 1: "samples"}],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    settings = detector.network.settings
    metadata = {
        "format_version": FORMAT_VERSION,
        "sample_rate": settings.features.sample_rate,
        "frame_seconds": settings.frame_seconds,
        "classes": {task: detector.network.classes[task] for task in graph.tasks},
        "post_processing": _steps(detector.post_processing),
    }
    if EVENTS in detector.tasks:
        metadata["decoder"] = decoder_source(detector)
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    program.save(path, external_data=False)


def _steps(post: PostProcessing) -> dict[str, Any]:
    """Return the post-processing as metadata. With paths, thresholds move under `paths`, as they apply to events."""
    steps = post.model_dump()
    if post.paths:
        steps["paths"]["thresholds"], steps["tuned_thresholds"] = steps["tuned_thresholds"], {}
    return steps


def _largest_difference(detector: Detector, path: Path) -> float:
    """Return how far the ONNX scores are from the detector's, which uses neither the graph's layers nor stitching."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    unfiltered = replace(detector, post_processing=detector.post_processing.unfiltered())
    rate, differences = detector.network.settings.features.sample_rate, []
    tasks = detector.network.kept_tasks
    for shape in CHECKED_SHAPES:
        waveforms = _probe(detector, *shape)
        expected = [unfiltered(row, rate, float32=True, progress=False) for row in waveforms]
        for task, found in zip(tasks, session.run(list(map(scores_name, tasks)), {"waveform": waveforms}), strict=True):
            wanted = np.array([_scores(detection, task) for detection in expected])
            differences.append(np.abs(found - wanted).max() if found.shape == wanted.shape else np.inf)
    return float(np.max(differences))


def _scores(detection: Detection, task: str) -> np.ndarray | None:
    if task in detection.clip_scores:
        return np.array(list(detection.clip_scores[task].values()))
    return getattr(detection, scores_name(task))


def _probe(detector: Detector, recordings: int, clips: float) -> np.ndarray:
    """Make test audio: a gliding tone and noise that switch on and off, so that the scores change over time."""
    features, rng = detector.network.settings.features, np.random.default_rng(0)
    seconds = np.arange(round(clips * features.clip_samples)) / features.sample_rate
    tone_phase, noise_phase = rng.uniform(0, 2 * np.pi, (2, recordings, 1))
    tone = np.sin(2 * np.pi * 900 * seconds + 400 * np.sin(3 * seconds)) * (np.sin(seconds + tone_phase) > 0)
    noise = rng.standard_normal(tone.shape) * (0.03 + (np.sin(2.3 * seconds + noise_phase) > 0.5))
    return (0.1 * (tone + noise)).astype(np.float32)
