"""A cheaper judge against the baseline, in words: the verdict, the difference and the saving."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from evolve.common import words
from evolve.report.model import Block, Card, Fact, Range, Step, Text, Tone
from evolve.study.figures import Figures
from evolve.study.paired import POWER

NAME_CHARS = 40


class Verdict(NamedTuple):
    """`headline` takes the two names, and `meaning` the loss that the user accepts."""

    word: str
    tone: Tone
    headline: str
    meaning: str


# The least favourable first.
VERDICTS: dict[str | None, Verdict] = {
    "inferior": Verdict(
        "not good enough",
        "bad",
        "{candidate} cannot replace {baseline}",
        "It loses more than the {loss} that you accept.",
    ),
    "inconclusive": Verdict(
        "not settled",
        "warn",
        "It is not clear whether {candidate} can replace {baseline}",
        "It may or may not lose more than the {loss} that you accept.",
    ),
    "non-inferior": Verdict(
        "good enough",
        "good",
        "{candidate} can replace {baseline}",
        "Any loss is smaller than the {loss} that you accept.",
    ),
    None: Verdict("not measured", "plain", "{candidate} was not compared with {baseline}", ""),
}


@dataclass(frozen=True)
class Comparison:
    """One result of `paired.compare`, which counted `unit`s in `cluster`s."""

    key: str
    subject: str
    paired: Figures
    unit: str
    cluster: str

    @property
    def verdict(self) -> Verdict:
        return VERDICTS[self.paired["verdict"]]

    @property
    def meaning(self) -> str:
        return self.verdict.meaning.format(loss=points(-self.paired["margin"]))

    @property
    def interval(self) -> str:
        low, high = self.paired["low"], self.paired["high"]
        if low is None:
            return f"one {self.cluster} is too few to say how sure that is"
        return f"likely between {words.hundredths(low, True)} and {points(high, signed=True)}"

    @property
    def sample(self) -> str:
        return self._counted(self.paired["n"], self.paired["sources"])

    @property
    def needed(self) -> str:
        return self._counted(self.paired["n_needed"], self.paired["sources_needed"])

    def fact(self) -> Fact:
        value = {key: self.paired[key] for key in ("difference", "low", "high", "verdict")}
        difference = points(self.paired["difference"], signed=True)
        return Fact(self.key, f"Difference in {self.subject}", difference, self.interval, value)

    def card(self, candidate: str, baseline: str) -> Card:
        paired = self.paired
        summary = f"{self.fact().figure} ({self.interval}) on {self.sample}. {self.meaning}"
        blocks: list[Block] = [Text(summary)]
        if paired["low"] is not None:
            rule = "Good enough needs the whole bar to the right of the dashed line, your margin."
            ends = paired["low"], paired["high"]
            blocks.append(Range(paired["difference"], *ends, [paired["margin"]], candidate, rule))
        detail = (
            f"Right where the other was wrong: {candidate} on "
            f"{words.counted(paired['candidate_only'], self.unit)}, and {baseline} on "
            f"{paired['baseline_only']:,}."
        )
        if paired["design_effect"] > 1:
            detail += (
                f" Results from one {self.cluster} are alike, which multiplies the variance by "
                f"{words.number(paired['design_effect'])} (the design effect)."
            )
        if paired["n_needed"]:
            detail += (
                f" If these rates hold, {self.needed} would settle it {POWER:.0%} of the time."
            )
        blocks.append(Text(detail, small=True))
        title = f"{words.sentence(self.subject)}: {candidate} against {baseline}"
        return Card(title, blocks, badge=self.verdict.word, tone=self.verdict.tone)

    def _counted(self, units: int, clusters: int) -> str:
        return f"{words.counted(units, self.unit)} from {words.counted(clusters, self.cluster)}"


@dataclass(frozen=True)
class Replacement:
    """Whether `candidate` can replace `baseline`. The costs are of one `unit`, in USD."""

    candidate: str
    baseline: str
    comparisons: list[Comparison]
    unit: str
    candidate_usd: float | None
    baseline_usd: float | None

    @property
    def weakest(self) -> Comparison | None:
        """It decides the verdict: the candidate must be good enough in every comparison."""

        def rank(each: Comparison) -> tuple[int, int]:
            return list(VERDICTS).index(each.paired["verdict"]), -(each.paired["n_needed"] or 0)

        return min(self.comparisons, key=rank, default=None)

    @property
    def outcome(self) -> str | None:
        """A key of `VERDICTS`."""
        return self.weakest.paired["verdict"] if self.weakest else None

    @property
    def verdict(self) -> Verdict:
        return VERDICTS[self.outcome]

    @property
    def headline(self) -> str:
        return self.verdict.headline.format(candidate=self.candidate, baseline=self.baseline)

    @property
    def reason(self) -> str:
        if not (weakest := self.weakest):
            return ""
        if self.outcome == "non-inferior" or len(self.comparisons) == 1:
            return weakest.meaning
        return f"In {weakest.subject}, {weakest.meaning.lower()}"

    def cards(self) -> list[Card]:
        return [each.card(self.candidate, self.baseline) for each in self.comparisons]

    def saving(self) -> Fact:
        """Its value is the share of the baseline's cost that is saved, rounded towards zero."""
        new, old = self.candidate_usd, self.baseline_usd
        if new is None or old is None:
            costs = ((self.candidate, new), (self.baseline, old))
            unknown = " or ".join(name for name, usd in costs if usd is None)
            return Fact("saving", "Saving", "Unknown", f"no cost is recorded for {unknown}")
        detail = (
            f"1,000 {self.unit}s cost {words.usd(1000 * new)} with {self.candidate} and "
            f"{words.usd(1000 * old)} with {self.baseline}"
        )
        if not old or math.isclose(new, old):
            return Fact("saving", "Saving", "None", detail, 0.0)
        share = math.floor(1000 * abs(new / old - 1) + 1e-6) / 1000
        if new > old:
            return Fact("saving", "Saving", f"Costs {100 * share:,g}% more", detail, -share)
        return Fact("saving", "Saving", f"{100 * share:g}%", detail, share)

    def next_step(self, switch: Step) -> Step:
        """`switch` is the step for a candidate that is good enough and not known to be dearer."""
        keep = f"Keep {self.baseline}"
        if not (weakest := self.weakest):
            return Step("measure", "Give both judges the same cases, so that they can be compared.")
        if self.outcome == "inferior":
            return Step("keep", f"{keep}, or study another judge.")
        if self.outcome == "inconclusive":
            return Step(
                "settle",
                f"{keep} for now. Add {weakest.cluster}s from your own traffic and study them: "
                f"about {weakest.needed} in all should settle it.",
            )
        if (saved := self.saving().value) is not None and saved <= 0:
            return Step("keep", f"{keep}, unless speed matters: {self.candidate} saves no money.")
        return switch


def points(fraction: float, signed: bool = False) -> str:
    amount = words.hundredths(fraction, signed)
    return f"{amount} point" if amount.lstrip("+-") == "1" else f"{amount} points"


def out_of(count: int, total: int) -> str:
    return f"{count:,} of {total:,}"


def seconds(value: float | None) -> str:
    return words.number(value) + ("" if value is None else " s")


def short_name(name: str) -> str:
    return words.one_line(name, NAME_CHARS)


def commonest_cause(refusal: Figures) -> str:
    reason = words.one_line(refusal["reason"], 160).rstrip(".")
    return f"The commonest cause, in {refusal['n']:,}: {reason}."
