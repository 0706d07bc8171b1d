"""An exported model's decoder as one Python file, put together from the code that `Detector` itself runs."""

import ast
import inspect
import pprint
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from mtl_sed.detection import standalone
from mtl_sed.detection.detector import Detector
from mtl_sed.detection.result import BOUNDARIES, EVENTS, scores_name

OPENING = '''"""Events from a model that mtl-sed exported. It needs only NumPy.

    session = onnxruntime.InferenceSession("model.onnx")
    for label, onset, offset, confidence in detect(session, samples):
        print(label, onset, offset, confidence)
"""

{imports}
from math import inf

SETTINGS = {settings}


def _kernel(function):
    """For many classes and hours of audio, return numba.njit(cache=True)(function)."""
    return function


def detect(session, samples):
    """The events in mono float samples at SETTINGS["sample_rate"], by onset. Times are in seconds."""
    return events_in(session, samples, {method}, SETTINGS)
'''


def decoder_source(detector: Detector) -> str:
    method, settings = _decoding(detector)
    parts = dict.fromkeys(_definitions(standalone.__name__, {"events_in", method}))
    imports = sorted(part for part in parts if part.startswith(("import ", "from ")))
    written = pprint.pformat(settings, width=108, compact=True, sort_dicts=False).replace("\n", "\n" + 11 * " ")
    opening = OPENING.format(imports="\n".join(imports), settings=written, method=method)
    return opening + "".join(f"\n\n{part}\n" for part in parts if part not in imports)


def _decoding(detector: Detector) -> tuple[str, dict[str, Any]]:
    """Return the name of the function in `standalone` that finds this detector's events, and its settings."""
    post, classes = detector.post_processing, detector.tasks[EVENTS].classes
    settings: dict[str, Any] = {
        "sample_rate": detector.features.sample_rate,
        "frame_seconds": detector.frame_seconds,
        "outputs": [scores_name(task) for task in (EVENTS, BOUNDARIES) if task in detector.network.kept_tasks],
        "classes": classes,
        "thresholds": post.event_thresholds(classes)[:, 0].tolist(),
    }
    if post.paths:
        groups = [(rows.start, rows.stop, *columns) for rows, *columns in post.paths.groups(len(classes))]
        return "by_paths", settings | {"groups": groups, "path_numbers": post.paths.numbers}
    if post.method == "median":
        return "by_median", settings | {"median_frames": [post.median_frames[label] for label in classes]}
    filters = [post.boxes[label] for label in classes]
    return "by_boxes", settings | {"boxes": [(box.half_window, tuple(box.rule)) for box in filters]}


def _definitions(module: str, wanted: set[str]) -> Iterator[str]:
    """Yield the source of the `wanted` names and of all that they use, following imports within the package."""
    source = inspect.getsource(import_module(module))
    statements, lines = ast.parse(source).body, source.splitlines()
    needed: set[str] = set()
    while new := wanted - needed - {"_kernel"}:  # OPENING defines its own `_kernel`.
        needed |= new
        used = (node for each in statements if _defined_by(each) & new for node in ast.walk(each))
        wanted = {node.id for node in used if isinstance(node, ast.Name)}
    for statement in statements:
        if not (names := _defined_by(statement) & needed):
            continue
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("mtl_sed."):
            yield from _definitions(str(statement.module), names)
        else:
            first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
            yield "\n".join(lines[first - 1 : statement.end_lineno])


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
