"""Which edit mends or breaks which seed, from rollouts that each mix several.

A rule that was written from a failure does not shift every score a little. It flips the seeds of
one kind, and leaves the rest. So the model is group testing, seed by seed:

- Under the parent a seed fails, passes, or is erratic: a coin, whatever the policy.
- Each edit has a rate at which it mends failures, and one at which it breaks passes.
- Seeds differ in how easily they flip. Some failures are hopeless, and some passes are solid.
- A rollout flips its seed if any edit that is on does so. Noise flips a few more.

Arrays begin with a side: 0 for seeds that the parent fails, and 1 for those that it passes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from evolve.proof.fitness import Flags, Floats, Ints

FAILS, PASSES = 0, 1
# By side, the rates that an edit may have, and how common each is thought to be at first.
RATES = np.array(
    [
        [0.002, 0.025, 0.06, 0.12, 0.22, 0.4, 0.7, 1.2],
        [0.0002, 0.004, 0.012, 0.03, 0.06, 0.12, 0.25, 0.5],
    ]
)
RATE_SHARES = np.array(
    [
        [0.42, 0.14, 0.14, 0.12, 0.1, 0.05, 0.02, 0.01],
        [0.22, 0.22, 0.2, 0.15, 0.1, 0.06, 0.03, 0.02],
    ]
)
# The run learns what this mutator's edits are like, as a tilt of those shares.
TILTS = np.linspace(-2.4, 1.2, 15)
TILT_PRIOR = -(((TILTS - np.array([[0.0], [-0.15]])) / np.array([[0.35], [0.6]])) ** 2) / 2
# Each round leaves less to mend, so what earlier edits mended is half forgotten.
TILT_MEMORY = np.array([[0.6], [1.0]])
# By side, three kinds of seed: how easily each flips, how common it is, and what a flip leaves.
EASE = np.array([[0.1, 1.0, 2.0], [0.3, 1.0, 3.0]])
EASE_SHARES = np.array([[0.3, 0.58, 0.12], [0.5, 0.38, 0.12]])
EASE_AFTER_A_FLIP = np.array([[0.0, 0.5, 0.5], [0.3, 0.45, 0.25]])
ERRATIC_SHARE = 0.16
# A failure that no edit fixed may only lack the right edit, so each round moves its posterior this
# far back to the prior.
NEW_HOPE = 0.2
# By kind of seed, the chance that an edit mends a failure that it was written from.
MENDS_ITS_OWN = np.array([0.02, 0.4, 0.4])
# The first guess of the noise, as so many flips in so many rollouts, and its bounds.
NOISE_GUESS, NOISE_BOUNDS = (0.3, 10.0), (0.006, 0.3)
SWEEPS = 2

# By side, kind of seed and rate, the chance of a flip.
FLIP = np.minimum(1 - np.exp(-EASE[:, :, None] * RATES[:, None, :]), 0.92)
_SHAPES = RATE_SHARES[:, None] * np.exp(TILTS[:, None] * np.arange(RATES.shape[1]))
_SHAPES /= _SHAPES.sum(2, keepdims=True)


@dataclass(frozen=True)
class Memory:
    """What earlier rounds have shown, in terms of the present parent.

    `steady` (side, kind, seed) and `erratic` are each seed's chances. `evidence` has, for each
    edit that is carried over, the likelihood ratio of a flip by side and seed.
    """

    steady: Floats | None = None
    erratic: Floats | None = None
    tilts: Floats = field(default_factory=lambda: np.zeros_like(TILT_PRIOR))
    noise: tuple[float, float] = NOISE_GUESS
    evidence: dict[str, Floats] = field(default_factory=dict)


class Flips:
    """The posterior of one round. Each fit goes on from the last.

    `steady` and `erratic` are as in `Memory`, and `flips` (side, kind, seed, edit) is the chance
    that an edit flips a seed. `log_factors` (side, seed, edit, rate) is what each seed says of
    each edit's rates, and `shape` (side, rate) is the belief about an edit that is yet untried.
    """

    def __init__(self, seeds: int, memory: Memory) -> None:
        self.memory, self.names = memory, list[str]()
        self.own = np.zeros((seeds, 0), dtype=bool)
        self.noise = memory.noise[0] / memory.noise[1]
        self.shape = _shape_of(memory.tilts)
        self._failing_share = 0.5
        self._prior = self.flips = self._next_prior = np.zeros((2, 3, seeds, 0))

    def add(self, name: str, own: Flags) -> None:
        """`own` has the seeds that it was written from, where it earns no credit."""
        self.names.append(name)
        self.own = np.column_stack([self.own, own])
        usual = np.einsum("bkr,br->bk", FLIP, self.shape)[:, :, None, None]
        self._next_prior = np.concatenate([self._next_prior, np.tile(usual, (len(own), 1))], 3)

    def fit(self, mixes: Floats, seeds: Ints, passed: Flags) -> None:
        """`mixes` has a row for each rollout, with a 1 for each edit that was on."""
        count = len(self.own)
        tries = np.bincount(seeds, minlength=count)
        turns = [_turns(mixes, seeds, passed != side) for side in (FAILS, PASSES)]
        earlier = np.ones((2, 1, count, len(self.names)))
        for at, name in enumerate(self.names):
            earlier[:, 0, :, at] = self.memory.evidence.get(name, 1.0)
        for _ in range(SWEEPS):
            self._prior = prior = self._next_prior
            prior[FAILS] = np.where(self.own, MENDS_ITS_OWN[:, None, None], prior[FAILS])
            self.flips = prior * earlier / (1 - prior + prior * earlier)
            likelihood, noisy = zip(*map(self._filter, self.flips, turns), strict=True)
            self._update_seeds(np.array(likelihood), np.array(noisy), tries)
            self._update_rates()

    def flip_chances(self) -> Floats:
        """By side, seed and edit, whatever the seed's kind."""
        weights = self.steady / (self.steady.sum(1, keepdims=True) + 1e-12)
        return np.asarray(np.einsum("bks,bkse->bse", weights, self.flips))

    def after(self, taken: Sequence[int], replacing: Collection[str]) -> Memory:
        """The memory for a parent that has taken these edits.

        An edit that is `replacing` one of them was tried without it, and will be again. What was
        seen of any other holds only on the seeds that have not flipped.
        """
        leaving = self.steady * (1 - (1 - self.flips[..., taken]).prod(3))
        arriving = leaving.sum(1)[::-1]
        steady = self.steady - leaving + arriving[:, None] * EASE_AFTER_A_FLIP[:, :, None]
        usual = steady[FAILS].sum(0) * EASE_SHARES[FAILS][:, None]
        steady[FAILS] += NEW_HOPE * (usual - steady[FAILS])
        weights = self.steady[..., None]
        odds = (weights * self.flips / self._prior).sum(1) / (
            (weights * (1 - self.flips) / (1 - self._prior)).sum(1) + 1e-30
        )
        odds, unflipped = odds.clip(1e-3, 1e3), 1 - arriving / (steady.sum(1) + 1e-12)
        evidence = {
            name: odds[..., at] ** (1 if name in replacing else unflipped)
            for at, name in enumerate(self.names)
        }
        first_seen = [name not in self.memory.evidence for name in self.names]
        tilts = TILT_MEMORY * self.memory.tilts + self._tilt_evidence[:, first_seen].sum(1)
        return Memory(steady, self.erratic, tilts, self._noise_seen, evidence)

    def _filter(self, flips: Floats, turns: list["_Turn"]) -> tuple[Floats, Floats]:
        """Updates one side's `flips` in place, rollout by rollout (assumed density filtering).

        Gives, by kind and seed, the likelihood of the rollouts and the flips that were noise.
        """
        likelihood, noisy = np.ones(flips.shape[:2]), np.zeros(flips.shape[:2])
        for seeds, on, flipped in turns:
            chances = flips[:, seeds]
            by_none = (1 - chances * on).prod(2)
            if_any = np.where(flipped, 1 - self.noise, self.noise)
            seen = if_any * (1 - by_none) + (1 - if_any) * by_none
            flips[:, seeds] = np.minimum(
                chances * (1 + on * (if_any / seen - 1)[..., None]), 1 - 1e-6
            )
            likelihood[:, seeds] *= seen
            noisy[:, seeds] += self.noise * np.where(flipped, by_none, 1 - by_none) / seen
        return likelihood, noisy

    def _update_seeds(self, likelihood: Floats, noisy: Floats, tries: Ints) -> None:
        steady, erratic = self.memory.steady, self.memory.erratic
        if steady is None or erratic is None:
            sides = np.array([[self._failing_share], [1 - self._failing_share]])
            steady = ((1 - ERRATIC_SHARE) * sides * EASE_SHARES)[:, :, None]
            erratic = np.array(ERRATIC_SHARE)
        steady, erratic = steady * likelihood, erratic * 0.5**tries
        total = steady.sum((0, 1)) + erratic + 1e-300
        self.steady: Floats = steady / total
        self.erratic: Floats = erratic / total
        by_side = self.steady[:, :, tries > 0].sum((1, 2))
        self._failing_share = (by_side[FAILS] + 1) / (by_side.sum() + 2)
        flips, rollouts = self.memory.noise
        self._noise_seen = (
            flips + (self.steady * noisy).sum(),
            rollouts + (self.steady * tries).sum(),
        )
        self.noise = float(np.clip(self._noise_seen[0] / self._noise_seen[1], *NOISE_BOUNDS))

    def _update_rates(self) -> None:
        """One step of expectation propagation between the seeds and the edits' rates."""
        weights, prior = self.steady[..., None], self._prior
        if_not = weights * (1 - self.flips) / (1 - prior)
        slope = (weights * self.flips / prior - if_not).transpose(0, 2, 3, 1)
        factors = slope @ FLIP[:, None] + (1 + (if_not - weights).sum(1))[..., None]
        factors = np.maximum(factors, 1e-9)
        factors[FAILS][self.own] = 1
        self.log_factors: Floats = np.log(factors)
        total = self.log_factors.sum(1)
        likelihood = np.exp(total - total.max(2, keepdims=True, initial=-np.inf))
        self._tilt_evidence = np.log(likelihood @ _SHAPES.transpose(0, 2, 1))
        self.shape = _shape_of(self.memory.tilts + self._tilt_evidence.sum(1))
        # The cavity distribution: a seed's own factor is divided out of its prior.
        others = (likelihood * self.shape[:, None])[:, None] / factors
        expected = others @ FLIP.transpose(0, 2, 1)[:, None] / others.sum(3, keepdims=True)
        self._next_prior = np.sqrt(prior * expected.transpose(0, 3, 1, 2))


# One rollout for each of some seeds: the seeds, the edits that were on, and whether it flipped.
_Turn = tuple[Ints, Floats, Flags]


def _turns(mixes: Floats, seeds: Ints, flipped: Flags) -> list[_Turn]:
    """Each seed's rollouts in the order that loses least: those that clear edits come first."""
    order = np.lexsort((mixes.sum(1), flipped, seeds))
    depth = np.arange(len(order)) - np.searchsorted(seeds[order], seeds[order])
    rows = (order[depth == turn] for turn in range(depth.max(initial=-1) + 1))
    return [(seeds[at], mixes[at], flipped[at]) for at in rows]


def _shape_of(tilts: Floats) -> Floats:
    logs = tilts + TILT_PRIOR
    weights = np.exp(logs - logs.max(1, keepdims=True))
    return np.asarray(np.einsum("bt,btr->br", weights / weights.sum(1, keepdims=True), _SHAPES))
