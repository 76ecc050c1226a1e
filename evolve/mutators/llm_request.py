"""What the mutator's model is shown: the policy, how it fares, and what has been tried."""

import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any, NamedTuple

from evolve.common import words
from evolve.datasets.cases import answers_of
from evolve.datasets.seed import Seed
from evolve.datasets.split import label_of, labels_among
from evolve.mutators.base import Attempt, Brief, Diagnosis, Failure
from evolve.mutators.failure_groups import Group, grouped_by_likeness, in_turn
from evolve.mutators.guards import HOW_TO_WAIVE, is_frozen, length_of
from evolve.mutators.llm_cases import Cases, within
from evolve.mutators.rewrites import demos_in
from evolve.policy import Policy, Surface
from evolve.policy.mutation import Value
from evolve.policy.surfaces import FLAT, NESTED
from evolve.prompts.sections import demo_name
from evolve.workspace.loading import Workspace

# How a request's room, in characters, is shared out.
SHARES = {"failures": 0.55, "successes": 0.1, "labels": 0.15, "past": 0.2}
# A change earns no credit on the cases that it was written from, so beyond the fewest failures,
# half are held back.
FEWEST_FAILURES, MOST_FAILURES, SUCCESSES_SHOWN, ADDED_SHOWN = 4, 40, 3, 8
SHORTEST_CASE, CONFUSIONS_SHOWN, FIELDS_SHOWN = 240, 12, 30
DEMOS_CHARS = 4_000
_STATUSES = {"screening": "still on trial", "set_aside": "did not help enough"}
TYPICAL_A_LABEL, TYPICAL_CHARS, PAST_VALUE_CHARS, FLIPS_SHOWN = 3, 160, 300, 3


class Request(NamedTuple):
    """`read` has the ids of the failures in it."""

    text: str
    read: Sequence[str] = ()


class Requests:
    """Each request shows the rollouts that have been shown least."""

    def __init__(self, workspace: Workspace, rng: random.Random) -> None:
        self._workspace, self._rng, self._shown = workspace, rng, Counter[str]()
        known = [*workspace.examples, *workspace.seeds.search]
        spelled = {label_of(seed): answer for seed in known for answer in answers_of(seed)[:1]}
        self._labels = {label: spelled[label] for label in sorted(labels_among(known))}

    def next(self, brief: Brief, room: int) -> Request:
        """All but the task and the policy fits in about `room` characters."""
        cases, found = Cases(self._workspace), brief.diagnosis
        chars = {part: int(share * room) for part, share in SHARES.items()}
        failures, successes = self._failures_and_successes(brief)
        failing = [each for each in found.latest if not self._passed(each)]
        groups = self._failure_groups(failures, failing, brief, found, cases, chars["failures"])
        good = self._least_shown(successes)[:SUCCESSES_SHOWN]
        told = {
            **self._task(brief),
            "champion": brief.champion.data(),
            "surfaces": {
                surface: _sections(surface, self._workspace.named_prompts)
                for surface in brief.surfaces
            },
            "agent": {kind: sorted(ns) for kind, ns in asdict(brief.inventory).items() if ns},
            "sent": cases.sent,
            "score": self._score(found.latest),
            "labels": self._by_label(found, chars["labels"]),
            "confusions": self._confusions(failing),
            "fields": _by_field(found.latest),
            "failures": groups,
            "good_rollouts": [cases.shown(each, chars["successes"] // len(good)) for each in good],
            "past_proposals": _fitting(self._past(brief), chars["past"])[::-1],
            "count": brief.count,
            **self._limits(brief.champion),
        }
        read = [each["seed"] for group in groups for each in group["cases"]]
        self._shown.update([*read, *(each.seed.id for each in good)])
        return Request(self._written(told), read)

    def for_tidying(self, brief: Brief, original: Policy) -> Request:
        """Examples that are too long to copy out are left out, and a rewrite keeps them all."""
        own, demos = demos_in(original), demos_in(brief.champion)
        before = {name: text for name, text in original.prompt.items() if name not in own}
        now = {name: text for name, text in brief.champion.prompt.items() if name not in demos}
        if length_of(demos) <= DEMOS_CHARS:
            now |= demos
        taken = [each for each in brief.history if each.taken]
        told = {
            **self._task(brief),
            "sent": Cases(self._workspace).sent,
            "original": "\n\n".join(before.values()),
            "champion": {"prompt": now},
            "changes": [self._attempt(each, brief) for each in taken],
            "most_chars": sum(map(len, now.values())),
        }
        return Request(self._written(told))

    def _task(self, brief: Brief) -> dict[str, Any]:
        labels = (f"{surface}.{section}" for surface, section in brief.champion.sections())
        return {
            "program": brief.prose,
            "goal": brief.goal,
            "rubric": {n: d.model_dump(exclude_defaults=True) for n, d in brief.rubric.items()},
            "frozen": [label for label in labels if is_frozen(label, self._workspace)],
        }

    def _limits(self, parent: Policy) -> dict[str, int]:
        caps, used = self._workspace.contract.caps, sum(map(length_of, parent.sections().values()))
        return {"section_chars": caps.section_chars, "chars_left": max(caps.policy_chars - used, 0)}

    def _written(self, told: dict[str, Any]) -> str:
        """JSON with a line for each key, or for each item of a list. What is empty is left out."""

        def value_of(value: object) -> str:
            items = value if isinstance(value, list) else [value]
            lines = ",\n ".join(json.dumps(item, ensure_ascii=False) for item in items)
            return f"[\n {lines}]" if isinstance(value, list) else lines

        masked = self._workspace.masker.data(told).items()
        pairs = (f'"{key}": {value_of(value)}' for key, value in masked if value not in ([], {}))
        return "{\n" + ",\n".join(pairs) + "\n}"

    def _failures_and_successes(self, brief: Brief) -> tuple[list[Failure], list[Failure]]:
        failures, successes = list(brief.failures or brief.worst), list(brief.successes)
        # On a scale where nothing is perfect, the better half stands for what went well.
        if not successes and len({str(each.scores) for each in failures}) > 2:
            cut = max(len(failures) // 2, min(2 * FEWEST_FAILURES, len(failures) - 1))
            return failures[:cut], failures[cut:][-2 * SUCCESSES_SHOWN :]
        return failures, successes

    def _failure_groups(
        self,
        failures: list[Failure],
        failing: list[Failure],
        brief: Brief,
        found: Diagnosis,
        cases: Cases,
        room: int,
    ) -> list[dict[str, Any]]:
        """`failures` are those that the search thinks can be mended, and `failing` are all."""
        labels = set(map(self._label, failures))
        failures = failures + [each for each in failing if self._label(each) not in labels | {""}]
        fresh = sorted(self._least_shown(failures), key=lambda each: each.seed.id in found.suspects)
        groups = grouped_by_likeness(fresh, self._label)
        # Where several cases go wrong in one way, the prompt is at fault and not the labels.
        common = {c.seed.id for g in grouped_by_likeness(failing, self._label) if g[2:] for c in g}
        chosen, needed = self._chosen(groups, brief)
        each_case = max(room // max(needed, FEWEST_FAILURES), SHORTEST_CASE)
        shown = _fitting((cases.shown(each, each_case) for each in chosen), room, needed)
        by_id = {each["seed"]: each for each in shown}
        for name in (n for n in by_id if n in found.suspects and n not in common):
            by_id[name]["suspect"] = True
        return [
            {**self._what_is_shared(group[0]), "count": len(group), "cases": own}
            for group in groups
            if (own := [by_id[each.seed.id] for each in group if each.seed.id in by_id])
        ]

    def _chosen(self, groups: list[Group], brief: Brief) -> tuple[list[Failure], int]:
        """In the order of their claims, and how many must be shown: one of each failing label."""
        first_halves = in_turn([group[: math.ceil(len(group) / 2)] for group in groups])
        every = in_turn(groups)
        a_label = {label: each for each in reversed(every) if (label := self._label(each))}
        added = [each for each in every if each.seed.id in brief.added][:ADDED_SHOWN]
        half = min(max(math.ceil(len(every) / 2), FEWEST_FAILURES), MOST_FAILURES)
        most = max(len(a_label) + len(added), half)
        ranked = [*a_label.values(), *added, *first_halves, *every[:FEWEST_FAILURES]]
        return list({each.seed.id: each for each in ranked}.values())[:most], len(a_label)

    def _least_shown(self, rollouts: Sequence[Failure]) -> list[Failure]:
        shuffled = self._rng.sample(rollouts, len(rollouts))
        return sorted(shuffled, key=lambda each: self._shown[each.seed.id])

    def _what_is_shared(self, failure: Failure) -> dict[str, str]:
        shared = {"expected": self._label(failure), "answered": failure.answer or ""}
        return {key: value for key, value in shared.items() if value and shared["expected"]}

    def _score(self, rollouts: Sequence[Failure]) -> dict[str, float]:
        objective = self._workspace.objective
        values = [objective.sign * (objective.value(each.scores) or 0.0) for each in rollouts]
        return {"mean": round(fmean(values), 2), "cases": len(values)} if values else {}

    def _by_label(self, found: Diagnosis, room: int) -> list[dict[str, Any]]:
        """Every label, even one that no rollout has met, with cases that show what it means."""
        passing = [each.seed for each in self._least_shown(found.latest) if self._passed(each)]
        examples = self._workspace.examples
        known = [*self._rng.sample(examples, len(examples)), *passing, *found.unrun]
        rows = []
        for label, spelled in self._labels.items():
            own = [each for each in found.latest if label_of(each.seed) == label]
            texts = (self._start_of(seed) for seed in known if label_of(seed) == label)
            typical = _fitting(texts, room // len(self._labels))[:TYPICAL_A_LABEL]
            rows.append({"label": spelled, **self._score(own), "typical": typical})
        return rows

    def _confusions(self, failing: Sequence[Failure]) -> list[dict[str, Any]]:
        shared = (tuple(self._what_is_shared(each).items()) for each in failing)
        counts = Counter(pair for pair in shared if len(pair) == 2)
        return [dict(pair) | {"count": n} for pair, n in counts.most_common(CONFUSIONS_SHOWN)]

    def _past(self, brief: Brief) -> Iterator[dict[str, Any]]:
        """The latest first. The user's examples would crowd out the model's own ideas."""
        for attempt in reversed(brief.history):
            mutation = attempt.mutation
            if not (mutation and mutation.section == demo_name(str(mutation.value))):
                yield self._attempt(attempt, brief)

    def _attempt(self, attempt: Attempt, brief: Brief) -> dict[str, Any]:
        """Of its text, only the lines that the champion lacks."""
        status = "in the champion" if attempt.taken else _STATUSES.get(attempt.status)
        reason = "" if status else attempt.reason.partition(HOW_TO_WAIVE)[0]
        shown: dict[str, Any] = {"status": status or attempt.status, "reason": reason}
        if mutation := attempt.mutation:
            present = set(_lines(brief.champion.get(mutation.surface, mutation.section)))
            new = "\n".join(line for line in _lines(mutation.value) if line not in present)
            shown["section"] = mutation.label
            shown["new_text"] = within(new, PAST_VALUE_CHARS)
            shown["mended"] = self._flipped(brief.diagnosis.mended.get(mutation.id, ()))
            shown["broke"] = self._flipped(brief.diagnosis.broken.get(mutation.id, ()))
        if attempt.gain is not None:
            shown["estimated_gain"] = round(attempt.gain, 3) + 0.0
            shown["rollouts"] = attempt.rollouts
        return {key: value for key, value in shown.items() if value not in ("", [], {})}

    def _flipped(self, seeds: Sequence[Seed]) -> object:
        """Counts by label, or else the start of a few cases."""
        if self._labels:
            return dict(Counter(self._labels.get(label_of(seed), "") for seed in seeds))
        more = [f"and {len(seeds) - FLIPS_SHOWN} more"] * (len(seeds) > FLIPS_SHOWN)
        return [*map(self._start_of, seeds[:FLIPS_SHOWN]), *more]

    def _start_of(self, seed: Seed) -> str:
        return words.one_line(self._workspace.masker.text(seed.text), TYPICAL_CHARS)

    def _label(self, rollout: Failure) -> str:
        return self._labels.get(label_of(rollout.seed), "")

    def _passed(self, rollout: Failure) -> bool:
        objective = self._workspace.objective
        return objective.value(rollout.scores) == objective.best


def _by_field(rollouts: Sequence[Failure]) -> list[dict[str, Any]]:
    """The weakest first."""
    scores = defaultdict[str, list[float]](list)
    for name, score in (pair for each in rollouts for pair in each.fields.items()):
        scores[name].append(score)
    weakest = sorted(scores, key=lambda name: fmean(scores[name]))[:FIELDS_SHOWN]
    return [
        {"field": n, "mean": round(fmean(scores[n]), 2), "cases": len(scores[n])} for n in weakest
    ]


def _lines(value: Value) -> list[str]:
    texts = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return [line for text in texts if text is not None for line in str(text).splitlines() if line]


def _fitting[T](items: Iterable[T], room: int, fewest: int = 1) -> list[T]:
    """The first of them that fit in so many characters, but no fewer than `fewest`."""
    taken: list[T] = []
    for item in items:
        room -= len(json.dumps(item, ensure_ascii=False))
        if room < 0 and len(taken) >= max(fewest, 1):
            break
        taken.append(item)
    return taken


def _sections(surface: Surface, prompts: Sequence[str]) -> object:
    if surface == "prompt" and prompts:
        about = "a part of the prompt of the step `{}`, which no other step sees"
        return {f"{name}:<any name>": about.format(name) for name in prompts}
    if surface == "prompt":
        return {"<any name>": "a part of the system prompt", "*": "the whole prompt"}
    fields = (FLAT | NESTED)[surface].model_fields
    prefix = "<name>." if surface in NESTED else ""
    kinds = {"user_invocable": "true or false"} | dict.fromkeys(
        ("hints", "tools", "allowed_tools", "forbidden_tools", "priority_order"), "list of texts"
    )
    return {prefix + name: kinds.get(name, "text") for name in fields}
