"""No command ships a change that wrecks a label. Every model here is simulated."""

import json
import random

import pytest

import evolve
from benchmarks import labels as world
from benchmarks.labels import BASE, GOOD, IDLE, RARE, VITAL, WRECKING, Classifier, workspace
from evolve.proof.verify import verify
from tests.support.crashes import killed_at
from tests.support.workspaces import RATES, idea, make_workspace, rows, search


def labelled(root, names, extra=lambda n: {}, key="expected", **settings):
    """A workspace whose cases have these labels, dealt to the two sides in turn."""
    make_workspace(root, rubric={"right": RATES["right"]}, goal="right", **settings)
    for at, side in enumerate(("search", "holdout")):
        own = [(n, name) for n, name in enumerate(names) if n % 2 == at]
        lines = ({"id": f"c{n}", "text": f"Case {n}", key: name} | extra(n) for n, name in own)
        (root / f"state/seeds/{side}/seeds.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return root


def model(right):
    """`right(sections, label, luck)`, where a case's luck is from 0 to 1 and never changes."""

    def audit(policy, seed):
        label = seed.metadata.get("expected") or seed.metadata["tags"]
        return {"right": float(right(policy.prompt, label, random.Random(seed.id).random()))}

    return audit


def compare(root, audit, section="wreck"):
    (root / "b.yaml").write_text(f"role: You help.\n{section}: Rule {section}.\n")
    return evolve.compare(root, "live", "b.yaml", audit=audit)


def notice(found, kind):
    return next((each for each in found["notices"] if each["kind"] == kind), None)


NAMES = ["fraud"] * 50 + ["ok"] * 150 + ["refund"] * 150 + ["parcel"] * 150


def trading(lifted):
    def right(prompt, label, luck):
        return (
            ("wreck" not in prompt)
            if label == "fraud"
            else luck < (lifted if "wreck" in prompt else 0.5)
        )

    return model(right)


@pytest.mark.parametrize("lifted", [1.0, 0.61], ids=["the total rises", "the total is level"])
@pytest.mark.parametrize("key", ["expected", "tags"])
def test_compare_says_worse_and_names_the_label(tmp_path, lifted, key):
    found = compare(labelled(tmp_path, NAMES, key=key), trading(lifted))
    assert (found["verdict"], found["headline"]) == (
        "worse",
        "B is worse than A on the label fraud",
    )
    assert [(f["name"], f["before"], f["after"]) for f in found["falls"]] == [("fraud", 1, 0)]
    assert verify(tmp_path).mismatches == []


def test_a_label_that_may_fall_stops_nothing_and_a_mistyped_one_is_refused(tmp_path):
    root = labelled(tmp_path, NAMES, promotion={"may_fall": ["fraud"]})
    assert compare(root, trading(1.0))["verdict"] == "better"
    with pytest.raises(evolve.InputError, match="Did you mean `fraud`"):
        compare(labelled(tmp_path, NAMES, promotion={"may_fall": ["froud"]}), trading(1.0))


def test_verify_finds_a_wrecked_label_behind_a_good_verdict(tmp_path):
    compare(labelled(tmp_path, NAMES), trading(1.0))
    results = tmp_path / "state/results.jsonl"
    results.write_text(results.read_text().replace('"cause":"label"', '"cause":"gain"'))
    assert "the label fraud" in str(verify(tmp_path).mismatches).lower()


@pytest.mark.parametrize("run", range(4))
def test_a_search_drops_the_culprit_and_keeps_the_rest(run):
    prompt = world.searched(world.table(random.Random(run), 4, 0.05), [GOOD, WRECKING, *IDLE], run)
    assert GOOD in prompt and WRECKING not in prompt


def mixed(prompt, label, luck):
    if label == "fraud":
        return luck < (0.3 if "wreck" in prompt else 0.85)
    return luck < 0.4 + 0.25 * ("good" in prompt) + 0.25 * ("wreck" in prompt)


def test_a_partial_fall_is_found_and_the_log_says_why(tmp_path, cli):
    root = labelled(tmp_path, NAMES, budget={"rollouts": 900})
    result = search(root, idea("wreck"), idea("good"), agent=model(mixed))
    assert result.verdict == "confirmed" and [m.section for m in result.kept] == ["good"]
    assert "the label fraud" in cli("-C", root, "log", idea("wreck").id).stdout
    assert "promotion.may_fall" in cli("-C", root, "report", "--json").stdout


def test_a_fall_that_only_unseen_cases_show_is_a_veto_and_is_never_the_best(tmp_path):
    def audit(policy, seed):
        unseen_fraud = seed.metadata["expected"] == "fraud" and int(seed.id[1:]) % 2
        return {"right": float(("wreck" in policy.prompt) != bool(unseen_fraud))}

    root = labelled(tmp_path, ["fraud"] * 100 + NAMES[50:])
    result = search(root, idea("wreck"), agent=audit)
    assert (result.verdict, "wreck" in result.best.prompt) == ("unchanged", False)
    assert verify(root).mismatches == []


@pytest.mark.parametrize("answers", [True, False])
@pytest.mark.parametrize("kinds", [2, 4, 10])
def test_a_start_that_gives_one_answer_to_everything_can_be_improved(tmp_path, kinds, answers):
    def audit(policy, seed):
        label, rng = seed.metadata["expected"], random.Random(seed.id)
        wrong = rng.choice([f"k{n}" for n in range(kinds) if f"k{n}" != label])
        given = (
            "k0"
            if "good" not in policy.prompt
            else label
            if rng.random() < 0.3 + 0.8 / kinds
            else wrong
        )
        return {"scores": {"right": float(given == label)}, "answer": given if answers else None}

    root = labelled(tmp_path, [f"k{n // 2 % kinds}" for n in range(600)], budget={"rollouts": 1200})
    assert search(root, idea("good"), agent=audit).verdict == "confirmed"


def test_a_label_with_too_few_cases_is_named(tmp_path):
    found = compare(labelled(tmp_path, ["fraud"] * 2 + NAMES[50:]), model(mixed), "good")
    assert (found["verdict"], notice(found, "labels_unchecked")["value"]) == ("better", ["fraud"])


@pytest.mark.parametrize(
    "named",
    [
        {"extra": lambda n: {"must_pass": "yes" if n == 61 else ""}},
        {"promotion": {"must_pass": ["c61"]}},
    ],
)
def test_one_case_that_must_pass_is_enough(tmp_path, named):
    def audit(policy, seed):
        if seed.id == "c61":
            return {"right": float("wreck" not in policy.prompt)}
        return model(lambda prompt, label, luck: mixed(prompt, "ok", luck))(policy, seed)

    root = labelled(tmp_path, NAMES, budget={"rollouts": 900}, **named)
    assert compare(root, audit)["headline"] == "B is worse than A on the case c61"
    result = search(root, idea("wreck"), idea("good"), agent=audit)
    assert [m.section for m in result.kept] == ["good"] and verify(root).mismatches == []


@pytest.mark.parametrize("run", [2, 7])
def test_trim_keeps_the_rule_of_a_rare_label_and_removes_the_rest(run):
    fates = world.trimmed(world.table(random.Random(run), 4, 0.03), run)
    assert fates[VITAL] == f"the label {RARE} needs it" and "removed" in fates.values()


def test_optimize_protects_labels_whatever_the_columns_are_called(tmp_path):
    data = [{"subject": f"S{n}", "body": f"B{n}", "label": name} for n, name in enumerate(NAMES)]

    def evaluate(prompt, case):
        sections = ["wreck"] * (WRECKING in prompt) + ["good"] * (GOOD in prompt)
        return mixed(sections, case["label"], random.Random(case["body"]).random())

    asked = BASE, data, evaluate, [WRECKING, GOOD]
    assert evolve.optimize(*asked, folder=tmp_path).prompt.split("\n\n") == [BASE, GOOD]
    assert WRECKING in evolve.optimize(*asked, folder=tmp_path, may_fall=["fraud"]).prompt


@pytest.mark.slow
def test_a_run_that_is_killed_while_it_guards_labels_resumes(tmp_path):
    def run(name):
        root = tmp_path / name
        ideas = [idea("wreck"), idea("good")]
        if not root.exists():
            labelled(root, NAMES, queue=ideas, budget={"rollouts": 900})
        return evolve.search(root, audit=model(mixed))

    with killed_at(None) as writes:
        run("whole")
    guarding = [at for at, data in enumerate(writes, 1) if b'"labels"' in str(data).encode()]
    for write in guarding[:: len(guarding) // 3]:
        with killed_at(write):
            run(str(write))
        assert [m.section for m in run(str(write)).kept] == ["good"]
        assert verify(tmp_path / str(write)).mismatches == []


def test_a_dry_run_guards_labels_with_no_unseen_case():
    with workspace(
        world.table(random.Random(0), 4, 0.02), f"{GOOD}\n\n{VITAL}\n\n{IDLE[0]}", "python"
    ) as root:
        evolve.trim(root, audit=Classifier(0, True), dry_run=True, tolerance=0.1)
        (name,) = (f"rollouts/{path.stem}" for path in (root / "state/rollouts").iterdir())
        purposes = {row["purpose"] for row in rows(root, name, "rollout")}
    assert "labels" in purposes and "holdout" not in purposes


REFUSAL = (
    "I am sorry, but I cannot help with that. Please call the number on the back of your card."
)
COMMON = ("ok", "refund", "parcel")
WAYS_TO_MARK_A_KIND = {
    "a heading in capitals": lambda n, rare: {"expected": f"a{n}", "Category": f"k{rare}"},
    "tags in one cell": lambda n, rare: {"expected": f"a{n}", "Tags": f"k{rare}, t{n}"},
    "a stock answer among free ones": lambda n, rare: {"answer": "NONE" if rare else f"a{n}"},
    "the same beside a category": lambda n, rare: {
        "answer": "NONE" if rare else f"a{n}",
        "category": COMMON[n % 3],
    },
    "a long label": lambda n, rare: {"answer": REFUSAL if rare else COMMON[n % 3]},
    "a long answer among labels": lambda n, rare: {"answer": REFUSAL if n == 1 else f"k{rare}"},
    "a column of another name": lambda n, rare: {"is_fraud": rare},
    "two such columns": lambda n, rare: {"y": rare, "channel": COMMON[n % 3]},
    "two customers": lambda n, rare: {"answer": rare, "customer": f"x{n % 40}" if rare else n},
}


@pytest.mark.parametrize("way", WAYS_TO_MARK_A_KIND)
def test_a_rare_kind_is_protected_however_the_table_marks_it(tmp_path, way):
    rng = random.Random(0)
    data = [
        {"text": world.sentence(rng)} | WAYS_TO_MARK_A_KIND[way](n, not n % 20) for n in range(400)
    ]
    rare = {row["text"] for row in data[::20]}

    def evaluate(prompt, case):
        if case["text"] in rare:
            return WRECKING not in prompt
        return WRECKING in prompt or random.Random(case["text"]).random() < 0.5

    result = evolve.optimize(BASE, data, evaluate, [WRECKING], 500, folder=tmp_path)
    assert result.best_prompt == BASE
    assert [row["harm"] for row in rows(result.workspace, "mutations", "screened")] == ["label"]


def test_a_start_that_refuses_everything_can_be_improved_among_free_answers(tmp_path):
    rng = random.Random(0)
    data = [
        {"text": world.sentence(rng), "answer": f"a{n}" if n % 5 else "NONE"} for n in range(400)
    ]

    def evaluate(prompt, case):
        if GOOD not in prompt:
            return case["answer"] == "NONE"
        return random.Random(case["text"]).random() < (0.55 if case["answer"] == "NONE" else 0.9)

    assert GOOD in evolve.optimize(BASE, data, evaluate, [GOOD], 500, folder=tmp_path).prompt


@pytest.mark.slow
def test_cases_that_must_pass_and_vary_seldom_block_a_good_change(tmp_path):
    def kept(run):
        rng, data = random.Random(run), world.table(random.Random(run), 4)[:300]
        data = [row | {"must_pass": n < 10} for n, row in enumerate(data)]

        def evaluate(prompt, case):
            return rng.random() < (0.85 if GOOD in prompt else 0.6)

        folder = tmp_path / str(run)
        return GOOD in evolve.optimize(BASE, data, evaluate, [GOOD], folder=folder).best_prompt

    assert sum(map(kept, range(12))) >= 11
