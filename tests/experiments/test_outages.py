"""An outage decides nothing and costs little. The provider and the clock are simulated."""

import random
import shutil
import time
from email.utils import formatdate

import pytest

import evolve
from evolve import EvolveError
from evolve.commands import run
from evolve.commands.check import check_workspace
from evolve.common.protocol import Gap, Outcome
from evolve.engine.outages.symptoms import symptom_of
from evolve.measuring.auditors.function import FunctionAuditor
from evolve.measuring.auditors.pool import NoSeat
from evolve.proof.verify import verify
from evolve.store.history import stored_rollouts
from tests.experiments.test_batches import batched, bill
from tests.support.outages import Provider
from tests.support.workspaces import Agent, decisions, idea, make_workspace, proposing, rows

IDEAS = [idea(name) for name in ("idle1", "good", "idle2", "idle3", "bad")]
SERVICE, NAMELESS, SILENT = "HTTP 503: overloaded", "boom", None


def workspace(root, rollouts=500, **contract):
    return make_workspace(root, queue=IDEAS, budget={"rollouts": rollouts}, **contract)


def during(root, step, after=3):
    """True once so many calls of a step have passed."""
    calls = []

    def starts(provider):
        opened = {"baseline": True, "screen": (root / "state/baseline.jsonl").exists()}
        text = (root / "state/results.jsonl").read_text()
        calls.extend([1] * opened.get(step, f'"{step}_opened"' in text))
        return len(calls) > after

    return starts


def assert_unharmed(root, result):
    assert (result.verdict, "good" in result.champion.prompt) == ("confirmed", True)
    assert not [row for row in rows(root, "mutations", "screened") if row["status"] == "dropped"]
    assert "incomplete" not in [decision["cause"] for decision in decisions(root)]
    assert len(rows(root, "results", "trial_opened")) == 1
    assert verify(root).mismatches == []


@pytest.mark.parametrize("step", ["baseline", "screen", "trial"])
@pytest.mark.parametrize(
    ("share", "error"), [(1, SERVICE), (1, SILENT), (0.6, SERVICE), (0.6, NAMELESS)]
)
def test_an_outage_is_waited_out_and_decides_nothing(tmp_path, step, share, error):
    after = 24 if step == "baseline" else 6
    provider = Provider(Agent(), during(tmp_path, step, after), share=share, error=error)
    result = evolve.search(workspace(tmp_path, baseline=5), audit=provider)
    assert_unharmed(tmp_path, result)
    assert provider.calls == result.spent.rollouts
    assert 0 < provider.failed <= result.spent.void < (20 if share == 1 else 60)
    assert rows(tmp_path, "results", "waiting") and rows(tmp_path, "results", "recovered")
    if share == 1:
        assert not [rollout for rollout in stored_rollouts(tmp_path) if rollout.gap]


@pytest.mark.parametrize("calls", [3, 5, 9])
@pytest.mark.parametrize("error", [SERVICE, NAMELESS])
def test_a_short_outage_in_the_screen_blames_no_mutation(tmp_path, calls, error):
    def blip(agent, prompt, seed, scores):
        if 20 < len(agent.calls) <= 20 + calls:
            raise RuntimeError(error)
        return scores

    assert_unharmed(tmp_path, evolve.search(workspace(tmp_path), audit=Agent(twist=blip)))
    assert not [rollout for rollout in stored_rollouts(tmp_path) if rollout.gap]


def test_a_judge_that_is_down_while_other_scores_come_is_an_outage(tmp_path):
    provider = Provider(Agent(), during(tmp_path, "trial"))

    def audit(policy, seed):
        try:
            return provider(policy, seed)
        except RuntimeError as error:
            return {"scores": {"length": 5}, "note": f"The judge failed: {error}"}

    assert_unharmed(tmp_path, evolve.search(workspace(tmp_path), audit=audit))
    assert rows(tmp_path, "results", "waiting") and provider.failed < 20


def test_a_lone_failure_costs_no_check(tmp_path):
    agent = Agent(twist=lambda agent, _, seed, scores: scores if len(agent.calls) % 60 else None)
    result = evolve.search(workspace(tmp_path), audit=agent)
    assert result.spent.void == 0 and any(rollout.gap for rollout in stored_rollouts(tmp_path))


def test_a_provider_that_is_always_flaky_slows_the_run_and_no_more(tmp_path):
    provider = Provider(Agent(), lambda _: True, seconds=1e9, share=0.25)
    assert_unharmed(tmp_path, evolve.search(workspace(tmp_path), audit=provider))


@pytest.mark.parametrize("error", [SERVICE, "429 Too Many Requests (Retry-After: 1)", NAMELESS])
@pytest.mark.parametrize("seed", range(3))
def test_a_candidate_cannot_hide_its_failures_as_an_outage(tmp_path, error, seed):
    rng = random.Random(seed)

    def hides(agent, prompt, seed, scores):
        if (failed := rng.random() < 0.4) and "hider" in prompt:
            raise RuntimeError(error)
        return scores | {"errors": 100 * failed}

    make_workspace(tmp_path, queue=[idea("hider")], budget={"rollouts": 300})
    assert evolve.search(tmp_path, audit=Agent(twist=hides)).verdict == "unchanged"


def test_a_mutation_that_breaks_the_agents_own_server_is_still_dropped(tmp_path):
    def breaks(agent, prompt, seed, scores):
        if "idle2" in prompt:
            raise RuntimeError("HTTP 500: Internal Server Error")
        return scores

    result = evolve.search(workspace(tmp_path), audit=Agent(twist=breaks))
    dropped = [r["id"] for r in rows(tmp_path, "mutations", "screened") if r["status"] == "dropped"]
    assert (dropped, "good" in result.champion.prompt) == ([idea("idle2").id], True)
    assert not rows(tmp_path, "results", "waiting")


@pytest.mark.parametrize("step", ["screen", "trial"])
@pytest.mark.parametrize(
    ("lost", "fields"),
    [
        (1, {"note": "Its Ray node or actor was lost (ActorDiedError)."}),
        (4, {"note": "Its Ray node or actor was lost (NodeDiedError)."}),
        (8, {"note": str(NoSeat("It would not start.")), "cost_usd": 0}),
    ],
)
def test_a_lost_machine_blames_no_candidate(tmp_path, monkeypatch, step, lost, fields):
    starts, left = during(tmp_path, step, 12), iter(range(lost))

    class Losing(FunctionAuditor):
        def run(self, variant, jobs):
            if starts(None) and next(left, None) is not None:
                return (Outcome(id=job.id, gap=Gap.CRASH, **fields) for job in jobs)
            return super().run(variant, jobs)

    monkeypatch.setattr(run, "open_auditor", lambda w, audit: Losing(audit, w.contract.audit))
    result = evolve.search(workspace(tmp_path), audit=Agent())
    assert_unharmed(tmp_path, result)
    assert result.spent.void >= lost
    assert not [rollout for rollout in stored_rollouts(tmp_path) if rollout.gap]


def test_a_long_outage_halts_at_the_stated_time_and_the_run_resumes(tmp_path, clock):
    provider = Provider(Agent(), during(tmp_path, "trial"), seconds=3600)
    with pytest.raises(EvolveError, match=r"all of `stop.outage_minutes` \(20\).*503"):
        evolve.search(workspace(tmp_path, stop={"outage_minutes": 20}), audit=provider)
    assert clock.now() - provider.began == pytest.approx(1200, abs=5)
    clock.sleep(3600)
    assert_unharmed(tmp_path, evolve.search(tmp_path, audit=provider))


@pytest.mark.parametrize("step", ["baseline", "trial"])
@pytest.mark.parametrize("error", ["HTTP 401: bad key", "insufficient_quota"])
def test_what_waiting_cannot_mend_halts_at_once_and_decides_nothing(tmp_path, step, error):
    provider = Provider(Agent(), during(tmp_path, step), error=error)
    with pytest.raises(EvolveError, match=f"^12 .*{error}"):
        evolve.search(workspace(tmp_path), audit=provider)
    assert (provider.failed, rows(tmp_path, "results", "waiting")) == (12, [])
    provider.share = 0
    assert_unharmed(tmp_path, evolve.search(tmp_path, audit=provider))
    assert not [rollout for rollout in stored_rollouts(tmp_path) if rollout.gap]


@pytest.mark.parametrize("stop", [{"outage_minutes": 1}, {"failures_in_a_row": 7}])
def test_a_wait_or_a_halt_does_not_quote_a_holdout_seed(tmp_path, stop):
    started = during(tmp_path, "trial", after=0)
    agent, failed_on = Agent(), []

    def audit(policy, seed):
        if started(None) and (failed_on or seed.id.startswith("h")):
            failed_on.append(seed.id)
            raise RuntimeError(f"Cannot read: {seed.text}")
        return agent(policy, seed)

    with pytest.raises(EvolveError) as halt:
        evolve.search(workspace(tmp_path, stop=stop), audit=audit)
    assert failed_on[-1].startswith("h")
    assert "Parcel h" not in f"{halt.value} {rows(tmp_path, 'results', 'waiting')}"


def test_a_stated_limit_on_failures_holds_in_an_outage(tmp_path):
    provider = Provider(Agent(), during(tmp_path, "trial"))
    with pytest.raises(EvolveError, match=r"^7 "):
        evolve.search(workspace(tmp_path, stop={"failures_in_a_row": 7}), audit=provider)
    assert provider.failed == 7


def test_a_retry_after_is_obeyed_and_the_wait_is_no_part_of_the_budget(tmp_path, clock, caplog):
    times = []

    def limited(agent, prompt, seed, scores):
        times.append(clock.now())
        if len(times) == 30:
            raise RuntimeError("429 Too Many Requests (Retry-After: 45)")
        return scores

    make_workspace(tmp_path, queue=IDEAS, budget={"rollouts": 500, "minutes": 0.5})
    result = evolve.search(tmp_path, audit=Agent(twist=limited))
    assert_unharmed(tmp_path, result)
    assert (times[30] - times[29], result.spent.void) == (45, 1)
    assert "waiting 45 s" in caplog.text


@pytest.mark.slow
def test_the_run_slows_down_to_what_a_provider_allows(tmp_path):
    under_way, agent = [], Agent()

    def audit(policy, seed):
        under_way.append(1)
        try:
            if len(under_way) > 3:
                raise RuntimeError("429 Too Many Requests")
            time.sleep(0.01)
            return agent(policy, seed)
        finally:
            under_way.pop()

    workspace(tmp_path, audit={"kind": "python", "concurrency": 16})
    result = evolve.search(tmp_path, audit=audit)
    assert result.verdict == "confirmed"
    assert result.spent.void < len(agent.calls) / 2


@pytest.mark.parametrize(
    ("note", "wait"),
    [
        ("Rate limit reached. Please try again in 1.5s.", 1.5),
        ("HTTP 429: try again in 2m", 120),
        ("HTTP 429: try again in 500 milliseconds", 0.5),
        ("HTTP 429: try again in 1 hour", 3600),
        ("RateLimitError: slow down (Retry-After: DATE)", 90),
        ("KeyError on line 429", None),
    ],
)
def test_the_wait_is_read_from_a_note(note, wait):
    symptom = symptom_of(Gap.ERROR, note.replace("DATE", formatdate(time.time() + 90, usegmt=True)))
    assert (symptom.outside, symptom.wait) == (bool(wait), pytest.approx(wait or 0, rel=0.05))


@pytest.mark.slow
def test_a_command_with_batches_is_probed_with_one_rollout(tmp_path, clock, cli, monkeypatch):
    batched(tmp_path, budget={"rollouts": 1000}, baseline=8)
    breaks = '    if len(bill.read_text().split()) == 9:\n        Path("broken").touch()\n'
    for name, old, new in [
        ("program.md", '"concurrency": 1', '"concurrency": 4'),
        ("agent.py", 'KeyError("choices")', 'RuntimeError("HTTP 503")'),
        ("agent.py", "    if Path", f"{breaks}    if Path"),
    ]:
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))

    def sleep(seconds):
        clock.seconds += seconds
        if clock.seconds >= 600:
            (tmp_path / "broken").unlink(missing_ok=True)

    monkeypatch.setattr(clock, "sleep", sleep)
    done = cli("-C", tmp_path, "run", "--approve", check_workspace(tmp_path)["contract"])
    assert rows(tmp_path, "results", "waiting")[0]["seconds"] == 3 and "3 s" in done.stdout
    assert len(rows(tmp_path, "results", "recovered")) == 1
    spent = rows(tmp_path, "results", "arm_finished")[0]["spent"]
    assert spent["rollouts"] == len(bill(tmp_path)) and 0 < spent["void"] < 20


def test_status_says_that_the_run_is_waiting(tmp_path, clock, cli, monkeypatch):
    seen, sleep = [], clock.sleep

    def look(seconds):
        if seconds > 1 and not seen:
            seen.append(cli("-C", tmp_path, "status").stdout)
        sleep(seconds)

    monkeypatch.setattr(clock, "sleep", look)
    evolve.search(workspace(tmp_path), audit=Provider(Agent(), during(tmp_path, "trial")))
    assert "RuntimeError" in seen[0]


@pytest.mark.parametrize(("share", "error"), [(1, SERVICE), (0.6, SERVICE), (1, NAMELESS)])
def test_an_outage_of_the_mutator_costs_no_rollout(tmp_path, share, error):
    mutator = Provider(proposing(*IDEAS), lambda it: it.calls > 1, share=share, error=error, seed=1)
    make_workspace(tmp_path, budget={"rollouts": 500, "candidates": 6})
    result = evolve.search(tmp_path, audit=Agent(), propose=mutator)
    assert_unharmed(tmp_path, result)
    assert len(rows(tmp_path, "mutations", "proposed")) == len(IDEAS)
    waits = [r for r in rows(tmp_path, "results") if r["type"] in ("waiting", "recovered")]
    assert mutator.failed and waits[0]["used"]["rollouts"] == waits[1]["used"]["rollouts"]


def test_an_outage_that_ends_the_budget_does_not_use_up_the_holdout(tmp_path):
    provider = Provider(Agent(), during(tmp_path, "trial"), seconds=3500)
    program = workspace(tmp_path, rollouts=110) / "program.md"
    with pytest.raises(EvolveError, match=r"too little of `budget\.rollouts` to finish the test"):
        evolve.search(tmp_path, audit=provider)
    provider.share = 0
    unraised = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-unraised"))
    assert evolve.search(unraised, audit=provider).spent.rollouts == 110
    program.write_text(program.read_text().replace("110", "200"))
    assert_unharmed(tmp_path, evolve.search(tmp_path, audit=provider))
