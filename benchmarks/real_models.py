"""evolve or GEPA on real requests and a real model, with the mutator's replies given by hand.

python -m benchmarks.real_models BANKING77.csv FOLDER --tool evolve|gepa [--model NAME@URL]

Without `--model`, the model is MiniLM as a classifier. The mutator's requests appear in
FOLDER/relay: see `relay.py`. Both tools get the cases as `evolve init` splits them.
"""

import argparse
import csv
import json
import random
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import numpy as np
from openai import OpenAI

from benchmarks.relay import Relay
from evolve.agent import chat_messages
from evolve.audit.embedding import load_embedder
from evolve.models.servers import server_of
from evolve.workspace.loading import load_workspace
from tests.support.chat_server import ChatRequest, ChatServer

TEN = (
    "card_arrival",
    "card_delivery_estimate",
    "declined_card_payment",
    "declined_transfer",
    "failed_transfer",
    "pending_card_payment",
    "pending_transfer",
    "reverted_card_payment",
    "transfer_not_received_by_recipient",
    "transfer_timing",
)
FOUR = ("activate_my_card", "cancel_transfer", "card_arrival", "request_refund")
# Of the first 100 requests of each label, so many go to the tools. The rest give the true accuracy.
GIVEN = {TEN: 40, FOUR: 60}
MAX_TOKENS = 12
TASK = (
    "Classify the bank customer's message. Reply with exactly one of these labels and nothing else"
)
HOW_MINILM_READS = (
    "The reader is an embedding model. It answers with the label whose descriptions are nearest to "
    "the message. A description is a line that starts with a label and a colon. "
    "It ignores the rest."
)

type Row = tuple[str, str]


def minilm(request: ChatRequest) -> str:
    """A label's vector is the mean of those of its name, its descriptions and its examples."""
    embed, texts = load_embedder("all-MiniLM-L6-v2").embed, {n: [n.replace("_", " ")] for n in TEN}
    for label, text in re.findall(r"^\W*(\w+)\W{0,2}:(.*\w.*)", request.system, re.MULTILINE):
        texts.get(label, []).append(text)
    for (_, asked), (role, label) in zip(request.messages, request.messages[1:], strict=False):
        texts.get(label if role == "assistant" else "", []).append(asked)
    means = np.array([np.mean([embed(text) for text in own], 0) for own in texts.values()])
    return TEN[int((means @ embed(request.last) / np.linalg.norm(means, axis=1)).argmax())]


def given_and_held(source: Path, labels: tuple[str, ...]) -> tuple[list[Row], list[Row]]:
    with source.open(encoding="utf-8", newline="") as file:
        rows = [(row["text"], row["category"]) for row in csv.DictReader(file)]
    given, held = [], []
    for label in labels:
        own = random.Random(0).sample([row for row in rows if row[1] == label][:100], 100)
        given += own[: GIVEN[labels]]
        held += own[GIVEN[labels] :]
    return given, held


class Model:
    """As production would call it, with no part of a search in between."""

    def __init__(self, name: str) -> None:
        server = server_of(name)
        self._name, self.calls = server.model, 0
        self._client = OpenAI(base_url=server.url, api_key=server.key, timeout=1200, max_retries=0)

    def reply(self, prompt: str) -> str:
        return self._send([{"role": "user", "content": prompt}])

    def answer(self, prompt: str, text: str) -> str:
        said = self._send(chat_messages(prompt, text), temperature=0, max_tokens=MAX_TOKENS)
        return said.strip(" \n.\"'").lower()

    def _send(self, messages: Any, **limits: Any) -> str:
        self.calls += 1
        reply = self._client.chat.completions.create(model=self._name, messages=messages, **limits)
        return reply.choices[0].message.content or ""


def evolve(folder: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "evolve", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True, text=True).stdout


def with_evolve(workspace: Path) -> tuple[str, dict[str, Any]]:
    contract = json.loads(evolve(workspace, "check", "--json"))["contract"]
    told = json.loads(evolve(workspace, "run", "--approve", contract, "--json"))
    calls = told["facts"]["cost"]["value"]["rollouts"]
    return evolve(workspace, "export", "--best"), {"verdict": told["verdict"], "calls": calls}


def with_gepa(workspace: Path, start: str, model: Model, writer: Model, budget: int) -> Any:
    """The real package with its defaults. It validates on evolve's unseen cases."""
    import gepa

    loaded = load_workspace(workspace)

    def evaluate(batch: list[Any], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        said = [model.answer(candidate["prompt"], seed.text) for seed in batch]
        scores = [float(a == s.metadata["expected"]) for a, s in zip(said, batch, strict=True)]
        return gepa.EvaluationBatch(said, scores, batch if capture_traces else None)

    def feedback(_: object, batch: Any, __: object) -> dict[str, list[dict[str, str]]]:
        rows = zip(batch.trajectories, batch.outputs, batch.scores, strict=True)
        return {
            "prompt": [
                {
                    "Inputs": seed.text,
                    "Generated Outputs": said,
                    "Feedback": f"Score: {score}. Expected: {seed.metadata['expected']}",
                }
                for seed, said, score in rows
            ]
        }

    result = gepa.optimize(
        seed_candidate={"prompt": start},
        trainset=[*loaded.examples, *loaded.seeds.search],
        valset=list(loaded.seeds.holdout),
        adapter=SimpleNamespace(
            evaluate=evaluate, propose_new_texts=None, make_reflective_dataset=feedback
        ),
        reflection_lm=writer.reply,
        max_metric_calls=budget,
        logger=SimpleNamespace(log=lambda message: None),
    )
    return result.best_candidate["prompt"], {"verdict": None, "calls": model.calls}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tool", choices=("evolve", "gepa"), default="evolve")
    parser.add_argument("--model")
    parser.add_argument("--budget", type=int, default=1000)
    options = parser.parse_args()
    folder, labels = options.folder, FOUR if options.model else TEN
    start = f"{TASK}: {', '.join(labels)}.\n" + ("" if options.model else f"\n{HOW_MINILM_READS}\n")
    given, held = given_and_held(options.data, labels)
    with ExitStack() as stack:
        relay = stack.enter_context(Relay(folder / "relay"))
        name = options.model or f"minilm@{stack.enter_context(ChatServer(minilm)).url}"
        (folder / "prompt.md").write_text(start, encoding="utf-8")
        with (folder / "cases.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *given])
        files = ("--prompt", "prompt.md", "--data", "cases.csv", "--model", name)
        limits = ("--rollouts", options.budget, "--max-tokens", MAX_TOKENS)
        evolve(folder, "init", "workspace", *files, *limits, "--mutator", f"writer@{relay.url}")
        model, writer, workspace = Model(name), Model(f"writer@{relay.url}"), folder / "workspace"
        if options.tool == "evolve":
            prompt, found = with_evolve(workspace)
        else:
            prompt, found = with_gepa(workspace, start, model, writer, options.budget)
        (folder / "relay/finished").touch()
        (folder / "best.md").write_text(prompt, encoding="utf-8")
        for key, each in (("start", start), ("best", prompt)):
            found[key] = fmean(model.answer(each, text) == label for text, label in held)
    tokens = {"requests": len(relay.requests), "read": relay.read, "written": relay.written}
    print(json.dumps(found | {"characters": len(prompt), "mutator": tokens}))


if __name__ == "__main__":
    main()
