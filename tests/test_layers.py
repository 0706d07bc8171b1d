"""The package's layers, read from its source, and what importing it leaves alone."""

import ast
import tomllib
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.factories import PROJECT
from tests.processes import finish, start

LAYERS = [
    *("core", "io", "distributed", "datasets", "planning", "nn", "data", "scoring", "detection"),
    *("reporting", "inspection", "grouping", "training", "runs", "commands"),
]
FILES = {
    ".".join(path.relative_to(PROJECT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PROJECT.glob("mtl_sed/**/*.py"))
}
TREES = {module: ast.parse(path.read_bytes()) for module, path in FILES.items()}


def names_imported_by(module):
    """Anywhere in its file: in functions and under TYPE_CHECKING too."""
    package = ".".join(FILES[module].parent.relative_to(PROJECT).parts)
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


NAMES = {module: set(names_imported_by(module)) for module in FILES}
IMPORTS = {
    module: {name if name in FILES else name.rpartition(".")[0] for name in names if name.split(".")[0] == "mtl_sed"}
    for module, names in NAMES.items()
}


def height(module):
    """The package's root gathers the public names, and so stands above every layer."""
    return LAYERS.index(module.split(".")[1]) if "." in module else len(LAYERS)


def test_the_root_holds_the_layers_and_no_loose_module():
    assert {path.relative_to(PROJECT / "mtl_sed").parts[0] for path in FILES.values()} == {"__init__.py", *LAYERS}


def test_a_layer_imports_only_from_itself_and_those_before_it():
    assert "mtl_sed.runs.worker" in IMPORTS["mtl_sed.runs.launch"]  # which stands in a function
    assert [(module, other) for module in FILES for other in IMPORTS[module] if height(other) > height(module)] == []


def test_no_modules_import_each_other():
    try:
        TopologicalSorter(IMPORTS).prepare()
    except CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))


def test_only_the_commands_know_hydra_and_the_command_line():
    def knows(module):
        attributes = {ast.unparse(node) for node in ast.walk(TREES[module]) if isinstance(node, ast.Attribute)}
        libraries = {name.split(".")[0] for name in NAMES[module]}
        return "sys.argv" in attributes | NAMES[module] or libraries & {"hydra", "omegaconf"}

    assert {".".join(module.split(".")[:2]) for module in FILES if knows(module)} == {"mtl_sed.commands"}


def test_every_package_is_built_into_the_wheel():
    """Setuptools cannot both find packages and map conf/ in, so pyproject.toml lists them."""
    listed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    packages = {".".join(path.parent.relative_to(PROJECT).parts) for path in FILES.values()}
    assert set(listed) == packages | {"mtl_sed.conf"} and packages <= FILES.keys()


PROBE = """
import atexit, gc, logging, os, pkgutil, signal, sys, warnings
from contextlib import suppress
from omegaconf.basecontainer import BaseContainer

def state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "environment": dict(os.environ),
        "gc": (gc.get_threshold(), gc.isenabled(), gc.get_freeze_count()),
        "resolvers": dict(BaseContainer._resolvers),
        "logging": {
            each.name: (each.level, list(each.handlers), each.propagate)
            for each in loggers
            if isinstance(each, logging.Logger) and (each.level or each.handlers or not each.propagate)
        },
        "warnings": list(warnings.filters),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "path": list(sys.path),
    }

def register(function, *arguments, **keywords):
    if sys._getframe(1).f_globals["__name__"].startswith("mtl_sed"):
        print("Changed: atexit by", function)
    return function

libraries, modules = (words.split() for words in sys.argv[1:])
for name in libraries:
    with suppress(ImportError, AttributeError):  # An extra need not be installed.
        pkgutil.resolve_name(name)
atexit.register, before = register, state()
for module in modules:
    __import__(module)
    after = state()
    for kind in before:
        if before[kind] != after[kind]:
            print("Changed:", kind, "by", module)
    before = after
print("Imported", len(modules))
"""


@pytest.mark.slow
def test_importing_changes_nothing_in_the_process():
    libraries = sorted({name for names in NAMES.values() for name in names if not name.startswith("mtl_sed")})
    lines = finish(start("-c", PROBE, " ".join(libraries), " ".join(FILES))).splitlines()
    assert [line for line in lines if line.startswith(("Changed", "Imported"))] == [f"Imported {len(FILES)}"]
