"""Model-written samples of each trace format. The model is scripted."""

import json
from pathlib import Path

import pytest

from evolve.datasets.cases import read_cases
from evolve.datasets.columns import Columns, Remedies
from evolve.datasets.rows import read_rows
from evolve.scoring.choice import likely_scorer
from evolve.scoring.scorer import Scorer
from tests.jobs.scripts import is_for_the_mutator, offering, texts
from tests.support.chat_server import ChatServer, call
from tests.support.pages import init_and_run
from tests.support.tickets import write_csv, write_jsonl

SCHEMA = {"type": "object", "properties": {"cents": {"type": "integer"}}}
REFUND = {"name": "refund", "description": "Pays back.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": REFUND}]
CALL = {"name": "refund", "arguments": {"cents": 500}}
COMPLAINT = "I wanted a voucher."


def asking(question):
    return [{"role": "system", "content": "Do the task."}, {"role": "user", "content": question}]


def calling(arguments='{"cents": 500}'):
    made = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [made]}


def openai(question, down):
    after = [
        {"role": "tool", "tool_call_id": "c1", "content": "ok"},
        {"role": "assistant", "content": "Done."},
    ]
    row = {"messages": [*asking(question), calling(), *after], "tools": TOOLS}
    return [row | {"feedback": "down" if down else "up", "comment": COMPLAINT * down}]


def langfuse(question, down):
    request = json.dumps({"messages": asking(question), "tools": TOOLS})
    inner = [
        {"type": "SPAN", "input": 3},
        {"type": "GENERATION", "input": request, "output": calling()},
    ]
    scores = [{"name": "user-feedback", "value": int(not down), "comment": COMPLAINT}]
    scores.append({"name": "toxicity", "value": 0})
    return [{"id": question, "sessionId": None, "observations": inner, "scores": scores}]


def langsmith(question, down):
    def message(kind, **own):
        return {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", kind],
            "kwargs": own,
        }

    chat = [
        message("SystemMessage", content="Do the task."),
        message("HumanMessage", content=question),
    ]
    said = message("AIMessage", content="", tool_calls=[{"name": "refund", "args": {"cents": 500}}])
    stats = {"user_score": {"n": 1, "avg": float(not down), "comments": [COMPLAINT]}}
    shared = {"trace_id": question, "session_id": "the project"}
    llm = {
        "run_type": "llm",
        "inputs": {"messages": [chat]},
        "extra": {"invocation_params": {"tools": TOOLS}},
    }
    llm["outputs"] = {"generations": [[{"text": "", "message": said}]]}
    return [
        shared | {"run_type": "chain", "inputs": {"q": 1}, "feedback_stats": stats},
        shared | llm,
    ]


def opentelemetry(question, down):
    def attributes(**told):
        typed = {
            k: {"stringValue": v if isinstance(v, str) else json.dumps(v)} for k, v in told.items()
        }
        return [{"key": f"gen_ai.{k.replace('__', '.')}", "value": v} for k, v in typed.items()]

    rating = attributes(evaluation__name="user_feedback", evaluation__explanation=COMPLAINT)
    rating.append(
        {"key": "gen_ai.evaluation.score.value", "value": {"doubleValue": float(not down)}}
    )
    told = attributes(
        operation__name="chat",
        system_instructions=[{"type": "text", "content": "Do the task."}],
        input__messages=[{"role": "user", "parts": [{"type": "text", "content": question}]}],
        output__messages=[{"role": "assistant", "parts": [{"type": "tool_call", **CALL}]}],
        tool__definitions=[{"type": "function", **REFUND}],
    )
    events = [{"name": "gen_ai.evaluation.result", "attributes": rating}]
    span = {"traceId": question, "spanId": "a1", "attributes": told, "events": events}
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}]


FORMATS = [openai, langfuse, langsmith, opentelemetry]


def seeds_in(path):
    return read_cases(read_rows(Path(path)), path, Columns(), Remedies(), needs_answer=True).seeds


def saved(rows, suffix):
    if suffix == "csv":
        header = list(dict.fromkeys(key for row in rows for key in row))
        cells = ([row.get(key) or "" for key in header] for row in rows)
        write_csv(
            "t.csv",
            [[c if isinstance(c, str) else json.dumps(c) for c in row] for row in cells],
            header,
        )
    else:
        Path("t.json").write_text(json.dumps({"data": rows}))
        write_jsonl("t.jsonl", rows)
    return f"t.{suffix}"


@pytest.mark.parametrize(
    ("form", "suffix"),
    [
        (form, s)
        for form in FORMATS
        for s in ("jsonl", "json", "csv")
        if (form, s) != (opentelemetry, "csv")
    ],
)
def test_every_format_gives_the_same_cases_and_a_thumbs_down_is_no_answer(form, suffix):
    good, bad = seeds_in(saved(form("Pay me", False) + form("Help me", True), suffix))
    assert (good.text, json.loads(good.metadata["expected"])) == ("Pay me", [CALL])
    assert good.metadata["offered_tools"] == TOOLS and "turns" not in good.metadata
    assert "expected" not in bad.metadata
    assert (json.loads(bad.metadata["rejected"]), bad.metadata["comment"]) == ([CALL], COMPLAINT)
    assert Scorer("calls", [good, bad]).grade(bad, json.dumps([CALL]), [CALL]).score == 0


@pytest.mark.parametrize(
    ("form", "broken", "cause"),
    [
        (openai, {"messages": [*asking("Hm"), calling('{"cents": ')]}, "invalid JSON"),
        (openai, {"messages": [*asking("Hm"), calling()]}, "defines no such tool"),
        (
            langfuse,
            {"id": "x", "observations": [{"type": "GENERATION"}], "scores": []},
            "no 'input'",
        ),
        (langsmith, {"id": "x", "run_type": "llm", "inputs": {"text": "Hm"}}, "no 'messages'"),
        (opentelemetry, {"question": "Hm"}, "unlike the first row"),
    ],
)
def test_a_row_that_does_not_fit_is_named_and_nothing_is_imported(cli, form, broken, cause):
    rows = [row for text in texts(12) for row in form(text, False)]
    write_jsonl("t.jsonl", [*rows, broken])
    done = cli(
        "init",
        "w",
        "--prompt",
        "prompt.txt",
        "--data",
        "t.jsonl",
        "--model",
        "m@http://127.0.0.1:9",
    )
    assert done.returncode == 2 and not Path("w").exists()
    assert f"t.jsonl:{len(rows) + 1}" in done.stderr and cause in done.stderr


@pytest.mark.parametrize(
    ("calls", "score"),
    [
        ([CALL], 1),
        ([CALL | {"arguments": {"cents": 5}}], 0.5),
        ([CALL | {"name": "x"}], 0),
        ([CALL] * 2, 0.5),
        ([], 0),
    ],
)
def test_a_call_earns_by_its_tool_and_arguments_and_text_that_looks_like_one_nothing(calls, score):
    (seed,) = seeds_in(saved(openai("Pay me", False), "jsonl"))
    assert Scorer("calls", [seed]).grade(seed, json.dumps([CALL]), calls).score == score


def test_the_page_works_and_an_arguments_description_is_tuned(cli):
    def script(request):
        if is_for_the_mutator(request):
            return offering(("tool_descriptions", "refund:cents.description", "In cents."))
        cents = request.tools["refund"]["parameters"]["properties"]["cents"]
        return call("refund", cents=500 if cents.get("description") else 5)

    write_jsonl("traces.jsonl", [row for text in texts(60) for row in langsmith(text, False)])
    with ChatServer(script) as server:
        root, told = init_and_run(cli, "docs/traces.md", server, 300)
    assert told["verdict"] == "confirmed"
    assert (
        "Wrong arguments of refund: cents" in next(filter(is_for_the_mutator, server.requests)).last
    )
    (tool,) = json.loads(cli("-C", root, "export", "--tools").stdout)
    assert tool["function"]["parameters"]["properties"]["cents"]["description"] == "In cents."


def test_a_correction_beside_a_trace_is_its_answer():
    rows = [langfuse("Pay me", False)[0], langfuse("Help me", True)[0] | {"expected": "No."}]
    good, corrected, rejected = seeds_in(saved(rows + langfuse("Call me", True), "jsonl"))
    assert "expected" not in rejected.metadata
    assert json.loads(good.metadata["expected"]) == [CALL]
    assert corrected.metadata["expected"] == "No." and "called_tools" not in corrected.metadata


@pytest.mark.parametrize(
    "header", [("comment", "label"), ("text", "label", "called", "sessionId", "timestamp")]
)
def test_an_ordinary_table_is_not_taken_for_a_trace(header):
    write_csv("t.csv", [("Nice work", "good", "yes", "s1", "noon")[: len(header)]], header)
    (seed,) = seeds_in("t.csv")
    assert (seed.text, likely_scorer([seed])) == ("Nice work", "exact")


@pytest.mark.parametrize(
    "output",
    [
        [{"role": "assistant", "content": "billing"}],
        [{"type": "text", "text": "billing"}],
        {"messages": [*asking("Why?"), {"role": "assistant", "content": "billing"}]},
        "<think>Or other?</think>billing",
    ],
)
def test_the_answer_is_what_the_model_said_and_a_failed_call_is_no_case(output):
    call = {"traceId": "t", "type": "GENERATION", "input": asking("Why?"), "output": output}
    failed = call | {"input": asking("How?"), "output": "Error code: 429", "level": "ERROR"}
    (seed,) = seeds_in(write_jsonl(Path("t.jsonl"), [call, failed]))
    assert seed.metadata["expected"] == "billing"
