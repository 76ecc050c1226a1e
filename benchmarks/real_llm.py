"""`init` and `run` on real requests and a real LLM, and then both prompts on the whole holdout.

python -m benchmarks.real_llm BANKING77.csv NAME@URL FOLDER [--rollouts N] [--seed N]

The server speaks OpenAI's protocol. FOLDER/workspace is what `dspy_few_shot.py` reads.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path

from openai import OpenAI

from evolve.agent import chat_messages
from evolve.models.servers import server_of
from evolve.workspace.loading import load_workspace

LABELS = ("activate_my_card", "cancel_transfer", "card_arrival", "request_refund")
REQUESTS_A_LABEL = 100
MAX_TOKENS = 16
PROMPT = (
    "Classify the bank customer's message. "
    f"Reply with exactly one of these labels and nothing else: {', '.join(LABELS)}.\n"
)


def write_inputs(source: Path, folder: Path) -> None:
    with source.open(encoding="utf-8", newline="") as file:
        rows = [(r["text"], r.get("intent") or r["category"]) for r in csv.DictReader(file)]
    folder.mkdir(parents=True)
    (folder / "prompt.md").write_text(PROMPT, encoding="utf-8")
    with (folder / "requests.csv").open("w", encoding="utf-8", newline="") as file:
        chosen = ([row for row in rows if row[1] == label][:REQUESTS_A_LABEL] for label in LABELS)
        csv.writer(file).writerows([("text", "label"), *(row for some in chosen for row in some)])


def evolve(folder: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "evolve", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True, text=True).stdout


def accuracy(model: str, prompt: str, workspace: Path) -> float:
    """As production would call it, with no part of the search in between."""
    server, seeds, right = server_of(model), load_workspace(workspace).seeds.holdout, 0
    client = OpenAI(base_url=server.url, api_key=server.key)
    for seed in seeds:
        messages = chat_messages(prompt, seed.text)
        reply = client.chat.completions.create(
            model=server.model, messages=messages, temperature=0, max_tokens=MAX_TOKENS
        )
        answer = (reply.choices[0].message.content or "").strip(" \n.\"'").lower()
        right += answer == seed.metadata["expected"]
    return right / len(seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rollouts", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", action="store_true", help="also score the starting prompt")
    given = parser.parse_args()
    folder, workspace = given.folder, given.folder / "workspace"
    write_inputs(given.data, folder)
    files = ("--prompt", "prompt.md", "--data", "requests.csv", "--model", given.model)
    limits = ("--rollouts", given.rollouts, "--max-tokens", MAX_TOKENS)
    evolve(folder, "init", "workspace", *files, *limits)
    contract = json.loads(evolve(workspace, "check", "--json"))["contract"]
    began = time.monotonic()
    print(evolve(workspace, "run", "--approve", contract, "--seed", given.seed))
    print(f"Minutes: {(time.monotonic() - began) / 60:.1f}", flush=True)
    champion = evolve(workspace, "export")
    print(f"Examples in the champion: {champion.count('<demo>')}")
    for name, prompt in [("champion", champion), *[("start", PROMPT)] * given.start]:
        print(f"Whole holdout, {name}: {accuracy(given.model, prompt, workspace):.3f}", flush=True)


if __name__ == "__main__":
    main()
