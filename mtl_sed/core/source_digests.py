"""Digests of a user's classes, so that edited code never passes for the code that a run was trained with."""

import ast
import hashlib
import inspect
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any


@cache
def source_digest(made: Any) -> str | None:
    """Return a digest of a class's definition, and of the statements in its file that it depends on.

    Comments and layout do not count. The digest is cached, since the file may be edited while the class stays as it was
    imported. It is None for a class of an installed library, or one without a source.
    """
    try:
        # A notebook's classes have no source file, but their methods lead to the cell that defines them.
        methods = [member for member in vars(made).values() if inspect.isfunction(member)]
        anchor = next(iter(methods), made) if made.__module__ == "__main__" else made
        if Path(inspect.getfile(anchor)).is_relative_to(sysconfig.get_path("purelib")):
            return None
        statements = ast.parse("".join(inspect.findsource(anchor)[0])).body
    except (OSError, TypeError, SyntaxError):
        return None
    needed, found = {made.__qualname__.partition(".")[0]}, []
    while more := [each for each in statements if each not in found and needed.intersection(_defined_by(each))]:
        found += more
        needed |= {node.id for each in more for node in ast.walk(each) if isinstance(node, ast.Name)}
    content = ascii(_plain([each for each in statements if each in found]))
    return hashlib.sha256(content.encode()).hexdigest()[:8] if found else None


def _defined_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        yield statement.name
    elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def _plain(node: Any) -> Any:
    """Convert a syntax tree to plain values, without docstrings or the empty fields that vary by Python version."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return node
    return type(node).__name__, {
        name: _plain(value) for name, value in ast.iter_fields(node) if value not in (None, [])
    }


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
