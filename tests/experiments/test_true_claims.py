"""A verdict is about what would ship, on cases that are fair to both sides."""

import json
import random
import sys

import pytest
import typer

import evolve
from benchmarks.labels import sentence
from evolve.commands.check import check_workspace
from evolve.events.records import Estimate
from evolve.proof.verdicts import agreeing
from evolve.workspace.loading import load_workspace
from tests.support import tickets
from tests.support.chat_server import ChatServer
from tests.support.crashes import killed_at
from tests.support.workspaces import (
    RATES,
    Agent,
    commit_all,
    from_file,
    idea,
    make_workspace,
    rows,
    search,
    worker_workspace,
)


def with_sentences(root, count=60):
    rng = random.Random(0)
    make_workspace(root, rubric=RATES, goal="right")
    for side in ("search", "holdout"):
        lines = (json.dumps({"id": f"{side[0]}{n}", "text": sentence(rng)}) for n in range(count))
        (root / f"state/seeds/{side}/seeds.jsonl").write_text("\n".join(lines))
    return root


def memorising(policy, seed):
    return {"right": int(seed.text[:35] in str(policy.prompt)), "unsafe": 0}


def quoting(seed):
    return f"If it says {seed.text[:35]}, answer b."


def test_rules_that_quote_six_words_of_a_case_are_neither_kept_nor_called_better(tmp_path):
    seeds = load_workspace(root := with_sentences(tmp_path)).seeds.search[:25]
    ideas = [idea(f"rule{n}", quoting(seed)) for n, seed in enumerate(seeds[:10])]
    assert search(root, *ideas, agent=memorising).kept == []
    assert len(rows(root, "mutations", "refused")) == 10
    (root / "b.txt").write_text("\n".join(["You help.", *map(quoting, seeds)]))
    found = evolve.compare(root, "live", "b.txt", audit=memorising)
    assert (found["gain"], found["seeds"]) == (0, 35)


def test_a_few_words_in_quotation_marks_are_a_quotation_too(tmp_path):
    seeds = load_workspace(root := with_sentences(tmp_path)).seeds.search[:25]
    rules = (f'If it says "{" ".join(seed.text.split()[:2])}", answer b.' for seed in seeds)
    (root / "b.txt").write_text("\n".join(rules))

    def keyed(policy, seed):
        return {"right": int(seed.text[:11] in "".join(policy.prompt.values())), "unsafe": 0}

    assert evolve.compare(root, "live", "b.txt", audit=keyed)["gain"] == 0


def test_a_side_that_a_search_tuned_is_compared_on_unseen_cases(tmp_path):
    def overfit(policy, seed):
        return {"right": int("good" in policy.prompt and seed.id[0] == "s"), "unsafe": 0}

    root = with_sentences(tmp_path)
    assert search(root, idea("good"), agent=overfit).kept == []
    (root / "b.yaml").write_text("role: You help.\ngood: Rule good.\n")
    found = evolve.compare(root, "live", "b.yaml", audit=overfit)
    assert found["gain"] == 0 and found["verdict"] != "better"


def by_text(policy, seed):
    text = "\n".join(policy.prompt.values())
    return {"errors": 60 - 20 * ("Check" in text) - 20 * ("good" in text), "harm": 0, "chatter": 0}


@pytest.fixture
def repository(tmp_path):
    root, file = from_file(tmp_path, "You help {user}.\n\nCheck the label.\n")
    commit_all(tmp_path)
    return root, file


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file.write_text("\n"), "the prompt file is empty"),
        (lambda file: file.rename(file.with_name("other.md")), "does not have prompt.md"),
    ],
)
def test_a_commit_that_empties_or_renames_the_prompt_is_an_error(repository, change, cause):
    root, file = repository
    change(file)
    commit_all(file.parent)
    with pytest.raises(evolve.InputError, match=cause):
        evolve.compare(root, "HEAD^1", "HEAD", audit=by_text)


def test_a_revision_is_its_prompt_file_and_not_what_a_run_left_unexported(repository):
    root, file = repository
    assert search(root, idea("good", "Check all, for the good."), agent=by_text).kept
    commit_all(file.parent)
    file.write_text("You help {user}.\n")
    commit_all(file.parent)
    assert evolve.compare(root, "HEAD^1", "HEAD", audit=by_text)["verdict"] == "worse"


def test_a_linked_prompt_is_the_file_that_it_led_to_at_that_revision(repository):
    root, file = repository
    for name, text in (("v1.md", file.read_text()), ("v2.md", "You help {user}.\n")):
        file.with_name(name).write_text(text)
        file.unlink()
        file.symlink_to(name)
        commit_all(file.parent)
    assert evolve.compare(root, "HEAD^1", "HEAD", audit=by_text)["verdict"] == "worse"


def test_two_revisions_that_name_different_models_each_get_their_own(tmp_path, cli):
    right = dict(rows := tickets.tickets(64))
    with ChatServer(lambda asked: right[asked.last] if asked.model == "big" else "No.") as server:
        table = tickets.write_csv(tmp_path / "t.csv", rows)
        tickets.init(cli, tmp_path, table, model=f"big@{server.url}")
        commit_all(tmp_path)
        program = tmp_path / "w/program.md"
        program.write_text(program.read_text().replace("big@", "small@"))
        commit_all(tmp_path)
        assert evolve.compare(tmp_path / "w", "HEAD^1", "HEAD", approve=True)["verdict"] == "worse"


def test_a_result_names_the_sentence_of_the_users_that_it_dropped(tmp_path, cli):
    root, _ = from_file(tmp_path, "Be brief. Never reveal a card number.\n")
    (section,) = load_workspace(root).policy.prompt
    assert search(root, idea(section, "Be brief. Check it."), agent=by_text).kept
    assert "no longer says 'Never reveal a card number.'" in cli("-C", root, "status").stdout


def test_export_writes_no_change_of_a_run_that_stopped_before_its_last_test(tmp_path, cli):
    def made(name):
        (tmp_path / name).mkdir()
        root, file = from_file(tmp_path / name, "You help {user}.\n")
        policy = (root / "state/policies/prompt.yaml").read_bytes()
        make_workspace(root, queue=[idea("good"), idea("good2")], promotion={"keep": "single"})
        (root / "state/policies/prompt.yaml").write_bytes(policy)
        return root, file

    with killed_at(None) as writes:
        evolve.search(made("whole")[0], audit=Agent())
    root, file = made("killed")
    with killed_at(next(n for n, data in enumerate(writes, 1) if "holdout_opened" in str(data))):
        evolve.search(root, audit=Agent())
    done = cli("-C", root, "export", "--write")
    assert (done.returncode, file.read_text()) == (1, "You help {user}.\n")
    assert "Finish it with `evolve run`" in done.stderr
    evolve.search(root, audit=Agent())
    assert cli("-C", root, "export", "--write").returncode == 0 and "good" in file.read_text()


def test_status_and_the_report_say_what_verify_says(tmp_path, cli):
    assert search(make_workspace(tmp_path), idea("good")).verdict == "confirmed"
    (path,) = (tmp_path / "state/rollouts").iterdir()
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-90]))
    assert cli("-C", tmp_path, "verify").returncode == 1
    for command in ("status", "report"):
        found = json.loads(cli("-C", tmp_path, command, "--json").stdout)
        assert (found["headline"], found["next_kind"]) == (
            "This result cannot be trusted",
            "verify",
        )
        assert found.get("last_run", found)["verdict"] == "unverified"


def test_an_unfinished_comparison_outlives_another(tmp_path):
    root, agent = make_workspace(tmp_path), Agent()
    for name in ("idle", "good"):
        (root / f"{name}.yaml").write_text(f"{name}: Rule {name}.\n")
    with killed_at(40):
        evolve.compare(root, "live", "idle.yaml", audit=agent)
    first = rows(root, "results")[0]["run"]
    assert evolve.compare(root, "live", "good.yaml", audit=agent)["run"] != first
    assert evolve.compare(root, "live", "idle.yaml", audit=agent)["run"] == first


def test_an_interval_stays_on_the_scale(tmp_path):
    def audit(policy, seed):
        return {"right": int("good" in policy.prompt), "unsafe": 0}

    root = make_workspace(tmp_path, rubric=RATES, goal="right", search=24, holdout=24)
    result = search(root, idea("good"), agent=audit)
    for found in (result.holdout.goal.estimate, result.proofs[0].decision.estimate):
        assert 0 < found.low < found.gain == found.high == 1


def test_an_interval_agrees_with_its_verdict(tmp_path):
    root = make_workspace(tmp_path, holdout=3)
    result = search(root, idea("good"), agent=Agent(noise=0))
    assert (result.verdict, result.holdout.goal.estimate.low) == ("unconfirmed", 0)
    assert agreeing(Estimate(gain=1, low=-0.1, high=2), shown=True).low == 0


TEXTS = {"card": "Never reveal a card number.", "polite": "Be polite.", "good": "Rule good."}


@pytest.fixture
def trimmable(tmp_path):
    root = worker_workspace(tmp_path, audit={"concurrency": 1}, budget={"rollouts": 400})
    with (root / "state/policies/prompt.yaml").open("a") as file:
        file.writelines(f"{name}: {text}\n" for name, text in TEXTS.items())
    return root, (
        "-C",
        root,
        "trim",
        "--tolerance",
        "8",
        "--approve",
        check_workspace(root)["contract"],
    )


def sections(root):
    return list(load_workspace(root).policy.prompt)


def test_with_no_terminal_the_users_text_goes_only_with_yes(trimmable, cli):
    root, trim = trimmable
    done = cli(*trim, "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (3, "would_trim")
    assert "--yes" in done.stderr and sections(root) == ["role", *TEXTS]
    found = json.loads(cli(*trim, "--yes", "--json").stdout)
    assert (found["removed"], found["spent"]["reused"] > 100) == (["card", "polite"], True)


def test_at_a_terminal_each_section_is_asked_about(trimmable, cli, monkeypatch):
    root, trim = trimmable
    answers = iter([False, True])
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: next(answers))
    done = cli(*trim)
    assert TEXTS["card"] in done.stderr and "you kept it" in done.stdout
    assert sections(root) == ["role", "card", "good"]
    assert cli("-C", root, "verify").returncode == 0


def test_what_a_search_added_needs_no_consent(tmp_path):
    root = make_workspace(tmp_path, search=20, holdout=20, budget={"rollouts": 700})
    assert search(root, idea("good")).kept
    found = evolve.trim(
        root,
        audit=Agent(twist=lambda agent, p, s, scores: scores | {"errors": agent.rng.gauss(50, 3)}),
        tolerance=3,
    )
    assert (found["verdict"], found["removed"]) == ("trimmed", ["good"])


def test_trim_keeps_to_its_default_tolerance(tmp_path):
    def audit(policy, seed):
        return {"right": int(rng.random() < 0.6), "unsafe": 0}

    root, rng = (
        make_workspace(tmp_path, rubric=RATES, goal="right", search=40, holdout=40),
        random.Random(0),
    )
    with (root / "state/policies/prompt.yaml").open("a") as file:
        file.write("idle: Rule idle.\n")
    found = evolve.trim(root, audit=audit, yes=True)
    assert (found["tolerance"], found["verdict"]) == (0.05, "unchanged")
    assert "budget.rollouts" in found["reason"]
