"""`evolve.optimize`: a better prompt in one call. It writes a workspace, and searches it."""

import inspect
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from evolve.agent import awaited
from evolve.commands.api import Result, search
from evolve.commands.program_file import program_text, seed_files
from evolve.commands.scaffold import Prompt, all_sections, caps_for, write_workspace
from evolve.commands.starter import caps_with_demos, require_two_unseen
from evolve.commands.starter_notes import on_groups
from evolve.common.errors import InputError
from evolve.common.files import digest, write_atomically
from evolve.datasets.cases import answers_of, read_cases
from evolve.datasets.columns import ANSWERS, INPUTS, Columns, Remedies, column_key
from evolve.datasets.groups import GROUP_COLUMN, groups_of
from evolve.datasets.inferred_labels import with_inferred_labels
from evolve.datasets.rows import TableRow, as_text, plain, read_rows, rows_of
from evolve.datasets.seed import Seed, likeness, normalised
from evolve.datasets.split import MUST_PASS, Split, labels_among, split_cases
from evolve.models.servers import NAME_A_MODEL, fault_in_model_name
from evolve.mutators.base import Brief, ProposeFunction
from evolve.policy import Mutation, Policy
from evolve.prompts.named import checked_name, prefixed, sections_of
from evolve.prompts.sections import Outline, Span, free_name, outline_of
from evolve.store.history import load_history
from evolve.workspace.audit_identity import AuditIdentity
from evolve.workspace.case_facts import TAG_KEYS, tags_of
from evolve.workspace.contract import Caps
from evolve.workspace.layout import OPTIMIZE_FOLDER, Layout
from evolve.workspace.metrics import MetricFunction
from evolve.workspace.source import LONGEST_SECTION

Case = dict[str, Any]
Evaluate = Callable[[Any, Case], Any]
Propose = str | Sequence[str] | Callable[[Brief], Any] | None

SCORE = "score"
ASYNC_CALLS = 8
# A column counts as the input only if it tells this share of the cases apart. One question over
# many documents does not.
TELLING_SHARE = 0.5

_log = logging.getLogger("evolve")
_RUBRIC = f"{SCORE}: {{tier: auxiliary, better: higher, range: [0, 1]}}\n"
_PROSE = "Change the prompt so that it scores higher, on new cases like these.\n"
_ARGUMENTS = {"policy_chars": "max_chars"}
_REMEDIES = Remedies("Call its key `input`.", "Call its key `expected`, or pass `propose=`.")


@dataclass(frozen=True)
class Optimized[Text](Result):
    """The result of `optimize`. `prompt` is the champion's text, and `best_prompt` that of `best`.

    `workspace` has the ledger, for `evolve -C`.
    """

    prompt: Text = field(kw_only=True)
    workspace: Path = field(kw_only=True)
    best_prompt: Text = field(kw_only=True)


def optimize[Text: (str, dict[str, str])](
    prompt: Text,
    data: Iterable[Mapping[str, Any]] | str | PathLike[str],
    evaluate: Evaluate,
    propose: Propose = None,
    rollouts: int = 1000,
    *,
    metric: str | Mapping[str, Any] | MetricFunction | None = None,
    concurrency: int | None = None,
    seeds_per_mix: int = 1,
    frozen: Sequence[str] = (),
    group: str | None = None,
    may_fall: Sequence[str] = (),
    max_chars: int | None = None,
    usd: float | None = None,
    seed: int | None = None,
    folder: str | PathLike[str] = ".evolve",
    new: bool = False,
    same_audit: bool = False,
    report: bool = False,
) -> Optimized[Text]:
    """Search for a better prompt. The same call resumes a search that was interrupted.

    `prompt` is a text, or a dict of several by their names, and comes back in that form.
    `evaluate(prompt, case)` is plain or async, and gives a score (0 to 1) or `(score, feedback)`,
    or a dict with `score` and optionally `feedback` and `answer`. `propose` is a model's name, a
    list of texts to add, or a function of a `Brief`. With none, labelled cases are tried as
    examples. `rollouts` is the most calls of `evaluate`, `max_chars` the longest that the prompt
    may grow, and `usd` the most that the `propose` model may cost. Cases that share the key `group`
    names stay on one side of the split. No label may be wrecked, except those in `may_fall`.
    `metric` is `macro-f1`, a dict as in program.md, or a function of the lists of expected and
    predicted labels. With one, `evaluate` may give just the label that it predicts.
    """
    prompts = _prompts(prompt, propose)
    if not callable(evaluate):
        raise InputError("evaluate", "it is no function", "Pass `evaluate(prompt, case)`.")
    # A metric is computed from the labels, so it cannot rest on a guess at them.
    seeds, cases = _cases(data, propose is None, group, may_infer=metric is None)
    groups = groups_of(seeds, lambda each: likeness(each.text), group)
    split = split_cases(seeds, groups, examples=propose is None)
    require_two_unseen(split, seeds, groups, "data")
    if len(set(groups)) < len(seeds) / 2:
        _log.warning("evolve: %s", on_groups(seeds, groups, group, '`group="none"`'))
    settings, files = _mutator(propose, prompts, split)
    is_async = any(map(inspect.iscoroutinefunction, (evaluate, type(evaluate).__call__)))
    settings = {
        "goal": SCORE,
        **_metric(metric),
        **settings,
    }
    settings["mutator"] |= {"surfaces": ["prompt"], "frozen": list(frozen)}
    settings["caps"] |= {} if max_chars is None else {"policy_chars": max_chars}
    files |= {Path("state/rubric.yaml"): _RUBRIC} | seed_files(split)
    # A call that differs only in how it runs is the same search, with the same holdout.
    name = digest(
        [
            prompt,
            settings,
            sorted(map(str, files.items())),
            *(AuditIdentity(f).source for f in (evaluate, metric) if callable(f)),
        ]
    )
    settings |= {
        "audit": {"kind": "python", "concurrency": concurrency or (ASYNC_CALLS if is_async else 1)},
        "budget": {"rollouts": rollouts},
        "promotion": {"seeds_per_mix": seeds_per_mix},
    }
    settings["audit"] |= {"group": group} if group else {}
    settings["promotion"] |= {"may_fall": list(may_fall)} if may_fall else {}
    if usd is not None:
        settings["budget"] |= {"usd": usd}
        settings["audit"] |= {"worst_usd": 0}
    files[Path("program.md")] = program_text(settings, _PROSE)
    root = _workspace(Path(folder), name[:12], files, prompts, new)
    last = load_history(Layout(root)).last_search()
    try:
        result = search(
            root,
            audit=_audit(evaluate, prompts, cases, metric is not None),
            propose=_proposer(propose) if callable(propose) else None,
            seed=seed,
            new=new or bool(last and seed not in (None, last.started.seed)),
            approve=True,
            report=report,
            same_audit=same_audit,
            metric=metric if callable(metric) else None,
        )
    except InputError as error:
        if Layout(root).ledger_files():
            raise
        shutil.rmtree(root)
        if error.where.endswith("program.md"):
            key = error.key.rpartition(".")[2]
            if key == "prices":
                remedy = "Leave it out. The model may then write 200,000 tokens."
                raise InputError("usd", f"no price is known for `{propose}`", remedy) from None
            raise InputError(_ARGUMENTS.get(key, key), error.cause, error.remedy) from None
        raise
    proved, best = (_as_given(_spacing(prompts), each) for each in (result.champion, result.best))
    return Optimized(**vars(result), prompt=proved, workspace=root, best_prompt=best)


def _prompts(prompt: object, propose: Propose) -> dict[str, Prompt]:
    if isinstance(prompt, str):
        return {"": Prompt(outline_of(prompt, LONGEST_SECTION))}
    if not (
        prompt and isinstance(prompt, Mapping) and all(isinstance(t, str) for t in prompt.values())
    ):
        remedy = "Pass the text itself, or a dict of texts by their names."
        raise InputError("prompt", f"expected text, found {prompt!r:.60}", remedy)
    if propose is None:
        remedy = "Pass a model's name, a list of texts to add, or a function."
        raise InputError("propose", "a case is no example for one step of several", remedy)
    return {
        checked_name(n, "prompt"): Prompt(outline_of(t, LONGEST_SECTION)) for n, t in prompt.items()
    }


def _spacing(prompts: Mapping[str, Prompt]) -> dict[str, tuple[str, dict[str, Span]]]:
    return {name: (own.text, own.spans) for name, (own, _) in prompts.items()}


def _as_given(spacing: Mapping[str, tuple[str, dict[str, Span]]], policy: Policy) -> Any:
    """The one text, or a dict of several."""
    texts = {
        name: Outline(*own).holding(sections_of(name, policy.prompt)).text
        for name, own in spacing.items()
    }
    return texts.get("", texts)


def _metric(metric: str | Mapping[str, Any] | MetricFunction | None) -> dict[str, Any]:
    if metric is None or isinstance(metric, Mapping):
        return {"metric": dict(metric)} if metric else {}
    return {"metric": {"name": "custom" if callable(metric) else metric}}


def _cases(
    data: Any, needs_answer: bool, group: str | None, may_infer: bool
) -> tuple[list[Seed], dict[str, Case]]:
    """The seeds, and by their ids the cases as they were given."""
    if isinstance(data, str | PathLike):
        rows, origin = read_rows(Path(data)), str(data)
    else:
        records = data.to_dict("records") if hasattr(data, "iloc") else data
        if not isinstance(records, Iterable) or isinstance(records, Mapping):
            raise InputError("data", "it is no list", "Pass a list of dicts, or a file's path.")
        numbered = enumerate(dict(r) if isinstance(r, Mapping) else r for r in records)
        rows, origin = rows_of(((f"data[{n}]", row) for n, row in numbered), "data"), "data"
    seeds = _by_columns(rows, origin, needs_answer) or [_whole_row(row, group) for row in rows]
    if may_infer and not any(answers_of(each) or tags_of(each) for each in seeds):
        seeds = with_inferred_labels(seeds, rows)
    given, cases, named = dict(rows), dict[str, Case](), []
    for each in seeds:
        name = f"case-{digest([each.text, each.metadata])[:12]}"
        if cases.setdefault(name, given[each.source]) is given[each.source]:
            named.append(replace(each, id=name))
    return named, cases


def _whole_row(row: TableRow, group: str | None) -> Seed:
    """A case with no clear input is all of its columns. Those that a test must know stay apart."""
    cells = plain(row.cells)
    keys = {column_key(name): name for name in cells}
    answer = next((keys[key] for names in ANSWERS for key in names if key in keys), None)
    known = {*TAG_KEYS, MUST_PASS, column_key(group or "")}
    metadata = {
        n: cells[n] for key, n in keys.items() if key in known or GROUP_COLUMN.fullmatch(key)
    }
    metadata |= {"expected": as_text(cells[answer])} if answer else {}
    text = "\n".join(f"{name}: {as_text(cell)}" for name, cell in cells.items())
    return Seed("", text, metadata, row.where)


def _by_columns(rows: list[TableRow], origin: str, needs_answer: bool) -> list[Seed]:
    """The cases as seeds, or an empty list if no column is clearly the input."""
    if needs_answer:
        return read_cases(rows, origin, Columns(), _REMEDIES, needs_answer=True).seeds
    with suppress(InputError):
        cases = read_cases(rows, origin, Columns(), _REMEDIES, needs_answer=False)
        texts = {likeness(each.text) for each in cases.seeds}
        whole = {digest([likeness(each.text), each.metadata]) for each in cases.seeds}
        plainly = column_key(cases.columns.input or "") in INPUTS and len(cases.seeds) == len(rows)
        if plainly and len(texts) >= TELLING_SHARE * len(whole):
            return cases.seeds
    return []


def _mutator(
    propose: Propose, prompts: Mapping[str, Prompt], split: Split
) -> tuple[dict[str, Any], dict[Path, str]]:
    """The settings for this `propose`, and the files that they need."""
    caps, files = caps_for(sections := all_sections(prompts), Caps()), {}
    settings: dict[str, Any] = {"mutator": {"kind": "python"}}
    if propose is None:
        settings = {"mutator": {"kind": "demos"}}
        caps = caps_with_demos(
            prompts[""].outline, split.examples, len(labels_among(split.search)), False
        )
    elif isinstance(propose, str):
        if fault := fault_in_model_name(propose):
            raise InputError("propose", fault, f"{NAME_A_MODEL} Put texts to add in a list.")
        settings = {"mutator": {"kind": "llm"}, "models": {"mutator": propose}}
    elif not callable(propose):
        texts = list(propose) if isinstance(propose, Iterable) else []
        if not texts or not all(isinstance(text, str) for text in texts):
            remedy = "Pass a model's name, a list of texts to add, or a function."
            raise InputError("propose", f"{propose!r:.60} is none of the three", remedy)
        settings = {"mutator": {"kind": "queue", "file": "proposals.jsonl"}}
        lines = (
            json.dumps(_addition(text, name).model_dump()) + "\n"
            for text in texts
            for name in prompts
        )
        files = {Path("proposals.jsonl"): "".join(lines)}
        caps = caps_for({**sections, **{text: text for text in texts}}, caps)
    return settings | {"caps": caps.model_dump()}, files


def _addition(text: str, prompt: str = "") -> Mutation:
    (section,) = prefixed(prompt, {f"{free_name(text, ())}_{digest(text)[:6]}": text})
    return Mutation(surface="prompt", section=section, value=text, hypothesis="It was proposed.")


def _proposer(propose: Callable[[Brief], Any]) -> ProposeFunction:
    def proposer(brief: Brief) -> Any:
        offered = awaited(propose(brief))
        if isinstance(offered, tuple) and [type(each) for each in offered] == [str, str]:
            return _addition(offered[1], offered[0])
        return _addition(offered) if isinstance(offered, str) else offered

    return proposer


def _audit(
    evaluate: Evaluate, prompts: Mapping[str, Prompt], cases: dict[str, Case], predicts: bool
) -> Callable[[Policy, Seed], object]:
    # An outline caches its sections, which would look like a change to the audit's own values.
    spacing = _spacing(prompts)

    def audit(policy: Policy, seed: Seed) -> object:
        prompt = _as_given(spacing, policy)
        given = awaited(evaluate(prompt, dict(cases[seed.id])))
        if isinstance(given, str) and (answers := answers_of(seed)) and predicts:
            right = normalised(given) in map(normalised, answers)
            given = {SCORE: right, "answer": given, "feedback": f"Expected: {answers[0]}"}
        if isinstance(given, Mapping) and SCORE in given:
            told = {"note": given.get("feedback"), "answer": given.get("answer")}
            return {"scores": {SCORE: given[SCORE]}, **told}
        score, feedback = given if isinstance(given, tuple) else (given, None)
        return {"scores": {SCORE: score}, "note": feedback}

    return audit


def _workspace(
    folder: Path, name: str, files: dict[Path, str], prompts: Mapping[str, Prompt], new: bool
) -> Path:
    """Reuse the same call's workspace unless it has kept a change, or create one atomically."""
    folder = (folder / OPTIMIZE_FOLDER).resolve()
    roots = (folder / f"{name}-{number}" for number in count(1))
    last, root = None, next(roots)
    while root.exists():
        last, root = root, next(roots)
    if last:
        runs = load_history(Layout(last)).runs.values()
        if not any(run.live_proofs and (run.ended or new) for run in runs):
            write_atomically(Layout(last).program, files[Path("program.md")])
            return last
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n", encoding="utf-8")
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as draft:
        write_workspace(Path(draft, name), files, prompts)
        return Path(draft, name).rename(root)
