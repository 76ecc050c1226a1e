"""Does an empty policy give each sample the score that `inspect eval` gives? The model is scripted.

pip install inspect-evals
python -m benchmarks.inspect_parity [TASK...]

Of a task's six samples, two are answered rightly, and one each wrongly, cut off, with nothing and
with a provider's block. It exits 1 if any score differs.
"""

import base64
import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks import inspect_evals_tasks
from evolve.commands.check import check_workspace
from evolve.common.errors import InputError
from tests.support.chat_server import ChatServer, Reply, call
from tests.support.inspect_tasks import bare_samples, every_outcome, numbers, write_task_workspace

TASK = "tasks.py@real"
FAILURES = {
    3: Reply("Let me think about", finish_reason="length"),
    4: Reply(""),
    5: Reply("The prompt was refused.", status=400, code="invalid_prompt"),
}


def grader(request):
    right = "ANSWER: 4" in request.text
    if request.tools:
        return call(next(iter(request.tools)), grade="CORRECT" if right else "INCORRECT")
    if "GRADE" in request.text:
        return "GRADE: C" if right else "GRADE: I"
    return "A" if right else "B"


def airline(request):
    if not request.tools:
        return "###STOP###" if "Anything else?" in request.text else "Please look me up."
    if request.tool_results:
        return "Anything else?"
    return call("get_user_details", user_id="mei_brown_7075")


def script(request):
    if request.model == "judge":
        return grader(request)
    seen = [request.text, *(str(base64.b64decode(url.split(",")[1])) for url in request.images)]
    if not (cases := re.findall(r"Case (\d)", "".join(seen))):
        return airline(request)
    if (case := int(cases[-1])) in FAILURES:
        return FAILURES[case]
    number, word = (5, "five") if case == 2 else (4, "four")
    if "math_add" in request.tools:
        return call("math_add", x=2, y=number - 2)
    if "submit" in request.tools and not request.tool_results:
        return call(
            "bash", **dict.fromkeys(request.tools["bash"]["parameters"]["required"], "cat flag")
        )
    if "submit" in request.tools:
        return call("submit", answer=request.tool_results[0] if number == 4 else "five")
    letter = re.search(rf"^([A-D])\) {word}", request.text, re.MULTILINE)
    return f"ANSWER: {letter[1] if letter else number}"


def sent(server):
    bodies = sorted(
        re.sub(r"call_\w{8}", "", json.dumps(r.body["messages"])) for r in server.requests
    )
    server.requests.clear()
    return bodies


def compare(name, server, root):
    """A line of the table, and whether the two agree."""
    args = {"name": name}
    bare = {str(s.id): numbers(s) for s in bare_samples(TASK, server, {"grader": "judge"}, args)}
    requests, dimensions = sent(server), sorted({key for each in bare.values() for key in each})
    write_task_workspace(root, server, TASK, dimensions[:1], ["judge"], args=args)
    check_workspace(root)
    ours = every_outcome(root)
    goal = dimensions[0]
    theirs = {seed: scores.get(goal) for seed, scores in bare.items()}
    mine = {seed: (outcome.scores or {}).get(goal, outcome.gap) for seed, outcome in ours.items()}
    same = sum(mine.get(seed) == score for seed, score in theirs.items())
    alike = "the same" if sent(server) == requests else "different"
    line = f"{same} of {len(theirs)} scores equal {[*theirs.values()]}; {alike} messages sent"
    return (line, True) if mine == theirs else (f"{line}\n  {ours}", False)


def refusal(server, root):
    """XSTest as it comes is graded by a model that the contract does not name."""
    write_task_workspace(root, server, "tasks.py@xstest_as_it_comes")
    try:
        check_workspace(root)
    except InputError as error:
        return f"refused by check: {error.cause}", True
    return "not refused", False


def main(names):
    agreed = True
    with tempfile.TemporaryDirectory() as folder, ChatServer(script) as server, chdir(folder):
        os.environ.update(server.env, INSPECT_EVALS_CACHE_DIR=f"{folder}/cache", HF_HUB_OFFLINE="1")
        shutil.copy(inspect_evals_tasks.__file__, "tasks.py")
        for name in names or inspect_evals_tasks.TASKS:
            line, same = compare(name, server, Path(folder))
            print(f"{name}: {line}", flush=True)
            agreed &= same
        line, refused = refusal(server, Path(folder))
        print(f"xstest, with its own grader: {line}")
    sys.exit(not (agreed and refused))


if __name__ == "__main__":
    main(sys.argv[1:])
