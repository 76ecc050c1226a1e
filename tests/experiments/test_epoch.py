"""Scores are shared by the same measurement, and by no other."""

import subprocess
import sys
from collections import deque
from functools import partial

import numpy as np
import openai
import pytest

import evolve
from evolve.workspace.audit_identity import MOST_VALUES, AuditIdentity
from evolve.workspace.kinds.oracle import OracleAudit
from evolve.workspace.loading import load_workspace
from tests.support.crashes import Killed
from tests.support.oracle import write_oracle_workspace
from tests.support.workspaces import idea, make_workspace, proposing, rows

MODEL = "small"


def scores(policy, seed, model):
    helped = model == "large" and "good" in policy.prompt
    return {"errors": 50 - 10 * helped, "harm": 0, "chatter": 10}


def closure(model):
    return lambda policy, seed: scores(policy, seed, model)


def configured(model):
    config = {"models": {"target": model}}
    return lambda policy, seed: scores(policy, seed, config["models"]["target"])


def defaulted(model):
    return lambda policy, seed, model=model: scores(policy, seed, model)


def with_client(model):
    client = openai.OpenAI(base_url=f"http://127.0.0.1/{model}", api_key="unused")
    return lambda policy, seed: scores(policy, seed, client.base_url.path.strip("/"))


def with_global(model):
    globals()["MODEL"] = model
    return lambda policy, seed: scores(policy, seed, MODEL)


class Counting:
    def __init__(self, model, last_call=0):
        self.model, self.last_call, self.seen, self.count = model, last_call, [], 0

    def __call__(self, policy, seed):
        self.seen.append(seed.id)
        self.count += 1
        if self.count == self.last_call:
            raise Killed
        return scores(policy, seed, self.model)


def search(root, audit, **options):
    return evolve.search(root, audit=audit, propose=proposing(idea("good")), **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda model: partial(scores, model=model),
        lambda model: Counting(model).__call__,
        *(closure, configured, defaulted, with_client, with_global, Counting),
    ],
)
def test_only_audits_on_the_same_model_share_scores(tmp_path, make):
    make_workspace(tmp_path)
    assert search(tmp_path, make("small")).kept == []
    assert search(tmp_path, make("small")).spent.reused == 8
    other = search(tmp_path, make("large"))
    assert (other.spent.reused, other.verdict) == (0, "confirmed")


def test_an_audit_that_counts_its_calls_stays_the_same_audit(tmp_path):
    audit = Counting("small")
    make_workspace(tmp_path)
    assert [search(tmp_path, audit).spent.reused for _ in range(3)] == [0, 8, 8]
    audit.model = "large"
    assert search(tmp_path, audit).spent.reused == 0


def test_numbers_tell_audits_apart_and_a_new_key_does_not():
    def held(**values):
        return AuditIdentity(lambda policy, seed: values).held

    assert held(temperature=0) != held(temperature=1)
    assert held(api_key="first") == held(api_key="second")


def test_an_audit_is_known_again_in_another_process():
    code = (
        "import random; from evolve.workspace.audit_identity import AuditIdentity\n"
        "tags, rng, thing = {'a', 'b', 'c'}, random.Random(), object()\n"
        "print(AuditIdentity(lambda p, s: (tags, rng, thing, s in {'x', 'y'})).held)"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(2))
    assert b"audit.tags" in first
    assert first == second


def test_a_run_is_not_resumed_on_another_model_unless_that_is_vouched_for(tmp_path):
    with pytest.raises(Killed):
        search(make_workspace(tmp_path), Counting("large", last_call=12))
    with pytest.raises(evolve.EvolveError, match=r"`audit.model` has changed.*same_audit=True"):
        search(tmp_path, Counting("small"))
    assert search(tmp_path, Counting("small"), same_audit=True).spent.lost == 1


def test_a_run_is_resumed_with_a_warning_when_only_a_count_differs(tmp_path):
    with pytest.raises(Killed):
        search(make_workspace(tmp_path), Counting("large", last_call=12))
    with pytest.warns(UserWarning, match="holds other counts"):
        assert search(tmp_path, Counting("large")).spent.lost == 1


def holding(last_call=0, **values):
    vars(audit := Counting("large", last_call)).update(values)
    return audit


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("temperature", 0, 1),
        ("bar", 0.5, 0.75),
        ("options", {"max_tokens": 16}, {"max_tokens": 512}),
        ("use_search", True, False),
        ("scorer", closure, configured),
    ],
)
def test_a_run_is_not_resumed_under_another_setting_or_helper(tmp_path, name, before, after):
    with pytest.raises(Killed):
        search(make_workspace(tmp_path), holding(12, **{name: before}))
    with pytest.raises(evolve.EvolveError, match=f"`audit.{name}` has changed"):
        search(tmp_path, holding(**{name: after}))


@pytest.mark.parametrize(("vouched", "runs"), [(False, 2), (True, 1)])
def test_a_comparison_does_not_mix_the_scores_of_two_evaluations(tmp_path, vouched, runs):
    compare = partial(evolve.compare, make_workspace(tmp_path, search=20), "live", "live")
    with pytest.raises(Killed):
        compare(audit=holding(5, temperature=0))
    compare(audit=holding(temperature=1), same_audit=vouched)
    assert len(rows(tmp_path, "results", "run_started")) == runs


def test_a_built_in_epoch_follows_the_declared_version(tmp_path, monkeypatch):
    first = load_workspace(write_oracle_workspace(tmp_path)).epoch
    monkeypatch.setattr(OracleAudit, "version", OracleAudit.version + 1)
    assert load_workspace(tmp_path).epoch != first


def identity_of(value):
    return AuditIdentity(lambda policy, seed: value).held


def typed_at_a_prompt(text):
    return eval(compile(text, "<stdin>", "eval"), {})


SHARED = [1], [2]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.zeros((n + 1, 2 - n)),
        lambda n: np.array([n], dtype="datetime64[D]"),
        lambda n: np.array([f"model {n}", None], dtype=object),
        lambda n: deque([n]),
        lambda n: [*SHARED, SHARED[n]],
        lambda n: [[[[[[[[[[n]]]]]]]]]],
        lambda n: [*range(10_000), n],
        lambda n: typed_at_a_prompt(f"lambda a, b: a {'+-'[n]} b"),
    ],
)
def test_odd_values_tell_audits_apart(make):
    assert identity_of(make(0)) == identity_of(make(0)) != identity_of(make(1))


def test_no_value_is_too_large_or_too_odd_to_identify():
    class Mute:
        def __repr__(self):
            raise RuntimeError

    cycle = [{Mute()}, 10**5000]
    cycle.append(cycle)
    assert identity_of(cycle) == identity_of(cycle)
    cube = [[[0] * 60 for _ in range(60)] for _ in range(60)]
    assert len(identity_of(cube)) < 2 * MOST_VALUES
