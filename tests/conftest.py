import pytest
from hypothesis import settings

from mtl_sed.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """Keeps every test, and every process that one starts, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("MTL_SED_CACHE", str(folder))
        yield folder


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `mtl-sed ARGUMENTS` in this process and return what it printed. An error ends in SystemExit."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["mtl-sed", *map(str, arguments)])
        capsys.readouterr()
        main()
        return capsys.readouterr().out

    return run
