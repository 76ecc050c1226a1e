"""How much each step of a run gets, and which seeds a comparison runs on. No I/O."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from evolve.proof.boundary import NORMAL
from evolve.workspace.loading import Workspace

# A pass needs pairs enough to have met a critical failure that strikes this often.
RARE_HARM = 0.08
FEWEST_PAIRS = 16
LARGEST_REPLICATE = 32
PANEL_SIZES = (50, 200)
ROLLOUTS_A_SCREENED_SEED = 6
MOST_SCREENED_SEEDS = 500
PROBES = (5, 12)
BASELINE_SHARE = 0.05
# Shares of the budget: the most that a search saves for its test, and a control's holdout.
TEST_SHARE, HOLDOUT_SHARE = 0.3, 0.12
# The seed is the unit of the holdout test, so more repeats than this add little.
MOST_HOLDOUT_REPEATS = 24
USUAL_SHARE_OF_WORST = 0.5
FEWEST_HOLDOUT_PAIRS = 5
FEWEST_TO_SCREEN = 12


@dataclass(frozen=True)
class Sizes:
    """Counts that follow from the contract alone. `panel` is the number of seeds in an audit."""

    search_seeds: int
    holdout_seeds: int
    panel: int
    rollouts: int
    audits: int
    replicates: int
    alpha: float
    guarded: bool

    @cached_property
    def level(self) -> float:
        """The z that a test with a single look needs."""
        return NORMAL.inv_cdf(1 - self.alpha)

    @property
    def baseline(self) -> int:
        return self.panel * self.audits

    @property
    def screened(self) -> int:
        """The seeds that a search draws from. It must meet each a few times."""
        wanted = min(self.rollouts // ROLLOUTS_A_SCREENED_SEED, MOST_SCREENED_SEEDS)
        return min(self.search_seeds, max(self.panel, wanted))

    @property
    def probes(self) -> int:
        """Repeats that must all match before the audit is taken to have no noise."""
        return min(max(self.panel, PROBES[0]), PROBES[1])

    @property
    def replicate(self) -> int:
        return min(max(self.search_seeds, self.holdout_seeds), LARGEST_REPLICATE)

    @cached_property
    def exposure(self) -> int:
        return math.ceil(math.log(self.alpha) / math.log(1 - RARE_HARM)) if self.guarded else 0

    @cached_property
    def least_pairs(self) -> int:
        """No sequential test can be passed before this many pairs."""
        possible = math.ceil((self.level + 1) ** 2)
        return max(FEWEST_PAIRS, possible, self.exposure, self.replicates * self.replicate)

    def most_pairs(self, seeds: int, one_pass: bool) -> int:
        """The longest test that is worth running on so many seeds."""
        if one_pass:
            return seeds * self.replicates
        return max(seeds * MOST_HOLDOUT_REPEATS, 2 * self.least_pairs)

    def fewest_pairs(self, seeds: int, one_pass: bool) -> int:
        return min(self.least_pairs, self.most_pairs(seeds, one_pass))

    def holdout_pairs(self, rollouts: int, one_pass: bool) -> int:
        """Pairs for a last look at the holdout, out of so many rollouts in all."""
        pairs = max(FEWEST_HOLDOUT_PAIRS, round(rollouts * HOLDOUT_SHARE / 2))
        return min(pairs, self.holdout_seeds * (1 if one_pass else MOST_HOLDOUT_REPEATS))

    def fewest_rollouts(self, noiseless: bool) -> int:
        """The budget below which there is no room to try a proposal and then test it."""
        test = 2 * self.fewest_pairs(self.holdout_seeds, noiseless)
        return self.baseline + self.probes + FEWEST_TO_SCREEN + test


def sizes_of(workspace: Workspace, replicates: int | None = None) -> Sizes:
    contract, search = workspace.contract, len(workspace.seeds.search)
    rollouts, usd, worst = contract.budget.rollouts, contract.budget.usd, contract.audit.worst_usd
    if usd and worst and contract.audit_may_cost:
        rollouts = max(1, min(rollouts, int(usd / (worst * USUAL_SHARE_OF_WORST))))
    sample = min(int(rollouts * BASELINE_SHARE / contract.baseline), PANEL_SIZES[1])
    return Sizes(
        panel=min(search, max(sample, PANEL_SIZES[0])),
        search_seeds=search,
        holdout_seeds=len(workspace.unseen),
        rollouts=rollouts,
        audits=contract.baseline,
        replicates=replicates or contract.promotion.replicate,
        alpha=contract.promotion.alpha,
        guarded=bool(workspace.objective.critical),
    )


def alpha_after(looks: int, alpha: float) -> float:
    """The error rate of a test that follows so many failed looks at the same holdout.

    The first gets `alpha`, and all later ones share one `alpha` more: 1/2, 1/6, 1/12 of it...
    """
    return alpha / max(looks * (looks + 1), 1)


def even_draws(seeds: Sequence[str], pairs: int, rng: random.Random) -> list[str]:
    """Shuffled passes over the seeds, cut off at this many."""
    passes = [rng.sample(seeds, len(seeds)) for _ in range(math.ceil(pairs / len(seeds)))]
    return [seed for shuffled in passes for seed in shuffled][:pairs]
