"""Finding label files, and giving each to the reader of its format."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from mtl_sed.core.errors import UserError, some
from mtl_sed.io.label_formats.elan import read_eaf
from mtl_sed.io.label_formats.jams import read_jams
from mtl_sed.io.label_formats.label_studio import read_export
from mtl_sed.io.label_formats.marks import POINT_SECONDS, LabelFile, Mark, NotLabels
from mtl_sed.io.label_formats.praat import read_textgrid
from mtl_sed.io.label_formats.rttm import read_rttm
from mtl_sed.io.label_formats.sonic_visualiser import read_svl
from mtl_sed.io.label_formats.tabular import read_tabular
from mtl_sed.io.label_settings import LabelSettings
from mtl_sed.io.problems import Problems
from mtl_sed.io.search import files_under, suffix_of
from mtl_sed.io.tables import TABLE_SUFFIXES
from mtl_sed.io.workbooks import WORKBOOK_SUFFIXES

log = logging.getLogger(__name__)

TABULAR_SUFFIXES = TABLE_SUFFIXES | WORKBOOK_SUFFIXES
READERS: dict[str, Callable[[LabelFile], Iterator[Mark]]] = {
    **dict.fromkeys(TABULAR_SUFFIXES, read_tabular),
    "textgrid": read_textgrid,
    "eaf": read_eaf,
    "svl": read_svl,
    "sv": read_svl,
    "jams": read_jams,
    "json": read_export,
    "rttm": read_rttm,
}
TOOLS_ENDING = re.compile(r"((\.Table\.\d+)?\.selections|\.BirdNET\.(selection\.table|results))$", re.IGNORECASE)


def label_files(path: Path, suffixes: Collection[str] = READERS.keys()) -> list[Path]:
    """Return the file itself, or the label files in a folder, without the lock files that Excel keeps there."""
    if not path.is_dir():
        return [path]
    if not (files := [file for file in files_under(path, suffixes) if not file.name.startswith("~$")]):
        raise UserError(f"{path} holds no label files ({', '.join(sorted(suffixes))})")
    return files


def read_marks(path: Path, settings: LabelSettings, problems: Problems) -> Iterator[Mark]:
    """Read a label file or a folder of them. A file that names no audio is about the audio with the same name."""
    points: list[str] = []
    files, passed_over = label_files(path), {}
    for file in files:
        own_name = TOOLS_ENDING.sub("", str(file.relative_to(path).with_suffix("")) if file != path else file.stem)
        reader = READERS.get(suffix_of(file), read_tabular)
        try:
            yield from reader(LabelFile(file, own_name, settings, problems, points))
        except NotLabels as error:
            passed_over[file] = str(error)
        except UserError as error:
            problems.add(error)
    if len(passed_over) == len(files):
        problems.extend(passed_over.values())
    elif passed_over:
        log.warning("These files are passed over:\n  %s", some(passed_over.values(), separator="\n  "))
    if len(kinds := Counter(file.suffix.lower() for file in files if file not in passed_over)) > 1:
        log.info("%s: reading %s files together.", path, ", ".join(f"{n} {suffix}" for suffix, n in kinds.items()))
    if points:
        log.info("Each point label is read as an event of %g s: %s", POINT_SECONDS, some(points, separator="; "))
