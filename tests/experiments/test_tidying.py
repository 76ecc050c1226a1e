"""The best candidate gives way to a shorter one that does as well."""

import json
from contextlib import suppress

import pytest

import evolve
from benchmarks import scripted_mutator
from evolve.proof.verify import verify
from tests.support.chat_server import ChatServer
from tests.support.workspaces import idea, rows

PROMPT = "# Task\nSort the ticket.\n\n# Rules\n- Be brief.\n"
MERGED = "# Task\nSort the ticket.\n\n# Rules\n- Be brief.\n- Mind apples, pears."
FRUIT = ("apples", "pears", "ticket")
CASES = [{"question": f"Ticket {n}", "about": FRUIT[n % 3]} for n in range(120)]


def evaluate(prompt, case):
    return case["about"] in prompt, f"It knows nothing of {case['about']}."


def writer(tidy_version):
    def script(request):
        if "original" in json.loads(request.last):
            return json.dumps(idea("x", tidy_version).model_dump() | {"section": "*"})
        rules = [idea(name, f"Always keep in mind the {name}.") for name in FRUIT[:2]]
        return json.dumps([rule.model_dump() for rule in rules])

    return script


def optimize(folder, server, evaluate=evaluate):
    return evolve.optimize(PROMPT, CASES, evaluate, f"m@{server.url}", 600, folder=folder, seed=0)


@pytest.mark.parametrize(
    ("tidy_version", "used"),
    [
        (MERGED, True),
        (MERGED.replace(", pears", ""), False),
        (MERGED + " Really." * 30, False),
        (MERGED.replace("- Be brief.\n", ""), False),
    ],
)
def test_the_tidy_version_must_do_as_well_be_no_longer_and_keep_the_users_words(
    tmp_path, tidy_version, used
):
    with ChatServer(writer(tidy_version)) as server:
        result = optimize(tmp_path, server)
    assert json.loads(server.requests[-1].last)["original"] == PROMPT.rstrip()
    assert result.verdict == "confirmed" and all(name in result.prompt for name in FRUIT)
    assert (result.prompt == f"{tidy_version}\n") == used
    assert verify(result.workspace).mismatches == []


def test_a_run_that_stops_in_a_duel_resumes_it_and_asks_the_model_no_more(tmp_path):
    def stopping(prompt, case):
        seen.append("Mind apples" in prompt)
        if seen[-1] and sum(seen) == 5:
            raise KeyboardInterrupt
        return evaluate(prompt, case)

    seen = []
    with ChatServer(writer(MERGED)) as server:
        with suppress(KeyboardInterrupt):
            optimize(tmp_path, server, stopping)
        asked = len(server.requests)
        result = optimize(tmp_path, server, stopping)
    assert (result.prompt, len(server.requests)) == (f"{MERGED}\n", asked)
    assert len(rows(result.workspace, "results", "resumed")) == 1


@pytest.mark.parametrize("form", ["addition", "rewrite"])
@pytest.mark.parametrize("seed", range(3))
def test_of_two_changes_that_do_equally_well_the_shorter_is_kept(tmp_path, form, seed):
    texts = ["Mind the apples." + " Do take great care." * 90, "Mind the apples."]
    offers = (idea("rules" if form == "rewrite" else f"new{n}", t) for n, t in enumerate(texts))
    result = evolve.optimize(
        PROMPT, CASES, evaluate, lambda brief: next(offers, None), folder=tmp_path, seed=seed
    )
    assert [each.value for each in result.kept] == texts[1:]


def test_a_cap_on_the_prompt_holds(tmp_path):
    texts = ["Mind the apples, and also the pears.", "Mind the pears."]
    result = evolve.optimize(PROMPT, CASES, evaluate, texts, 400, folder=tmp_path, max_chars=60)
    assert [each.value for each in result.kept] == texts[1:]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["four-faults", "one-rule"])
def test_rules_for_hidden_faults_are_kept_and_idle_rules_and_examples_are_not(name):
    mended, _, idle, *_ = scripted_mutator.play(scripted_mutator.TASKS[name], 2)
    assert mended and idle <= 3
