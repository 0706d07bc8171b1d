"""Reading XML and JSON label files, with parser errors and unexpected structures turned into messages for the user."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from mtl_sed.core.errors import UserError
from mtl_sed.io.label_formats.marks import LabelFile
from mtl_sed.io.label_text import read_text


@contextmanager
def reading_as(file: LabelFile, kind: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"{file.path} cannot be read as {kind}: it lacks {error}") from None
    except (ArithmeticError, AttributeError, IndexError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(f"{file.path} cannot be read as {kind}: {error}") from None


def read_xml(file: LabelFile, root: str) -> ElementTree.Element:
    text = read_text(file.path, file.settings)
    if "<!ENTITY" in text:
        raise ValueError("it declares XML entities, which could unpack to any size")
    document = ElementTree.fromstring(text.lstrip())
    if document.tag != root:
        raise ValueError(f"it starts with <{document.tag}> and not <{root}>")
    return document


def read_json(file: LabelFile) -> Any:
    return json.loads(read_text(file.path, file.settings))


def number(value: Any) -> float:
    if not math.isfinite(result := float(value)):
        raise ValueError(f"{value} is no time")
    return result
