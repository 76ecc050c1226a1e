"""`evolve init`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evolve.cli.common import AsJson, ExpectedColumn, InputColumn, say, say_json, workspace_root
from evolve.common.errors import InputError

if TYPE_CHECKING:
    from evolve.commands.starter import Started
    from evolve.workspace.metrics import Metric

commands = typer.Typer()


class Template(StrEnum):
    ROUTER = "router"
    PETRI = "petri"
    INSPECT = "inspect"
    COMMAND = "command"


class Scorer(StrEnum):
    EXACT = "exact"
    CONTAINS = "contains"
    PATTERN = "pattern"
    NUMBER = "number"
    JSON = "json"
    LABELS = "labels"
    CALLS = "calls"
    RUBRIC = "rubric"


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


class MetricName(StrEnum):
    ACCURACY = "accuracy"
    MACRO_F1 = "macro-f1"


def _option(metavar: str, meaning: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=meaning, **more)


@commands.command()
def init(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make it.")],
    prompt: Annotated[
        list[Path] | None,
        _option("FILE", "The prompt to improve. `--template command` takes several."),
    ] = None,
    data: Annotated[
        Path | None, _option("FILE", "Cases with their answers: CSV, TSV, JSON, Excel or Parquet.")
    ] = None,
    model: Annotated[
        str | None,
        _option("M", "The model that answers: PROVIDER/NAME, or NAME@URL for your own server."),
    ] = None,
    input_column: InputColumn = None,
    expected: ExpectedColumn = None,
    group: Annotated[
        str | None,
        _option(
            "COLUMN", "Rows that share it, such as a customer's, stay on one side of the split."
        ),
    ] = None,
    mutator: Annotated[
        str | None,
        _option("M", "A model that writes changes. Without one, only examples are tried."),
    ] = None,
    scorer: Annotated[
        Scorer | None, typer.Option(help="How a reply is scored. Default: what suits the answers.")
    ] = None,
    metric: Annotated[
        MetricName | None, typer.Option(help="What to raise, for labels. Default: accuracy.")
    ] = None,
    min_recall: Annotated[
        list[str] | None, _option("LABEL=SHARE", "The least recall of a label, as in fraud=0.9.")
    ] = None,
    min_precision: Annotated[
        list[str] | None, _option("LABEL=SHARE", "The least precision of a label.")
    ] = None,
    decimal: Annotated[
        Decimal | None, typer.Option(help="The answers' decimal mark. Default: what they show.")
    ] = None,
    pattern: Annotated[
        str | None, _option("REGEX", "A pattern whose group is the answer in a reply.")
    ] = None,
    rubric: Annotated[
        list[str] | None,
        _option("TEXT", "What a good reply does, for a judge. Give one for each criterion."),
    ] = None,
    critical: Annotated[
        list[str] | None, _option("TEXT", "A criterion that no change may make worse.")
    ] = None,
    judge: Annotated[str | None, _option("M", "The model that applies the rubric.")] = None,
    rollouts: Annotated[
        int | None, _option("N", "The budget, in model calls. Default: what suits the data.", min=1)
    ] = None,
    max_tokens: Annotated[int | None, _option("N", "The longest reply, in tokens.", min=1)] = None,
    max_chars: Annotated[
        int | None, _option("N", "The longest that the prompt may grow, in characters.", min=1)
    ] = None,
    template: Annotated[
        Template | None, typer.Option(help="With no --data: an example to start from.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a workspace. Give a prompt and a table of cases, or a template."""
    root = workspace_root(context) / directory
    if data:
        from evolve.commands.criteria import criteria_of
        from evolve.commands.starter import InitOptions, start_workspace
        from evolve.datasets.columns import Columns

        if template:
            raise InputError("--template", "a template brings its own cases", "Leave out --data.")
        if not prompt or not model:
            missing = "--model" if prompt else "--prompt"
            raise InputError(missing, "--data needs it", "Give --prompt FILE and --model M.")
        if prompt[1:]:
            raise InputError(
                "--prompt", "a table of cases has one", "For several, use `--template command`."
            )
        chosen = InitOptions(
            model,
            Columns(input_column, expected),
            mutator,
            judge,
            scorer.value if scorer else None,
            pattern,
            criteria_of(rubric or (), critical or ()),
            rollouts,
            max_tokens,
            max_chars,
            group,
            decimal.value if decimal else None,
            _metric(metric, min_recall or [], min_precision or []),
        )
        started = start_workspace(root, prompt[0], data, chosen)
        made, created, lines = "dataset", started.created, _in_words(started)
        more = {"seeds": started.counts, "notes": started.notes}
    else:
        from evolve.commands.scaffold import create_workspace

        made = (template or Template.ROUTER).value
        options: tuple[object, ...] = (
            input_column,
            expected,
            scorer,
            pattern,
            rubric,
            judge,
            rollouts,
            max_tokens,
        )
        models = {role: name for role, name in (("target", model), ("mutator", mutator)) if name}
        options += (max_chars, critical, group, decimal, metric, min_recall, min_precision)
        if any(options) or (models and made != "inspect"):
            raise InputError("--data", "these options need it", "Name a file of cases.")
        created, more = create_workspace(root, made, prompt or (), models), {}
        lines = [f"It is the {made} template. Its program.md says what to change."]
        if prompt and made == "router":
            say(
                "Note: the router reads no system prompt, so this search will not tune yours. "
                "For that, add --data and --model, or use --template petri, inspect or command.",
                error=True,
            )
    if as_json:
        files = [name.as_posix() for name in created.files]
        where = {"workspace": str(root.resolve()), "template": made}
        say_json({**where, "files": files, "sections": created.sections, **more})
        return
    shown = root if context.find_root().obj else directory
    say("\n".join([f"Made a workspace in {shown}.", *lines]))
    if created.sections:
        say(f"Sections of state/policies/prompt.yaml: {', '.join(created.sections)}")
    say(f"Next: evolve -C {shlex.quote(str(shown))} run")


def _metric(name: MetricName | None, recall: list[str], precision: list[str]) -> "Metric | None":
    from evolve.common.schema import parse
    from evolve.workspace.metrics import Metric

    def floors(given: list[str], flag: str) -> dict[str, float]:
        try:
            return {label: float(share) for label, share in (text.rsplit("=", 1) for text in given)}
        except ValueError:
            raise InputError(flag, "it is not LABEL=SHARE", "Write it as in `fraud=0.9`.") from None

    if name is not MetricName.MACRO_F1 and not recall and not precision:
        return None
    keys = {
        "recall": floors(recall, "--min-recall"),
        "precision": floors(precision, "--min-precision"),
    }
    return parse(Metric, {"name": (name or MetricName.ACCURACY).value, **keys}, "init")


def _in_words(started: "Started") -> list[str]:
    from evolve.common.tables import table

    contract, columns, counts = started.contract, started.columns, started.counts
    audit = contract.audit.model_dump()
    answers = f"`{columns.expected}`" if columns.expected else "as each row gives them"
    sent = "written into the prompt" if audit["input_variable"] else "sent after the prompt"
    proposers = {
        "demos": "your examples",
        "llm": f"changes written by {contract.models.get('mutator')}",
    }
    sides = {"examples": "examples", "search": "for tuning", "holdout": "kept unseen"}
    rows = [
        *([("Input", f"`{columns.input}`, {sent}")] if columns.input else []),
        *([("Variables", ", ".join(audit["variables"]))] if audit["variables"] else []),
        ("Answers", answers + (f", {started.labels} labels" if started.labels else "")),
        ("Scorer", f"{audit['scorer']} (--scorer chooses another)"),
        *([("Criteria", ", ".join(audit["criteria"]))] if audit["criteria"] else []),
        *([("Metric", contract.metric.title)] if contract.metric else []),
        ("Cases", ", ".join(f"{count:,} {sides[side]}" for side, count in counts.items() if count)),
        ("Tries", " and ".join(proposers[kind] for kind in contract.mutator.kinds)),
        ("Budget", f"{contract.budget.rollouts:,} calls to {contract.models['target']}"),
        ("Cost", _cost(started)),
        *(("Note", note) for note in started.notes),
    ]
    return table(rows)


def _cost(started: "Started") -> str:
    from evolve.common import words

    if unpriced := dict.fromkeys(use.tokens.model for use in started.uses if use.usd is None):
        return f"no price is known for {' or '.join(unpriced)}: add it to `prices` in program.md"
    likely, cap = sum(use.usd or 0.0 for use in started.uses), started.contract.budget.usd
    return f"about {words.usd(likely)} a run, and at most {words.usd(cap)}" if cap else "free"
