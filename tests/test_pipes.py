"""Commands whose output nobody reads, as after `| head`."""

import json
import os
import subprocess
import sys

import pytest

from tests.factories import PROJECT, write_noise
from tests.processes import TINY

RUN = PROJECT / "tests/data/run_v3"
MAIN = "from mtl_sed.commands.cli import main; main()"


def unread(*arguments, script=MAIN, also_errors=False, **options):
    """Runs with a pipe that has lost its reader, and gives the status and the messages."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        process = subprocess.run(
            [sys.executable, "-c", script, *map(str, arguments)],
            cwd=PROJECT,
            stdout=pipe,
            stderr=pipe if also_errors else subprocess.PIPE,
            text=True,
            **options,
        )
    return process.returncode, process.stderr or ""


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["--help", "train --help", "check --cfg job"])
def test_a_command_ends_well_and_says_nothing(arguments):
    assert unread(*arguments.split()) == (0, "")


def test_streams_that_were_never_open_do_no_harm():
    script = "from mtl_sed.io.pipes import *; outlast_readers(); sys.stdout.flush(); sys.stderr.write('x')"
    assert unread(script=script, preexec_fn=lambda: os.closerange(1, 3)) == (0, "")


@pytest.mark.slow
def test_an_error_keeps_its_status():
    assert unread("train", "hello", also_errors=True) == (1, "")


@pytest.mark.slow
def test_detect_stops_unless_it_has_files_to_write(tmp_path):
    for name in "abcd":
        write_noise(tmp_path / f"in/{name}.wav", 1)
    (tmp_path / "in/z.wav").touch()  # an error, if the command gets this far
    assert unread("detect", RUN, tmp_path / "in") == (0, "")
    assert unread("detect", RUN, tmp_path / "in", "--out", tmp_path / "all.json", also_errors=True) == (1, "")
    assert len(json.loads((tmp_path / "all.json").read_text())) == 4


@pytest.mark.slow
def test_a_sweep_finishes_its_jobs_and_its_report(tmp_path):
    arguments = ["train", "-m", *TINY, "trainer.max_steps=2", f"sweep_dir={tmp_path}"]
    assert unread(*arguments, also_errors=True) == (0, "")
    assert len(list(tmp_path.glob("*/metrics.json"))) == 1
    assert (tmp_path / "report/alpha.png").exists()
