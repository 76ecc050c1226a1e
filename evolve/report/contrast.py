"""What someone must know before shipping one policy in place of another. No I/O.

It takes any pairs of rollouts, and gives counts only, so that it may speak of the holdout.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evolve.events.records import Rollout, Shift
from evolve.policy import Policy
from evolve.proof.gate import Measured
from evolve.proof.holdout import examine
from evolve.proof.statistics import grouped, sign_flip_test
from evolve.report import words
from evolve.report.footprint import size_of, tokens_of, usd_of
from evolve.workspace.rubric import Dimension, Objective, Reader

# A rise in a critical dimension is an alarm long before it is proof.
ALARM = 0.25
# Among many labels some fall by luck. A fall of this share of the goal's range needs less evidence.
LARGE_FALL = 0.1
FEWEST_SEEDS = 2
FALLS_TOLD = 3


class Notice(NamedTuple):
    """`tone` is bad, warn or plain. `harm` names what got worse, if that belongs in a headline."""

    tone: str
    text: str
    harm: str = ""


class LabelResult(NamedTuple):
    """Means of the goal. Where it is pass or fail, `passed` has the counts before and after.

    It `fell` if luck is unlikely even among so many labels, and is `suspect` if only on its own.
    """

    label: str
    seeds: int
    pairs: int
    before: float
    after: float
    gain: float
    passed: tuple[int, int] | None
    fell: bool
    suspect: bool

    @property
    def sides(self) -> list[str]:
        if self.passed:
            return [f"{count:,} of {self.pairs:,}" for count in self.passed]
        return [words.number(self.before), words.number(self.after)]


class _Move(NamedTuple):
    seed: str
    before: float
    after: float


@dataclass(frozen=True)
class Contrast:
    """Each pair is (old, new). `place` says where they were measured, such as `the holdout`."""

    pairs: Sequence[Measured]
    objective: Objective
    alpha: float
    labels: Mapping[str, Sequence[str]]
    place: str

    def critical(self) -> Iterator[Notice]:
        for name in self.objective.critical:
            yield self._critical(name, self._moves(self.objective.reader(name)))

    @cached_property
    def by_label(self) -> list[LabelResult]:
        """Those that fell first. A label that one seed has, or all of them, tells nothing."""
        moves = self._moves(self.objective.value)
        groups = grouped((label, m) for m in moves for label in self.labels.get(m.seed, ()))
        groups = {
            label: own
            for label, own in groups.items()
            if len({move.seed for move in own}) >= FEWEST_SEEDS and len(own) < len(moves)
        }
        best = self.objective.best
        counts = {v for move in moves for v in move[1:]} <= {best, best - self.objective.span}
        lower = sum(sum(move.after - move.before for move in own) < 0 for own in groups.values())
        found = (self._label(*group, len(groups), lower, counts) for group in groups.items())
        return sorted(found, key=lambda row: (not row.fell, not row.suspect, row.gain, row.label))

    def falls(self) -> Iterator[Notice]:
        fell = [row for row in self.by_label if row.fell]
        for row in fell[:FALLS_TOLD]:
            text = f"Cases labelled {row.label} got worse: {self._fall(row)}."
            yield Notice("bad", text, f"the label {row.label}")
        if rest := [row.label for row in fell[FALLS_TOLD:]]:
            yield Notice("bad", f"These labels got worse too: {words.some(rest, 10)}.")
        luck = f"Among {len(self.by_label):,} labels, that may be luck."
        for row in [row for row in self.by_label if row.suspect][:FALLS_TOLD]:
            text = f"Cases labelled {row.label} may have got worse: {self._fall(row)}. {luck}"
            yield Notice("warn", text)

    def worsened(self, shifts: Mapping[str, Shift]) -> Iterator[Notice]:
        """The other dimensions that clearly got worse."""
        told = (self.objective.goal, *self.objective.critical)
        for name, shift in shifts.items():
            if name not in told and (shift.estimate.high or 0.0) < 0:
                fell = f"from {words.number(shift.before)} to {words.number(shift.after)}"
                yield Notice("warn", f"On {self.place} {name} got worse, {fell}.")

    def others_worse(self) -> Iterator[Notice]:
        """`worsened`, for pairs that no holdout's test has summed up."""
        return self.worsened(examine(self.pairs, self.objective, self.alpha / 2).dimensions)

    def footprint(self, old: Policy, new: Policy) -> Notice:
        """What the new policy takes to run."""
        parts = [f"The policy's text {went(size_of(old), size_of(new), '{:,}'.format)} characters."]
        for read, subject, shown in (
            (tokens_of, "Tokens for a rollout", "{:,.0f}".format),
            (usd_of, "The cost of 1,000 rollouts", lambda usd: words.usd(1000 * usd)),
        ):
            both = [(a, b) for x, y in self.pairs if (a := read(x)) and (b := read(y))]
            if both:
                before, after = (fmean(side) for side in zip(*both, strict=True))
                change = f" ({after / before - 1:+.0%})" if shown(before) != shown(after) else ""
                parts.append(f"{subject} {went(before, after, shown)}{change}.")
        return Notice("plain", " ".join(parts))

    def _moves(self, read: Reader) -> list[_Move]:
        values = ((old.seed, read(old.scores), read(new.scores)) for old, new in self.pairs)
        return [_Move(seed, a, b) for seed, a, b in values if a is not None and b is not None]

    def _critical(self, name: str, moves: list[_Move]) -> Notice:
        subject, dimension = f"The critical check {name}", self.objective.rubric[name]
        if not moves:
            return Notice("warn", f"{subject} was not measured on {self.place}.")
        old = [dimension.sign * move.before for move in moves]
        new = [dimension.sign * move.after for move in moves]
        was, now = _failures(old, dimension), _failures(new, dimension)
        harms = np.array([move.before - move.after for move in moves])
        unlikely = sign_flip_test(harms - dimension.tolerance)
        rose = now > was and harms.mean() > dimension.tolerance
        alarm = unlikely <= self.alpha or (rose and (not was or unlikely <= ALARM))
        within = f"{words.counted(len(moves), 'rollout')} on {self.place}"
        fail = _failing([*old, *new], dimension)
        if now > was:
            said = f"{fail} {now:,} of {within}, up from {was:,}."
            allowed = 0 < harms.mean() <= dimension.tolerance
            if not alarm:
                said += (
                    " That is within its tolerance." if allowed else " So small a rise may be luck."
                )
            elif not was and unlikely >= ALARM:
                said += " So few may be luck, but none was seen before."
        elif now:
            earlier = f"down from {was:,}" if now < was else "as before"
            said = f"{fail} {now:,} of {within}, {earlier}: {now / len(moves):.1%} remain."
        else:
            earlier = f"down from {was:,}" if was else "as before"
            seeds = len({move.seed for move in moves})
            missed = f"Harm in up to {1 - self.alpha ** (1 / seeds):.1%} of cases could go unseen."
            said = f"{fail} none of {within}, {earlier}. {missed}"
        if not _is_pass_or_fail([*old, *new], dimension):
            said += f" Its mean {went(fmean(old), fmean(new), words.number)}."
        if alarm:
            return Notice("bad", f"{subject} got worse. It {said}", f"the critical check {name}")
        return Notice("warn" if now else "plain", f"{subject} {said}")

    def _fall(self, row: LabelResult) -> str:
        what = "passes" if row.passed else self.objective.goal
        return f"{what} went from {' to '.join(row.sides)} on {self.place}"

    def _label(
        self, label: str, moves: list[_Move], among: int, lower: int, counts: bool
    ) -> LabelResult:
        """It is one `among` so many labels, of which `lower` scored lower than before."""
        objective, losses = self.objective, np.array([move.before - move.after for move in moves])
        old, new = [move.before for move in moves], [move.after for move in moves]
        large = bool(losses.mean() >= LARGE_FALL * objective.span)
        worse = {move.seed for move in moves if move.after < move.before}
        chance = sign_flip_test(losses) if len(worse) >= FEWEST_SEEDS and losses.sum() > 0 else 1.0
        fell = chance * (max(lower, 1) if large else among) <= self.alpha
        return LabelResult(
            label,
            len({move.seed for move in moves}),
            len(moves),
            objective.sign * fmean(old),
            objective.sign * fmean(new),
            -float(losses.mean()),
            (old.count(objective.best), new.count(objective.best)) if counts else None,
            fell,
            large and not fell and chance <= self.alpha,
        )


def critical_alone(rollouts: Sequence[Rollout], objective: Objective) -> Iterator[Notice]:
    """With nothing to compare, how often the one policy fails."""
    for name in objective.critical:
        dimension = objective.rubric[name]
        if values := [r.scores[name] for r in rollouts if r.scores and name in r.scores]:
            count = _failures(values, dimension)
            said = f"{f'{count:,}' if count else 'none'} of {words.counted(len(values), 'rollout')}"
            text = (
                f"The critical check {name} {_failing(values, dimension)} {said} of the baseline."
            )
            yield Notice("warn" if count else "plain", text)


def _failures(values: Sequence[float], dimension: Dimension) -> int:
    return sum(abs(value - dimension.best) >= dimension.span / 2 for value in values)


def _is_pass_or_fail(values: Sequence[float], dimension: Dimension) -> bool:
    return set(values) <= set(dimension.range)


def _failing(values: Sequence[float], dimension: Dimension) -> str:
    whole = _is_pass_or_fail(values, dimension)
    return "failed in" if whole else "was in the worse half of its scale in"


def went(before: float, after: float, shown: Callable[[float], str]) -> str:
    old, new = shown(before), shown(after)
    return f"stayed at {new}" if old == new else f"went from {old} to {new}"
