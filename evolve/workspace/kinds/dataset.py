"""The contract's keys for `audit: dataset`."""

import re
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from evolve.common.errors import InputError
from evolve.common.schema import invalid
from evolve.datasets.answers import Scorer, unsuited
from evolve.datasets.cases import Cases, answers_of, case_key, read_cases, values_of
from evolve.datasets.columns import Columns, Remedies, column_key
from evolve.datasets.rows import TableRow
from evolve.datasets.seed import Seed
from evolve.prompts.templating import Syntax
from evolve.workspace.kinds.base import AuditSettings
from evolve.workspace.layout import Layout
from evolve.workspace.rubric import Objective
from evolve.workspace.seeds import Seeds, is_seed_line, line_seeds, read_seed_folder

CORRECT = "correct"

_REMEDIES = Remedies("Name it as `audit.input`.", "Name it as `audit.expected`.")


class DatasetAudit(AuditSettings):
    """One model call for each case, whose reply is set against the expected answer."""

    scorer: Scorer = "exact"
    pattern: str | None = None
    rubric: str | None = None
    input: str | None = None
    expected: str | None = None
    template: Syntax | Literal["none"] = "none"
    variables: tuple[str, ...] = ()
    input_variable: str | None = None

    roles: ClassVar[tuple[str, ...]] = ("target",)

    @model_validator(mode="after")
    def _pattern_is_sound(self) -> Self:
        if self.pattern and self.scorer != "pattern":
            raise invalid("only the scorer `pattern` reads it", "Set `scorer: pattern`.", "pattern")
        if self.rubric and self.scorer != "rubric":
            raise invalid("only the scorer `rubric` reads it", "Set `scorer: rubric`.", "rubric")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise invalid(f"invalid pattern: {error}", "Correct it.", "pattern") from None
        return self

    @property
    def needs_answer(self) -> bool:
        return not self.rubric and not self.pattern_decides

    @property
    def pattern_decides(self) -> bool:
        """A pattern with no group is a test of the reply's form, and needs no expected answer."""
        return bool(self.pattern) and not re.compile(self.pattern or "").groups

    @property
    def holds_input(self) -> bool:
        """Whether a case is written into the prompt, and not sent after it."""
        return bool(self.input_variable or (self.variables and not self.input))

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
        return read_cases(
            rows, str(path), columns, remedies, needs_answer=self.needs_answer, insist_on=given
        )

    def question_of(self, seed: Seed) -> str:
        return case_key(seed, self.variables)

    def details_of(self, seed: Seed) -> str:
        return ""

    def tools(self, root: Path, seeds: Seeds) -> frozenset[str] | None:
        return frozenset()

    def needs_judge(self, seeds: Seeds) -> bool:
        checks = (check for seed in seeds for check in seed.metadata.get("checks", ()))
        return self.scorer == "rubric" or any(check["scorer"] == "rubric" for check in checks)

    def check(self, layout: Layout, seeds: Seeds, objective: Objective) -> None:
        for name in objective.rubric.keys() - {CORRECT}:
            cause = f"this evaluation scores only `{CORRECT}`"
            raise InputError(layout.rubric, cause, "Remove this entry.", name)
        for seed in seeds:
            self.check_seed(seed)

    def check_seed(self, seed: Seed) -> None:
        for name in self.variables:
            if column_key(name) not in values_of(seed):
                cause = f"it has no `{name}` to fill the prompt with"
                raise InputError(seed.source, cause, "Add that column, even if it is empty.")
        if seed.metadata.get("checks") or not self.needs_answer:
            return
        if not (answers := answers_of(seed)):
            raise InputError(seed.source, "it has no answer", "Add one.", "expected")
        for cause in filter(
            None, (unsuited(self.scorer, answer, self.pattern) for answer in answers)
        ):
            remedy = "Correct the answer, or choose another scorer."
            raise InputError(seed.source, cause, remedy, "expected")
