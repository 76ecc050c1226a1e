"""`init`, `run` and `add`, over HTTP against a scripted model that learns from examples."""

import json
import os

import pytest

import evolve
from evolve.commands.check import check_workspace
from evolve.commands.priority import priority_seeds
from evolve.store.history import load_history
from evolve.workspace.contract import SEEDS_PER_MIX
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatServer
from tests.support.oracle import write_oracle_workspace
from tests.support.tickets import PROMPT, init, learner, run, tickets, write_csv, write_jsonl
from tests.support.workspaces import Agent, idea, make_workspace, proposing, rows, search, tree


@pytest.fixture
def server():
    with ChatServer(learner) as running:
        yield running


def user(text):
    return {"role": "user", "content": text}


ROWS = tickets(80)
SHAPES = {
    "sheet.csv": lambda path: write_csv(
        path, ROWS, ("Question", "Answer"), "utf-8-sig", delimiter=";"
    ),
    "chat.jsonl": lambda path: write_jsonl(
        path, [{"messages": [user(q), {"role": "assistant", "content": a}]} for q, a in ROWS]
    ),
    "promptfoo.csv": lambda path: write_csv(
        path, [("en", q, f"icontains: {a}") for q, a in ROWS], ("language", "body", "__expected")
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_two_commands_reach_confirmed(cli, tmp_path, server, name):
    SHAPES[name](tmp_path / name)
    prompt = "Sort this, in {{language}}: {{body}}" if "promptfoo" in name else PROMPT
    init(cli, tmp_path, tmp_path / name, prompt=prompt, model=f"tiny@{server.url}")
    assert "Verdict: confirmed" in run(cli, tmp_path / "w").stdout
    shown = {text for request in server.requests for _, text in request.messages[:-1]}
    assert not shown & {seed.text for seed in load_workspace(tmp_path / "w").seeds}
    assert cli("-C", tmp_path / "w", "verify").returncode == 0


@pytest.mark.slow
@pytest.mark.usefixtures("same_draws")
def test_added_cases_get_priority_and_the_run_says_how_many_are_fixed(cli, tmp_path, server):
    data = write_csv(tmp_path / "d.csv", tickets(240))
    init(cli, tmp_path, data, "--rollouts", 400, model=f"tiny@{server.url}")
    root = tmp_path / "w"
    before = load_workspace(root).seeds
    new = [*tickets(9, {"voucher": "gifts"}), ("Ticket: wrong with my dog", "pets")]
    old = (before.holdout[0].text.upper(), "billing")
    said = cli(
        "-C", root, "add", write_csv(tmp_path / "n.csv", [*new, old], ("text", "label")), "--json"
    ).stdout
    after = load_workspace(root).seeds
    assert json.loads(said)["new"] == {"examples": 3, "search": 7, "holdout": 0}
    assert json.loads(said)["known"]["holdout"] == 1
    assert (after.holdout, len(after.search)) == (before.holdout, len(before.search) + 7)
    added = json.loads(run(cli, root, "--json").stdout)["added"]
    assert (added["cases"], added["fixed"], len(added["failing"])) == (7, 6, 1)
    screened = [r.last for r in server.requests if len(r.messages) > 2]
    assert sum("voucher" in text for text in screened) > 2 * len(screened) * 6 / len(after.search)
    workspace = load_workspace(root)
    assert priority_seeds(workspace, load_history(workspace.layout)) == []


def test_a_bad_file_adds_nothing_and_a_second_add_repeats_nothing(cli, tmp_path):
    init(cli, tmp_path, write_csv(tmp_path / "d.csv", [(f"Add {n}", n) for n in range(20)]))
    before = tree(tmp_path / "w/state")
    done = cli("-C", tmp_path / "w", "add", write_csv(tmp_path / "n.csv", [("A", 1), ("B", "two")]))
    assert "n.csv:3: expected: 'two' is no number" in done.stderr
    assert tree(tmp_path / "w/state") == before
    more = write_csv(tmp_path / "n.csv", [(f"Sum {n}", n) for n in range(8)])
    counts = [cli("-C", tmp_path / "w", "add", more, "--split", "--json").stdout for _ in range(2)]
    dealt = {"examples": 2, "search": 3, "holdout": 3}
    assert (json.loads(counts[0])["new"], json.loads(counts[1])["known"]) == (dealt, dealt)


def test_cases_can_be_added_to_a_workspace_of_any_kind(cli, tmp_path):
    def twist(agent, sections, seed, scores):
        return scores | {"errors": 0} if seed.id == "n1" and "good" in sections else scores

    cases = [{"id": f"n{n}", "text": f"A new case, number {n}"} for n in range(3)]
    cli(
        "-C",
        make_workspace(tmp_path / "w", search=200),
        "add",
        write_jsonl(tmp_path / "n.jsonl", cases),
    )
    added = search(tmp_path / "w", idea("good"), agent=Agent(twist=twist)).added
    assert (added.cases, added.fixed, added.failing) == (3, 1, ["n0", "n2"])


def uncached_characters(prompts):
    """Against a server that keeps only its last prompt, which is the least that one can."""
    pairs = zip(["", *prompts], prompts, strict=False)
    return sum(len(new) - len(os.path.commonprefix([old, new])) for old, new in pairs)  # noqa: RUF071


@pytest.mark.slow
def test_a_mix_that_serves_several_seeds_sends_under_a_third_of_the_uncached_text(tmp_path):
    sent = {}
    for seeds in (1, SEEDS_PER_MIX):
        agent, prompts = Agent(noise=12), []

        def audit(policy, seed, agent=agent, prompts=prompts):
            prompts.append("\n\n".join([*policy.prompt.values(), seed.text]))
            return agent(policy, seed)

        ideas = [idea(f"idle{n}", f"Rule {n}: " + "mind the details. " * 6) for n in range(40)]
        root = make_workspace(tmp_path / str(seeds), search=40, promotion={"seeds_per_mix": seeds})
        result = evolve.search(root, audit=audit, propose=proposing(idea("good"), *ideas))
        sent[seeds] = uncached_characters(prompts) / len(prompts)
        assert "good" in result.champion.prompt
    assert min(sent.values()) < sent[1] / 3


@pytest.mark.slow
def test_mutators_take_turns(cli, tmp_path, server):
    rule = idea("rule", "A screen is a matter for repair.").model_dump()
    server.script = lambda r: json.dumps([rule]) if r.model == "big" else learner(r)
    data, models = write_csv(tmp_path / "d.csv", ROWS), (f"tiny@{server.url}", f"big@{server.url}")
    init(cli, tmp_path, data, "--mutator", models[1], model=models[0])
    assert "Verdict: confirmed" in run(cli, tmp_path / "w").stdout
    sections = {
        row["mutation"]["section"][:4] for row in rows(tmp_path / "w", "mutations", "proposed")
    }
    assert sections == {"demo", "rule"}
    told = "".join(request.text for request in server.sent_to("big"))
    assert '"expected": "' in told
    assert not any(seed.text in told for seed in load_workspace(tmp_path / "w").seeds.holdout)


def test_an_example_that_is_a_seed_is_refused(cli, tmp_path):
    init(cli, tmp_path, write_csv(tmp_path / "d.csv", ROWS))
    leaked = load_workspace(tmp_path / "w").seeds.holdout[0].text + "!"
    write_csv(tmp_path / "w/state/seeds/examples/more.csv", [(leaked, "billing")])
    assert "more.csv:2: text: " in cli("-C", tmp_path / "w", "check").stderr


def test_one_holdout_text_ten_times_over_is_one_seed(tmp_path):
    copies = [{"id": f"h{n}", "text": "Where is it" + "?" * n} for n in range(10)]
    write_jsonl(make_workspace(tmp_path) / "state/seeds/holdout/seeds.jsonl", copies)
    result = search(tmp_path, idea("good"), agent=Agent(noise=0))
    assert (result.verdict, result.unproved.holdout_needed > 1) == ("unchanged", True)


def test_a_near_copy_across_search_and_holdout_is_refused(tmp_path):
    near = [{"text": "parcel S1 went missing, at the depot!"}]
    write_jsonl(make_workspace(tmp_path) / "state/seeds/holdout/more.jsonl", near)
    with pytest.raises(evolve.InputError) as error:
        load_workspace(tmp_path)
    assert error.value.where.endswith("holdout/more.jsonl:1") and error.value.key == "text"


@pytest.mark.slow
def test_half_an_emoji_in_a_seed_and_a_reply_hangs_no_job(cli, tmp_path, server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    server.script = lambda request: "Thursday \ud83d"
    seed = {"text": "Where is it? \ud83d", "expect": {"contains": "Thursday"}}
    root = write_oracle_workspace(tmp_path, seed=seed)
    done = cli("-C", root, "measure", "--json", "--approve", check_workspace(root)["contract"])
    assert next(iter(json.loads(done.stdout)["baseline"].values()))["mean"] == 1
