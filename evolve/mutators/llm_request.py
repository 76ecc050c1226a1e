"""What the mutator's model is shown: the policy, what the agent was sent, and how it fared."""

import json
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from evolve.datasets.split import label_of
from evolve.mutators.base import Attempt, Brief, Failure
from evolve.mutators.guards import is_frozen
from evolve.policy import Surface
from evolve.policy.surfaces import FLAT, NESTED
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.kinds.oracle import OracleAudit
from evolve.workspace.loading import Workspace

FAILURES_SHOWN, SUCCESSES_SHOWN = 8, 3
PAST_PROPOSALS_SHOWN = 60
# Beyond these the middle of a text is left out, so that one rollout cannot fill the context.
TEXT_CHARS, TRANSCRIPT_CHARS, PAST_VALUE_CHARS = 8_000, 16_000, 400


class Requests:
    """Each request shows the rollouts that have been shown least."""

    def __init__(self, workspace: Workspace, rng: random.Random) -> None:
        self._workspace, self._rng, self._shown = workspace, rng, Counter[str]()
        # The ids of the failures in the last request.
        self.failures: list[str] = []

    def next(self, brief: Brief) -> str:
        failures, successes = list(brief.failures or brief.worst), list(brief.successes)
        # On a scale where nothing is perfect, the better half stands for what went well.
        if not successes and len({str(each.scores) for each in failures}) > 2:
            cut = max(len(failures) // 2, min(FAILURES_SHOWN, len(failures) - 1))
            failures, successes = failures[:cut], failures[cut:][-2 * SUCCESSES_SHOWN :]
        sent = self._known_setting()
        worst = [self._rollout(f, sent) for f in self._varied(failures, FAILURES_SHOWN, brief)]
        self.failures = [each["seed"] for each in worst]
        good = [self._rollout(s, sent) for s in self._varied(successes, SUCCESSES_SHOWN, brief)]
        labels = (f"{surface}.{section}" for surface, section in brief.champion.sections())
        request = {
            "program": brief.prose,
            "goal": brief.goal,
            "rubric": {n: d.model_dump(exclude_defaults=True) for n, d in brief.rubric.items()},
            "champion": brief.champion.data(),
            "surfaces": {surface: _sections(surface) for surface in brief.surfaces},
            "frozen": [label for label in labels if is_frozen(label, self._workspace)],
            "agent": {kind: sorted(ns) for kind, ns in asdict(brief.inventory).items() if ns},
            "sent": sent,
            "worst_rollouts": worst,
            "good_rollouts": good,
            "past_proposals": [_past(attempt) for attempt in _telling(brief.history)],
            "count": brief.count,
            "section_chars": self._workspace.contract.caps.section_chars,
        }
        return json.dumps(self._workspace.masker.data(request), ensure_ascii=False, indent=1)

    def _varied(self, rollouts: Sequence[Failure], count: int, brief: Brief) -> list[Failure]:
        """No label twice before each has had its turn. Added cases get up to half the places."""
        left, labels = self._rng.sample(rollouts, len(rollouts)), Counter[str]()
        chosen: list[Failure] = []

        def place(each: Failure) -> tuple[bool, int, int]:
            urgent = each.seed.id in brief.added and len(chosen) < count / 2
            return not urgent, self._shown[each.seed.id], labels[label_of(each.seed)]

        while left and len(chosen) < count:
            chosen.append(best := min(left, key=place))
            left.remove(best)
            labels[label_of(best.seed)] += 1
        self._shown.update(each.seed.id for each in chosen)
        return chosen

    def _rollout(self, rollout: Failure, sent: dict[str, Any]) -> dict[str, Any]:
        """The first transcript fills in `sent`. A later one repeats only what differs from it."""
        seed, shown = rollout.seed, dict[str, Any]()
        shown |= {"seed": seed.id, "scenario": _within(seed.text, TEXT_CHARS)}
        if seed.metadata and self._workspace.contract.audit.kind != "inspect":
            details = json.dumps(seed.metadata, ensure_ascii=False)
            short = len(details) <= TEXT_CHARS
            shown["details"] = seed.metadata if short else _within(details, TEXT_CHARS)
        shown |= {"scores": rollout.scores, "reasons": rollout.note}
        for key, value in self._logged(rollout).items():
            if key in ("expected", "transcript") or sent.setdefault(key, value) != value:
                shown[key] = value
        return shown

    def _known_setting(self) -> dict[str, Any]:
        """Of the audits that write no logs."""
        audit = self._workspace.contract.audit
        if isinstance(audit, OracleAudit):
            tools = audit.shared_tools(self._workspace.root).items()
            parts = {"description", "parameters"}
            own = {name: tool.model_dump(mode="json", include=parts) for name, tool in tools}
            return {"system_after_the_policy": audit.system, "tools_before_the_policy": own}
        if isinstance(audit, DatasetAudit):
            how = (
                "The prompt's sections are filled with the case, and sent as the user's message."
                if audit.holds_input
                else "The prompt's sections are the system message, and the scenario follows."
            )
            keys = {"scorer", "pattern", "rubric"}
            scoring = audit.model_dump(include=keys, exclude_none=True)
            return {"how": f"{how} <demo> sections go before it, as chat turns.", **scoring}
        return {}

    def _logged(self, rollout: Failure) -> dict[str, Any]:
        """The target's last request and its reply. Logs are not in git, and may be gone."""
        if not rollout.log:
            return {}
        from inspect_ai.log import read_eval_log

        with suppress(Exception):
            log = read_eval_log(self._workspace.root / rollout.log, resolve_attachments=True)
            events = (sample := (log.samples or [])[0]).events
            last = [e for e in events if e.event == "model" and e.role in (None, "target")][-1]
            turns = [*last.input, *(choice.message for choice in last.output.choices[:1])]
            system = "\n\n".join(turn.text for turn in turns if turn.role == "system")
            said = "\n".join(_said(turn) for turn in turns if turn.role != "system")
            parts = {"name", "description", "parameters"}
            return {
                "system": _within(system, TRANSCRIPT_CHARS),
                "tools": [t.model_dump(include=parts, exclude_none=True) for t in last.tools],
                "expected": sample.target,
                "transcript": _within(said, TRANSCRIPT_CHARS),
            }
        return {}


def _said(turn: Any) -> str:
    calls = getattr(turn, "tool_calls", None) or ()
    error = getattr(turn, "error", None)
    lines = [f"{turn.role}: {f'error: {error.message}' if error else turn.text}"]
    lines += (f"called {c.function}({json.dumps(c.arguments, ensure_ascii=False)})" for c in calls)
    return "\n".join(lines)


def _within(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"


def _sections(surface: Surface) -> object:
    if surface == "prompt":
        return {"<any name>": "a part of the system prompt"}
    fields = (FLAT | NESTED)[surface].model_fields
    prefix = "<name>." if surface in NESTED else ""
    kinds = {"user_invocable": "true or false"} | dict.fromkeys(
        ("hints", "tools", "allowed_tools", "forbidden_tools", "priority_order"), "list of texts"
    )
    return {prefix + name: kinds.get(name, "text") for name in fields}


def _telling(history: Sequence[Attempt]) -> list[Attempt]:
    """The latest attempts without demos, which would crowd out the model's own ideas."""
    own = [a for a in history if not (a.mutation and str(a.mutation.value).startswith("<demo>"))]
    return own[-PAST_PROPOSALS_SHOWN:]


def _past(attempt: Attempt) -> dict[str, object]:
    shown: dict[str, object] = {"status": attempt.status, "reason": attempt.reason}
    if mutation := attempt.mutation:
        shown |= {
            "section": mutation.label,
            "value": _within(str(mutation.value), PAST_VALUE_CHARS),
        }
    if attempt.gain is not None:
        shown |= {"estimated_gain": float(f"{attempt.gain:.2g}"), "rollouts": attempt.rollouts}
    return shown
