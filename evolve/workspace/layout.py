"""The paths of a workspace."""

from dataclasses import dataclass
from pathlib import Path

# Where `evolve.optimize` keeps its workspaces.
OPTIMIZE_FOLDER = "optimize"


@dataclass(frozen=True)
class Layout:
    """Where things are. `state/` is meant for git; `.evolve/` is not."""

    root: Path

    @property
    def program(self) -> Path:
        return self.root / "program.md"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def policies(self) -> Path:
        return self.state / "policies"

    @property
    def seeds(self) -> Path:
        return self.state / "seeds"

    @property
    def examples(self) -> Path:
        return self.seeds / "examples"

    @property
    def source(self) -> Path:
        return self.state / "source.json"

    def source_of(self, prompt: str) -> Path:
        """That of a named prompt. The empty name is that of the only one."""
        return self.state / "sources" / f"{prompt}.json" if prompt else self.source

    @property
    def named_prompts(self) -> list[str]:
        return sorted(path.stem for path in (self.state / "sources").glob("*.json"))

    @property
    def prompts(self) -> list[str]:
        return self.named_prompts or [""]

    @property
    def sources(self) -> list[Path]:
        return [path for path in map(self.source_of, self.prompts) if path.exists()]

    @property
    def added(self) -> Path:
        return self.state / "added.json"

    @property
    def rubric(self) -> Path:
        return self.state / "rubric.yaml"

    def ledger(self, name: str) -> Path:
        return self.state / f"{name}.jsonl"

    def rollouts(self, run: str, arm: str) -> Path:
        return self.state / "rollouts" / f"{run}-{arm}.jsonl"

    @property
    def merge_rules(self) -> Path:
        return self.state / ".gitattributes"

    def spare_rows(self, run: str) -> Path:
        return self.root / ".evolve" / "unfinished" / f"{run}.jsonl"

    def notes(self, run: str) -> Path:
        return self.root / ".evolve" / "notes" / f"{run}.jsonl"

    def ledger_files(self) -> list[Path]:
        named = [self.ledger(name) for name in ("baseline", "results", "mutations")]
        return [p for p in named if p.exists()] + sorted(self.state.glob("rollouts/[!.]*.jsonl"))

    def local(self, name: str) -> Path:
        """A folder under `.evolve/`, which is made on first use and hides itself from git."""
        folder = self.root / ".evolve" / name
        folder.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.root / ".evolve" / ".gitignore").exists():
            ignore.write_text("*\n", encoding="utf-8")
        return folder
