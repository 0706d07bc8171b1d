"""How to get the parts of DESED that are only on YouTube."""

import shlex
from pathlib import Path

from mtl_sed.datasets.desed import PARTS

ON_YOUTUBE = ("validation", "strong_real", "weak", "unlabelled")
# This function of the `desed` package reads a table that is already there. Its `download_audioset_data` would fetch
# the tables again under the default agent of `requests`, and save a refusal in the place of audioset_strong.tsv.
GET_CLIPS = "import sys, desed; desed.download.download_audioset_files_from_csv(*sys.argv[1:])"


def youtube_advice(folder: Path) -> str:
    folder = folder.resolve()
    workplace = shlex.quote(str(folder / "youtube"))  # The package deletes any tmp/ in the current folder.
    downloads = "\n".join(
        shlex.join(["env/bin/python", "-c", GET_CLIPS, f"{folder}/metadata/{table}", f"{folder}/audio/{audio}"])
        for _, table, audio, _ in (PARTS[name] for name in ON_YOUTUBE)
    )
    return f"""
The validation, real strong, weak and unlabelled clips are on YouTube, and in no archive. These commands fetch them
with the `desed` package. It needs Python 3.13 or earlier, a C++ compiler, FFmpeg and SoX with its headers (on Debian,
`apt install g++ ffmpeg sox libsox-dev`). Repeat a command to try its missing clips again.

mkdir -p {workplace} && cd {workplace}
python3 -m venv env && env/bin/pip install desed 'setuptools<81'
{downloads}

Do not use DESED_task's download script on this folder: it skips the real strong clips, since their table is here.
To see what is still missing, run: mtl-sed check dataset=desed dataset.root={shlex.quote(str(folder))}
"""
