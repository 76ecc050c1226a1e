"""The contract's keys for `audit: dataset`."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from evolve.agent import chat_messages, tool_description
from evolve.common.errors import InputError
from evolve.common.schema import invalid
from evolve.datasets.cases import (
    CALLED,
    REJECTED,
    Cases,
    answers_of,
    case_key,
    read_cases,
    values_of,
)
from evolve.datasets.columns import Columns, Remedies, column_key
from evolve.datasets.messages import Tool, Turn
from evolve.datasets.rows import TableRow, is_blank
from evolve.datasets.seed import Seed
from evolve.datasets.tools import describable, described, tools_of
from evolve.policy import Policy
from evolve.prompts.templating import Syntax, fill
from evolve.scoring.choice import unsuited
from evolve.scoring.fields import fields_of, json_in
from evolve.scoring.numbers import DecimalMark
from evolve.scoring.scorer import Scorer, ScorerName
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.layout import Layout
from evolve.workspace.rubric import BREVITY, FITNESS, Objective
from evolve.workspace.seeds import Seeds, is_seed_line, line_seeds, read_seed_folder

CORRECT = "correct"

_REMEDIES = Remedies("Name it as `audit.input`.", "Name it as `audit.expected`.")


class DatasetAudit(AuditSettings):
    """One model call for each case, whose reply is set against the expected answer."""

    scorer: ScorerName = "exact"
    pattern: str | None = None
    rubric: str | None = None
    criteria: dict[str, str] = Field(default_factory=dict)
    decimal: DecimalMark | None = None
    input: str | None = None
    expected: str | None = None
    template: Syntax | Literal["none"] = "none"
    variables: tuple[str, ...] = ()
    input_variable: str | None = None

    roles: ClassVar[tuple[str, ...]] = ("target",)
    version: ClassVar[int] = 3
    scored_by_inspect: ClassVar[bool] = False

    @model_validator(mode="after")
    def _pattern_is_sound(self) -> Self:
        if self.pattern and self.scorer != "pattern":
            raise invalid("only the scorer `pattern` reads it", "Set `scorer: pattern`.", "pattern")
        if self.rubric and self.scorer != "rubric":
            raise invalid("only the scorer `rubric` reads it", "Set `scorer: rubric`.", "rubric")
        for name in self.criteria.keys() & {CORRECT, BREVITY, FITNESS}:
            raise invalid(
                f"the name `{name}` is taken", "Call that criterion otherwise.", "criteria"
            )
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise invalid(f"invalid pattern: {error}", "Correct it.", "pattern") from None
        return self

    @property
    def needs_answer(self) -> bool:
        judged = self.rubric or (self.criteria and self.scorer == "rubric")
        return not judged and not self.pattern_decides

    @property
    def pattern_decides(self) -> bool:
        """A pattern with no group is a test of the reply's form, and needs no expected answer."""
        return bool(self.pattern) and not re.compile(self.pattern or "").groups

    @property
    def holds_input(self) -> bool:
        """Whether a case is written into the prompt, and not sent after it."""
        return bool(self.input_variable or (self.variables and not self.input))

    def scorer_of(self, seeds: Iterable[Seed]) -> Scorer:
        return Scorer(self.scorer, seeds, self.pattern, self.decimal)

    def variables_of(self, seed: Seed) -> dict[str, Any]:
        cells = values_of(seed)
        values = {name: cells[column_key(name)] for name in self.variables}
        return {name: "" if is_blank(cell) else cell for name, cell in values.items()}

    def offered(self, seeds: Iterable[Seed], policy: Policy) -> list[Tool]:
        """Their tools, described as the policy says."""
        if not (tools := tools_of(seeds)):
            return []
        return described(tools, partial(tool_description, policy.model_dump()))

    def request(self, prompt: str, seed: Seed) -> list[Turn]:
        """The prompt is filled after its demos are taken out, so that no case can pose as one."""
        messages = chat_messages(prompt, None if self.holds_input else "")
        if self.template != "none":
            values = self.variables_of(seed)
            values |= {self.input_variable: seed.text} if self.input_variable else {}
            for message in messages:
                message["content"] = fill(message["content"], self.template, values)
        last = messages.pop() | ({} if self.holds_input else {"content": seed.text})
        turns = [*messages, *seed.metadata.get("turns", ())]
        # Many chat templates take one system message, at the start.
        systems = [turn["content"] for turn in turns if turn["role"] == "system"]
        first = [{"role": "system", "content": "\n\n".join(systems)}] if systems else []
        return [*first, *(turn for turn in turns if turn["role"] != "system"), last]

    def require_fillable(self, prompt: str, seeds: Iterable[Seed]) -> None:
        for seed in seeds if self.template != "none" else ():
            try:
                self.request(prompt, seed)
            except Exception as error:  # a template can raise anything
                cause = f"the prompt cannot be filled from this case: {error}"
                raise InputError(
                    seed.source, cause, "Correct the case or the placeholder."
                ) from None

    def load_seeds(self, root: Path) -> Seeds:
        notes: list[str] = []
        folders = (Layout(root).seeds / side for side in ("search", "holdout"))
        search, holdout = (self.read_folder(folder, notes) for folder in folders)
        return Seeds(search, holdout, tuple(notes))

    def read_folder(self, folder: Path, notes: list[str]) -> tuple[Seed, ...]:
        def table(rows: list[TableRow], path: Path) -> list[Seed]:
            if all(map(is_seed_line, rows)):
                return line_seeds(rows, path)
            cases = self.read_table(rows, path, Columns(), _REMEDIES)
            notes.extend(cases.notes)
            return cases.seeds

        return read_seed_folder(folder, table)

    def read_table(
        self, rows: list[TableRow], path: Path, given: Columns, remedies: Remedies
    ) -> Cases:
        variables = (*self.variables, *filter(None, [self.input_variable]))
        columns = Columns(given.input or self.input, given.expected or self.expected, variables)
        columns = replace(columns, is_a_set=self.scorer == "labels")
        return read_cases(
            rows, str(path), columns, remedies, needs_answer=self.needs_answer, insist_on=given
        )

    def question_of(self, seed: Seed) -> str:
        return case_key(seed, self.variables)

    def fields_of(self, seed: Seed) -> list[str]:
        answers = map(json_in, answers_of(seed)[:1] if self.scorer == "json" else ())
        return [name for each in answers if isinstance(each, dict) for name in fields_of(each)]

    def details_of(self, seed: Seed) -> str:
        return ""

    def tools(self, root: Path, seeds: Seeds) -> frozenset[str] | None:
        return frozenset(describable(tools_of(seeds)))

    def needs_judge(self, seeds: Seeds) -> bool:
        checks = (check for seed in seeds for check in seed.metadata.get("checks", ()))
        unanswered = any(REJECTED in seed.metadata and not answers_of(seed) for seed in seeds)
        return (
            unanswered
            or bool(self.criteria)
            or self.scorer == "rubric"
            or any(check["scorer"] == "rubric" for check in checks)
        )

    def check(self, layout: Layout, seeds: Seeds, objective: Objective) -> None:
        for name in objective.rubric.keys() - {CORRECT, BREVITY, *self.criteria}:
            cause = f"this evaluation scores only `{CORRECT}`, `{BREVITY}` and `audit.criteria`"
            raise InputError(layout.rubric, cause, "Remove this entry.", name)
        for name in self.criteria:
            entry = objective.rubric.get(name)
            if not entry or (entry.better, entry.range) != ("higher", (0, 1)):
                remedy = f"Write `{name}: {{tier: auxiliary, better: higher, range: [0, 1]}}`."
                raise InputError(layout.rubric, "a criterion scores 1 if it is met", remedy, name)
        for seed in seeds:
            self.check_seed(seed)

    def check_seed(self, seed: Seed) -> None:
        for name in self.variables:
            if column_key(name) not in values_of(seed):
                cause = f"it has no `{name}` to fill the prompt with"
                raise InputError(seed.source, cause, "Add that column, even if it is empty.")
        for name in set(seed.metadata.get(CALLED, ())) - set(describable(tools_of([seed]))):
            remedy = "Add the request's `tools` to the row, beside its `messages`."
            raise InputError(seed.source, f"it calls `{name}`, and defines no such tool", remedy)
        if seed.metadata.get("checks") or not self.needs_answer:
            return
        if not (answers := answers_of(seed)) and REJECTED not in seed.metadata:
            raise InputError(seed.source, "it has no answer", "Add one.", "expected")
        for cause in filter(
            None, (unsuited(self.scorer, answer, self.pattern) for answer in answers)
        ):
            remedy = "Correct the answer, or choose another scorer."
            raise InputError(seed.source, cause, remedy, "expected")
