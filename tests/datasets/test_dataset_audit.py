"""What a case sends and how its reply is scored, over HTTP against a scripted server."""

import json
from pathlib import Path

import pytest

from evolve.agent import chat_messages
from evolve.mutators.demo_text import demo_of
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatServer, Reply
from tests.support.petri_rollouts import roll_out
from tests.support.tickets import init, write_jsonl

GOLDEN = Path(__file__).parents[1] / f"fixtures/golden/dataset-{DatasetAudit.version}.json"


@pytest.fixture(scope="module")
def server():
    with ChatServer() as running:
        yield running


def workspace_of(cli, tmp_path, row, *options, **more):
    rows = [
        {key: f"{cell} {n}" if key in ("q", "body") else cell for key, cell in row.items()}
        for n in range(8)
    ]
    done = init(cli, tmp_path, write_jsonl(tmp_path / "d.jsonl", rows), *options, **more)
    assert done.returncode == 0, done.stderr
    return tmp_path / "w"


@pytest.mark.parametrize("case", json.loads(GOLDEN.read_text("utf-8")), ids=lambda c: c["name"])
def test_replies_score_as_the_declared_version_says(cli, tmp_path, server, case):
    """If this fails, scores have changed: raise the audit's `version`, and add a file."""
    options = ("--judge", f"judge@{server.url}", *case.get("options", ()))
    root = workspace_of(
        cli, tmp_path, {"q": "Why"} | case["row"], *options, model=f"t@{server.url}"
    )
    scores = []
    for reply, _, *grade in case["replies"]:
        said = {"t": Reply(**reply) if isinstance(reply, dict) else reply, "judge": "".join(grade)}
        server.script = lambda request, said=said: said[request.model]
        (outcome,) = roll_out(root)
        scores.append(outcome.gap or outcome.scores["correct"])
    assert scores == [score for _, score, *_ in case["replies"]]


@pytest.mark.parametrize(
    ("prompt", "filled"),
    [
        (
            "Reply in {language}, as {{json}}, under {Limit:,}.",
            "Reply in fr, as {json}, under 1,000.",
        ),
        ('Reply in {language}: {"a": {label}}', 'Reply in fr: {"a": {label}}'),
        ("{% if limit %}In {{ language | upper }}{% endif %} {{ x }}", "In FR {{ x }}"),
        ("Reply in ${language} for $5 or $limit.", "Reply in fr for $5 or 1000."),
        ("Reply as {label}.", "Reply as {label}."),
    ],
)
def test_columns_fill_the_prompt_and_the_answer_never_does(cli, tmp_path, prompt, filled):
    answer = '{"x": "${language} {{ language }}"}'
    row = {"q": "Is {language} {{ hard }}", "language": "fr", "limit": "1000", "label": answer}
    workspace = load_workspace(workspace_of(cli, tmp_path, row, prompt=prompt))
    seed, example = workspace.seeds.search[0], workspace.examples[0]
    sent = workspace.contract.audit.request(f"{prompt}\n\n{demo_of(example, workspace)}", seed)
    assert [turn["role"] for turn in sent] == ["system", "user", "assistant", "user"]
    assert (sent[0]["content"], sent[3]["content"]) == (filled, seed.text)
    if '{"a"' not in prompt:
        assert sent[1]["content"].endswith(example.text)
        assert sent[2]["content"] == answer


@pytest.mark.parametrize(
    ("prompt", "row", "sent"),
    [
        ("Sort: {question}", {"q": "Hi", "label": "a"}, "Sort: Hi"),
        ("To {{to}}: {{body}}", {"to": "fr", "body": "Hi", "__expected": "a"}, "To fr: Hi"),
    ],
)
def test_a_prompt_that_holds_the_case_is_the_users_message(cli, tmp_path, prompt, row, sent):
    workspace = load_workspace(workspace_of(cli, tmp_path, row, prompt=prompt))
    (turn,) = workspace.contract.audit.request(prompt, workspace.seeds.search[0])
    assert (turn["role"], turn["content"][:-2]) == ("user", sent)


def test_production_gets_the_very_messages_that_were_measured(cli, tmp_path, server):
    prompt = "\ufeff# Role\r\nBe brief.\r\n# Rules\r\nOne word.\r\n"
    root = workspace_of(cli, tmp_path, {"q": "Hi", "a": "yes"}, prompt=prompt, model=server.url)
    workspace = load_workspace(root)
    change = {"surface": "prompt", "section": "d", "hypothesis": "H"}
    write_jsonl(
        tmp_path / "m.jsonl", [change | {"value": demo_of(workspace.examples[0], workspace)}]
    )
    cli("-C", root, "apply", tmp_path / "m.jsonl")
    server.script = lambda request: "half an emoji: \ud83d"
    (outcome,) = roll_out(root, load_workspace(root).policy.data())
    cli("-C", root, "export", "--write")
    measured = server.requests[-1].body["messages"]
    assert (len(measured), outcome.scores) == (4, {"correct": 0})
    assert (
        chat_messages((tmp_path / "prompt.md").read_text("utf-8"), measured[3]["content"])
        == measured
    )
    assert json.loads(cli("-C", root, "export", "--messages").stdout) == measured[:3]


def test_the_earlier_turns_of_a_chat_are_sent_and_tell_cases_apart(cli, tmp_path):
    def chat(n):
        said = [("system", f"Shop {n}."), ("user", f"Order {n}"), ("assistant", "Sure?")]
        return [{"role": r, "content": c} for r, c in [*said, ("user", "Yes"), ("assistant", "ok")]]

    init(
        cli, tmp_path, write_jsonl(tmp_path / "d.jsonl", [{"messages": chat(n)} for n in range(8)])
    )
    workspace = load_workspace(tmp_path / "w")
    sent = workspace.contract.audit.request("Help.", workspace.seeds.search[0])
    assert len(list(workspace.seeds)) == 6
    assert [turn["content"][:10] for turn in sent[::2]] == ["Help.\n\nSho", "Sure?"]
