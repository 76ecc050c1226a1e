"""Every dimension before and after, and how large a regression the holdout rules out."""

import math
from dataclasses import dataclass

from evolve.events.records import Baseline, Finding, Shift, Spread
from evolve.report import words
from evolve.report.tally import Tally
from evolve.workspace.rubric import Dimension, Objective

TIERS = ("critical", "auxiliary", "info")
# When fewer seeds than this moved at all, an interval on the mean is too narrow to be trusted.
FEWEST_MOVED = 5


@dataclass(frozen=True)
class DimensionRow:
    name: str
    dimension: Dimension
    baseline: Spread | None
    shift: Shift | None
    ruled_out: str = ""
    rare: bool = False

    @property
    def tone(self) -> str:
        found = self.shift and self.shift.estimate
        if not found or found.low is None or found.high is None or self.rare:
            return "plain"
        return "good" if found.low > 0 else "bad" if found.high < 0 else "plain"


def dimension_rows(
    objective: Objective,
    baseline: Baseline | None,
    finding: Finding | None,
    tally: Tally,
    alpha: float,
) -> list[DimensionRow]:
    rows = []
    for name, dimension in objective.rubric.items():
        spread = baseline.dimensions.get(name) if baseline else None
        shift = finding.dimensions.get(name) if finding else None
        bound = _ruled_out(shift, tally.holdout_moves(name), alpha) if shift else ("", False)
        rows.append(DimensionRow(name, dimension, spread, shift, *bound))
    return sorted(rows, key=lambda r: (TIERS.index(r.dimension.tier), r.name != objective.goal))


def _ruled_out(shift: Shift, moves: list[float], alpha: float) -> tuple[str, bool]:
    """Whether it could be worse, and whether that is a share of seeds because few of them moved."""
    from scipy.special import betaincinv

    worse, found = sum(move < 0 for move in moves), shift.estimate
    if moves and sum(move != 0 for move in moves) < FEWEST_MOVED:
        seen = f"It was worse on {worse:,} of {words.counted(len(moves), 'seed')}"
        if worse == len(moves):
            return seen, True
        share = math.ceil(1000 * float(betaincinv(worse + 1, len(moves) - worse, 1 - alpha))) / 10
        most = f"up to {share:g}% of cases"
        return f"{seen}, and may be on {most}" if worse else f"Perhaps, on {most}", True
    if found.low is None or found.high is None:
        return "Too few seeds to tell", False
    if found.low >= 0:
        return "No", False
    return f"{'Yes' if found.high < 0 else 'Perhaps'}, by up to {words.number(-found.low)}", False
