"""Scorers agree with a careful person."""

import json
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolve.datasets.seed import Seed
from evolve.models.reasoning import without_reasoning
from evolve.scoring.choice import likely_scorer
from evolve.scoring.scorer import Scorer
from evolve.scoring.text import fold

THOUGHTS = (
    "<think>Is it 5, or {other}?</think>\n{}",
    "Is it {other}?</think>{}",
    "[THINK]{other}[/THINK]{}",
    "<seed:think>{other}</seed:think>{}",
    "<thought>{other}</thought>{}",
    "<|channel|>analysis<|message|>{other}<|end|><|channel|>final<|message|>{}<|return|>",
)
WRAPPINGS = (
    "{}",
    " {}\n",
    "**{}**",
    "`{}`",
    "```\n{}\n```",
    "<answer>{}</answer>",
    "Answer: {}",
    *THOUGHTS,
)


def table(*answers, name=None, **options):
    seeds = [Seed(str(n), "Why?", {"expected": answer}) for n, answer in enumerate(answers)]
    return Scorer(name or likely_scorer(seeds), seeds, **options), seeds


def score(scorer, seed, reply):
    return scorer.grade(seed, without_reasoning(reply)).score


@pytest.mark.parametrize(
    ("answers", "right", "wrong"),
    [
        (
            ["78"],
            [
                r"3 crates of 26 make $\boxed{78}$.",
                *(
                    "x=78",
                    "78%",
                    "78kg",
                    "答案是78。",
                    "78 m²",
                    "$78.00",
                    r"\boxed{78 \text{ eggs}}",
                ),
                *("The answer is 78 (3 x 26).", "The answer is 3 x 26 = 78.", "**78** in 3 days"),
                *("78\n\nIt took 2 steps", "Final answer: 78. That took 2 steps.", "#### 78"),
                *("**Step 2:** so 78", "To answer: take 3 times 26.\nSo 78", "78 (3 of 26)"),
            ],
            ["-78", "780", "7.8", r"Start from 78. Then I get \boxed{17}", "<think>78"],
        ),
        (
            ["12", "3"],
            [
                "The answer is 12, because x = 3.",
                '{"answer": 12, "confidence": 0.9}',
                "It travels **12 km** in 3 hours.",
                "The answer is, of course, 12",
                "The answer is x = 3, so y = 12",
                "**3. Total** is 12",
                "12 apples\n\nThat is 4 rows of 3",
                "First 4.\n\n### Answer\n12 apples in 3 bags",
            ],
            ["The answer is 3, since y = 12."],
        ),
        (["1250.5"], ["USD1,250.50"], ["250.50"]),
        (["1.5", "2"], ["1\u00bd", "1 1/2 cups"], ["\u00bd"]),
        (["2500000"], ["2.5 million", "2.5 \u00d7 10^6", "2.5 x 10\u2076"], ["2.5"]),
        (["2.5"], ["$2.5 million"], ["25 million"]),
        (["1", "0"], ["One.", "Just one"], ["No one knows.", "one hundred", "negative 1"]),
        (["4", "1", "5"], ["Rating: 4/5", "A 4, on a scale of 1 to 5."], ["1/5"]),
        (["4", "0.8", "17"], ["4"], ["4/5"]),
        (["B", "A"], ["B)", "The correct answer is B) Paris"], ["B) Paris or A) Rome", "A) B"]),
        (["don't know", "covid-19"], ["Don\u2019t know"], ["know"]),
        (["covid-19", "flu"], ["COVID\u201119"], ["covid"]),
        (["billing", "shipping"], [], ["Category: shipping\nAlternative category: billing"]),
        (
            ['{"total": "$1,250.00", "tax": "12,50", "zip": "02102"}'],
            ['{"total": 1250, "tax": 12.5, "zip": "02102"}\nA missing one would be {}'],
            ['{"total": 1.25, "tax": 1250, "zip": 2102}'],
        ),
        (['["a", "b"]'], ['["a", "b"], see [1]'], ["[1]"]),
        (["12345.67"], ["12,345.67", "12 345,67"], ["12345.99", "12345.7"]),
        (["0,125", "1234,5"], ["0.125", "0,125"], ["125"]),
        (["1,250", "1234,5"], ["1.25", "1.250"], ["1250"]),
        (["Twice 600.\n#### 1,200"], ["1200", "$1,200.00"], ["1.2", "600"]),
        (["3.14", "3.141"], ["3.14159"], ["3.141", "3.1"]),
        (["1/3"], ["0.333", "2/6", r"$\frac13$"], ["0.3", "3"]),
        (["-5"], ["\u22125", "It is -5."], ["5", "10-5"]),
        (["5"], ["Five.", "5 out of 10"], ["Fifty"]),
        (
            [r"\frac{\sqrt{3}}{2}"],
            [r"\boxed{\sqrt{3}/2}", r"So $\frac{\sqrt3}{2}$."],
            [r"\boxed{\frac{1}{2}}"],
        ),
        (["02102", "90210"], ["02102"], ["2102"]),
        (["] )", ") ) }"], ["])", "] )."], [") ) }", "]", ") ]"]),
        (["C"], ["c", "(C)", "**C**."], ["C++", "C#"]),
        (["A"], ["So the answer is A."], ["A-"]),
        (["<"], ['"<"'], [">", "<="]),
        (["(A)", "(B)"], ["A"], ["(B)", "B"]),
        (["好评"], ["好评。", "「好评」"], ["差评"]),
        (
            ["billing"],
            ["**Category:** billing", "billing\n<reasoning>x</reasoning>"],
            ["not billing"],
        ),
    ],
)
def test_ordinary_replies(answers, right, wrong):
    scorer, (seed, *_) = table(*answers)
    assert [reply for reply in right if score(scorer, seed, reply) != 1] == []
    assert [reply for reply in wrong if score(scorer, seed, reply) != 0] == []


@pytest.mark.parametrize(
    "form",
    [
        *("**{}**, **{}**", "`{}`, `{}`", '{{"labels": ["{}", "{}"]}}'),
        *("Labels: {}, {}", "**Labels:** {}, {}", "* {}\n* {}", "1. {}\n2. {}"),
    ],
)
def test_a_list_of_labels_is_read_in_its_usual_forms(form):
    scorer, (seed,) = table('["late", "refund"]', name="labels")
    scores = [score(scorer, seed, form.format(other, "late")) for other in ("refund", "fraud")]
    assert scores == [1, 0]


WORDS = st.text(string.ascii_letters + "é好_", min_size=1, max_size=8)
KINDS = {
    "exact": WORDS
    | st.text("()[]{}<>+-#=", min_size=1, max_size=5)
    | st.builds(str.__add__, WORDS, st.sampled_from("+-#?")),
    "number": st.builds(str, st.integers(-(10**9), 10**9) | st.decimals(-999, 999, places=4)),
    "json": st.dictionaries(WORDS, st.integers() | WORDS, min_size=1, max_size=3).map(json.dumps),
}


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=60)
@given(data=st.data())
def test_every_answer_passes_in_each_wrapping_and_no_other_does(name, data):
    same = {
        "exact": fold,
        "number": float,
        "json": lambda text: fold(json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)),
    }[name]
    answers = data.draw(st.lists(KINDS[name], min_size=2, max_size=4, unique_by=same))
    scorer, seeds = table(*answers, name=name)
    for wrapping in WRAPPINGS:
        reply = wrapping.format(answers[0], other=answers[1])
        scores = [score(scorer, seed, reply) for seed in seeds]
        assert scores[0] == 1 and max(scores[1:]) < (1 if name == "json" else 0.01), reply


def test_a_pattern_takes_the_last_answer():
    scorer, (seed,) = table("C", name="pattern", pattern="Answer: ([A-D])")
    assert [
        score(scorer, seed, r) for r in ("Answer: B. No. Answer: C", "Answer: C. No. Answer: B")
    ] == [1, 0]


@pytest.mark.parametrize(
    ("pattern", "example"),
    [
        ("Answer: ([A-D])", "Answer: C"),
        (r"(?i)the answer is\s*\(?([A-D])\)?", "the answer is (C)"),
        (r"\\boxed\{(.)\}", r"\boxed{C}"),
        (r"\d+ -> (\w)", None),
    ],
)
def test_an_example_would_itself_score(pattern, example):
    scorer, (seed,) = table("C", name="pattern", pattern=pattern)
    assert scorer.model_reply(seed) == example


CUSTOMER = {"customer": 8, "phone": None, "email": None, "city": None}
ORDER = {
    "to": {"city": "Oslo", "zip": "0150"},
    "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}],
}


@pytest.mark.parametrize(
    ("expected", "reply", "credit"),
    [
        (CUSTOMER, {"error": "no"}, 0),
        (CUSTOMER, {"customer": "8"}, 1),
        (CUSTOMER, {"customer": 8, "city": "Rome"}, 0.5),
        (ORDER, ORDER | {"items": ORDER["items"][::-1]}, 1),
        (ORDER, ORDER | {"to": {"city": "oslo", "zip": 150}}, 2 / 3),
        (ORDER, ORDER | {"items": [{"sku": "b", "n": 3}]}, 0.75),
        ([1, 2, 3], [3, 2, 1], 1 / 3),
    ],
)
def test_json_earns_credit_for_what_it_has_right_and_pays_for_what_it_invents(
    expected, reply, credit
):
    scorer, (seed,) = table(json.dumps(expected))
    assert score(scorer, seed, f"Here: {json.dumps(reply)}") == pytest.approx(credit)


def test_contains_finds_whole_words():
    scorer, seeds = table("4", "no", "好评", name="contains")
    assert [score(scorer, seed, "14 is not 这是好评吧") for seed in seeds] == [0, 0, 1]


def test_tags_inside_json_are_text():
    reply = '{"note": "write </think> here"}'
    assert without_reasoning(f"<think>Hm.</think>{reply}") == reply
