"""A whole workspace from a prompt file and a table of cases."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, get_args

from evolve.agent import LAST_TURN
from evolve.commands.criteria import Criteria, criteria_of
from evolve.commands.program_file import program_text, seed_files
from evolve.commands.scaffold import Created, Prompt, caps_for, read_outline, write_workspace
from evolve.commands.starter_notes import on_groups, on_the_workspace, on_uneven_labels
from evolve.common.errors import InputError
from evolve.common.masking import Masker
from evolve.common.schema import parse
from evolve.datasets.cases import Cases, answers_of, read_cases, without_conflicts
from evolve.datasets.columns import (
    ALTERNATIVES,
    INPUTS,
    SETS,
    Columns,
    Remedies,
    column_key,
    named,
)
from evolve.datasets.groups import NO_COLUMN
from evolve.datasets.rows import TableRow, has_semicolons, read_rows
from evolve.datasets.seed import Seed
from evolve.datasets.split import Split, labels_among, mistyped, split_cases
from evolve.datasets.tools import tools_of
from evolve.models.servers import NAME_A_MODEL, fault_in_model_name, server_of
from evolve.prompts.sections import Outline
from evolve.prompts.templating import Syntax, unreadable_tag, variables
from evolve.scoring.choice import decimal_mark_to_save, likely_scorer, try_on_its_answers
from evolve.scoring.numbers import DecimalMark
from evolve.scoring.scorer import ScorerName
from evolve.workspace.case_facts import classes_of, require_labels
from evolve.workspace.contract import Caps, Contract
from evolve.workspace.costs import Use, likely_use, suited_cap
from evolve.workspace.credentials import variables_of
from evolve.workspace.kinds.dataset import CORRECT, DatasetAudit
from evolve.workspace.metrics import Metric
from evolve.workspace.seeds import Seeds

FEWEST_CASES, MOST_FILLED = 6, 2_000
# A run tries a proposal for each 10 to 20 rollouts, and each label needs a few examples.
ROLLOUTS_A_SEED, ROLLOUTS_A_LABEL, ROLLOUTS = 16, 120, (500, 3_000)
METRIC_ROLLOUTS_A_SEED = 8
# Every example is paid for in each call in production, so the prompt gets room for only so many.
DEMOS_IN_A_PROMPT, DEMOS_A_LABEL, DEMO_TAG_CHARS = 40, 3, 52
# A hosted model may think before it answers. A small local one may ramble, at a few words a second.
HOSTED_TOKENS, LOCAL_TOKENS = 4_096, 1_024

PROSE = """# Answer more cases correctly

Change the prompt so that the model gives the expected answer more often, on new cases like these.
"""


@dataclass(frozen=True)
class InitOptions:
    """The options of `evolve init`. What is None follows from the data."""

    model: str
    columns: Columns = field(default_factory=Columns)
    mutator: str | None = None
    judge: str | None = None
    scorer: ScorerName | None = None
    pattern: str | None = None
    criteria: Criteria = field(default_factory=lambda: criteria_of((), ()))
    rollouts: int | None = None
    max_tokens: int | None = None
    max_chars: int | None = None
    group: str | None = None
    decimal: DecimalMark | None = None
    metric: Metric | None = None


@dataclass(frozen=True)
class Started:
    created: Created
    contract: Contract
    columns: Columns
    counts: dict[str, int]
    labels: int
    notes: list[str]
    uses: list[Use]


def start_workspace(root: Path, prompt_file: Path, data: Path, options: InitOptions) -> Started:
    """Create the workspace. On bad input nothing is written."""
    _check_models(options)
    outline, rows = read_outline(prompt_file), read_rows(data)
    if name := Masker().found_in(outline.text):
        remedy = "Remove it: prompts are stored in the ledger and sent to models."
        raise InputError(prompt_file, f"it holds the value of {name}", remedy)
    cases, keys = _read(rows, data, outline.text, options)
    audit = parse(DatasetAudit, keys, "init")
    for seed in cases.seeds:
        audit.check_seed(seed)
    audit.require_fillable(outline.text, cases.seeds[:MOST_FILLED])
    if audit.scorer == "number" and not audit.decimal:
        mark = decimal_mark_to_save(cases.seeds, str(data), has_semicolons(data))
        keys |= {"decimal": mark} if mark else {}
        audit = audit.model_copy(update={"decimal": mark})
    if audit.scorer != "rubric":
        kept, conflicts = without_conflicts(cases.seeds, audit.question_of)
        if not kept:
            remedy = "Give each question one answer. Capitals and punctuation make no difference."
            raise InputError(data, f"no case is left. {conflicts[0].removesuffix('.')}", remedy)
        cases = replace(cases, seeds=kept, notes=cases.notes + conflicts)
    scorer, sample = audit.scorer_of(cases.seeds), cases.seeds[:: 1 + len(cases.seeds) // 200]
    cases.notes.extend(
        [*try_on_its_answers(scorer, cases.seeds), *mistyped(cases.seeds, cases.seeds)]
    )
    teaches = sum(bool(scorer.model_reply(seed)) for seed in sample) >= len(sample) / 2
    if not teaches and audit.scorer == "pattern" and audit.needs_answer:
        cases.notes.append(
            "No example is offered, since no answer by itself would match the pattern."
        )
    expected = audit.right_answers(root, cases.seeds)
    if options.metric:
        require_labels(options.metric, cases.seeds, expected, data)
    else:
        cases.notes.extend(on_uneven_labels(Counter(classes_of(cases.seeds, expected).values())))
    groups = audit.groups_of(root, cases.seeds)
    split = split_cases(cases.seeds, groups, examples=teaches)
    require_two_unseen(split, cases.seeds, groups, data)
    counts = {side: len(set(map(audit.question_of, s))) for side, s in split._asdict().items()}
    if sum(counts.values()) < FEWEST_CASES:
        cause = f"{sum(counts.values())} different cases are too few to split"
        raise InputError(data, cause, f"Give at least {FEWEST_CASES}, and better 100 or more.")
    graded = audit.needs_judge(Seeds(tuple(cases.seeds), ()))
    settings = _settings(keys, options, outline, split, counts["search"], graded)
    seeds = Seeds(tuple(split.search), ())
    uses = likely_use(parse(Contract, settings, "init"), seeds, len(outline.text), search=True)
    settings["budget"] |= {"usd": cap} if (cap := suited_cap(uses)) else {}
    contract = parse(Contract, settings, "init")
    files = {
        Path("program.md"): program_text(settings, PROSE),
        Path("state/rubric.yaml"): options.criteria.rubric_file(audit.scorer == "rubric"),
    }
    files |= seed_files(split)
    created = write_workspace(root, files, {"": Prompt(outline, prompt_file)})
    notes = [*cases.notes, *on_the_workspace(cases, audit, outline.text, contract, counts)]
    if len(set(groups)) < sum(counts.values()):
        notes.append(on_groups(cases.seeds, groups, audit.group, "`--group none`"))
    labels = len(labels_among(cases.seeds))
    return Started(created, contract, cases.columns, counts, labels, notes, uses)


def require_two_unseen(
    split: Split, seeds: list[Seed], groups: list[str], origin: str | Path
) -> None:
    unseen = {seed.id for seed in split.holdout}
    if len({name for s, name in zip(seeds, groups, strict=True) if s.id in unseen}) < 2:
        cause = f"too few different cases to split: {len(set(groups))}"
        if len(set(groups)) < len(seeds):
            cause += ". Near copies, turns of one chat and rows of one group count as one"
        raise InputError(origin, cause, f"Give at least {FEWEST_CASES}, and better 100 or more.")


def _check_models(options: InitOptions) -> None:
    proposer = None if options.mutator in ("demos", "llm") else options.mutator
    for flag, name in (
        ("--model", options.model),
        ("--mutator", proposer),
        ("--judge", options.judge),
    ):
        if name is not None and (fault := fault_in_model_name(name)):
            raise InputError(flag, fault, NAME_A_MODEL)


def _read(
    rows: list[TableRow], data: Path, prompt: str, options: InitOptions
) -> tuple[Cases, dict[str, Any]]:
    """The cases, and the keys of the audit that suits them."""
    scorer = options.scorer or (
        "pattern" if options.pattern else "rubric" if options.criteria.decide_the_goal else None
    )
    keys: dict[str, Any] = {"kind": "dataset", "scorer": scorer or "exact"}
    keys |= options.criteria.audit_keys | ({"pattern": options.pattern} if options.pattern else {})
    needs_answer = parse(DatasetAudit, keys, "init").needs_answer
    written = {syntax: variables(prompt, syntax) for syntax in get_args(Syntax)}
    given = replace(options.columns, variables=tuple(n for ns in written.values() for n in ns))
    read = partial(read_cases, rows, str(data), remedies=Remedies(), needs_answer=needs_answer)
    cases = read(replace(given, is_a_set=scorer == "labels"), insist_on=given)
    if not scorer and _lists_are_sets(cases, data):
        scorer, cases = "labels", read(replace(given, is_a_set=True), insist_on=given)
    if fault := unreadable_tag(prompt, [*cases.found, "input", "question"]):
        raise InputError(
            "--prompt", fault, "Write it as Jinja or as `{name}`, with no spaces in a name."
        )
    columns = cases.columns
    keys |= {"decimal": options.decimal} if options.decimal else {}
    if options.group:
        known = [*cases.found, NO_COLUMN]
        keys["group"] = named(options.group, known, str(data), "--group")
    keys["scorer"] = scorer or likely_scorer(cases.seeds)
    keys |= {k: v for k, v in (("input", columns.input), ("expected", columns.expected)) if v}
    filling, found = set(map(column_key, columns.variables)), set(map(column_key, cases.found))
    for syntax, names in written.items():
        own = [name for name in names if column_key(name) in filling]
        # `{question}` means the input, whatever its column is called.
        inputs = [name for name in names if column_key(name) == column_key(columns.input or "")]
        inputs += [n for n in names if column_key(n) in set(INPUTS) - found - {"user", "q"}]
        if own or inputs:
            keys |= {"template": syntax} | ({"variables": own} if own else {})
            keys |= {"input_variable": inputs[0]} if inputs and columns.input else {}
            break
    if LAST_TURN.search(prompt) and not (keys.get("input_variable") or keys.get("variables")):
        cause = "its last message has no placeholder for the case"
        raise InputError("--prompt", cause, f"Write `{{{{{columns.input}}}}}` in it, or remove it.")
    return cases, keys


def _lists_are_sets(cases: Cases, data: Path) -> bool:
    """Whether an answer that is a list needs all of its labels. Raises if its name does not say."""
    name = column_key(cases.columns.expected or "")
    if name.rpartition("_")[2] in SETS:
        return True
    listed = [seed for seed in cases.seeds if len(answers_of(seed)) > 1]
    labels = Counter(answer for seed in cases.seeds for answer in answers_of(seed))
    recur = (
        len({frozenset(answers_of(seed)) for seed in listed}) > 1
        and 3 * len(labels) <= labels.total()
    )
    if listed and (name not in ALTERNATIVES or (recur and name != "ideal")):
        cause = f"`{cases.columns.expected}` has lists, as at {listed[0].source}"
        remedy = (
            "Add `--scorer labels` if all of a list is needed, or `--scorer exact` if any is right."
        )
        raise InputError(data, cause, remedy)
    return False


def _settings(
    keys: dict[str, Any],
    options: InitOptions,
    outline: Outline,
    split: Split,
    seeds: int,
    graded: bool,
) -> dict[str, Any]:
    kinds = ["demos"] * bool(split.examples)
    if options.mutator == "demos" and not kinds:
        remedy = "Name a model that writes changes."
        raise InputError("--mutator", "the data has no answers to make examples of", remedy)
    models = {"target": options.model}
    if options.mutator not in (None, "demos") or not kinds:
        kinds.append("llm")
        models["mutator"] = (
            options.model if options.mutator in (None, "llm") else str(options.mutator)
        )
    if graded or options.judge:
        models["judge"] = options.judge or models.get("mutator", options.model)
    free = [name for name in models.values() if (s := server_of(name)) and s.is_this_computer]
    local = _runs_here(options.model)
    # Calls to a server that takes one at a time would only queue, and push each other's prompts
    # out of its cache.
    audit = keys | {"concurrency": 1 if local else 8}
    audit |= (
        {"worst_usd": 0} if {options.model, models.get("judge", options.model)} <= {*free} else {}
    )
    cases = [*split.examples, *split.search]
    labels = len(labels_among(cases))
    longest = max((len(answer) for seed in cases for answer in answers_of(seed)), default=0)
    tokens = options.max_tokens or max(LOCAL_TOKENS if local else HOSTED_TOKENS, longest)
    wanted = ROLLOUTS_A_LABEL * labels + 500 if labels else ROLLOUTS[1] // 2
    suited = round(min(max(min(ROLLOUTS_A_SEED * seeds, wanted), ROLLOUTS[0]), ROLLOUTS[1]), -2)
    # A metric rests on the rare labels, and it takes many calls to meet enough of those.
    suited = (
        max(suited, min(METRIC_ROLLOUTS_A_SEED * seeds, ROLLOUTS[1])) if options.metric else suited
    )
    caps = caps_with_demos(outline, split.examples, labels, "llm" in kinds)
    surfaces = ["prompt", *["tool_descriptions"] * bool("llm" in kinds and tools_of(cases))]
    return {
        "goal": CORRECT,
        **({"metric": options.metric.model_dump(exclude_defaults=True)} if options.metric else {}),
        "audit": audit,
        "models": models,
        **({"prices": {name: {"input": 0, "output": 0} for name in free}} if free else {}),
        "sampling": {"target": {"temperature": 0, "max_tokens": tokens}},
        "mutator": {"kind": kinds if kinds[1:] else kinds[0], "surfaces": surfaces},
        "budget": {"rollouts": options.rollouts or suited},
        "caps": caps.model_dump() | {"policy_chars": options.max_chars or caps.policy_chars},
    }


def _runs_here(model: str) -> bool:
    urls = [os.environ.get(name, "") for name in variables_of(model) if name.endswith("_URL")]
    servers = filter(None, map(server_of, [model, *urls]))
    return model.startswith("ollama/") or any(server.is_this_computer for server in servers)


def caps_with_demos(outline: Outline, examples: list[Seed], labels: int, rewrites: bool) -> Caps:
    sizes = [DEMO_TAG_CHARS + len(seed.text) + len(json.dumps(seed.metadata)) for seed in examples]
    usual = int(median(sizes or [0]))
    room = min(usual * max(DEMOS_IN_A_PROMPT, DEMOS_A_LABEL * labels), max(40_000, 4 * usual))
    caps = caps_for(outline.sections, Caps())
    return Caps(
        section_chars=max(caps.section_chars, 2 * usual),
        policy_chars=len(outline.text) + room + max(len(outline.text) // 2, 8_000) * rewrites,
    )
