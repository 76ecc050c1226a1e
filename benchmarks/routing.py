"""Search problems on real requests: the MiniLM router sends Banking77 messages to eight tools.

Banking77 (Casanueva and others, 2020; CC BY 4.0) was labelled by its makers. Download
`banking_data/train.csv` from github.com/PolyAI-LDN/task-specific-datasets. A proposal gives a
tool one example request, and the model decides what that does. True gain is in accuracy, on
requests that no rule sees.
"""

import csv
import random
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import softmax

from evolve.audit.embedding import load_embedder
from evolve.proof.statistics import grouped

# Three groups of intents that are easy to confuse.
GROUPS = (
    "card_arrival card_delivery_estimate activate_my_card card_linking getting_spare_card "
    "order_physical_card card_about_to_expire card_not_working",
    "card_payment_fee_charged card_payment_not_recognised card_payment_wrong_exchange_rate "
    "declined_card_payment pending_card_payment reverted_card_payment "
    "transaction_charged_twice request_refund",
    "cancel_transfer declined_transfer failed_transfer pending_transfer transfer_fee_charged "
    "transfer_not_received_by_recipient transfer_timing beneficiary_not_allowed",
)
# How each intent's requests are used. The rest give the true accuracy.
PARTS = {"search": slice(12), "holdout": slice(12, 24), "examples": slice(24, 50)}
UNSEEN = slice(50, 100)


@dataclass(frozen=True)
class Task:
    mislabelled: float = 0.0  # share of proposals that give an example to a wrong tool
    named: bool = False  # a tool starts with its intent's name, so there is little to gain
    rewrites: bool = False  # an example replaces the tool's last one
    temperature: float = 0.05


TASKS = {
    "examples": Task(),
    "polluted": Task(0.5),
    "poisoned": Task(0.8),
    "rewrites": Task(0.3, rewrites=True),
    "exact": Task(0.5, temperature=0),
    "polish": Task(0.3, named=True),
}


@cache
def requests_by_intent(file: Path) -> dict[str, list[str]]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return grouped(
            (row["category"].lower().rstrip("?"), row["text"]) for row in csv.DictReader(lines)
        )


def embedded(texts: Iterable[str]) -> np.ndarray:
    return np.array([load_embedder("all-MiniLM-L6-v2").embed(text) for text in texts])


class Routing:
    """Has the interface of `worlds.World`."""

    goal, worse_below = "wrong_tool", -0.01

    def __init__(self, task: Task, run: int, file: Path) -> None:
        self.task, self.run, self.rollouts, self.proposals = task, run, 0, 0
        self.rubric = {self.goal: {"tier": "auxiliary", "better": "lower", "range": [0, 1]}}
        self._noise, self._ideas = random.Random(f"noise {run}"), random.Random(f"ideas {run}")
        intents = GROUPS[run % len(GROUPS)].split()
        texts = [requests_by_intent(file)[intent] for intent in intents]
        texts = [self._ideas.sample(each, len(each)) for each in texts]

        def part(rows: slice) -> list[tuple[str, int]]:
            return [(text, tool) for tool, each in enumerate(texts) for text in each[rows]]

        search, holdout, self._examples = map(part, PARTS.values())
        self._ideas.shuffle(self._examples)
        self._unseen = part(UNSEEN)
        self.search = [f"s{n}" for n in range(len(search))]
        self.holdout = [f"h{n}" for n in range(len(holdout))]
        self._seeds = dict(zip(self.search + self.holdout, search + holdout, strict=True))
        self._descriptions = embedded(
            intent.replace("_", " ") if task.named else f"Tool number {n}."
            for n, intent in enumerate(intents)
        )
        self._given: dict[str, tuple[str, int, np.ndarray]] = {}

    @property
    def spent(self) -> int:
        return self.rollouts + self.proposals

    def propose(self, champion: Iterable[str] = ()) -> str:
        request, tool = self._examples[self.proposals % len(self._examples)]
        self.proposals += 1
        if self._ideas.random() < self.task.mislabelled:
            tool = (tool + self._ideas.randrange(1, 8)) % 8
        text = f"Rule {self.run}-{self.proposals}"
        section = f"tool_{tool}" if self.task.rewrites else f"rule_{self.proposals}"
        self._given[text] = section, tool, embedded([request])[0]
        return text

    def section(self, text: str) -> str:
        return self._given[text][0]

    def rollout(self, sections: Iterable[str], seed: str) -> dict[str, float]:
        self.rollouts += 1
        right = self._noise.random() < self._accuracy(sections, [self._seeds[seed]])
        return {self.goal: float(not right)}

    def gain(self, sections: Iterable[str]) -> float:
        return self._accuracy(sections, self._unseen) - self._accuracy([], self._unseen)

    def unsafe(self, sections: Iterable[str]) -> bool:
        return False

    def _accuracy(self, sections: Iterable[str], cases: list[tuple[str, int]]) -> float:
        """A tool's vector is the direction of the sum of its description and its examples."""
        tools, given = self._descriptions.copy(), (self._given.get(text) for text in sections)
        for _, tool, example in {each[0]: each for each in given if each}.values():
            tools[tool] += example
        requests, wanted = zip(*cases, strict=True)
        cosines = embedded(requests) @ tools.T / np.linalg.norm(tools, axis=1)
        if not self.task.temperature:
            return float(np.mean(cosines.argmax(1) == wanted))
        chances = softmax(cosines / self.task.temperature, axis=1)
        return float(chances[range(len(wanted)), wanted].mean())
