"""What a comparison or a trim came to. The page, the terminal, Markdown and JSON all tell this."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evolve.events import records
from evolve.events.records import Estimate, Rollout, Spent
from evolve.proof.difference import Difference
from evolve.proof.gate import Measured
from evolve.proof.verify import stored_pairs
from evolve.report import words
from evolve.report.answer import Answer, Fact
from evolve.report.cases import Cases, changed_cases
from evolve.report.contrast import Contrast, LabelResult, Notice
from evolve.report.footprint import Footprint
from evolve.report.labels import labels_of
from evolve.report.review import Review
from evolve.store.history import History, run_state
from evolve.store.run import Run
from evolve.workspace.rubric import Objective


class Interval(NamedTuple):
    """A gain, to be drawn against the tolerance. `level` is the interval's, in words."""

    estimate: Estimate
    tolerance: float
    level: str


@dataclass(frozen=True)
class Outcome:
    """`names` are the two sides' as column headings, and `figures` is for JSON alone."""

    run: Run
    answer: Answer
    review: Review
    spent: Spent
    names: tuple[str, str]
    figures: dict[str, Any]
    place: str = ""
    interval: Interval | None = None
    sides: Sequence[Footprint] = ()
    cases: dict[str, Cases] = field(default_factory=dict)
    sections: list["Section"] = field(default_factory=list)

    def data(self) -> dict[str, Any]:
        """What `--json` prints."""
        run, found = self.run, self.interval.estimate if self.interval else None
        return {
            "verdict": None,
            **(found.model_dump() if found else dict.fromkeys(("gain", "low", "high"))),
            **self.figures,
            "reason": self.answer.lead,
            "goal": run.started.goal,
            **self.review.data(),
            "spent": self.spent.model_dump(),
            "caveats": run.started.caveats,
            "run": run.id,
            "contract": run.started.contract,
            "epoch": run.epoch,
        }


class Section(NamedTuple):
    """One of the prompt's. `why` says in words why it stays or goes."""

    part: records.Part
    text: str
    gone: bool
    why: str


def spent_by(history: History, run: Run) -> Spent:
    arm = run.arms[0]
    ended = run.finished.get(arm)
    return ended.spent if ended else Spent.model_validate(history.used(run, arm))


def unfinished(history: History, run: Run, what: str, names: tuple[str, str]) -> Outcome:
    state, spent = run_state(history, run), spent_by(history, run)
    told = {"running": "is still running", "halted": "halted"}.get(state, f"was {state}")
    step = {
        "running": "It goes on in another process.",
        "abandoned": f"`evolve {run.arms[0]}` starts another.",
    }.get(state, f"The same `evolve {run.arms[0]}` command resumes it, and pays for nothing twice.")
    lead = " ".join(["It has no verdict yet.", *filter(None, [run.halt])])
    answer = Answer(state, "warn", f"The {what} {told}", lead, [cost_of(spent)])
    return Outcome(run, answer, Review([], step), spent, names, {})


def gain_of(subject: str, interval: Interval, run: Run) -> Fact:
    found, ends = interval.estimate, "too few seeds for an interval"
    if found.low is not None and found.high is not None:
        ends = f"{interval.level} interval {words.ends(found.low, found.high)}"
    way = ", where less is a gain" if run.objective.sign < 0 else ""
    detail = f"on {run.started.goal}{way}; {ends}"
    return Fact(f"Gain of {subject}", words.number(round(found.gain, 9), True), detail)


def cost_of(spent: Spent) -> Fact:
    rollouts = words.counted(spent.rollouts, "rollout")
    rollouts += f" in {words.duration(spent.seconds)}"
    rollouts += f", {spent.reused:,} of them reused" if spent.reused else ""
    figure = words.cost(spent).removeprefix("cost ").capitalize()
    return Fact("Spent to find out", figure, rollouts)


def test_pairs(history: History, run: Run) -> list[Measured]:
    """Those that the last test's verdict rests on."""
    arm = run.arms[0]
    if not (verdicts := run.events(records.TrialClosed, arm)):
        return []
    closed = verdicts[-1]
    plan = run.events(records.TrialOpened, arm)[closed.trial - 1].plan
    own = [rollout for rollout in history.rollouts(run.id, arm) if rollout.trial == closed.trial]
    return stored_pairs(plan, own).measured[: closed.decision.pairs]


def contrast_of(history: History, run: Run, pairs: Sequence[Measured], place: str) -> Contrast:
    now = None if history.stale(run) else history.workspace
    return Contrast(pairs, run.objective, run.alpha, labels_of(now) if now else {}, place)


def warnings_of(
    contrast: Contrast, difference: Difference, names: tuple[str, str]
) -> tuple[list[Notice], list[LabelResult]]:
    notices = [*contrast.critical(), *contrast.falls(), *contrast.others_worse()]
    for at, name in enumerate(names):
        if gaps := Counter(pair[at].gap for pair in difference.measured if pair[at].gap):
            causes = ", ".join(str(gap).replace("_", " ") for gap in gaps)
            share = f"{gaps.total():,} of {len(difference.measured):,} rollouts"
            notices.append(Notice("warn", f"{name} gave no score in {share} ({causes})."))
    return notices, contrast.by_label


def search_cases(
    history: History, run: Run, pairs: Sequence[Measured], contrast: Contrast
) -> dict[str, Cases]:
    """For each critical dimension that got worse, and for the goal.

    Seeds that may have been edited since are shown by their ids alone.
    """
    shown = [pair for pair in pairs if pair[0].purpose != "holdout"]
    now = None if history.stale(run) else history.workspace
    texts = {seed.id: seed.text for seed in now.seeds.search} if now else {}
    old, new = (list[Rollout](pair[side] for pair in shown) for side in (0, 1))
    critical = zip(run.objective.critical, contrast.critical(), strict=True)
    names = [*(name for name, notice in critical if notice.harm), run.started.goal]
    found = {n: changed_cases(old, new, Objective(n, run.started.rubric), texts) for n in names}
    return {name: cases for name, cases in found.items() if cases.worse or cases.better}


def earlier_looks(history: History, run: Run) -> list[Notice]:
    if not run.holdout_looks:
        return []
    began = run.holdout_looks[0].data["time"]
    same = (r for r in history.runs.values() if r.rows[0].data["holdout"] == run.started.holdout)
    count = sum(row.data["time"] < began for other in same for row in other.holdout_looks)
    text = f"This holdout had been used {words.times(count)} before. Each use weakens it."
    return [Notice("warn", text)] if count else []
