"""What `init` points out about the table and the workspace that it made."""

from collections import Counter

from evolve.common import words
from evolve.datasets.cases import Cases
from evolve.datasets.columns import (
    CHATS,
    column_key,
    is_bookkeeping,
)
from evolve.datasets.groups import group_columns
from evolve.datasets.seed import Seed
from evolve.prompts.templating import Syntax, variables
from evolve.workspace.contract import Contract
from evolve.workspace.kinds.dataset import DatasetAudit

# Labels are uneven if one has so many times the cases of another.
UNEVEN = 5


def on_uneven_labels(labels: Counter[str]) -> list[str]:
    if len(labels) < 2:
        return []
    (_, most), *_, (rarest, fewest) = labels.most_common()
    note = (
        f"The labels are uneven: `{rarest}` has {words.percent(fewest / labels.total())} of the "
        "cases, so accuracy all but ignores it. `--metric macro-f1` counts each label alike."
    )
    return [note] * (most >= UNEVEN * fewest)


def on_groups(seeds: list[Seed], groups: list[str], named: str | None, opt_out: str) -> str:
    columns = group_columns(seeds, named)
    by = "".join(f", rows that share `{column}`" for column in columns)
    doubt = f" If such rows have nothing to do with each other, pass {opt_out}."
    return (
        f"Near copies{by} and turns of one chat stay on one side, and count once in a test. "
        f"That makes {len(set(groups)):,} groups.{doubt * bool(columns and not named)}"
    )


def on_the_workspace(
    cases: Cases, audit: DatasetAudit, prompt: str, contract: Contract, counts: dict[str, int]
) -> list[str]:
    notes, columns = [], cases.columns
    used = {column_key(name or "") for name in (columns.input, columns.expected, *audit.variables)}
    used |= set(map(column_key, group_columns(cases.seeds, audit.group)))
    used |= (
        {"tools", "functions", "feedback", "comment"}
        if column_key(columns.input or "") in CHATS
        else set()
    )
    if unused := [c for c in cases.found if column_key(c) not in used and not is_bookkeeping(c)]:
        notes.append(
            f"The model does not see these columns: {', '.join(unused)}. "
            "To use one, write its name in braces in the prompt before `init`."
        )
    syntaxes: list[Syntax] = ["jinja", "format"] if audit.template == "none" else [audit.template]
    names = [name for syntax in syntaxes for name in variables(prompt, syntax)]
    if unfilled := [n for n in names if n not in (*audit.variables, audit.input_variable)]:
        notes.append(
            f"No column fills {', '.join(unfilled)} in the prompt, so that stays as it is."
        )
    if copies := len(cases.seeds) - sum(counts.values()):
        notes.append(f"Rows that repeat another, and count as that one case: {copies:,}.")
    if contract.models.get("judge") == contract.models["target"]:
        notes.append("The model grades its own replies. `--judge MODEL` names another.")
    if counts["holdout"] < 20:
        notes.append(f"{counts['holdout']} unseen cases can confirm only a large gain. Add more.")
    return notes
