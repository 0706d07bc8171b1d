"""The same as `mtl-sed evaluate`."""

import sys

from mtl_sed.commands.hydra.apps import run_command

if __name__ == "__main__":
    run_command("evaluate", sys.argv[1:])
