"""How much each step of a run gets, and which seeds a comparison runs on. No I/O."""

import heapq
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evolve.proof.boundary import NORMAL
from evolve.proof.fitness import Floats
from evolve.workspace.loading import Workspace

# A KEEP needs pairs enough to have met a critical failure that strikes this often.
RARE_HARM = 0.08
FEWEST_PAIRS = 16
MOST_RECHECKS = 6
LARGEST_REPLICATE = 32
PANEL_SIZES = (50, 200)
ROLLOUTS_A_SCREENED_SEED = 8
MOST_SCREENED_SEEDS = 500
PROBES = (5, 12)
BASELINE_SHARE = 0.05
HOLDOUT_SHARE = 0.12
# Several kept changes add up to a gain that fewer pairs can show.
HOLDOUT_SHARE_FOR_SEVERAL = 0.08
# A set gets the smaller share, but not at the price of falling under so many pairs.
SMALL_HOLDOUT = 32
# The seed is the unit of the holdout test, so more repeats than this add little.
MOST_HOLDOUT_REPEATS = 24
USUAL_SHARE_OF_WORST = 0.5
FEWEST_HOLDOUT_PAIRS = 5
GOLDEN = (math.sqrt(5) - 1) / 2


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
    sets: bool = False

    @cached_property
    def level(self) -> float:
        """The z that a test with a single look needs."""
        return NORMAL.inv_cdf(1 - self.alpha)

    @property
    def baseline(self) -> int:
        return self.panel * self.audits

    @property
    def screened(self) -> int:
        """The seeds that a screen for sets draws from. It must meet each a few times."""
        wanted = min(self.rollouts // ROLLOUTS_A_SCREENED_SEED, MOST_SCREENED_SEEDS)
        return min(self.search_seeds, max(self.panel, wanted))

    @property
    def probes(self) -> int:
        """Repeats that must all match before the audit is taken to have no noise."""
        return min(max(self.panel, PROBES[0]), PROBES[1])

    @property
    def replicate(self) -> int:
        return min(self.search_seeds, LARGEST_REPLICATE)

    @cached_property
    def exposure(self) -> int:
        return math.ceil(math.log(self.alpha) / math.log(1 - RARE_HARM)) if self.guarded else 0

    @cached_property
    def least_pairs(self) -> int:
        """No sequential test can KEEP before this many pairs."""
        possible = math.ceil((self.level + 1) ** 2)
        return max(FEWEST_PAIRS, possible, self.exposure, self.replicates * self.replicate)

    @property
    def exact_pairs(self) -> int:
        """The most that a test takes when there is no noise."""
        return self.search_seeds * self.replicates + MOST_RECHECKS

    def holdout_pairs(self, rollouts: int, noiseless: bool = False, several: bool = False) -> int:
        """Pairs to reserve for the holdout, out of so many rollouts in all."""
        full, less = (round(rollouts * s / 2) for s in (HOLDOUT_SHARE, HOLDOUT_SHARE_FOR_SEVERAL))
        pairs = max(less, min(full, SMALL_HOLDOUT)) if self.sets else less if several else full
        pairs = max(FEWEST_HOLDOUT_PAIRS, pairs)
        return min(pairs, self.holdout_seeds * (1 if noiseless else MOST_HOLDOUT_REPEATS))

    def fewest_rollouts(self, noiseless: bool) -> int:
        """The budget below which no KEEP can be reached and then checked on the holdout."""
        pairs = self.least_pairs
        if noiseless:
            pairs = min(pairs, self.exact_pairs)
        search = self.baseline + 2 * pairs + self.probes + 2
        return max(search + 2 * FEWEST_HOLDOUT_PAIRS, math.ceil(search / (1 - HOLDOUT_SHARE)))


def sizes_of(workspace: Workspace, replicates: int | None = None) -> Sizes:
    contract, search = workspace.contract, len(workspace.seeds.search)
    rollouts, usd, worst = contract.budget.rollouts, contract.budget.usd, contract.audit.worst_usd
    if usd and worst and contract.audit_may_cost:
        rollouts = max(1, min(rollouts, int(usd / (worst * USUAL_SHARE_OF_WORST))))
    sample = min(int(rollouts * BASELINE_SHARE / contract.baseline), PANEL_SIZES[1])
    return Sizes(
        panel=min(search, max(sample, PANEL_SIZES[0])),
        search_seeds=search,
        holdout_seeds=len(workspace.seeds.holdout),
        rollouts=rollouts,
        audits=contract.baseline,
        replicates=replicates or contract.promotion.replicate,
        alpha=contract.promotion.alpha,
        guarded=bool(workspace.objective.critical),
        sets=contract.promotion.rule == "sets",
    )


def weighted_draws(
    chances: Floats, least: int, horizon: int, passes: int, rng: random.Random
) -> tuple[list[int], list[float]]:
    """Seeds for a test, and weights under which each stretch estimates the mean over all seeds.

    If the first `least` pairs can cover every seed `passes` times they do, so that no KEEP is
    made blind to a seed. The rest are drawn at `chances`, evenly spread by the golden ratio.
    """
    count = len(chances)
    drawn: list[int] = []
    weights: list[float] = []
    if count * passes <= least:
        repeats = [passes] * count
        queue = [(-(chance**2) / (passes * (passes + 1)), i) for i, chance in enumerate(chances)]
        heapq.heapify(queue)
        for _ in range(least - count * passes):
            i = heapq.heappop(queue)[1]
            repeats[i] += 1
            heapq.heappush(queue, (-(chances[i] ** 2) / (repeats[i] * (repeats[i] + 1)), i))
        drawn = [i for i in range(count) for _ in range(repeats[i])]
        rng.shuffle(drawn)
        weights = [least / (count * repeats[i]) for i in drawn]
    order = np.array(rng.sample(range(count), count))
    points = (rng.random() + GOLDEN * np.arange(horizon - len(drawn))) % 1
    rest = order[np.searchsorted(np.cumsum(chances[order]), points).clip(max=count - 1)]
    return drawn + rest.tolist(), weights + (1 / (count * chances[rest])).tolist()


def even_draws(seeds: Sequence[str], pairs: int, rng: random.Random) -> list[str]:
    """Shuffled passes over the seeds, cut off at this many."""
    passes = [rng.sample(seeds, len(seeds)) for _ in range(math.ceil(pairs / len(seeds)))]
    return [seed for shuffled in passes for seed in shuffled][:pairs]
