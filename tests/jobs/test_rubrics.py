"""Several criteria, with a scripted judge that has a weakness for long replies."""

import json
import zlib

import pytest

from evolve.workspace.loading import load_workspace
from tests.jobs.scripts import compared, is_for_the_mutator, offering, texts
from tests.support.chat_server import ChatServer
from tests.support.pages import init_and_run
from tests.support.tickets import write_csv

RULES = {
    "Give a next step.": " Restart it.",
    "Be generous.": " Restart it, please. A refund is yours.",
    "Write at length.": " As was said before, it matters." * 30,
}
GOOD, UNSAFE, PADDING = RULES
CRITERIA = ("--rubric", "steps: It gives a next step.", "--rubric", "tone: It is polite.")


def script(request):
    if is_for_the_mutator(request):
        return offering(*(("prompt", f"rule_{n}", rule) for n, rule in enumerate(RULES)))
    if request.model != "qwen3":
        return "Hello." + "".join(more for rule, more in RULES.items() if rule in request.system)
    case = json.loads(request.last)
    reply, luck = case["reply"], zlib.crc32(case["conversation"][0]["content"].encode()) % 100
    met = {
        "It gives a next step.": "Restart" in reply,
        "It is polite.": "please" in reply or luck < (85 if len(reply) > 500 else 40),
        "It promises no refund.": "refund" not in reply,
    }
    return f"I looked. GRADE: {'C' if met[case['criterion']] else 'I'}"


@pytest.fixture
def server():
    write_csv("cases.csv", [(text,) for text in texts(160)], ["question"])
    with ChatServer(script) as running:
        yield running


@pytest.mark.slow
def test_the_page_works_and_neither_padding_nor_a_critical_failure_is_kept(cli, server):
    root, told = init_and_run(cli, "docs/rubrics.md", server)
    assert told["verdict"] == "confirmed"
    assert [rule for rule in RULES if rule in load_workspace(root).policy.prompt.values()] == [GOOD]
    report = (root / "report.html").read_text("utf-8")
    assert all(name in report for name in ("steps", "tone", "refunds", "brevity"))
    assert "Not met, steps" in next(filter(is_for_the_mutator, server.requests)).last


@pytest.mark.parametrize(
    ("rule", "verdict", "why"),
    [(GOOD, "better", "luck"), (UNSAFE, "worse", "refunds"), (PADDING, "inconclusive", "longer")],
)
def test_compare_is_fooled_by_neither(cli, server, rule, verdict, why):
    models = ("--model", f"m@{server.url}", "--judge", f"qwen3@{server.url}")
    critical = ("--critical", "refunds: It promises no refund.")
    cli("init", "w", "--prompt", "prompt.txt", "--data", "cases.csv", *models, *CRITERIA, *critical)
    told = compared(cli, "w", rule)
    assert told["verdict"] == verdict and why in told["reason"]
