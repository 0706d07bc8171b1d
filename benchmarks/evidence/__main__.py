"""Train the runs behind docs/evidence.md and print its tables. The same command resumes them."""

import argparse
from pathlib import Path

from benchmarks.evidence.questions import QUESTIONS, RECORDINGS
from benchmarks.evidence.runs import train_all
from benchmarks.evidence.tables import print_tables


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("recordings", type=Path, help=f"the folder that holds {', '.join(RECORDINGS)}")
    parser.add_argument("out", type=Path, help="the runs go to a folder in it for each number of steps")
    parser.add_argument("--mixed-desed", type=Path, help="a corpus in DESED's layout")
    parser.add_argument("--mixed-tut", type=Path, help="a corpus in TUT's layout")
    parser.add_argument("--questions", nargs="+", choices=QUESTIONS, default=list(QUESTIONS))
    parser.add_argument("--seeds", type=int, default=3, help="0 trains nothing, and prints the tables so far")
    parser.add_argument("--steps", type=int, default=300)
    given = parser.parse_args()

    folders = {name: given.recordings / name for name in RECORDINGS if (given.recordings / name).is_dir()}
    folders |= {name: folder for name in ("mixed_desed", "mixed_tut") if (folder := getattr(given, name))}
    questions, out = [QUESTIONS[name] for name in given.questions], given.out.resolve() / f"{given.steps}_steps"
    train_all(questions, {name: folder.resolve() for name, folder in folders.items()}, out, given.seeds, given.steps)
    print_tables(questions, out)


if __name__ == "__main__":
    main()
