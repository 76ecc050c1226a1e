"""Any order of apply, measure, keep, revert, manual edit and crash holds the workspace's rules."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import evolve
from evolve import EvolveError
from evolve.commands import operations
from evolve.commands.run import RunCallbacks, RunRequest, execute
from evolve.policy import load_policy
from evolve.policy.store import write_section
from evolve.proof.verify import verify
from evolve.store.history import open_history, status
from evolve.workspace.loading import load_workspace
from tests.support.crashes import killed_at
from tests.support.workspaces import RUBRIC, Agent, idea, make_workspace, proposing, tree

sections = st.sampled_from(["a", "b", "good"])
# Zero lets the step finish.
early_crashes = st.integers(0, 4)
crashes = st.just(0) | st.integers(1, 70)


class Workspace(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root, self.count, self.ledger, self.manual = Path(tempfile.mkdtemp()), 0, {}, {}
        rubric = {"errors": RUBRIC["errors"]}
        make_workspace(self.root, search=2, holdout=6, rubric=rubric, budget={"rollouts": 80})

    def teardown(self):
        shutil.rmtree(self.root)

    @property
    def prompt(self):
        return load_policy(self.root / "state/policies").prompt

    @property
    def history(self):
        return open_history(self.root)

    def fresh(self, section):
        self.count += 1
        return idea(section, f"Text {self.count}.")

    def attempt(self, step, crash, torn=False, refusals=()):
        """What the step returned, or None if it was killed, or refused for a reason that holds."""
        history = self.history
        flagged = history.unsettled or history.unwritten
        try:
            with killed_at(crash, torn):
                return step()
        except EvolveError as error:
            reasons = (*refusals, *["until this is settled"] * bool(flagged))
            assert any(reason in str(error) for reason in reasons), error
        return None

    @rule(section=sections, crash=early_crashes, torn=st.booleans())
    def apply(self, section, crash, torn):
        (file := self.root / "m.json").write_text(self.fresh(section).model_dump_json())
        self.manual.pop(section, None)
        if self.attempt(
            lambda: operations.apply_file(load_workspace(self.root), file), crash, torn
        ):
            assert self.prompt[section] == f"Text {self.count}."

    @rule(crash=early_crashes)
    def measure(self, crash):
        before, pending = self.prompt, self.history.unwritten
        request = RunRequest(["measure"], audit=Agent(0))
        self.attempt(lambda: execute(load_workspace(self.root), request, RunCallbacks()), crash)
        assert pending or self.prompt == before

    @rule(crash=crashes, torn=st.booleans(), new=st.booleans())
    def keep(self, crash, torn, new):
        agent, blocked = Agent(0), self.history.unsettled and not self.history.unwritten
        propose = proposing(self.fresh(f"good{self.count}") if len(self.prompt) < 5 else None)
        unfinished = (run := self.history.last_search()) and not run.ended and not new
        step = partial(evolve.search, self.root, audit=agent, propose=propose, new=new)
        if result := self.attempt(step, crash, torn, ["cannot be resumed"] * bool(unfinished)):
            assert result.champion.prompt == self.prompt
            assert result.spent.rollouts <= 80
        assert not (blocked and agent.calls)

    @precondition(lambda self: self.history.changes)
    @rule(data=st.data(), crash=early_crashes)
    def revert(self, data, crash):
        history, before = self.history, self.prompt
        change = data.draw(st.sampled_from([c for c in history.changes if c.kind != "revert"]))
        step = partial(operations.revert, load_workspace(self.root), change.id)
        stands = before.get(change.section) == change.value and not history.unwritten
        refusals = [] if stands else ["reverted already", "Revert that first", "was edited after"]
        if self.attempt(step, crash, refusals=refusals):
            assert self.prompt.get(change.section) == change.previous
        touched = {name for name, _ in before.items() ^ self.prompt.items()}
        assert history.unwritten or touched <= {change.section}

    @precondition(lambda self: self.history.unsettled)
    @rule()
    def settle(self):
        before = self.prompt
        for name in self.history.unsettled:
            operations.revert(load_workspace(self.root), name, keep_file=True)
        assert (self.prompt, self.history.unsettled) == (before, {})

    @rule(section=sections)
    def edit_by_hand(self, section):
        folder, mutation = self.root / "state/policies", self.fresh(section)
        write_section(folder, mutation.apply(load_policy(folder)), "prompt", section)
        self.manual[section] = mutation.value
        history = self.history
        assert status(self.root)["edited"] == bool(history.runs or history.changes)

    @invariant()
    def manual_edits_are_never_overwritten(self):
        assert self.manual.items() <= self.prompt.items()

    @invariant()
    def the_ledger_only_grows_and_verifies(self):
        now = {
            name: data
            for name, data in tree(self.root / "state").items()
            if name.suffix == ".jsonl"
        }
        assert all(now[name].startswith(data) for name, data in self.ledger.items())
        self.ledger = now
        assert verify(self.root).mismatches == []


TestWorkspace = pytest.mark.slow(Workspace.TestCase)
TestWorkspace.settings = settings(max_examples=40, stateful_step_count=14)
