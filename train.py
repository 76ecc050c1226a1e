"""`evolve run` on the workspace in this folder. Takes the same options.

The search itself is in evolve/experiments/search.py.
"""

import sys
from pathlib import Path

from evolve.cli.app import main

if __name__ == "__main__":
    main(["-C", str(Path(__file__).parent), "run", *sys.argv[1:]])
