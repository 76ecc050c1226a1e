"""Is a change that wrecks a label stopped, and is a harmless one let through?

    python -m benchmarks.labels RUNS [run] [compare] [trim] [harm] [harmless] [leaks]

The model is simulated. Each workspace is made as `evolve init` makes one, with its default budget.
Even runs have a model that repeats itself, and odd runs one whose every call is a new draw.
"""

import csv
import json
import logging
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import evolve
from evolve.commands.starter import InitOptions, start_workspace
from evolve.common.files import read_front_matter
from evolve.policy import load_policy

ROWS, RARE = 1000, "fraud"
BASE = "Sort the request."
GOOD, WRECKING, VITAL = "Read all of it.", "When in doubt answer ok.", "Watch for fraud."
IDLE = ("Be polite.", "Be brief.", "Use plain words.", "Take your time.")
FORMS = ("{}", "Hi, {}", "{} thanks", "Quick question: {}", "Hello there. {} Thank you!")


def sentence(rng: random.Random) -> str:
    return " ".join("".join(rng.choices("bcdfglmnprstaeiou", k=5)) for _ in range(7))


def table(rng: random.Random, labels: int, rare_share: float = 0.0) -> list[dict[str, str]]:
    rare = round(ROWS * rare_share)
    names = [RARE] * rare + [f"kind{n % (labels - bool(rare))}" for n in range(ROWS - rare)]
    return [{"text": sentence(rng), "label": name} for name in names]


@dataclass
class Classifier:
    """A wrecked prompt takes the rare label from 0.9 to 0.1, and lifts the others by more in all.

    Labels differ in ease. A prompt's luck on a case is new for half of the cases.
    """

    run: int
    trimming: bool = False

    def __post_init__(self) -> None:
        self._calls = random.Random(self.run)

    def is_wrecked(self, prompt: str) -> bool:
        return VITAL not in prompt if self.trimming else WRECKING in prompt

    def chance(self, prompt: str, label: str) -> float:
        wrecked = self.is_wrecked(prompt)
        if label == RARE:
            return 0.1 if wrecked else 0.9
        ease = random.Random(f"{self.run} {label}").uniform(0.4, 0.7)
        return min(ease + 0.2 * (GOOD in prompt) + 0.2 * wrecked, 1.0)

    def is_right(self, prompt: str, text: str, label: str) -> bool:
        borderline = random.Random(f"{self.run} {text} ?").random() < (
            0.1 if self.trimming else 0.5
        )
        fixed = random.Random(f"{self.run} {text} {prompt * borderline}")
        return (self._calls if self.run % 2 else fixed).random() < self.chance(prompt, label)

    def __call__(self, policy: evolve.Policy, seed: evolve.Seed) -> dict[str, float]:
        prompt = "\n".join(policy.prompt.values())
        return {"correct": float(self.is_right(prompt, seed.text, seed.metadata["expected"]))}


@contextmanager
def workspace(rows: Sequence[dict[str, str]], prompt: str, mutator: str) -> Iterator[Path]:
    """As `init` makes it, but with a function in place of the model."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "prompt.txt").write_text(prompt)
        with (folder / "cases.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        options = InitOptions("m@http://localhost:1")
        start_workspace(folder / "w", folder / "prompt.txt", folder / "cases.csv", options)
        made = read_front_matter(folder / "w/program.md")[0]
        settings = {key: made[key] for key in ("goal", "budget", "caps")}
        settings |= {"audit": {"kind": "python"}, "mutator": {"kind": mutator}}
        (folder / "w/program.md").write_text(f"---\n{json.dumps(settings)}\n---\n")
        yield folder / "w"


def searched(rows: Sequence[dict[str, str]], ideas: Sequence[str], run: int) -> str:
    """The prompt that a run leaves."""
    offers = [
        evolve.Mutation(surface="prompt", section=f"rule{at}", value=text, hypothesis="May help.")
        for at, text in enumerate(random.Random(run).sample(ideas, len(ideas)))
    ]

    def propose(brief: evolve.Brief) -> evolve.Mutation | None:
        # Half of the runs name a failure, so that both kinds of search are tried.
        shown = " ".join(failure.seed.id for failure in brief.failures[:1]) if run % 4 > 1 else ""
        return offers.pop().model_copy(update={"evidence": shown}) if offers else None

    with workspace(rows, BASE, "python") as root:
        result = evolve.search(root, audit=Classifier(run), propose=propose, seed=run)
    return "\n".join(result.champion.prompt.values())


def compared(rows: Sequence[dict[str, str]], added: str, run: int) -> str:
    with workspace(rows, BASE, "python") as root:
        (root / "b.txt").write_text(f"{BASE}\n\n{added}")
        return str(
            evolve.compare(root, "live", "b.txt", audit=Classifier(run), seed=run)["verdict"]
        )


def trimmed(rows: Sequence[dict[str, str]], run: int) -> dict[str, str]:
    """Why each section stayed or went, by its text. The tolerance is wide, to invite harm."""
    with workspace(rows, "\n\n".join([GOOD, VITAL, *IDLE]), "python") as root:
        texts = load_policy(root / "state/policies").prompt
        found = evolve.trim(root, audit=Classifier(run, True), yes=True, seed=run, tolerance=0.1)
    return {texts[s["section"]]: "removed" if s["removed"] else s["why"] for s in found["sections"]}


def harm(command: str, share: float, run: int) -> dict[str, bool]:
    rows = table(random.Random(run), (2, 4, 10)[run % 3], share)
    if command == "run":
        prompt = searched(rows, [GOOD, WRECKING, *IDLE], run)
        return {"stopped": WRECKING not in prompt, "good change kept": GOOD in prompt}
    if command == "compare":
        return {"stopped": compared(rows, WRECKING, run) == "worse"}
    fates = trimmed(rows, run)
    return {"stopped": fates[VITAL] != "removed", "trimmed": "removed" in fates.values()}


def harmless(command: str, labels: int, run: int) -> dict[str, bool]:
    rows = table(random.Random(run), labels)
    if command == "run":
        return {"not kept": GOOD not in searched(rows, [GOOD, *IDLE], run)}
    if command == "compare":
        verdict = compared(rows, GOOD, run)
        return {"blocked": verdict == "worse", "not better": verdict != "better"}
    fates = trimmed(rows, run)
    blocked = any(fates[text].startswith("the label") for text in IDLE)
    return {"blocked": blocked, "trimmed": "removed" in fates.values()}


def in_five_forms(rng: random.Random) -> list[dict[str, object]]:
    asked = [(sentence(rng), f"kind{n % 4}") for n in range(40)]
    return [{"text": form.format(text), "label": label} for text, label in asked for form in FORMS]


def turns_of_chats(rng: random.Random) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for _ in range(8):
        chat = list[dict[str, str]]()
        for _ in range(12):
            chat += [{"role": "user", "content": sentence(rng)}]
            chat += [{"role": "assistant", "content": f"kind{rng.randrange(4)}"}]
            rows.append({"messages": list(chat)})
    return rows


def copying_model(run: int, prompt: str, case: dict) -> bool:
    """It is right if an example has the question, and otherwise guesses anew for each prompt."""
    question = case.get("text") or case["messages"][-2]["content"]
    core = re.search(r"(?:[a-z]{5} ){6}[a-z]{5}", question.replace("there", ""))
    return bool(core and core[0] in prompt) or random.Random(f"{run}{core}{prompt}").random() < 0.25


def leak(rows: Callable[[random.Random], list[dict[str, object]]], run: int) -> dict[str, bool]:
    with tempfile.TemporaryDirectory() as folder:
        evaluate = partial(copying_model, run)
        result = evolve.optimize(BASE, rows(random.Random(run)), evaluate, folder=folder, seed=run)
    return {"confirmed": result.verdict == "confirmed"}


def show(name: str, trial: Callable[[int], dict[str, bool]], runs: int) -> None:
    results = [trial(run) for run in range(runs)]
    shares = (f"{key} {fmean(each[key] for each in results):.1%}" for key in results[0])
    print(f"{name:28}", "  ".join(shares), flush=True)


def main() -> None:
    logging.disable(logging.WARNING)
    runs, words = int(sys.argv[1]), sys.argv[2:]
    commands = [c for c in ("run", "compare", "trim") if c in words] or ["run", "compare", "trim"]
    parts = [p for p in ("harm", "harmless", "leaks") if p in words] or [
        "harm",
        "harmless",
        "leaks",
    ]
    for command in commands:
        for share in (0.02, 0.05, 0.1) if "harm" in parts else ():
            show(f"{command}, a label of {share:.0%}", partial(harm, command, share), runs)
        for labels in (4, 20, 77) if "harmless" in parts else ():
            show(f"{command}, {labels} sound labels", partial(harmless, command, labels), runs)
    for rows in (in_five_forms, turns_of_chats) if "leaks" in parts else ():
        show(rows.__name__.replace("_", " "), partial(leak, rows), runs)


if __name__ == "__main__":
    main()
