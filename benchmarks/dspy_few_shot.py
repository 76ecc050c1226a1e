"""DSPy's few-shot random search, on the split and within the budget of `real_llm.py`.

python benchmarks/dspy_few_shot.py FOLDER NAME@URL [--rollouts N] [--seed N]

It needs `pip install dspy==3.5.1`, and nothing of evolve. DSPy sends the messages that evolve does,
so that only the choice of examples differs. It spends nothing on a holdout.
"""

import argparse
import json
import logging
import random
import time
from pathlib import Path

import dspy
from dspy.adapters.base import Prompt
from dspy.lm15 import Message

VALIDATION_CASES = 50
MAX_TOKENS = 16
# Calls that bootstrapping a candidate takes, about.
BOOTSTRAP_CALLS = 5


class PlainTurns(dspy.Adapter):
    def format(self, signature, demos, inputs):
        turns = []
        for demo in demos:
            turns += [Message.user(demo["text"]), Message.assistant(demo["label"])]
        return Prompt((*turns, Message.user(inputs["text"])), signature.instructions)

    def parse(self, signature, completion):
        return {"label": completion.strip(" \n.\"'").lower()}


def cases(folder: Path, side: str) -> list[dspy.Example]:
    lines = (folder / "workspace/state/seeds" / side / "cases.jsonl").read_text("utf-8")
    seeds = map(json.loads, lines.splitlines())
    return [
        dspy.Example(text=seed["text"], label=seed["metadata"]["expected"]).with_inputs("text")
        for seed in seeds
    ]


def is_right(case, prediction, trace=None) -> bool:
    return prediction.label == case.label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("--rollouts", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    name, _, url = given.model.partition("@")
    options = {"temperature": 0, "max_tokens": MAX_TOKENS, "cache": False}
    model = dspy.LM(f"openai/{name}", api_base=url, api_key="none", model_type="chat", **options)
    dspy.configure(lm=model, adapter=PlainTurns())
    logging.getLogger("dspy").setLevel(logging.ERROR)
    rng, examples = random.Random(given.seed), cases(given.folder, "examples")
    prompt = (given.folder / "prompt.md").read_text("utf-8").strip()
    search = dspy.BootstrapFewShotWithRandomSearch(
        is_right,
        # It adds three candidates of its own to these.
        num_candidate_programs=round(given.rollouts / (VALIDATION_CASES + BOOTSTRAP_CALLS)) - 3,
        num_threads=1,
    )
    began = time.monotonic()
    best = search.compile(
        dspy.Predict(dspy.Signature("text -> label", prompt)),
        trainset=rng.sample(examples, len(examples)),
        valset=rng.sample(cases(given.folder, "search"), VALIDATION_CASES),
    )
    print(f"Rollouts: {len(model.history)}. Minutes: {(time.monotonic() - began) / 60:.1f}")
    print(f"Examples: {len(best.demos)}. Its own score: {best.candidate_programs[0]['score']}%")
    holdout = cases(given.folder, "holdout")
    right = sum(is_right(case, best(text=case.text)) for case in holdout)
    print(f"Whole holdout: {right / len(holdout):.3f}")


if __name__ == "__main__":
    main()
