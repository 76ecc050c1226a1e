"""A study folder whose actor and judges are scripted loopback servers."""

import json

from evolve.common.files import read_json_lines
from evolve.study.scaffold import STARTER
from tests.support.chat_server import call

LLM, TARGET, JEV = "openai-api/loop/judge", "openai-api/loop/target", "typesafe/jev-1.13.0"
OPTIONS = ("supported", "contradicted", "insufficient_evidence")
STARTER_PANEL = [row for _, row in read_json_lines(STARTER / "study/panel.jsonl")]


def spread(label, p=0.9):
    return {option: p if option == label else (1 - p) / 2 for option in OPTIONS}


def row(state, engine, said="supported", p=0.9, *, label="supported", source=None, **more):
    """A stored answer, in the documented format."""
    source = f"source-{state}" if source is None else source
    answer = {"probabilities": spread(said, p), "seconds": 1.0}
    return {"state": state, "source": source, "engine": engine, "label": label} | answer | more


def notices(result, kind):
    """The values of the notices of this kind in what `--json` printed."""
    return [notice["value"] for notice in result["notices"] if notice["kind"] == kind]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in rows), encoding="utf-8")
    return path


def write_study(root, *, states=6, tasks=3, panel=None, runs=None, **settings):
    """`states` and `tasks` are counts or rows. Other keywords are keys of study.yaml."""
    if isinstance(states, int):
        states = [
            {"id": f"s{n}", "source": f"g{n // 2}", "state": f"case {n}", "label": "supported"}
            for n in range(states)
        ]
    if isinstance(tasks, int):
        tools = {"lookup": {"description": "Finds an order.", "result": "Due on Thursday."}}
        rule = {"called": "lookup", "contains": "Thursday"}
        tasks = [
            {"id": f"t{n}", "text": f"Where is order {n}?", "tools": tools, "expect": rule}
            for n in range(tasks)
        ]
    write_lines(root / "study/panel.jsonl", states)
    write_lines(root / "study/tasks/tasks.jsonl", tasks)
    actor = {
        "models": {"target": TARGET, "verifier": LLM},
        "sampling": {"target": {"max_retries": 0}},
    }
    settings = {
        "label": "Scripted servers, with no model.",
        "panel": {"engines": {"llm": LLM, "jev": "jev"}} | (panel or {}),
        "runs": actor | (runs or {}),
    } | settings
    (root / "study.yaml").write_text(json.dumps(settings), encoding="utf-8")
    return root


def scripted(request):
    """An actor that is always right, and a judge that always agrees."""
    if request.model == "target":
        return "It is due on Thursday." if request.tool_results else call("lookup")
    if "questions" in json.loads(request.last):
        return json.dumps({"verdict": {"probabilities": spread("supported")}})
    return '{"passed": true}'
