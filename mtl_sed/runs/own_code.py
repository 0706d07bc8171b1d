"""Digests of a user's classes, so that a run of edited code never passes for the run from before the edit."""

import ast
import hashlib
import inspect
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mtl_sed.core.parts import TARGET, imported, targets_in
from mtl_sed.runs.identity import identity


def code_digests(settings: Mapping[str, Any]) -> dict[str, str]:
    """For each class that decides the run's result and has a source. Installed libraries are left out."""
    used = identity(settings)
    targets = {*(value for key, value in used.items() if key.endswith(TARGET)), *targets_in([*used.values()])}
    sources = {target: _source(imported(target)) for target in sorted(targets)}
    return {target: hashlib.sha256(text.encode()).hexdigest()[:8] for target, text in sources.items() if text}


def _source(made: Any) -> str:
    """Its definition, and the statements of its file that it depends on. Comments and layout do not count."""
    # A notebook's classes have no file, but their methods do: their cell.
    methods = [member for member in vars(made).values() if inspect.isfunction(member)]
    try:
        anchor = next(iter(methods), made) if made.__module__ == "__main__" else made
        if Path(inspect.getfile(anchor)).is_relative_to(sysconfig.get_path("purelib")):
            return ""
        statements = ast.parse("".join(inspect.findsource(anchor)[0])).body
    except (OSError, TypeError, SyntaxError):
        return ""
    needed, found = {made.__qualname__.partition(".")[0]}, []
    while more := [each for each in statements if each not in found and needed.intersection(_defined_by(each))]:
        found += more
        needed |= {node.id for each in more for node in ast.walk(each) if isinstance(node, ast.Name)}
    return "\n".join(ast.unparse(each) for each in statements if each in found)


def _defined_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        yield statement.name
    elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        yield from (name.id for name in names if isinstance(name.ctx, ast.Store))
