"""Reads evolve's own ledger for `evolve noise`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from evolve.noise.figures import Observed, Reading
from evolve.store.history import stored_rollouts
from evolve.store.ledger import read_rows
from evolve.workspace.epoch import without


def read_ledgers(files: Iterable[Path], reading: Reading) -> None:
    setups = cache(_setups_by_epoch)
    for file in files:
        known = setups(file.parent.parent)
        for rollout in stored_rollouts(file):
            setup = known.get(rollout.epoch) or _setup(rollout.epoch, {})
            gap = rollout.gap.value if rollout.gap else None
            scores = {} if gap else rollout.scores or {}
            sample = Observed(str(file), setup, rollout.seed, rollout.policy, scores, gap)
            reading.samples.append(sample)


def _setups_by_epoch(state: Path) -> dict[str, dict[str, Any]]:
    runs = (row.data for row in read_rows(state / "results.jsonl", only=("run_started",)))
    return {run["epoch"]: _setup(run["epoch"], run["settings"]) for run in runs}


def _setup(epoch: str, settings: dict[str, Any]) -> dict[str, Any]:
    """A run's set-up. The epoch identifies it, and the other keys are only for display."""
    models, sampling = (without(settings.get(key, {}), "mutator") for key in ("models", "sampling"))
    audit = settings.get("audit", {})
    names = ("max_turns", "message_limit", "token_limit", "timeout")
    limits = {name: audit[name] for name in names if audit.get(name) is not None}
    return {"epoch": epoch, "models": models, "sampling": sampling, "limits": limits}
