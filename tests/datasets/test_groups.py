"""Cases that are not independent stay on one side, and count once."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evolve
from benchmarks.labels import FORMS, copying_model, in_five_forms, sentence, turns_of_chats
from evolve.datasets.groups import groups_of
from evolve.datasets.seed import Seed, likeness
from evolve.workspace.loading import load_workspace
from tests.support import tickets
from tests.support.workspaces import RATES, idea, make_workspace, search

SIGNATURE = (
    "Kind regards. This message is meant for its addressee alone, so please delete it if it has "
    "reached you by mistake."
)


def count(rows, column=None):
    seeds = [Seed(str(n), text, dict(more)) for n, (text, more) in enumerate(rows)]
    return len(set(groups_of(seeds, lambda seed: likeness(seed.text), column)))


def among_others(*texts, answers="aa"):
    rng = random.Random(0)
    others = [(sentence(rng), {"expected": "a"}) for _ in range(100)]
    return (
        count([*others, *((t, {"expected": a}) for t, a in zip(texts, answers, strict=True))]) - 100
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Where is my card?", "Hi, where is my card? Thanks"),
        ("Hello. Where is my new card?", "Where is my new card, please"),
        (
            "How do I reset the password of my savings account?",
            "How can I reset the password of my savings account",
        ),
        ("Where is my replacement card?", "Hi, wehre is my replacemnt card?"),
        ("[Ticket 48213] Where is my new card?", "[Ticket 70114] Where is my new card?"),
        ("How do I get a new card?", f"How do I get a new card? {SIGNATURE}"),
        ("我的信用卡什么时候到", "你好 我的信用卡什么时候到"),
    ],
)
def test_a_reworded_question_is_a_copy_unless_its_answer_differs(one, other):
    assert (among_others(one, other), among_others(one, other, answers="ab")) == (1, 2)


@pytest.mark.parametrize(
    "template",
    ["Ticket {n}: my card was charged twice", "Please call {word} about the late invoice"],
)
def test_rows_of_one_template_are_no_copies(template):
    words = [sentence(random.Random(n))[:11].replace(" ", "") for n in range(200)]
    rows = [(template.format(n=n, word=word), {"expected": "a"}) for n, word in enumerate(words)]
    assert count(rows) == 200


def test_answers_in_prose_do_not_tell_copies_apart():
    answers = (
        "It should reach you within five working days.",
        "We send it by post, which takes a week.",
    )
    assert among_others("Where is my card?", "Hi, where is my card?", answers=answers) == 1


@pytest.mark.parametrize(
    "text",
    [
        lambda n, rng: f"{SIGNATURE * 6} {sentence(rng)} {SIGNATURE * 6}",
        lambda n, rng: f"Order {1000 + n} has not arrived at my door",
        lambda n, rng: f"Look up the code xy{chr(97 + n // 26)}{chr(97 + n % 26)}",
        lambda n, rng: (
            "It has " + ", ".join(w for w in SIGNATURE.split()[:14] if rng.random() < 0.5)
        ),
    ],
    ids=["a long wrapper", "ids", "a series of codes", "picks from a list"],
)
def test_rows_that_differ_in_a_small_part_are_not_chained_together(text):
    rng = random.Random(0)
    assert count([(text(n, rng), {"expected": str(n % 4)}) for n in range(400)]) > 300


@pytest.mark.parametrize(
    "earlier",
    [
        lambda said: {"turns": [{"role": "user", "content": text} for text in said[-2:]]},
        lambda said: {"Chat History": "\n".join(f"user: {text}" for text in said)},
    ],
    ids=["only the last turns", "a column of history"],
)
def test_a_chat_is_one_group_however_its_earlier_turns_are_logged(earlier):
    rng = random.Random(0)
    chats = [[sentence(rng) for _ in range(8)] for _ in range(9)]
    rows = [(chat[n], earlier(chat[:n])) for chat in chats for n in range(8)]
    assert count(rows) == count(rows * 3) == 9


@given(st.randoms(use_true_random=False))
def test_the_order_of_rows_makes_no_difference(rng):
    rows = [(row["text"], {"expected": row["label"]}) for row in in_five_forms(random.Random(1))]
    assert count(rng.sample(rows[:60], 60)) == 12


def test_a_transcript_in_one_cell_is_a_chat_and_a_stock_opening_joins_none():
    rng, rows = random.Random(0), [("User: Hi", {"expected": "hello"})]
    for _ in range(8):
        lines = ["User: Hi", *(f"User: {sentence(rng)}" for _ in range(4))]
        rows += [("\n".join(lines[:n]), {"expected": str(n)}) for n in range(2, 6)]
    assert count(rows) == 9


def test_a_column_makes_groups_by_its_name_or_when_named_and_a_heading_makes_none():
    def rows(column, value):
        return [(f"Case {n}", {"expected": f"l{n % 20}", column: value(n)}) for n in range(200)]

    assert count(rows("Customer ID", lambda n: n // 20)) == 10
    assert count(rows("Customer ID", lambda n: n // 20), "none") == 200
    assert count(rows("conv_id", lambda n: n // 20)) == 10
    assert count(rows("customer", lambda n: n // 2 if n < 20 else "guest")) == 190
    assert count(rows("shop", lambda n: n // 20), "shop") == 10
    assert count(rows("group", lambda n: n % 10)) == count(rows("group", lambda n: n < 99)) == 200


def sides(root, key):
    workspace = load_workspace(root)
    every = (workspace.examples, workspace.seeds.search, workspace.seeds.holdout)
    return [set(map(key, side)) for side in every]


def apart(found):
    return sum(map(len, found)) == len(set().union(*found)) and all(found)


def test_init_and_add_keep_a_customer_on_one_side(cli, tmp_path):
    def table(name, numbers):
        rng = random.Random(name)
        rows = ({"text": sentence(rng), "label": f"l{n % 3}", "shop": n % 24} for n in numbers)
        return tickets.write_jsonl(tmp_path / name, rows)

    tickets.init(cli, tmp_path, table("first.jsonl", range(120)), "--group", "shop")
    for name, options in (("failing.jsonl", ()), ("more.jsonl", ("--split",))):
        assert cli("-C", tmp_path / "w", "add", table(name, range(48)), *options).returncode == 0
        assert apart(sides(tmp_path / "w", lambda seed: seed.metadata["shop"]))


def test_init_keeps_the_turns_of_a_chat_on_one_side_and_says_so(cli, tmp_path):
    chats = tickets.write_jsonl(tmp_path / "chats.jsonl", turns_of_chats(random.Random(0)))
    assert "That makes 8 groups" in tickets.init(cli, tmp_path, chats).stdout
    assert apart(
        sides(
            tmp_path / "w", lambda s: s.metadata.get("turns", [{"content": s.text}])[0]["content"]
        )
    )


@pytest.mark.parametrize("rows", [in_five_forms, turns_of_chats])
def test_a_model_that_only_copies_examples_is_not_confirmed(tmp_path, rows):
    def evaluate(prompt, case):
        return copying_model(0, prompt, case)

    result = evolve.optimize(
        "Sort it.", rows(random.Random(0)), evaluate, folder=tmp_path, rollouts=400
    )
    assert result.verdict == "unchanged"


def in_forms(root, side, questions, forms=FORMS):
    lines = (
        json.dumps({"id": f"{side[0]}{n}-{at}", "text": form.format(text), "n": n})
        for n, text in enumerate(questions)
        for at, form in enumerate(forms)
    )
    (root / f"state/seeds/{side}/seeds.jsonl").write_text("\n".join(lines))


def test_five_forms_of_one_lucky_question_are_one_piece_of_evidence(tmp_path):
    root, rng = make_workspace(tmp_path, rubric=RATES, goal="right", search=40), random.Random(0)
    in_forms(root, "holdout", [sentence(rng) for _ in range(12)])

    def audit(policy, seed):
        mended = "good" in policy.prompt and seed.metadata.get("n", 0) < 2
        return {"right": int(mended), "unsafe": 0}

    assert search(root, idea("good"), agent=audit).verdict == "unchanged"
    (root / "b.yaml").write_text("good: Rule good.\n")
    found = evolve.compare(root, "live", "b.yaml", audit=audit, holdout=True)
    assert (found["verdict"], found["seeds"]) == ("inconclusive", 12)


def test_in_a_split_made_by_hand_no_test_uses_a_copy_of_a_tuning_case(tmp_path, cli):
    root, rng = make_workspace(tmp_path), random.Random(0)
    questions = [sentence(rng) for _ in range(30)]
    in_forms(root, "search", questions[:20], FORMS[:1])
    in_forms(root, "holdout", questions, FORMS[1:2])
    assert load_workspace(root).unseen == sorted(f"h{n}-0" for n in range(20, 30))
    assert "No test uses 20 of the unseen cases" in cli("-C", root, "check").stdout
