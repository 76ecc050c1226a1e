"""The champion in forms that production can use. A `best` policy, if given, stands in for it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evolve.agent import chat_messages
from evolve.common import words
from evolve.common.errors import EvolveError, InputError
from evolve.common.schema import suggest
from evolve.datasets.messages import Tool
from evolve.events.records import Unproved
from evolve.policy import SURFACES, Policy, Surface, load_policy
from evolve.prompts.named import sections_of
from evolve.store.history import open_history
from evolve.workspace.contract import Contract, load_contract
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.kinds.oracle import OracleAudit
from evolve.workspace.layout import Layout
from evolve.workspace.source import PromptFileEdit, in_the_files_form, pending_edit, spacing_of


class _Loaded(NamedTuple):
    """The `policy` holds any `edit` of the prompt files."""

    contract: Contract
    policy: Policy
    chosen: list[Surface]
    edit: PromptFileEdit | None


def unproved_best(root: Path) -> Unproved | None:
    """The last search's best candidate, if it leads the policy that is live now."""
    history = open_history(root)
    ends = (run.finished.get("gate") for run in reversed(history.runs.values()))
    arm = next(filter(None, ends), None)
    live = load_policy(history.layout.policies)
    return arm.unproved if arm and arm.champion.hash == live.hash else None


def require_checked(root: Path) -> None:
    """Raise if the live policy holds changes of a run that stopped before its last test."""
    history = open_history(root)
    live, run = history.live_policy(), history.last_change_of_policy()
    if not (kept := [name for name in live.unchecked if live.held[name].kind == "keep"]):
        return
    undo = f"take them out with `evolve revert` ({words.some(kept)})"
    command = "trim" if run and run.is_compare_or_trim else "run"
    remedy = f"Finish it with `evolve {command}`, or {undo}" if run and run.resumable else undo
    raise EvolveError(
        f"Nothing was written: the prompt holds {words.counted(len(kept), 'change')} of a run "
        f"that stopped before its last test. {words.sentence(remedy)}."
    )


def prompts_named(root: Path, name: str | None) -> list[str]:
    """That one, or with none all of them."""
    if name is not None and name not in (known := Layout(root).named_prompts):
        remedy = suggest(name, known) if known else "This workspace has only one. Leave it out."
        raise InputError("--prompt", f"no prompt is called `{name}`", remedy)
    return [name] if name else Layout(root).prompts


def champion_file(
    root: Path, surface: str | None = None, best: Policy | None = None, name: str = ""
) -> str:
    """The policy as text, and to the byte in the form of the prompt file, if there is one."""
    loaded = _load(root, surface, best)
    rest = _as_text(root, loaded, prompt=False)
    text = _with_its_spacing(root, loaded, name, rest)
    return in_the_files_form(Layout(root), text, name) if text and not rest else text


def _with_its_spacing(root: Path, loaded: _Loaded, name: str, rest: str = "") -> str:
    """`rest` is the text of the other surfaces."""
    (_, policy, chosen, edit), layout = loaded, Layout(root)
    if "prompt" not in chosen or not policy.prompt or not layout.sources:
        return f"{text}\n" if (text := _as_text(root, loaded)) else ""
    texts = {
        each: spacing_of(layout, each, edit).holding(sections_of(each, policy.prompt)).text
        for each in ([name] if name else layout.prompts)
    }
    text = (
        texts[name]
        if name in texts
        else "\n".join(f"[{n}]\n{t.rstrip()}\n" for n, t in texts.items())
    )
    return f"{text.rstrip()}\n\n{rest}\n" if rest else text


def champion_messages(
    root: Path, best: Policy | None = None, name: str = ""
) -> list[dict[str, str]]:
    """What goes before the user's question, or the whole chat if the prompt holds that."""
    loaded = _load(root, "prompt", best)
    audit = loaded.contract.audit
    if not name and Layout(root).named_prompts:
        raise InputError("--messages", "there are several prompts", "Name one with `--prompt`.")
    prompt = _with_its_spacing(root, loaded, name).replace("\r\n", "\n")
    if isinstance(audit, DatasetAudit) and audit.holds_input:
        return chat_messages(prompt)
    return chat_messages(prompt, "")[:-1]


def champion_tools(root: Path, best: Policy | None = None) -> list[Tool]:
    """The tools that the cases offer, with their tuned descriptions."""
    contract, policy, *_ = _load(root, None, best)
    audit = contract.audit
    if isinstance(audit, DatasetAudit) and (tools := audit.offered(audit.load_seeds(root), policy)):
        return tools
    remedy = "Use `--surface tool_descriptions`."
    raise InputError("--tools", "no case of this workspace defines a tool", remedy)


def champion_data(
    root: Path, surface: str | None = None, best: Policy | None = None
) -> dict[Any, Any]:
    """The surfaces that are not empty. One surface alone has the shape of an override file."""
    _, policy, chosen, _ = _load(root, surface, best)
    return policy.data() if surface is None else policy.data().get(chosen[0], {})


def _as_text(root: Path, loaded: _Loaded, *, prompt: bool = True) -> str:
    """The prompt as a model gets it, then every other section under a label."""
    contract, policy, chosen, _ = loaded
    parts = (
        [text for text in policy.prompt.values() if text] if prompt and "prompt" in chosen else []
    )
    for (name, section), value in policy.sections().items():
        if name in chosen and name not in ("prompt", "tool_descriptions"):
            parts.append(f"[{name}.{section}]\n{_plain(value)}")
    if "tool_descriptions" in chosen:
        parts += _tool_texts(root, contract, policy)
    return "\n\n".join(parts)


def _load(root: Path, surface: str | None, best: Policy | None) -> _Loaded:
    if not (chosen := [name for name in SURFACES if surface in (None, name)]):
        raise InputError(
            "--surface", f"`{surface}` is no part of a policy", suggest(str(surface), SURFACES)
        )
    layout = Layout(root)
    contract, policy = load_contract(layout.program)[0], best or load_policy(layout.policies)
    if edit := pending_edit(layout, policy):
        policy = Policy.model_validate(policy.data() | {"prompt": edit.prompt})
    return _Loaded(contract, policy, chosen, edit)


def _tool_texts(root: Path, contract: Contract, policy: Policy) -> Iterator[str]:
    """Each changed tool's whole description, where the workspace knows the original."""
    shared = contract.audit.shared_tools(root) if isinstance(contract.audit, OracleAudit) else {}
    for name, change in policy.tool_descriptions.items():
        start = change.description or (shared[name].description if name in shared else None)
        if start and (change.description or change.hints):
            yield "\n".join([f"[tool_descriptions.{name}]", start, *(change.hints or ())])
        elif change.hints:
            yield "\n".join([f"[tool_descriptions.{name}.hints]", *change.hints])


def _plain(value: str | bool | list[str]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else "\n".join(value)
