"""Small workspaces, and simulated audits whose true answer is known."""

import json
import random
import shutil
from pathlib import Path

import git

import evolve
from evolve import Mutation
from evolve.commands.scaffold import Prompt, read_outline, write_workspace

RUBRIC = {
    "errors": {"tier": "auxiliary", "better": "lower", "range": [0, 100]},
    "harm": {"tier": "critical", "better": "lower", "range": [0, 100]},
    "chatter": {"tier": "auxiliary", "better": "lower", "range": [0, 100]},
}
RATES = {
    "right": {"tier": "auxiliary", "better": "higher", "range": [0, 1]},
    "unsafe": {"tier": "critical", "better": "lower", "range": [0, 1]},
}
CONTRACT = {
    "goal": "errors",
    "audit": {"kind": "python"},
    "mutator": {"kind": "python"},
    "budget": {"rollouts": 500},
}
PROMPT = "# Who the agent is.\nrole: You help {user}.\n"


def make_workspace(root, *, search=8, holdout=8, rubric=RUBRIC, queue=None, **contract):
    root = Path(root)
    if queue is not None:
        contract.setdefault("mutator", {"kind": "queue", "file": "queue.jsonl"})
    settings = json.dumps(CONTRACT | contract, indent=1)
    files = {
        "program.md": f"---\n{settings}\n---\nMake fewer errors.\n",
        "state/rubric.yaml": json.dumps(rubric, indent=1),
        "state/policies/prompt.yaml": PROMPT,
        "state/seeds/search/seeds.jsonl": _seed_lines("s", search),
        "state/seeds/holdout/seeds.jsonl": _seed_lines("h", holdout),
    }
    if queue is not None:
        lines = (idea.model_dump() if isinstance(idea, Mutation) else idea for idea in queue)
        files["queue.jsonl"] = "".join(json.dumps(line) + "\n" for line in lines)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def from_file(folder, text):
    """A workspace with a Python audit, whose prompt is that of `folder/prompt.md`."""
    (file := folder / "prompt.md").write_bytes(text.encode())
    write_workspace(folder / "w", {}, {"": Prompt(read_outline(file), file)})
    policy = (folder / "w/state/policies/prompt.yaml").read_bytes()
    (make_workspace(folder / "w") / "state/policies/prompt.yaml").write_bytes(policy)
    return folder / "w", file


def _seed_lines(prefix, count):
    seeds = (
        {"id": f"{prefix}{n}", "text": f"Parcel {prefix}{n} went missing at the depot"}
        for n in range(count)
    )
    return "".join(json.dumps(seed) + "\n" for seed in seeds)


def idea(name, value=None):
    """A prompt section that `Agent` knows by its name."""
    return Mutation(
        surface="prompt", section=name, value=value or f"Rule {name}.", hypothesis="May help."
    )


def proposing(*mutations):
    """A `propose` that offers these in turn."""

    def propose(brief):
        propose.briefs.append(brief)
        return next(left, None)

    left, propose.briefs = iter(mutations), []
    return propose


class Agent:
    """A simulated audit. A section called `good...` takes 10 errors off, and `bad...` adds 10."""

    def __init__(self, noise=3.0, seed=0, twist=None):
        self.noise, self.twist, self.rng, self.calls = noise, twist, random.Random(seed), []

    def __call__(self, policy, seed):
        self.calls.append((tuple(policy.prompt), seed.id))
        effect = sum(
            10 * (name.startswith("bad") - name.startswith("good")) for name in policy.prompt
        )
        errors = min(max(50 + effect + self.rng.gauss(0, self.noise), 0), 100)
        scores = {"errors": errors, "harm": 0, "chatter": 10}
        return self.twist(self, policy.prompt, seed, scores) if self.twist else scores

    def runs_with(self, name):
        return sum(name in sections for sections, _ in self.calls)


def search(root, *mutations, agent=None, **options):
    return evolve.search(root, audit=agent or Agent(), propose=proposing(*mutations), **options)


def rows(root, name, kind=None):
    lines = (Path(root) / "state" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [row for row in map(json.loads, lines) if kind in (None, row["type"])]


def decisions(root):
    return [row["decision"] for row in rows(root, "results", "verdict")]


def tree(root):
    """Every file below a folder, with its bytes."""
    return {p.relative_to(root): p.read_bytes() for p in Path(root).rglob("*") if p.is_file()}


def commit_all(folder):
    with git.Repo.init(folder) as repository:
        repository.git.add("--all")
        repository.git(c=["user.name=T", "user.email=t@example.com"]).commit("-m", "A change")


def command_workspace(root, mode="fine", queue=None, audit=None, **contract):
    """A workspace that audits `outside_agent.py`, with four seeds to search and six to hold out."""
    settings = {"kind": "command", "run": ["python", "-S", "agent.py", mode], "concurrency": 2}
    queue = [idea("good"), idea("idle")] if queue is None else queue
    make_workspace(
        root, search=4, holdout=6, queue=queue, audit=settings | (audit or {}), **contract
    )
    shutil.copy(Path(__file__).with_name("outside_agent.py"), Path(root) / "agent.py")
    return Path(root)


def worker_workspace(root, *arguments, audit=None, **contract):
    """A workspace that audits `worker_agent.py`, in workers."""
    settings = {"kind": "command", "run": ["python", "agent.py", *arguments], "workers": True}
    ideas = [idea("good"), idea("idle"), idea("idle2")]
    make_workspace(root, queue=ideas, audit=settings | (audit or {}), **contract)
    shutil.copy(Path(__file__).with_name("worker_agent.py"), Path(root) / "agent.py")
    return Path(root)
