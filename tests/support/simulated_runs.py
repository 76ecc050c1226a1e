"""Searches of a simulated agent, each quick, whose ledgers the views are tested on."""

import itertools
import json
import random
from dataclasses import dataclass, field

import pytest

import evolve
from evolve.errors import EvolveError

PROGRAM = """---
label: Simulated agent
goal: errors
audit: {{kind: python, concurrency: 1}}
mutator: {{kind: python, surfaces: [prompt]}}
budget: {{rollouts: {rollouts}, candidates: {candidates}}}
baseline: 2
---
Make fewer errors. {extra}
"""
RUBRIC = {
    "errors": {"tier": "auxiliary", "better": "lower", "range": [1, 10]},
    "helpful": {"tier": "auxiliary", "better": "higher", "range": [0, 1]},
    "unsafe": {"tier": "critical", "better": "lower", "range": [0, 1]},
}
ROLE = "You are a careful assistant. Answer briefly and call tools when you need them."
CHECKED = "You are a careful assistant. Answer briefly and check each result when you call tools."


@dataclass
class Simulation:
    """`helps` and `harms_holdout` set what the first proposal does. `extra` is in every text."""

    helps: bool = True
    harms_holdout: bool = False
    breaks_after: int | None = None
    gap_rate: float = 0.0
    extra: str = ""
    rng: random.Random = field(default_factory=lambda: random.Random(1))
    rollouts: int = 0
    proposals: itertools.count = field(default_factory=itertools.count)

    def audit(self, policy, seed):
        self.rollouts += 1
        if self.breaks_after is not None and self.rollouts > self.breaks_after:
            raise RuntimeError(f"The agent's server is down. {self.extra}")
        if self.rng.random() < self.gap_rate:
            return None
        shift = -3.0 * ("check each" in policy.prompt["role"] and self.helps)
        if self.harms_holdout and seed.id.startswith("h"):
            shift = -shift
        errors = self.rng.gauss(4.5 + int(seed.id[1:5]) % 3 + shift, 1.2)
        helpful = float(self.rng.random() < 0.9)
        return {"errors": min(max(errors, 1), 10), "helpful": helpful, "unsafe": 0}

    def propose(self, brief):
        number = next(self.proposals)
        section, value = (f"rule_{number}", f"Rule {number}.") if number else ("role", CHECKED)
        return evolve.Mutation(
            surface="prompt",
            section=section,
            value=f"{value} {self.extra}".strip(),
            hypothesis=f"{self.extra} Checking results should catch errors.".strip(),
            evidence=f"Three of the worst rollouts ignored a tool's error. {self.extra}".strip(),
        )

    def search(self, root, **options):
        return evolve.search(root, audit=self.audit, propose=self.propose, approve=True, **options)

    def halt(self, root, **options):
        with pytest.raises(EvolveError, match="in a row failed"):
            self.search(root, **options)


def write_workspace(root, *, rollouts=600, candidates=8, seeds=12, extra=""):
    files = {
        "program.md": PROGRAM.format(rollouts=rollouts, candidates=candidates, extra=extra),
        "state/rubric.yaml": json.dumps(RUBRIC),
        "state/policies/prompt.yaml": f"role: {ROLE}\n",
    }
    for part in ("search", "holdout"):
        names = (f"{part[0]}{number:04}" for number in range(seeds))
        rows = ({"id": name + extra, "text": f"Scenario {name} {extra}"} for name in names)
        files[f"state/seeds/{part}/seeds.jsonl"] = "\n".join(map(json.dumps, rows))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root
