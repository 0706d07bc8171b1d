import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from mtl_sed.commands.cli import main
from mtl_sed.distributed import stopping

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """Keeps every test, and every process that one starts, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("MTL_SED_CACHE", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def interruptible():
    """As inside a command, and with no signal left over from another test."""
    with stopping.at_once():
        yield


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `mtl-sed ARGUMENTS` in this process and return what it printed. An error ends in SystemExit.

    What it last wrote to standard error is in its `messages`.
    """

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["mtl-sed", *map(str, arguments)])
        capsys.readouterr()
        main()
        output, run.messages = capsys.readouterr()
        return output

    return run


@pytest.fixture
def quick_scoring(monkeypatch):
    """A run's results are saved with no spectrograms."""
    monkeypatch.setattr("mtl_sed.reporting.results.EXAMPLE_CLIPS", 0)


@pytest.fixture
def no_drawing(quick_scoring, monkeypatch):
    """For tests that are not about a run's results. Drawing its plots takes longer than a few steps do."""
    monkeypatch.setattr("mtl_sed.reporting.plots.save", lambda figure, path: None)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves its `folder` on loopback at its `url`, and lists its `requests`."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{http.server_port}", requests=requests)
        http.shutdown()
