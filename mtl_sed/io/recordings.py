"""Which of a folder's files are recordings, for training, `check` and `detect` alike."""

import codecs
from pathlib import Path

from mtl_sed.core.errors import some
from mtl_sed.core.labels import AUDIO_SUFFIXES
from mtl_sed.io.audio_file import warn_once
from mtl_sed.io.search import is_hidden, search, suffix_of

# Files with these suffixes often lie beside recordings. Other text files are recognised by their content.
OTHER_SUFFIXES = {
    *("csv", "eaf", "jams", "json", "md", "textgrid", "tsv", "txt", "xml", "yaml"),
    *("doc", "docx", "ods", "odt", "parquet", "pdf", "xls", "xlsx", "db", "ini"),
    *("bmp", "gif", "heic", "jpeg", "jpg", "png", "tif", "tiff", "webp"),
    *("ckpt", "npy", "npz", "onnx", "pt", "pyc", "safetensors"),
}
SNIFFED_BYTES = 4096


def is_audio(path: Path) -> bool:
    return suffix_of(path) in AUDIO_SUFFIXES


def recordings_under(folder: Path) -> tuple[list[Path], list[OSError]]:
    """Return the audio files under a folder, and an error for each folder that cannot be listed.

    A warning names any other files that might be recordings.
    """
    files, unreadable = search(folder)
    if doubtful := [path.relative_to(folder) for path in files if _is_doubtful(path)]:
        problem = "has files that might be recordings, and are passed over for a hidden name or an unknown suffix: %s"
        warn_once(folder, problem, some(doubtful, 10))
    return [path for path in files if is_audio(path) and not is_hidden(path)], unreadable


def _is_doubtful(path: Path) -> bool:
    if is_hidden(path):
        return is_audio(path) and not path.name.startswith("._")  # macOS keeps a file's attributes under that prefix.
    return not (is_audio(path) or suffix_of(path) in OTHER_SUFFIXES or _is_text(path))


def _is_text(path: Path) -> bool:
    try:
        if not path.is_file():  # Opening a FIFO would wait for ever.
            return False
        with path.open("rb") as file:
            return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(file.read(SNIFFED_BYTES))
    except (OSError, UnicodeDecodeError):
        return False
