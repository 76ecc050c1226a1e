"""What the mutator's model is shown, in whole runs against a scripted server."""

import itertools
import json

import pytest

import evolve
from evolve.mutators.llm import read_reply
from tests.support.chat_server import ChatServer, Reply
from tests.support.workspaces import idea

LABELS = [f"label_{name}" for name in "abcdefgh"]
CASES = [
    {"question": f"Request number {n} of its kind", "answer": LABELS[n % 8]} for n in range(320)
]
CASES += [{"question": f"A rare request, number {n}", "answer": "rare"} for n in range(6)]


def evaluate(prompt, case):
    """It mistakes a for b until it is told, c for d always, and some of e for f."""
    label, number = case["answer"], int("".join(filter(str.isdigit, case["question"])))
    said = {"label_c": "label_d"} | ({} if "Tell a from b" in prompt else {"label_a": "label_b"})
    said |= {"label_e": "label_f"} if number % 40 == 4 else {}
    said |= {"label_g": "label_h"} if "Overreach" in prompt else {}
    return {"score": label not in said, "answer": said.get(label, label)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    # One at a time, so that what each does is seen whichever cases are drawn.
    ideas = [idea("ab", "Tell a from b."), idea("wide", "Overreach.")]
    idle = (idea(f"idle{n}") for n in itertools.count())

    def script(request):
        offered = ideas[len(server.requests) - 1 :][:1] or itertools.islice(idle, 6)
        return json.dumps({"mutations": [each.model_dump() for each in offered]})

    with ChatServer(script) as server:
        folder = tmp_path_factory.mktemp("run")
        result = evolve.optimize(
            "Sort it.", CASES, evaluate, f"m@{server.url}", 700, folder=folder, seed=0
        )
    told = [json.loads(request.last) for request in server.requests]
    return result, [each for each in told if "count" in each], server.requests


def cases_in(told):
    return [case for group in told["failures"] for case in group["cases"]]


def test_it_has_the_score_of_every_label_and_the_commonest_confusions(run):
    first = run[1][0]
    by_label = {row["label"]: row for row in first["labels"]}
    assert set(by_label) == {*LABELS, "rare"} and all(row["typical"] for row in first["labels"])
    assert (by_label["label_a"]["mean"], by_label["label_b"]["mean"]) == (0, 1)
    assert 0.5 < first["score"]["mean"] < 0.9
    confused = {(row["expected"], row["answered"]) for row in first["confusions"][:2]}
    assert confused == {("label_a", "label_b"), ("label_c", "label_d")}


def test_each_failing_label_has_a_case_and_others_are_held_back(run):
    for told in run[1]:
        failing = {row["label"] for row in told["labels"] if row.get("mean", 1) < 1}
        assert failing <= {group["expected"] for group in told["failures"]}
    first = run[1][0]
    assert len(cases_in(first)) < sum(group["count"] for group in first["failures"])


def test_it_learns_what_its_changes_mended_and_broke(run):
    past = {each.get("section"): each for each in run[1][2]["past_proposals"]}
    assert (past["prompt.ab"]["status"], list(past["prompt.ab"]["mended"])) == (
        "in the champion",
        ["label_a"],
    )
    assert list(past["prompt.wide"]["broke"]) == ["label_g"]


def test_a_case_that_may_be_mislabelled_is_marked_and_a_confused_label_is_not(run):
    marked = {c["details"]["expected"] for t in run[1] for c in cases_in(t) if c.get("suspect")}
    assert marked == {"label_e"}


def test_it_fits_a_small_context_and_holds_no_unseen_case(run):
    result, _, requests = run
    lines = (result.workspace / "state/seeds/holdout/cases.jsonl").read_text().splitlines()
    unseen = [json.loads(line) for line in lines]
    for request in requests:
        assert len(request.text) < 28_000
        assert not any(f'{c["text"]}"' in request.text or c["id"] in request.text for c in unseen)


def test_a_request_that_the_model_cannot_hold_is_made_shorter(tmp_path):
    def script(request):
        if len(request.text) > 12_000:
            return Reply(
                "maximum context length exceeded", status=400, code="context_length_exceeded"
            )
        return json.dumps(idea("good", "Be good.").model_dump())

    cases = [{"question": f"Case {n}. " + "Much to read. " * 900} for n in range(60)]
    with ChatServer(script) as server:
        result = evolve.optimize(
            "Sort it.", cases, lambda p, c: "good" in p, f"m@{server.url}", 300, folder=tmp_path
        )
    assert result.prompt.endswith("Be good.")


def test_new_sections_for_one_fault_are_rivals_and_a_rewrite_comes_last():
    offered = [
        {"section": "*", "fault": "all"},
        {"section": "one", "fault": "Dates"},
        {"section": "two", "fault": "dates"},
        {"section": "role", "fault": "dates"},
        {"section": "three"},
    ]
    reply = json.dumps([idea("x").model_dump() | each for each in offered])
    found = read_reply(reply, evolve.Policy(prompt={"role": "You help."}))
    assert [each.section for each in found] == ["one", "one", "role", "three", "*"]
