"""Parts of the scripted models that these tests share."""

import json
import random
from pathlib import Path

from evolve.commands.check import check_workspace


def texts(count):
    """No two are near copies."""
    rng = random.Random(0)
    return [
        " ".join("".join(rng.choices("bdglmnrstaeiou", k=5)) for _ in range(5))
        for _ in range(count)
    ]


def is_for_the_mutator(request):
    return '"champion"' in request.last


def offering(*changes):
    """Each is (surface, section, value)."""
    keys = ("surface", "section", "value")
    own = [dict(zip(keys, each, strict=True)) | {"hypothesis": "It helps."} for each in changes]
    return json.dumps({"mutations": own})


def compared(cli, root, rule):
    Path("new.txt").write_text(f"Do the task.\n\n{rule}\n")
    approve = ("--approve", check_workspace(Path(root))["contract"])
    told = json.loads(cli("-C", root, "compare", "live", "new.txt", "--json", *approve).stdout)
    assert cli("-C", root, "verify").returncode == 0
    return told
