"""The fine print of a run: rollouts with no score, and the settings that it ran under."""

from collections import Counter
from collections.abc import Iterator

from evolve.common import words
from evolve.report.diffs import yaml_lines
from evolve.report.model import Block, Cell, Details, Fold, Quote, Section, Table, Text
from evolve.report.wording import Wording
from evolve.store.arm import StoredArm
from evolve.store.run import Run

LONGEST_TEXT = 30_000


def gaps_section(arm: StoredArm, told: Wording) -> Section:
    rollouts = arm.rollouts()
    counts = Counter(str(rollout.gap) for rollout in rollouts if rollout.gap)
    causes = {str(rollout.gap): rollout.note for rollout in arm.tuning_rollouts if rollout.gap}
    rows = [
        (Cell(gap.replace("_", " "), words.one_line(causes.get(gap, ""), 300)), f"{count:,}")
        for gap, count in counts.most_common()
    ]
    about = (
        f"{counts.total():,} of {told.calls(len(rollouts))} gave no score. None counts as a bad "
        "score, but a change that causes more of them is held to account for it."
    )
    scored = {rollout.seed for rollout in rollouts if not rollout.gap}
    failed = Counter(each.seed for each in arm.tuning_rollouts if each.seed not in scored)
    if never := sorted(case for case, tries in failed.items() if tries > 1):
        about += f" These cases never got one: {words.some(never, 10)}. Fix or remove them."
    blocks: list[Block] = (
        [Text(about), Table(("Why, with the last cause", "Count"), rows, (1,))] if rows else []
    )
    title = f"{told.call.capitalize()}s with no score"
    return Section("gaps", title, blocks, brief=True, quote=True)


def spending_section(arm: StoredArm) -> Section:
    """It is on the first screen where more than one model was called."""
    spent, rows = arm.spent, list[list[str | Cell]]()
    for role in spent.usage | spent.usd_by_role:
        used, usd = spent.usage.get(role), spent.usd_by_role.get(role)
        counts = [f"{n:,}" for n in (used.calls, used.read, used.output)] if used else [""] * 3
        cost = words.usd(usd or 0.0) if usd or not spent.unpriced else "unknown"
        rows.append([Cell(role.partition(":")[0], used.model if used else ""), *counts, cost])
    head = ("Role", "Calls", "Tokens read", "Tokens written", "Cost")
    blocks: list[Block] = [Table(head, rows, (1, 2, 3, 4))] if rows else []
    return Section("spending", "Calls and cost by role", blocks, brief=len(spent.usage) > 1)


def settings_section(arm: StoredArm, told: Wording) -> Section:
    started = arm.run.started
    rubric = {
        n: d.model_dump(mode="json", exclude_defaults=True) for n, d in started.rubric.items()
    }
    texts = {
        "Settings that differ from their defaults": "\n".join(yaml_lines(started.settings)),
        "What is scored": "\n".join(yaml_lines(rubric)),
        "What program.md tells the mutator": started.prose,
    }
    blocks: list[Block] = [Details([row for row in _details(arm, told) if row[1]])]
    blocks += [
        Fold(title, [Quote(words.shortened(text, LONGEST_TEXT))])
        for title, text in texts.items()
        if text
    ]
    return Section("settings", "About this run", blocks, quote=True)


def context_of(run: Run, workspace: str) -> list[str]:
    return [workspace, words.moment(run.began), f"run {run.id}"]


def usage(arm: StoredArm, told: Wording) -> str:
    """What an arm has used of its budget."""
    spent, limits = arm.spent, arm.run.started.settings["budget"]
    minutes, cap = limits.get("minutes"), limits.get("usd")
    parts = [
        f"{spent.rollouts:,} of {told.calls(limits['rollouts'])}",
        words.duration(spent.seconds) + (f" of {words.duration(minutes * 60)}" if minutes else ""),
    ]
    if spent.usd or cap:
        parts.append(words.usd(spent.usd) + (f" of {words.usd(cap)}" if cap else ""))
    return ", ".join(parts)


def _details(arm: StoredArm, told: Wording) -> Iterator[tuple[str, str]]:
    run, started = arm.run, arm.run.started
    provenance, delivery = run.provenance, arm.finished.delivery if arm.finished else {}
    yield "Evaluation", started.settings["audit"]["kind"]
    for role, model in provenance.get("models", {}).items():
        yield f"{role.capitalize()} model", model
    yield "Budget used", usage(arm, told)
    yield "Why it ended", arm.ended.reason if arm.ended and run.is_search else ""
    if delivery.keys() - {"skipped"}:
        yield "Answers", ", ".join(f"{n:,} {how.replace('_', ' ')}" for how, n in delivery.items())
    yield "Hash of the settings", started.contract
    yield "Hash of what is measured", run.epoch
    yield "Random seed", str(started.seed)
    yield "Commit", provenance.get("commit") or ""
    yield "Versions", ", ".join(map(" ".join, provenance.get("versions", {}).items()))
