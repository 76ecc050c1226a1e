"""What many mutations do to the goal, from rollouts that each mix several. No I/O.

The model is `logit(score) = level + seed + the effects that are on`. Scores are first mapped to
0..1 by where they stand among all that were seen, so no range or shape is assumed. How good
proposals are as a group, and how much they differ, is learnt along with each one's effect.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evolve.proof.fitness import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# First guesses, in SDs of one rollout's noise. Each counts as GUESS_WEIGHT exact measurements.
GROUP_MEAN_SD = 0.15
SPREAD = 0.2
SEED_SPREAD = 0.7
GUESS_WEIGHT = 1.5
# Many edits do nothing at all, so the shape of the effects starts with this share at zero.
SHARE_IDLE = 0.3
SHAPE_WEIGHT = 12
SHAPE_STEPS = 12
GRID = np.linspace(-5, 5, 41)
# When many scores are perfect, missing at all says more than by how much. This sets how much more.
CEILING_PULL = 6
# A rollout whose outcome looks certain still teaches a little, since the model may be wrong.
LEAST_VARIANCE = 0.01
# Each effect's own prior is pulled this far toward the learnt shape at a fit, within these bounds.
DAMPING = 0.6
FIRMNESS = (0.4, 6.0)
# Each fit goes on from the last, and takes a second step only while there are few rollouts.
FEW_ROLLOUTS = 200
LONGEST_STEP = 3.0
TAIL = 0.03


def expit(odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(odds / 2)


def rank_scaled(values: Floats) -> Floats:
    """Scores rescaled to 0..1: half by rank, which limits a long tail, and half by size."""
    levels, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(levels) < 2:
        return np.full(len(values), 0.5)
    low, high = np.quantile(values, [TAIL, 1 - TAIL])
    sizes = levels.clip(low, high) if low < high else levels
    scores = (_stretched(np.cumsum(counts) - counts / 2) + _stretched(sizes)) / 2
    at_floor, at_ceiling = counts[[0, -1]] / len(values)
    scores = 1 - (1 - scores ** (1 + CEILING_PULL * at_ceiling)) ** (1 + CEILING_PULL * at_floor)
    found: Floats = scores[index]
    return found


class Normal(NamedTuple):
    """A Gaussian in natural parameters, for each effect less the group's mean.

    `pull` is its mean times `precision`.
    """

    precision: Floats
    pull: Floats


class Effects:
    """A hierarchical Bayesian regression of the edits' effects, in log-odds.

    Higher is better. Each array by mutation has a last entry for one that is not yet proposed.
    """

    def __init__(self, seeds: int) -> None:
        self.seed_odds = np.zeros(seeds)
        self.dispersion = 1.0
        # Units of the goal for one of `rank_scaled`, and the variance of the goal that it hides.
        self.unit, self.hidden_variance = 0.0, 0.0
        self._group_mean = self._level = 0.0
        # By mutation: the fitted effect, and the centre and firmness of its own normal prior.
        self._fitted = np.zeros((3, 0))
        self._spread, self._seed_spread = 2 * SPREAD, 2 * SEED_SPREAD
        either_way = (1 - SHARE_IDLE) / 2
        self._beliefs = np.array([[0.0, self._spread, either_way, either_way, self._spread]]).T

    def beliefs(self, columns: Ints) -> Floats:
        """Five rows: each effect's mean, SD, chances of helping and of harming, and upside."""
        return self._beliefs[:, np.minimum(columns, self._fitted.shape[1])]

    @property
    def unproposed(self) -> Floats:
        return self._beliefs[:, -1:]

    def fit(self, mixes: "csr_array", seeds: Ints, values: Floats, free: Ints) -> None:
        """Go on from the last fit. The effects that are not `free` stay as they were.

        This is expectation propagation. A regression under normal priors says what the rollouts
        alone tell of each effect. The learnt shape turns that into a belief, and each prior is
        moved to imitate it, so that an effect which is surely nil stops blurring the others.
        """
        scores, count = rank_scaled(values), mixes.shape[1]
        self._beliefs = self.beliefs(np.arange(count + 1))
        fresh = np.tile([[self._group_mean], [0.0], [1.0]], count - self._fitted.shape[1])
        self._fitted = np.hstack([self._fitted, fresh])
        if not scores.std():
            return
        self.unit = float(np.cov(values, scores)[0, 1] / scores.var(ddof=1))
        self.hidden_variance = float(np.var(values - self.unit * scores))
        on, (effects, centres, firmness) = mixes[:, free].toarray(), self._fitted[:, free]
        design = np.column_stack([np.ones(len(on)), on.sum(1), on])
        offset = mixes @ self._fitted[0] - on @ effects
        terms = np.append([self._level, self._group_mean], effects - self._group_mean)
        fixed = np.delete(self._fitted[0], free)
        for _ in range(2 if len(scores) < FEW_ROLLOUTS else 1):
            prior = Normal(firmness / self._spread**2, centres * firmness / self._spread**2)
            terms, told = self._improve(design, offset, seeds, scores, terms, prior, fixed)
        self._level, self._group_mean = terms[:2]
        self._beliefs[:, [*free, count]] = found = self._under_learnt_shape(told)

        means, sds = found[0, :-1] - self._group_mean, found[1, :-1]
        precision = np.clip(sds**-2 - told.precision, *np.divide(FIRMNESS, self._spread**2))
        pull = means * (told.precision + precision) - told.pull
        precision = DAMPING * precision + (1 - DAMPING) * prior.precision
        pull = DAMPING * pull + (1 - DAMPING) * prior.pull
        effects = terms[2:] + self._group_mean
        self._fitted[:, free] = effects, pull / precision, precision * self._spread**2

    def _improve(
        self,
        design: Floats,
        offset: Floats,
        seeds: Ints,
        scores: Floats,
        terms: Floats,
        effects_prior: Normal,
        fixed: Floats,
    ) -> tuple[Floats, Normal]:
        """One step of Newton's method, and what the rollouts alone tell of each effect."""
        from scipy.sparse import csr_array

        noise, rows = 2 * np.sqrt(self.dispersion), np.arange(len(seeds))
        by_seed = csr_array((np.ones(len(rows)), (seeds, rows)), (len(self.seed_odds), len(rows)))
        own = self.seed_odds - terms[0]
        group_sd = max(GROUP_MEAN_SD * noise, self._spread / 2)
        # The effects that are no longer refitted are the worst, and still belong to the group.
        prior = np.append(
            [0.1, group_sd**-2 + len(fixed) / self._spread**2], effects_prior.precision
        )
        pull = np.append([0, fixed.sum() / self._spread**2], effects_prior.pull) - prior * terms
        chance = expit(offset + design @ terms + own[seeds])
        weighted = design * (_variance(chance) / self.dispersion)[:, None]
        surprise = (scores - chance) / self.dispersion

        # The seeds are solved out first, so that their number costs next to nothing.
        cross = by_seed @ weighted
        seed_precision = cross[:, 0] + self._seed_spread**-2
        seed_slope = by_seed @ surprise - own / self._seed_spread**2
        shared = cross / seed_precision[:, None]
        covariance = np.linalg.inv(design.T @ weighted - cross.T @ shared + np.diag(prior))
        step = covariance @ (design.T @ surprise + pull - shared.T @ seed_slope)
        seed_step = seed_slope / seed_precision - shared @ step
        damping = LONGEST_STEP / max(np.abs(design @ step + seed_step[seeds]).max(), LONGEST_STEP)
        terms, own = terms + damping * step, own + damping * seed_step
        self.seed_odds = terms[0] + own

        variances, seeds_known = covariance.diagonal()[2:], shared[:, 0]
        told = Normal(
            np.maximum(1 / variances - prior[2:], 1e-9), terms[2:] / variances - effects_prior.pull
        )
        plain = told.precision + self._spread**-2
        self._spread = _spread(told.pull / plain, told.precision / plain, SPREAD * noise)
        known = variances * told.precision
        self._seed_spread = _spread(own, seeds_known, SEED_SPREAD * noise)
        chance = expit(offset + design @ terms + own[seeds])
        unspent = max(1 - (known.sum() + seeds_known.sum() + 2) / len(rows), 0.1)
        squares = ((scores - chance) ** 2).sum() / unspent
        self.dispersion = float(
            np.clip((squares + 0.25) / (_variance(chance).sum() + 0.25), 1e-3, 1)
        )
        return terms, told

    def _under_learnt_shape(self, told: Normal) -> Floats:
        """Posteriors under an empirical Bayes prior, such as mostly no effect with a few large
        ones.
        """
        sizes = GRID * np.hypot(self._spread, self._group_mean)
        apart = sizes - self._group_mean
        normal = -((apart / self._spread) ** 2) / 2
        evidence = np.outer(told.pull, apart) - np.outer(told.precision, apart**2) / 2
        likelihood = np.exp(evidence - evidence.max(1, keepdims=True))
        wide = np.exp(normal * (1 - SHARE_IDLE))
        shape = guess = (1 - SHARE_IDLE) * wide / wide.sum() + SHARE_IDLE * (GRID == 0)
        for _ in range(SHAPE_STEPS):
            shape = shape * ((1 / (likelihood @ shape)) @ likelihood) + SHAPE_WEIGHT * guess
            shape = self._with_group_mean(shape, sizes)
        shape = self._with_group_mean(self._with_group_mean(shape, sizes), sizes)
        chances = np.vstack([likelihood * shape, shape])
        chances /= chances.sum(1, keepdims=True)
        mean = chances @ sizes
        sd = np.sqrt(np.maximum(chances @ sizes**2 - mean**2, 1e-12))
        # About the mean plus one SD of a normal posterior, but it also counts a small chance of a
        # large gain.
        upside = np.cbrt(chances @ np.maximum(sizes, 0) ** 3)
        return np.array([mean, sd, chances @ (GRID > 0), chances @ (GRID < 0), upside])

    def _with_group_mean(self, shape: Floats, sizes: Floats) -> Floats:
        """Tilt the prior toward the group's mean, which is known far better than the separate
        effects.
        """
        mean = shape @ sizes / shape.sum()
        tilt = (self._group_mean - mean) * shape.sum() / (shape @ (sizes - mean) ** 2)
        tilted: Floats = shape * np.exp(np.clip(tilt * sizes, -3, 3))
        return tilted / float(tilted.sum())


def _variance(chance: Floats) -> Floats:
    return np.maximum(chance * (1 - chance), LEAST_VARIANCE)


def _stretched(rising: Floats) -> Floats:
    return (rising - float(rising[0])) / float(rising[-1] - rising[0])


def _spread(estimates: Floats, known: Floats, guess: float) -> float:
    """MacKay's update: each estimate counts by how well the data pin it down."""
    squares = estimates @ estimates + GUESS_WEIGHT * guess**2
    return float(np.sqrt(squares / (known.sum() + GUESS_WEIGHT)))
