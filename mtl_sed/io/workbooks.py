"""The sheets of an Excel or LibreOffice workbook, as text that the readers of tables take."""

import json
import logging
import signal
import subprocess
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mtl_sed.core.errors import UserError, some
from mtl_sed.io import label_text, workbook_cells
from mtl_sed.io.label_settings import LabelSettings
from mtl_sed.io.label_text import Origin, Text, require_small

log = logging.getLogger(__name__)

WORKBOOK_SUFFIXES = {"xlsx", "xlsm", "xlsb", "xls", "ods"}


def read_sheets(path: Path, settings: LabelSettings, fits: Callable[[list[str]], object]) -> dict[str, Text]:
    """Return the sheets whose lines satisfy `fits`, by name. If several do, the settings must choose among them."""
    sheets, wanted = _sheets(path), {name.casefold() for name in settings.sheets}
    filled = {
        name: Text(Origin(path, f"sheet {name}", "row"), lines)
        for name, is_visible, lines in sheets
        if (is_visible or name.casefold() in wanted) and any(map(str.strip, lines))
    }
    fitting = [name for name, text in filled.items() if fits(text.lines)]
    chosen = [name for name in fitting if name.casefold() in wanted or "*" in wanted]
    if len(fitting) > 1 and not chosen:
        one, every = settings.typed("sheets", fitting[:1]), settings.typed("sheets", ["*"])
        raise UserError(
            f"{path} has such a table on the sheets {some(fitting)}; choose with {one}, or all with {every}"
        )
    if unknown := wanted - {"*", *(name.casefold() for name, _, _ in sheets)}:
        log.warning("%s has no sheet %s.", path, some(sorted(unknown)))
    # If no sheet fits, the first is returned, so that its reader can say what it lacks.
    chosen = chosen or fitting or list(filled)[:1]
    if not chosen:
        raise UserError(f"{path} has no visible sheet with anything on it")
    if fitting and (others := [name for name in filled if name not in chosen]):
        log.info("%s: reading the sheet %s, and not %s.", path, some(chosen), some(others))
    return {name: filled[name] for name in chosen}


def _sheets(path: Path) -> list[tuple[str, bool, list[str]]]:
    require_small(path, path.stat().st_size)
    # The old .xls format is not a zip archive.
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        require_small(path, sum(member.file_size for member in archive.infolist()), "is, once unpacked,")
    request = json.dumps([str(path), label_text.LARGEST_MEGABYTES * 1e6]).encode()
    done = subprocess.run([sys.executable, "-P", workbook_cells.__file__], input=request, capture_output=True)
    if done.returncode in (workbook_cells.TOO_LARGE, -signal.SIGABRT):
        raise UserError(
            f"{path} is too large: a sheet may span {workbook_cells.MOST_CELLS:,} cells, and the text may take "
            f"{label_text.LARGEST_MEGABYTES} MB. Delete any stray cell far from the table, or save the table as CSV"
        )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"{path} cannot be read as a workbook ({reason}); save it again, or as CSV")
    return json.loads(done.stdout)
