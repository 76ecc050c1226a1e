"""Tables and prompt files as people have them are read rightly, or refused by name."""

import json
import os

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet
from ruamel.yaml import YAML

from evolve.datasets.cases import answers_of
from evolve.mutators.demo_text import demo_of
from evolve.prompts.chat_files import as_saved, as_text, messages_of
from evolve.workspace.loading import load_workspace
from tests.support import tickets
from tests.support.chat_server import ChatServer
from tests.support.petri_rollouts import roll_out
from tests.support.tickets import init, write_csv, write_jsonl

ROWS = tickets.tickets(40)


def cases(tmp_path):
    workspace = load_workspace(tmp_path / "w")
    return {seed.text: seed for seed in (*workspace.examples, *workspace.seeds)}


def answers(tmp_path):
    return {text: answers_of(seed) for text, seed in cases(tmp_path).items()}


def refused(done, *words):
    return done.returncode == 2 and all(each in done.stderr for each in words)


def test_a_workbook_is_read_as_it_is_shown(cli, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["These are our cases."])
    sheet = book.create_sheet("Cases")
    for row in (
        ["Postcodes"],
        [],
        ["question", "answer"],
        *([f"Town {n}", 2100 + n] for n in range(12)),
        ["Total", 12],
    ):
        sheet.append(row)
    for cell in sheet["B"]:
        cell.number_format = "00000"
    book.save(tmp_path / "t.xlsx")
    done = init(cli, tmp_path, tmp_path / "t.xlsx")
    assert answers(tmp_path) == {f"Town {n}": [f"0{2100 + n}"] for n in range(12)}
    assert (
        "it is a total" in done.stdout
        and load_workspace(tmp_path / "w").contract.audit.scorer == "exact"
    )
    book.copy_worksheet(sheet)
    book.save(tmp_path / "two.xlsx")
    assert refused(cli("-C", tmp_path / "w", "add", tmp_path / "two.xlsx"), "Cases, Cases Copy")


def test_parquet_is_read_with_the_names_of_its_labels(cli, tmp_path):
    names = list(tickets.TOPICS.values())
    table = pyarrow.table(
        {"text": [q for q, _ in ROWS], "label": [names.index(a) for _, a in ROWS]}
    )
    about = json.dumps({"info": {"features": {"label": {"names": names}}}})
    parquet.write_table(
        table.replace_schema_metadata({"huggingface": about}), tmp_path / "t.parquet"
    )
    init(cli, tmp_path, tmp_path / "t.parquet")
    assert answers(tmp_path) == {question: [answer] for question, answer in ROWS}


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_named(cli, tmp_path, name):
    (tmp_path / name).write_text("question,answer")
    assert refused(init(cli, tmp_path, tmp_path / name), name, "cannot be read")


def test_a_stray_quote_in_a_tsv_swallows_no_row(cli, tmp_path):
    rows = [('"Brighter than before', "repair"), *ROWS, ('A screen of 12"', "repair")]
    (tmp_path / "t.tsv").write_text(
        "".join(f"{q}\t{a}\n" for q, a in [("question", "answer"), *rows])
    )
    init(cli, tmp_path, tmp_path / "t.tsv")
    assert answers(tmp_path) == {question: [answer] for question, answer in rows}


def test_a_number_that_could_be_read_two_ways_is_asked_about(cli, tmp_path):
    table = write_csv(
        tmp_path / "t.csv", [(f"Sum {n}", f"{n},250") for n in range(1, 13)], delimiter=";"
    )
    assert refused(init(cli, tmp_path, table), "--decimal comma")
    assert init(cli, tmp_path, table, "--decimal", "comma").returncode == 0
    assert load_workspace(tmp_path / "w").scorer.grade(cases(tmp_path)["Sum 1"], "1.25").score == 1


def test_a_list_of_labels_needs_them_all_and_another_list_is_asked_about(cli, tmp_path):
    def table(column):
        rows = ({"text": q, column: [a, "urgent"][: 1 + n % 2]} for n, (q, a) in enumerate(ROWS))
        return write_jsonl(tmp_path / "t.jsonl", rows)

    assert refused(init(cli, tmp_path, table("label")), "--scorer labels")
    init(cli, tmp_path, table("labels"))
    scorer, seed = load_workspace(tmp_path / "w").scorer, cases(tmp_path)[ROWS[1][0]]
    replies = ('["urgent", "billing"]', "billing, urgent", "billing", "billing, urgent, repair")
    assert [scorer.grade(seed, reply).score for reply in replies] == [1, 1, 0, 0]


def test_examples_match_the_pattern_or_init_says_why_there_are_none(cli, tmp_path):
    table = write_csv(tmp_path / "t.csv", [(q, "ABCD"[n % 4]) for n, (q, _) in enumerate(ROWS)])
    init(cli, tmp_path, table, "--pattern", "Answer: ([A-D])")
    workspace = load_workspace(tmp_path / "w")
    assert "<assistant>Answer: " in demo_of(workspace.examples[0], workspace)
    (other := tmp_path / "other").mkdir()
    assert "No example is offered" in init(cli, other, table, "--pattern", r"\d+ -> (\w)").stdout


def test_the_judge_sees_what_filled_the_prompt(cli, tmp_path):
    rows = [{"question": f"Who is {n}?", "context": f"Document {n} says so."} for n in range(8)]
    with ChatServer(lambda request: "<think>GRADE: I</think>GRADE: C") as server:
        options = ("--rubric", "It sticks to the document.")
        init(
            cli,
            tmp_path,
            write_jsonl(tmp_path / "t.jsonl", rows),
            *options,
            prompt="Use {context}",
            model=server.url,
        )
        (outcome,) = roll_out(tmp_path / "w")
    assert outcome.scores["correct"] == 1 and "says so." in server.requests[-1].last


@pytest.mark.parametrize(
    ("cell", "passes", "fails"),
    [
        ('contains-any: "1,000",thousand', "It is 1,000", "It is 1"),
        ("not-contains: {{city}}", "Rome", "In Oslo"),
        ("Paris", "Paris", "paris."),
        ("python", "python", "ruby"),
        ("is-json", "42", "{42"),
    ],
)
def test_a_promptfoo_cell_has_promptfoos_meaning(cli, tmp_path, cell, passes, fails):
    table = write_csv(
        tmp_path / "t.csv", [(q, "Oslo", cell) for q, _ in ROWS], ("question", "city", "__expected")
    )
    init(cli, tmp_path, table)
    workspace = load_workspace(tmp_path / "w")
    assert [
        workspace.scorer.grade(workspace.seeds.search[0], r).score for r in (passes, fails)
    ] == [1, 0]


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"__expected": "not-is-refusal"}, "not-is-refusal"),
        ({"__expected": "g-eval: It is kind"}, "g-eval"),
        ({"__expected": "file://check.py"}, "file://check.py"),
        ({"__expected": "contains: {{town}}"}, "town"),
        ({"__expected": "a", "doc": "file://doc.txt"}, "file://doc.txt"),
        ({"__expected": "a", "__prefix": "Hi"}, "__prefix"),
        ({"assert": [{"type": "equals", "value": "a", "transform": "output.x"}]}, "transform"),
        (
            {"assert": [{"type": "equals", "value": "a"}], "options": {"transform": "x"}},
            "transform",
        ),
    ],
)
def test_what_promptfoo_does_and_evolve_cannot_is_refused_by_name(cli, tmp_path, more, named):
    table = write_jsonl(tmp_path / "t.jsonl", ({"question": q} | more for q, _ in ROWS))
    assert refused(init(cli, tmp_path, table), "t.jsonl:1", named)


def test_an_assertion_of_no_weight_decides_nothing(cli, tmp_path):
    checks = [{"type": "contains", "value": "a"}, {"type": "contains", "value": "b", "weight": 0}]
    init(
        cli,
        tmp_path,
        write_jsonl(tmp_path / "t.jsonl", ({"vars": {"q": q}, "assert": checks} for q, _ in ROWS)),
    )
    workspace = load_workspace(tmp_path / "w")
    assert workspace.scorer.grade(workspace.seeds.search[0], "a").score == 1


def with_a_user(tmp_path):
    rows = (
        {"request": q, "answer": a, "vip": True, "User Name": "Al", "user": {"id": 7}}
        for q, a in ROWS
    )
    return write_jsonl(tmp_path / "t.jsonl", rows)


@pytest.mark.parametrize(
    ("prompt", "named"),
    [
        ("{{#if vip}}Hurry.{{/if}} {{request}}", "{{#if vip}}"),
        ("Greet {{User Name}}. {{request}}", "{{User Name}}"),
        ("Greet {{user.name}}. {{request}}", "name"),
    ],
)
def test_a_template_that_cannot_be_filled_is_refused(cli, tmp_path, prompt, named):
    assert refused(
        init(cli, tmp_path, with_a_user(tmp_path), "--input", "request", prompt=prompt), named
    )


def test_dump_and_a_part_of_a_column_are_filled(cli, tmp_path):
    prompt = "{{ user | dump }} {{user.id}} {{request}}"
    init(cli, tmp_path, with_a_user(tmp_path), "--input", "request", prompt=prompt)
    (turn,) = load_workspace(tmp_path / "w").contract.audit.request(
        prompt, cases(tmp_path)[ROWS[0][0]]
    )
    assert turn["content"] == f'{{"id":7}} 7 {ROWS[0][0]}'


def test_a_correction_beats_the_recorded_output(cli, tmp_path):
    header = ("request", "output", "correct_label")
    init(cli, tmp_path, write_csv(tmp_path / "t.csv", [(q, a) for q, a in ROWS], header[:2]))
    wrong = [(question, "repair", "account") for question, _ in ROWS[:8]]
    done = cli("-C", tmp_path / "w", "add", write_csv(tmp_path / "more.csv", wrong, header))
    assert (
        "`correct_label` as the right answers" in done.stdout
        and done.stdout.count("Corrected") == 6
    )
    assert {answers(tmp_path)[question][0] for question, *_ in wrong} == {"account"}
    (other := tmp_path / "other").mkdir()
    assert "`correct_label`" in init(cli, other, tmp_path / "more.csv").stdout


def test_add_guesses_nothing(cli, tmp_path):
    init(cli, tmp_path, write_csv(tmp_path / "t.csv", ROWS))
    before = answers(tmp_path)

    def add(*rows):
        return cli("-C", tmp_path / "w", "add", write_csv(tmp_path / "more.csv", rows))

    assert refused(add(("Charged twice", "biling")), "more.csv:2", "'billing'")
    done = add(("Lost it", "account"), ("Lost it", "shipping"))
    assert "two answers" in done.stdout and answers(tmp_path) == before


def test_a_reply_that_was_turned_down_is_no_right_answer(cli, tmp_path):
    def row(n, question, answer):
        asked = {"model": "m", "messages": [{"role": "user", "content": question}]}
        return {
            "input": asked,
            "output": answer,
            "feedback": "up" if n % 5 else "down",
            "comment": "No",
        }

    init(
        cli,
        tmp_path,
        write_jsonl(tmp_path / "t.jsonl", (row(n, *each) for n, each in enumerate(ROWS))),
    )
    assert answers(tmp_path) == {q: [a] if n % 5 else [] for n, (q, a) in enumerate(ROWS)}
    assert (
        load_workspace(tmp_path / "w").scorer.grade(cases(tmp_path)[ROWS[0][0]], ROWS[0][1]).score
        == 0
    )


MESSAGES = [
    {"role": "system", "content": "You sort tickets.\n\nOne label.", "name": "ops"},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "account"},
    {"role": "user", "content": "Sort: {{question}}"},
]
AS_YAML = "# Our prompt.\n" + "".join(f"- {json.dumps(message)}\n" for message in MESSAGES)


def tuned(cli, tmp_path, name, content):
    """A workspace from this prompt file, with a rule and an example applied."""
    (file := tmp_path / name).write_bytes(content.encode())
    options = ("--data", write_csv(tmp_path / "t.csv", ROWS), "--model", "m@localhost:9")
    done = cli("init", tmp_path / "w", "--prompt", file, *options)
    assert done.returncode == 0, done.stderr
    workspace = load_workspace(tmp_path / "w")
    for section, text in (
        ("rule", 'Say "why".'),
        ("demo", demo_of(workspace.examples[0], workspace)),
    ):
        change = {"surface": "prompt", "section": section, "value": text, "hypothesis": "H"}
        assert (
            cli(
                "-C", tmp_path / "w", "apply", write_jsonl(tmp_path / "m.jsonl", [change])
            ).returncode
            == 0
        )
    return file


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.json", json.dumps(MESSAGES, indent=2)),
        (
            "p.json",
            "\ufeff"
            + json.dumps({"model": "m", "messages": MESSAGES}, indent=1).replace("\n", "\r\n"),
        ),
        ("p.yaml", AS_YAML),
    ],
)
def test_a_file_of_messages_is_sent_as_messages_and_written_back_valid(
    cli, tmp_path, name, content
):
    file = tuned(cli, tmp_path, name, content)
    printed = cli("-C", tmp_path / "w", "export").stdout
    assert cli("-C", tmp_path / "w", "export", "--write").returncode == 0
    assert file.read_bytes().decode() == printed and printed.startswith(content[:10])
    saved = YAML(typ="safe").load(file.read_text("utf-8-sig"))
    saved = saved["messages"] if isinstance(saved, dict) else saved
    workspace = load_workspace(tmp_path / "w")
    seed = workspace.seeds.search[0]
    sent = workspace.contract.audit.request("\n\n".join(workspace.policy.prompt.values()), seed)
    assert [(m["role"], m["content"].replace("{{question}}", seed.text)) for m in saved] == [
        (m["role"], m["content"]) for m in sent
    ]
    assert (len(sent), saved[0]["name"], 'Say "why".' in sent[0]["content"]) == (6, "ops", True)
    assert "edited" not in cli("-C", tmp_path / "w", "check").stdout


def test_a_structured_file_that_is_no_chat_is_refused(cli, tmp_path):
    (file := tmp_path / "p.json").write_text('{"system": "You sort."}')
    options = ("--data", write_csv(tmp_path / "t.csv", ROWS), "--model", "m@localhost:9")
    assert refused(
        cli("init", tmp_path / "w", "--prompt", file, *options), "p.json", "chat messages"
    )


def test_export_writes_as_an_editor_would(cli, tmp_path):
    (tmp_path / "p.md").symlink_to("v1.md")
    file, write = (
        tuned(cli, tmp_path, "p.md", tickets.PROMPT),
        ("-C", tmp_path / "w", "export", "--write"),
    )
    (moved := tmp_path / "v2.md").write_text(tickets.PROMPT)
    file.unlink()
    file.symlink_to(moved)
    os.link(moved, tmp_path / "copy.md")
    moved.chmod(0o444)
    assert refused(cli(*write), "read-only") and moved.read_text() == tickets.PROMPT
    moved.chmod(0o644)
    assert cli(*write).returncode == 0 and file.is_symlink()
    assert ["why" in (tmp_path / n).read_text() for n in ("v1.md", "v2.md", "copy.md")] == [
        False,
        True,
        True,
    ]


def test_no_export_masks_a_prompt_or_merges_an_edit_unasked(cli, tmp_path, monkeypatch):
    file = tuned(cli, tmp_path, "p.md", "You answer postgres questions.\n")
    with monkeypatch.context() as patch:
        patch.setenv("POSTGRES_PASSWORD", "postgres")
        assert refused(cli("-C", tmp_path / "w", "export"), "POSTGRES_PASSWORD")
    file.write_text("You answer all questions.\n")
    assert "--merge" in cli("-C", tmp_path / "w", "export").stderr
    assert 'all questions.\n\nSay "why".' in cli("-C", tmp_path / "w", "export", "--merge").stdout


@pytest.mark.parametrize(
    ("header", "vote", "rejected"),
    [
        (("review", "liked", "sentiment"), "0", False),
        (("text", "feedback", "label"), "negative", False),
        (("text", "feedback", "label"), "thumbs_down", True),
        (("text", "feedback", "output"), "-1.0", True),
        (("text", "correct", "output"), "no", True),
        (("text", "correct", "answer"), "no", False),
        (("text", "helpful", "output"), "False", True),
        (("text", "thumbs_down", "output"), "true", True),
        (("text", "thumbs_down", "output"), "false", False),
    ],
)
def test_feedback_rejects_a_reply_and_not_a_label(cli, tmp_path, header, vote, rejected):
    rows = [(text, vote * (n < 5), label) for n, (text, label) in enumerate(ROWS)]
    done = init(cli, tmp_path, write_csv(tmp_path / "t.csv", rows, header), "--input", header[0])
    assert sum(not own for own in answers(tmp_path).values()) == 5 * rejected
    assert ("turned down" in done.stdout) == rejected


@pytest.mark.parametrize(
    "cell",
    ["['{}', 'any']", '["{}", "any"]', "{{'text': ['{}', 'any'], 'answer_start': [3, 9]}}"],
    ids=["pandas", "JSON", "SQuAD"],
)
def test_a_list_of_answers_in_a_cell_is_a_list(cli, tmp_path, cell):
    rows = [(text, cell.format(f"a{n}")) for n, (text, _) in enumerate(ROWS)]
    init(cli, tmp_path, write_csv(tmp_path / "t.csv", rows, ("question", "answers")))
    assert answers(tmp_path)[ROWS[0][0]] == ["a0", "any"]


def test_repeated_headers_and_closing_figures_are_no_cases(cli, tmp_path):
    more = [("question", "answer"), *ROWS[20:], ("Total (40 rows)", "40"), ("Average", "1")]
    init(cli, tmp_path, write_csv(tmp_path / "t.csv", [*ROWS[:20], *more]))
    assert answers(tmp_path) == {text: [label] for text, label in ROWS}


@pytest.mark.parametrize("header", [("text", "Reference", "Label"), ("question", "A", "B")])
def test_a_column_that_only_may_be_the_answer_is_asked_about(cli, tmp_path, header):
    rows = [(text, f"T-{n}", label) for n, (text, label) in enumerate(ROWS)]
    done = init(cli, tmp_path, write_csv(tmp_path / "t.csv", rows, header))
    assert refused(done, f"`{header[1]}` or `{header[2]}`", "--expected")


def test_a_table_of_nothing_but_conflicts_is_refused(cli, tmp_path):
    table = write_csv(tmp_path / "t.csv", [("a", "b"), ("A", "c")])
    assert refused(init(cli, tmp_path, table), "no case is left", "two answers")


def test_texts_with_no_words_are_no_copies(cli, tmp_path):
    rows = [(chr(0x1F600 + n), ("glad", "sad")[n % 2]) for n in range(40)]
    assert init(cli, tmp_path, write_csv(tmp_path / "t.csv", rows)).returncode == 0
    assert load_workspace(tmp_path / "w").groups == {}


def test_added_rows_do_not_change_how_earlier_numbers_are_read(cli, tmp_path):
    rows = [(text, "8,125" if n else "3,5") for n, (text, _) in enumerate(ROWS)]
    init(cli, tmp_path, write_csv(tmp_path / "t.csv", rows, delimiter=";"))
    more = write_csv(tmp_path / "more.csv", [("How long is it?", "2.25")])
    assert cli("-C", tmp_path / "w", "add", more).returncode == 0
    seed, scorer = cases(tmp_path)[ROWS[1][0]], load_workspace(tmp_path / "w").scorer
    assert [scorer.grade(seed, reply).score for reply in ("8.125", "8125")] == [1, 0]


def test_a_system_message_beside_the_list_is_sent_and_written_back_there(tmp_path):
    asked = [{"role": "user", "content": "Q: {{question}}"}]
    content, path = json.dumps({"system": "Be brief.", "messages": asked}), tmp_path / "p.json"
    text = as_text(content, path)
    assert messages_of(text) == [{"role": "system", "content": "Be brief."}, *asked]
    saved = as_saved(text.replace("brief", "exact"), content, path)
    assert json.loads(saved) == {"system": "Be exact.", "messages": asked}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.js", "export const p = `Sort it.`;"),
        ("p.json", '"Sort it."'),
        ("p.yaml", "|\n  Sort it."),
    ],
)
def test_a_prompt_inside_code_or_quotes_is_refused(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert refused(cli("init", tmp_path / "w", "--prompt", tmp_path / name), "in a text file")
