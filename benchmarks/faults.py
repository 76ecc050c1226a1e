"""Simulated tasks whose proposals are written from failures, as a model's are.

A case fails because of a fault. A rule is written from one failing case. It either gets at the
cause, and mends many cases with that fault, or mends only its own. Each rule also breaks a few.
Scores run from 0 to 1, and the true gain is measured on cases that no search sees.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Prompt = Mapping[str, str]
START: Prompt = {"task": "Answer the question."}
SEARCH, HOLDOUT, UNSEEN = 140, 160, 2000
CASES = SEARCH + HOLDOUT + UNSEEN


@dataclass(frozen=True)
class Kind:
    faults: int = 8  # at each layer; each is a quarter rarer than the one before
    layers: tuple[float, ...] = (0.45,)  # share of cases with a fault; one hides those below it
    mislabelled: float = 0.08  # cases that no prompt passes
    wavering: float = 0.1  # cases that go either way with any change of wording
    insight: float = 0.5  # chance that a rule gets at the cause
    breaks: float = 0.01  # mean share of cases that such a rule breaks; any other, twice that
    rewrites: bool = False  # a proposal replaces the whole prompt, and may forget earlier rules
    noise: float = 0.0  # chance that a rollout comes out the other way
    partial: bool = False  # a failure gets partial credit, which differs by case
    names_cases: bool = True  # whether a proposal says which failures it was written from


KINDS = {
    "rules": Kind(),
    "layers": Kind(faults=2, layers=(0.55, 0.45, 0.35)),
    "rewritten": Kind(rewrites=True, breaks=0.006),
    "noisy": Kind(noise=0.1),
    "partial": Kind(partial=True),
    "nearly-right": Kind(faults=3, layers=(0.14,), mislabelled=0.04, wavering=0.05, breaks=0.005),
    "harmless": Kind(faults=40, insight=0.85, breaks=0.0003),
    "unnamed": Kind(names_cases=False),
    "futile": Kind(insight=0.0, breaks=0.002),
}


@dataclass(frozen=True)
class _Rule:
    mends: np.ndarray  # layers by cases
    breaks: np.ndarray


class Task:
    """A proposal costs as much as one rollout. Cases are `s0`, `s1`, ... and then `h140`, ..."""

    goal = "correct"

    def __init__(self, kind: Kind, run: int) -> None:
        self.kind, self.run, self.spent = kind, run, 0
        self.rubric = {self.goal: {"tier": "auxiliary", "better": "higher", "range": [0, 1]}}
        self.search = [f"s{n}" for n in range(SEARCH)]
        self.holdout = [f"h{n}" for n in range(SEARCH, SEARCH + HOLDOUT)]
        cases, self._writer, self._noise = np.random.default_rng(run).spawn(3)
        shape = len(kind.layers), CASES
        shares = (0.75 if kind.faults < 20 else 0.93) ** np.arange(kind.faults)
        self._fault = cases.choice(kind.faults, shape, p=shares / shares.sum())
        self._faulty = cases.random(shape) < np.array(kind.layers)[:, None]
        self._difficulty = cases.random(shape)
        self.mislabelled = cases.random(CASES) < kind.mislabelled
        self._wavering = cases.random(CASES) < kind.wavering
        self._fragility = cases.exponential(1, CASES)
        self._credit = cases.uniform(0, 0.6, CASES) * kind.partial
        self._rules: dict[str, list[_Rule]] = {}
        self._scores: dict[tuple[str, ...], np.ndarray] = {}

    def rollout(self, prompt: Prompt, case: str) -> float:
        self.spent += 1
        score = float(self._scores_of(prompt)[int(case[1:])])
        return 1 - score if self._noise.random() < self.kind.noise else score

    def gain(self, prompt: Prompt) -> float:
        moves = (self._scores_of(prompt) - self._scores_of(START))[-UNSEEN:]
        return float(moves.mean()) * (1 - 2 * self.kind.noise)

    def propose(self, prompt: Prompt, failed: Sequence[str]) -> tuple[str, str]:
        """A section and its text: a rule for the first case, or a rewrite for up to three."""
        self.spent += 1
        rules = [self._rule(prompt, case) for case in failed[: 3 if self.kind.rewrites else 1]]
        if self.kind.rewrites:
            rules += [rule for rule in self._in(prompt) if self._writer.random() > 0.08]
        text = f"Rule {self._writer.integers(2**60):x}"
        self._rules[text] = rules
        return "task" if self.kind.rewrites else f"rule_{len(self._rules)}", text

    def _in(self, prompt: Prompt) -> list[_Rule]:
        return [rule for text in prompt.values() for rule in self._rules.get(text, ())]

    def _faults_left(self, prompt: Prompt) -> np.ndarray:
        mended = [rule.mends for rule in self._in(prompt)]
        return self._faulty & ~np.any(mended, axis=0) if mended else self._faulty

    def _scores_of(self, prompt: Prompt) -> np.ndarray:
        if (wording := tuple(sorted(prompt.values()))) not in self._scores:
            broken = np.any([self.mislabelled, *(rule.breaks for rule in self._in(prompt))], axis=0)
            right = ~self._faults_left(prompt).any(0) & ~broken
            luck = np.random.default_rng([self.run, zlib.crc32(" ".join(wording).encode())])
            right = np.where(self._wavering, luck.random(CASES) < 0.5, right)
            self._scores[wording] = np.where(right, 1.0, self._credit)
        return self._scores[wording]

    def _rule(self, prompt: Prompt, case: str) -> _Rule:
        writer, at = self._writer, int(case[1:])
        left, mends = self._faults_left(prompt)[:, at], np.zeros_like(self._faulty)
        layer, breaks = int(left.argmax()), writer.exponential(self.kind.breaks)
        if left.any() and not self.mislabelled[at] and writer.random() < self.kind.insight:
            reach = writer.uniform(0.3, 0.95) + writer.normal(0, 0.2, CASES)
            alike = self._fault[layer] == self._fault[layer, at]
            mends[layer] = alike & (self._difficulty[layer] < reach)
        else:
            breaks *= 2
        mends[layer, at] = writer.random() < 0.85
        return _Rule(mends, writer.random(CASES) < breaks * self._fragility)
