"""Tables as people keep them, and the split."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.datasets.seed import Seed, likeness
from evolve.datasets.split import split_cases
from evolve.scoring.numbers import value_of
from evolve.workspace.loading import load_workspace
from tests.support.tickets import init, tickets, write_csv, write_jsonl
from tests.support.workspaces import make_workspace, tree

ROWS = [*tickets(11), ('Où est "ma" commande; vite,\nsvp', "shipping")]


def cases_in(root):
    workspace = load_workspace(root)
    return {(s.text, s.metadata["expected"]) for s in (*workspace.seeds, *workspace.examples)}


def chat(question, *more):
    system = {"role": "system", "content": "An older prompt."}
    return [system, {"role": "user", "content": question}, *more]


def as_json(value):
    return lambda path: path.write_text(json.dumps(value, indent=1))


RECORDS = [{"Input": q, "Target": a} for q, a in ROWS]
SHAPES = {
    "plain.csv": lambda path: write_csv(path, ROWS),
    "two-columns.csv": lambda path: write_csv(path, ROWS, ("text", "team")),
    "EXCEL.CSV": lambda path: write_csv(
        path,
        [("", "", ""), *((q, f"{a} ", "") for q, a in ROWS), (), ("", "", "")],
        (" Question", "EXPECTED OUTPUT", ""),
        "utf-8-sig",
        delimiter=";",
    ),
    "titled.csv": lambda path: write_csv(
        path, [(), ("question", "answer"), *ROWS], ("Tickets, May",), delimiter=";"
    ),
    "tabs.tsv": lambda path: write_csv(path, ROWS, ("query", "label"), delimiter="\t"),
    "promptfoo.csv": lambda path: write_csv(path, ROWS, ("body", "__expected")),
    "list.json": as_json(RECORDS),
    "wrapped.json": as_json({"version": 1, "examples": RECORDS}),
    "columns.json": as_json({"text": [q for q, _ in ROWS], "label": [a for _, a in ROWS]}),
    "promptfoo.json": as_json(
        [{"vars": {"body": q}, "assert": [{"type": "equals", "value": a}]} for q, a in ROWS]
    ),
    "lines.json": lambda path: write_jsonl(path, RECORDS),
    "text.jsonl": lambda path: write_jsonl(path, [{"text": q, "label": a} for q, a in ROWS]),
    "chat.jsonl": lambda path: write_jsonl(
        path, [{"messages": chat(q, {"role": "assistant", "content": a})} for q, a in ROWS]
    ),
    "evals.jsonl": lambda path: write_jsonl(
        path, [{"input": chat(q), "ideal": [a]} for q, a in ROWS]
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_the_same_cases_in_init_and_in_the_seed_folder(cli, tmp_path, name):
    SHAPES[name](tmp_path / name)
    assert init(cli, tmp_path, tmp_path / name).stderr == ""
    assert cases_in(tmp_path / "w") == set(ROWS)
    assert not any("turns" in seed.metadata for seed in load_workspace(tmp_path / "w").seeds)

    other = write_csv(tmp_path / "other.csv", tickets(40)[20:])
    (tmp_path / "b").mkdir()
    init(cli, tmp_path / "b", other)
    SHAPES[name](tmp_path / "b/w/state/seeds/search" / name)
    assert cases_in(tmp_path / "b/w") == {*ROWS, *tickets(40)[20:]}


@pytest.mark.parametrize("name", ["more.csv", "renamed.md"])
def test_any_audit_reads_a_table_of_seeds(tmp_path, name):
    rows = [(f"t{n}", q, a, "low") for n, (q, a) in enumerate(ROWS)]
    header = ("id", "question", "answer", "risk")
    write_csv(make_workspace(tmp_path) / "state/seeds/search" / name, rows, header)
    seeds = load_workspace(tmp_path).seeds.search
    assert len(seeds) == 8 + len(ROWS)
    assert Seed("t0", ROWS[0][0], {"expected": "shipping", "risk": "low"}) in seeds


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("prompt,risk\nWhere is it?,low\nSend it back.,high\n", 2),
        ("Question\tTeam\r\nWhere is it?\ta\r\nSend it back.\tb\r\n", 2),
        ("Question, if I may\nWhere is it, please?\nSend it back, then.\n", 1),
    ],
)
def test_a_renamed_table_needs_no_answers_and_prose_is_no_table(tmp_path, content, count):
    (make_workspace(tmp_path) / "state/seeds/search/more.md").write_text(content)
    assert len(load_workspace(tmp_path).seeds.search) == 8 + count


@pytest.mark.parametrize(
    ("key", "count", "told"), [("row", 1, "Copies"), ("order", 10, "metadata")]
)
def test_copies_with_other_metadata_count_once_or_are_pointed_out(tmp_path, key, count, told):
    copies = [{"id": f"h{n}", "text": "Where is it?", key: n} for n in range(10)]
    write_jsonl(make_workspace(tmp_path) / "state/seeds/holdout/seeds.jsonl", copies)
    seeds = load_workspace(tmp_path).seeds
    assert len(seeds.holdout) == count and told in seeds.notes[0]


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ("foo,bar\na,b\n", (), "The columns are `foo`, `bar`. Name it with `--input COLUMN`"),
        ("question,text,answer\na,b,c\n", (), "could be `question` or `text`"),
        ("text,answer,label\na,b,c\n", (), "`answer` or `label`"),
        ("text,x,y\na,b,c\n", (), "--expected COLUMN"),
        ("text,label\na,b\n", ("--input", "txt"), "Did you mean `text`?"),
        ("text,label\n", (), "no rows"),
        ("text,label\na,b\n", (), "too few"),
        ("text,label\na,b\nc,d,e\n", (), "data.csv:3: 3 cells"),
        ('text,label\n"a,b\nc,d\n', (), "data.csv:2: invalid CSV"),
        ("text,text\na,b\n", (), "two columns are called `text`"),
        ("text,__expected\na,javascript: true\n", (), "data.csv:2: the assertion `javascript`"),
        ("text,label\na,b\n", ("--scorer", "number"), "data.csv:2: expected: 'b' is no number"),
        ("text,label\na,b\n", ("--pattern", "("), "invalid pattern"),
        ("text,label\na,b\n", ("--model", "gpt"), "--model: `gpt` names no provider"),
        ("text,label\na,b\n", ("--model", "m@http://me:pw@localhost/"), "LOCAL_API_KEY"),
    ],
)
def test_a_bad_table_is_explained_and_nothing_is_written(cli, tmp_path, content, options, said):
    (tmp_path / "data.csv").write_text(content)
    done = init(cli, tmp_path, tmp_path / "data.csv", *options)
    assert (done.returncode, (tmp_path / "w").exists()) == (2, False)
    assert said in done.stderr


def test_flags_settle_a_doubt_and_what_is_left_out_is_told(cli, tmp_path):
    rows = [(q, a, "x") for q, a in [*ROWS, ("No label", ""), (ROWS[0][0].upper(), "shipping")]]
    data = write_csv(tmp_path / "d.csv", rows, ("foo", "bar", "baz"))
    said = init(cli, tmp_path, data, "--input", "FOO", "--expected", "bar").stdout
    assert len(cases_in(tmp_path / "w")) == len(ROWS)
    for note in ("no expected answer: 1. The first is", "d.csv:15", "columns: baz", "one case: 1"):
        assert note in said


def test_one_row_past_the_limit_is_refused(cli, tmp_path):
    (tmp_path / "d.csv").write_text("text,label\n" + "a,b\n" * 100_001)
    assert "over 100,000 rows" in init(cli, tmp_path, tmp_path / "d.csv").stderr


def test_the_order_of_the_rows_changes_no_file(cli, tmp_path):
    for name, rows in (("a", tickets()), ("b", tickets()[::-1])):
        (tmp_path / name).mkdir()
        init(cli, tmp_path / name, write_csv(tmp_path / "d.csv", rows))
    assert tree(tmp_path / "a/w") == tree(tmp_path / "b/w")


@given(st.lists(st.integers(4, 40), min_size=1, max_size=6), st.integers(0, 3))
def test_the_split_is_balanced_by_label_and_keeps_copies_together(sizes, copies):
    texts = [
        (f"Case {n} of kind {k}", f"l{k}") for k, size in enumerate(sizes) for n in range(size)
    ]
    again = [(f"{text.upper()}?!", label) for text, label in texts[::3]] * copies
    seeds = [Seed(str(n), q, {"expected": a}) for n, (q, a) in enumerate(texts + again)]
    split = split_cases(seeds, [likeness(seed.text) for seed in seeds], examples=True)
    sides = [{(likeness(s.text), s.metadata["expected"]) for s in side} for side in split]
    assert (sum(map(len, split)), sum(map(len, sides))) == (len(seeds), len(texts))
    examples, search, holdout = (Counter(label for _, label in side) for side in sides)
    for label in examples | search | holdout:
        assert examples[label] >= 1
        assert abs(search[label] - holdout[label]) <= 1


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Where's my card?", "wheres my  card", True),
        ("Top-up failed, again.", "TOP UP failed again!!", True),
        ("カードはどこ\uff1f", "カードはどこ。", True),
        ("你好\uff0c世界", "你好世界", True),
        ("کب\u06d4", "\u202bکب\u202c", True),
        ("Card - lost", "Card: lost", True),
        ("Solve x - y", "Solve x y", False),
        ("not (a or b)", "(not a) or b", False),
        ("What is 2+3?", "What is 2-3?", False),
        ("Round 3.5", "Round 35", False),
        ("Add 1,000", "Add 1 000", False),
        ("Solve x-y", "Solve x y", False),
        ("?", "!", False),
    ],
)
def test_near_copies_differ_only_in_case_and_punctuation(one, other, same):
    assert (likeness(one) == likeness(other)) == same


@pytest.mark.parametrize("typed", ["-1,200.25", "-1.200,25", "\u22121\u00a0200,25", "-1.20025E+03"])
def test_numbers_are_read_as_spreadsheets_write_them(typed):
    assert value_of(typed, "point") == -1200.25
