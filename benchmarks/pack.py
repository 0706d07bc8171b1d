"""Pack the wheels and the audio that `benchmarks/gpu.sh` needs on an offline machine."""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[1]
LIMIT_MB = 55
# The offline machine has these already, as they are or as dependencies of one another.
PROVIDED = {
    "torch",
    "pytorch-lightning",
    "numba",
    "llvmlite",
    "numpy",
    "scipy",
    "pandas",
    "matplotlib",
    "setuptools",
    "jinja2",
}
# No part of gpu.sh imports them, and a pack would be too large with them.
UNUSED = {"av", "praatio", "python-calamine", "wandb", "tensorboardx"}
FOR_THE_TESTS = {"hypothesis"}
# Glibc 2.28 is what PyTorch's own wheels need. Older tags must be listed, since pip does not infer them.
LINUX_TAGS = [f"manylinux_2_{minor}" for minor in range(28, 16, -1)] + ["manylinux2014"]
RECORDINGS = ("audio", "events.tsv", "split.tsv")
LISTING = "requirements.txt"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a folder with audio/, events.tsv and split.tsv")
    parser.add_argument("--out", type=Path, default=PROJECT / "build/gpu-pack", help="default: build/gpu-pack")
    parser.add_argument("--python", default="3.12", help="the offline machine's Python version (default: 3.12)")
    parser.add_argument("--machine", default=platform.machine(), help="its processor, such as x86_64 or aarch64")
    arguments = parser.parse_args()
    out = arguments.out
    if missing := [name for name in RECORDINGS if not (arguments.recordings / name).exists()]:
        parser.error(f"{arguments.recordings} has no {' and no '.join(missing)}")
    if out.exists() and {path.name for path in out.iterdir()} not in (set(), {LISTING, "wheels", "recordings"}):
        parser.error(f"{out} holds something other than an earlier pack; name a new folder with --out")

    with tempfile.TemporaryDirectory() as scratch:
        pack = Path(scratch)
        (pack / LISTING).write_text("\n".join(requirements((PROJECT / "pyproject.toml").read_text())) + "\n")
        download_wheels(pack / LISTING, pack / "wheels", arguments.python, arguments.machine)
        wheels = megabytes(pack / "wheels")
        audio = sum(megabytes(arguments.recordings / name) for name in RECORDINGS)
        if wheels + audio >= LIMIT_MB:
            room = LIMIT_MB - wheels
            sys.exit(f"The recordings take {audio:.1f} MB, and {room:.1f} MB are left. Name a smaller set of them.")
        for file in (file for name in RECORDINGS for file in files_in(arguments.recordings / name)):
            copy = pack / "recordings" / file.relative_to(arguments.recordings)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)  # This leaves the permissions behind, so the copy is never read-only.
        if out.exists():
            shutil.rmtree(out)
        out.mkdir(parents=True)
        for path in pack.iterdir():
            shutil.move(path, out)
    print(f"{out} takes {megabytes(out):.1f} MB: {wheels:.1f} MB of wheels and {audio:.1f} MB of recordings.")


def requirements(pyproject: str) -> list[str]:
    """What the project and its GPU tests need, and the offline machine lacks."""
    project = tomllib.loads(pyproject)["project"]
    running = [line for line in project["dependencies"] if package_name(line) not in PROVIDED | UNUSED]
    return running + [line for line in project["optional-dependencies"]["dev"] if package_name(line) in FOR_THE_TESTS]


def package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def download_wheels(listing: Path, folder: Path, python: str, machine: str) -> None:
    """pip takes only wheels for another Python, so packages that publish none, such as antlr4's, are built first."""
    with tempfile.TemporaryDirectory() as built:
        pip("wheel", "--wheel-dir", built, "--requirement", listing)
        target = [f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in LINUX_TAGS)]
        pip("download", *target, "--only-binary=:all:", "--find-links", built, "--dest", folder, "-r", listing)
    for wheel in folder.iterdir():
        if package_name(wheel.name.partition("-")[0]) in PROVIDED:
            wheel.unlink()


def pip(*arguments: str | Path) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode:
        sys.exit("pip could not get the wheels, for the reason above. Packing needs a machine that can reach PyPI.")


def files_in(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in files_in(path)) / 1e6


if __name__ == "__main__":
    main()
