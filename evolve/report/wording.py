"""The words and units of one run's report, so that all of its parts speak alike."""

import math
from dataclasses import dataclass

from evolve.common import words
from evolve.events.records import Estimate, Spent, Waiting
from evolve.policy import Policy
from evolve.proof.boundary import NORMAL
from evolve.store.run import Run
from evolve.workspace.rubric import Objective

# In these audits a rollout is one call, of a model or of the user's function.
_ONE_CALL = ("dataset", "python")


@dataclass(frozen=True)
class Wording:
    """Every interval is told at one level, which leaves `alpha` in each tail.

    `subject` is `prompt` if nothing else is tuned, and `call` is the word for a rollout.
    """

    objective: Objective
    alpha: float
    subject: str = "prompt"
    call: str = "call"

    def calls(self, count: int) -> str:
        return words.counted(count, self.call)

    def score(self, value: float, name: str | None = None) -> str:
        return self.objective.score_in_words(value, name)

    def amount(self, value: float, name: str | None = None) -> str:
        return self.objective.amount_in_words(value, name)

    def gain(self, value: float, name: str | None = None) -> str:
        return self.objective.amount_in_words(value, name, signed=True)

    def guess(self, value: float | None) -> str:
        """Two digits, as an estimate from the search is worth no more."""
        return "" if value is None else f"about {self.gain(float(f'{value:.2g}'))}"

    @property
    def goal(self) -> str:
        """As the subject of a sentence."""
        return self.objective.metric.title if self.objective.metric else self.mean_score

    @property
    def in_the_metric(self) -> str:
        return f" in {self.goal}" if self.objective.metric else ""

    @property
    def mean_score(self) -> str:
        if self.objective.metric:
            return "accuracy"
        way = "" if self.objective.sign > 0 else ", where lower is better,"
        name = f" ({self.objective.goal})" if len(self.objective.rubric) > 1 else ""
        return f"the score{name}{way}"

    def went(self, before: float, after: float, name: str | None = None) -> str:
        old, new = self.score(before, name), self.score(after, name)
        way = "rose" if after > before else "fell"
        return f"stayed at {new}" if old == new else f"{way} from {old} to {new}"

    def interval(self, found: Estimate, alpha: float | None = None, name: str | None = None) -> str:
        """`alpha` is that of the stored interval, if it is not the report's."""
        if found.low is None or found.high is None:
            return "too few cases to say how sure that is"
        if math.isclose(found.low, found.high):
            return "every result was alike"
        stretch = NORMAL.inv_cdf(self.alpha) / NORMAL.inv_cdf(alpha or self.alpha)
        span = self.objective.rubric[name].span if name else self.objective.span
        ends = (found.gain + stretch * (end - found.gain) for end in (found.low, found.high))
        low, high = (self.gain(min(max(end, -span), span), name) for end in ends)
        if low == high:
            return "likely very close to that"
        return f"likely between {low.removesuffix(' points').removesuffix(' point')} and {high}"

    def estimate(self, found: Estimate, alpha: float | None = None) -> str:
        return f"{self.gain(found.gain)} ({self.interval(found, alpha)})"

    @property
    def footnote(self) -> str:
        return f"“Likely between” gives a {words.level(self.alpha)} confidence interval."

    def spending(self, spent: Spent) -> str:
        counts = {"reused": spent.reused, "lost at a stop": spent.lost, "not counted": spent.void}
        extras = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        used = f"{self.calls(spent.rollouts)} in {words.duration(spent.seconds)}"
        return f"{used}; {extras}" if extras else used


def wording_of(run: Run) -> Wording:
    """At the level of the run's last test, which is stricter if it followed a failed one."""
    started, arm = run.started, run.arms[-1]
    trials, finding = run.trials(arm), run.finding(arm)
    alpha = trials[-1].plan.alpha if trials else run.alpha
    policies = [started.policy, *(each.best for each in run.finished.values())]
    policies += [side.policy for side in started.inquiry.sides] if started.inquiry else []
    kind = started.settings["audit"]["kind"]
    return Wording(
        run.objective,
        run.alpha_of(finding) if finding and run.is_search else alpha,
        subject_of(kind, *policies),
        call_in(kind),
    )


def subject_of(audit: str, *policies: Policy) -> str:
    only_prompts = all(policy.data().keys() <= {"prompt"} for policy in policies)
    return "prompt" if only_prompts and audit != "oracle" else "policy"


def call_in(audit: str) -> str:
    return "call" if audit in _ONE_CALL else "rollout"


def cost(spent: Spent) -> str:
    if not spent.unpriced:
        return words.usd(spent.usd)
    return f"at least {words.usd(spent.usd)}" if spent.usd else "unknown"


def waiting(event: Waiting) -> str:
    wait, halt = words.duration(event.seconds), words.duration(event.halts_in)
    source = "agent" if event.source == "audit" else event.source
    return f"{wait} for the {source}, and at most {halt} more. It said: {event.reason}"
