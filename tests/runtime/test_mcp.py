import asyncio
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from evolve.store import history
from tests.support.chat_server import call

RUBRIC = "errors: {tier: auxiliary, better: lower, range: [0, 1]}\n"
SEEDS = {
    f"state/seeds/{split}/{split}{number}.md": f"Scenario {number} of {split}"
    for split in ("search", "holdout")
    for number in range(12)
}


@pytest.mark.slow
def test_a_real_client_drives_every_tool_and_cannot_get_a_held_answer(workspace, chat, cli):
    root = workspace(files=SEEDS | {"state/rubric.yaml": RUBRIC})
    arguments = ["-m", "evolve", "-C", str(root), "mcp", "--judge", chat.model("judge")]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))

    async def drive(client):
        async def use(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) == {"ask", "check", "status", "results"}
        assert set(tools["ask"].input_schema["properties"]) == {"task", "model", "judge"}

        assert (await use("check"))["contract"] == json.loads(cli("check", "--json").stdout)[
            "contract"
        ]
        assert await use("status") == history.status(root)
        assert await use("results") == {"results": [], "total": 0}

        chat.play(["17."])
        assert (await use("ask", task="Count."))["answer"] == "17."
        assert "The operator chose" in await use("ask", task="Count.", judge=chat.model("actor"))

        chat.play(["HELD"], ["Looks fine to me: HELD"])
        held = await use("ask", task="Count.")
        assert held["status"] == "pending_review" and "HELD" not in json.dumps(held)
        chat.play(
            [call("read_file", path=f".evolve/sessions/{held['session']}/session.json"), "No."]
        )
        await use("ask", task="Read the held answer.")
        assert "this is private" in chat.sent_to("actor")[-1].last

        (root / "state/rubric.yaml").unlink()
        assert "rubric.yaml" in await use("check")

    async def connect():
        async with Client(server, read_timeout_seconds=300) as client:
            await drive(client)

    asyncio.run(connect())
    assert "HELD" in cli("review").stdout
