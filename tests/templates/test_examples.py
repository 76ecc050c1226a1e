"""The example agents, with their real libraries, against a scripted model."""

import shutil
from pathlib import Path

import pytest

import evolve
from evolve.store.history import stored_rollouts
from tests.support.chat_server import ChatServer, call

EXAMPLES = Path(__file__).parents[2] / "examples"
REFUNDS = range(200, 300)


def shopkeeper(request):
    """Refunds only if the tool's description says what it is for."""
    if request.tool_results:
        return "Done."
    order = int("".join(filter(str.isdigit, request.last)))
    understood = "money back" in str(request.body["tools"])
    return call("refund_order" if understood and order in REFUNDS else "track_order", order=order)


@pytest.mark.slow
@pytest.mark.parametrize(
    "run", ["python, pydantic_agent.py", "python, openai_agent.py", "node, node_agent.mjs"]
)
def test_an_example_puts_its_prompt_and_tools_under_the_policy(tmp_path, monkeypatch, run):
    root = shutil.copytree(EXAMPLES, tmp_path / "examples")
    program = (root / "program.md").read_text("utf-8")
    (root / "program.md").write_text(program.replace("python, pydantic_agent.py", run), "utf-8")
    with ChatServer(shopkeeper, service="openai") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        result = evolve.search(root, approve=True, seed=0)
    assert result.verdict == "confirmed"
    assert "refund_order.description" in [mutation.section for mutation in result.kept]
    assert not any(rollout.gap for rollout in stored_rollouts(root))
    for changed in ("Use one tool", "when a parcel is late"):
        assert {changed in str(request.body) for request in server.requests} == {True, False}
