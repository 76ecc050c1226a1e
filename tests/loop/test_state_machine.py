"""Any order of apply, measure, keep, revert, manual edit and crash holds the workspace's rules."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import evolve
from evolve import EvolveError
from evolve.loop import operations
from evolve.loop.run import Hooks, Request, execute
from evolve.policy import load_policy
from evolve.policy.store import write_section
from evolve.store.history import open_history, status
from evolve.store.verify import verify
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

    @rule(section=sections, crash=early_crashes, torn=st.booleans())
    def apply(self, section, crash, torn):
        (self.root / "m.json").write_text(self.fresh(section).model_dump_json())
        self.manual.pop(section, None)
        with suppress(EvolveError), killed_at(crash, torn):
            operations.apply_file(load_workspace(self.root), self.root / "m.json")
            assert self.prompt[section] == f"Text {self.count}."

    @rule(crash=early_crashes)
    def measure(self, crash):
        before, pending = self.prompt, self.history.unwritten
        with suppress(EvolveError), killed_at(crash):
            execute(load_workspace(self.root), Request(["measure"], audit=Agent(0)), Hooks())
        assert pending or self.prompt == before

    @rule(crash=crashes, torn=st.booleans(), new=st.booleans())
    def keep(self, crash, torn, new):
        agent, blocked = Agent(0), self.history.unsettled and not self.history.unwritten
        propose = proposing(self.fresh(f"good{self.count}") if len(self.prompt) < 5 else None)
        with suppress(EvolveError), killed_at(crash, torn):
            result = evolve.search(self.root, audit=agent, propose=propose, new=new)
            assert result.champion.prompt == self.prompt
            assert result.spent.rollouts <= 80
        assert not (blocked and agent.calls)

    @precondition(lambda self: self.history.changes)
    @rule(data=st.data(), crash=early_crashes)
    def revert(self, data, crash):
        history, before = self.history, self.prompt
        change = data.draw(st.sampled_from([c for c in history.changes if c.kind != "revert"]))
        with suppress(EvolveError), killed_at(crash):
            operations.revert(load_workspace(self.root), change.id)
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

    @invariant()
    def a_disagreement_about_the_policy_is_never_silent(self):
        known = self.history.ledger_policy in (None, load_policy(self.root / "state/policies").hash)
        assert known or status(self.root)["edited"]


TestWorkspace = Workspace.TestCase
TestWorkspace.settings = settings(max_examples=18, stateful_step_count=14)
