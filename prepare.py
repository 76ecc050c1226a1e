"""`evolve check` on the workspace in this folder. Takes the same options."""

import sys
from pathlib import Path

from evolve.cli.app import main

if __name__ == "__main__":
    main(["-C", str(Path(__file__).parent), "check", *sys.argv[1:]])
