"""Model-written support tickets, and a scripted model that learns their labels from examples."""

import csv
import json
import re
from pathlib import Path

from evolve.commands.check import check_workspace

TOPICS = {"parcel": "shipping", "invoice": "billing", "password": "account", "screen": "repair"}
PROMPT = "You sort support tickets.\n\nReply with one label.\n"


def tickets(count=120, topics=TOPICS):
    words = list(topics)
    return [
        (
            f"Ticket {n}: something is wrong with my {words[n % len(words)]}",
            topics[words[n % len(words)]],
        )
        for n in range(count)
    ]


def learner(request):
    """Answers as an earlier turn did for the same topic, and otherwise does not know."""
    topic = re.search(r"with my (\w+)", request.last)[1]
    for (_, asked), (role, answer) in zip(request.messages, request.messages[1:-1], strict=False):
        if role == "assistant" and f"with my {topic}" in asked:
            return answer
    return "unknown"


def write_csv(path, rows, header=("question", "answer"), encoding="utf-8", **dialect):
    with Path(path).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def init(cli, folder, data, *options, prompt=PROMPT, model="m@http://127.0.0.1:9/v1"):
    """Makes `folder/w`. The default model is never called."""
    (folder / "prompt.md").write_bytes(prompt.encode())
    files = ("--prompt", folder / "prompt.md", "--data", data)
    return cli("init", folder / "w", *files, "--model", model, *options)


def run(cli, root, *options):
    done = cli("-C", root, "run", "--approve", check_workspace(root)["contract"], *options)
    assert done.returncode == 0, done.stderr
    return done
