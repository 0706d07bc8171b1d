"""The same as `mtl-sed train`."""

import sys

from mtl_sed.commands.hydra.apps import run_command

if __name__ == "__main__":
    run_command("train", sys.argv[1:])
