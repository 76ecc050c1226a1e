"""The agent's side of a command audit: load the overrides, run the jobs, write receipts.

Standard library only, for Python 3.9 and newer, so that this file can be copied to your agent.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

__all__ = ["load_policy", "run_audit"]

_SURFACES = (
    "prompt",
    "tool_policy",
    "decomposition",
    "reflection",
    "skill_catalog",
    "agent_contracts",
    "tool_descriptions",
)


def load_policy() -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """All seven surfaces, empty unless overridden, and the receipt to report as `loaded`.

    Under `EVOLVE_<SURFACE>_STRICT=1`, a missing or invalid file ends the process.
    """
    policy: dict[str, dict[str, Any]] = {surface: {} for surface in _SURFACES}
    loaded = {}
    for surface in _SURFACES:
        variable = f"EVOLVE_{surface.upper()}_OVERRIDE"
        strict = os.environ.get(f"EVOLVE_{surface.upper()}_STRICT") == "1"
        if strict or os.environ.get(variable):
            try:
                policy[surface], loaded[surface] = _read_surface(os.environ.get(variable))
            except (OSError, ValueError) as error:
                if strict:
                    sys.exit(f"{variable}: {error}. Point it to a file with a JSON object.")
                print(f"{variable} is ignored: {error}", file=sys.stderr)
    return policy, loaded


def run_audit(
    rollout: Callable[[dict[str, dict[str, Any]], dict[str, Any]], Mapping[str, Any]],
) -> None:
    """Call `rollout(policy, job)` for each job, and write each result as soon as it is there.

    A job has `id`, `seed`, `text` and `metadata`. `rollout` returns `{"scores": {dimension:
    number}}`, with `note` and `cost_usd` if it has them. If it raises, that job is a gap.
    """
    if not {"EVOLVE_REQUEST", "EVOLVE_OUTPUT"} <= os.environ.keys():
        sys.exit("EVOLVE_REQUEST and EVOLVE_OUTPUT are not set. Start this with `evolve measure`.")
    policy, loaded = load_policy()
    jobs = json.loads(Path(os.environ["EVOLVE_REQUEST"]).read_bytes())
    with Path(os.environ["EVOLVE_OUTPUT"]).open("a", encoding="utf-8") as output:
        for job in jobs:
            receipt = {"id": job["id"], "loaded": loaded}
            try:
                # A copy each, so that one rollout cannot change the policy of the next.
                result = rollout(json.loads(json.dumps(policy)), job)
                if "scores" not in result:
                    raise ValueError('the rollout must return {"scores": {dimension: number}}')
                line = json.dumps({**result, **receipt}, allow_nan=False)
            except Exception as error:
                note = f"{type(error).__name__}: {error}"
                line = json.dumps({"scores": None, "note": note, **receipt})
            print(line, file=output, flush=True)


def _read_surface(path: str | None) -> tuple[dict[str, Any], str]:
    if not path:
        raise ValueError("it is not set")
    content = Path(path).read_bytes()
    if not isinstance(data := json.loads(content), dict):
        raise ValueError(f"{path} holds no JSON object")
    return data, hashlib.sha256(content).hexdigest()
