"""One rollout as the mutator's model is shown it."""

import json
from contextlib import suppress
from typing import Any

from evolve.datasets.cases import TOOLS
from evolve.datasets.tools import tools_of
from evolve.mutators.base import Failure
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.kinds.oracle import OracleAudit
from evolve.workspace.loading import Workspace

SYSTEM_CHARS = 16_000


class Cases:
    """`sent` is what the agent's model got. A rollout repeats only what differs from that."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        model = workspace.contract.models.get("target", "").partition("@")[0]
        self.sent = self._known_setting() | ({"model": model} if model else {})

    def shown(self, rollout: Failure, chars: int) -> dict[str, Any]:
        """Its texts have about `chars` together. One that is too long loses its middle."""
        seed, logged = rollout.seed, self._logged(rollout)
        details = {} if self._workspace.contract.audit.kind == "inspect" else seed.metadata
        details = {key: value for key, value in details.items() if key != TOOLS}
        repeats = len(seed.text) > len("[the scenario]")
        texts = {
            "scenario": seed.text,
            "details": json.dumps(details, ensure_ascii=False) * bool(details),
            "reasons": rollout.note.replace(seed.text, "[the scenario]")
            if repeats
            else rollout.note,
            "transcript": logged.pop("transcript", ""),
        }
        shown: dict[str, Any] = {"seed": seed.id, "scores": rollout.scores}
        shown |= {"stale": True} if rollout.stale else {}
        # The short ones first, so that what they leave goes to the long ones.
        fitted, mask = dict[str, Any](), self._workspace.masker.text
        for left, key in enumerate(sorted(texts, key=lambda key: len(texts[key])), -len(texts)):
            fitted[key] = within(mask(texts[key]), chars // -left)
            chars -= len(fitted[key])
        fitted["details"] = details if fitted["details"] == texts["details"] else fitted["details"]
        shown |= {key: fitted[key] for key in texts if fitted[key]}
        for key, value in logged.items():
            if key == "expected" or self.sent.setdefault(key, value) != value:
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
            keys = {"scorer", "pattern", "rubric", "criteria"}
            scoring = {k: v for k, v in audit.model_dump(include=keys).items() if v}
            if offered := tools_of(self._workspace.seeds.search):
                scoring["tools_before_the_policy"] = [tool["function"] for tool in offered]
                how += " In tool_descriptions, `tool:argument` names an argument."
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
                "system": within(system, SYSTEM_CHARS),
                "tools": [t.model_dump(include=parts, exclude_none=True) for t in last.tools],
                "expected": sample.target,
                "transcript": said,
            }
        return {}


def _said(turn: Any) -> str:
    calls = getattr(turn, "tool_calls", None) or ()
    error = getattr(turn, "error", None)
    lines = [f"{turn.role}: {f'error: {error.message}' if error else turn.text}"]
    lines += (f"called {c.function}({json.dumps(c.arguments, ensure_ascii=False)})" for c in calls)
    return "\n".join(lines)


def within(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"
