"""Which mutations are to blame, when mixes fail a critical dimension or crash the agent. No I/O.

This is group testing. A rollout fails at its seed's own rate, and more often if any culprit is on.
Belief propagation gives each mutation's chance of being one.
"""

from typing import TYPE_CHECKING

import numpy as np

from evolve.proof.fitness import Flags, Floats, Ints
from evolve.proof.plans import RARE_HARM
from evolve.search.effects import expit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A grid of hypotheses: the failure rate with no culprit, the share of culprits, and their rate.
BACKGROUNDS = np.array([0.001, 0.004, 0.015, 0.04, 0.08, 0.15, 0.3, 0.5])
PREVALENCES = np.array([0.0, 0.01, 0.03, 0.1, 0.25])
RATES = np.array([0.08, 0.15, 0.3, 0.6, 0.95])
# The prior over that grid: most audits seldom fail by themselves, and most pools have no culprit.
PRIOR = np.outer([8, 4, 2, 1, 1, 1, 1, 1], [8, 1, 1, 1, 1])[:, :, None]
# One culprit can mask another, so once one is certain, the prior share of culprits rises to this.
ONCE_SEEN, MOST_PREVALENT = 0.25, 0.5
# A mutation is judged as if a culprit struck at this rate, since some strike seldom.
CULPRIT_RATE = 0.13
# Until the champion has run alone this often, its own rate of failure is unknown. A mutation is
# then a mere suspect, unless it fails more often than the champion by this z.
ENOUGH_UNMIXED, STANDS_OUT, MERE_SUSPECT = 48, 3.0, 0.8
# A seed that fails this many SDs more often than the rest has a rate of its own.
OUTLIER = 3.5
STEPS = 12
SUREST = 12.0
RIDGE = 5.0


def failures_among(values: Floats, unmixed: Flags, tolerance: float) -> tuple[Flags, float]:
    """Scores that lie nearer the worst than the usual, and the rate of them that is too high."""
    usual, worst = float(np.median(values[unmixed] if unmixed.any() else values)), values.min()
    fall = (usual if usual > worst else values.max()) - worst
    if fall <= tolerance:
        return np.zeros(len(values), bool), RARE_HARM
    return values <= worst + fall / 2, max(RARE_HARM, tolerance / fall)


def blame(mixes: "csr_array", seeds: Ints, failed: Flags, least_rate: float = RARE_HARM) -> Floats:
    """For each mutation, its chance of making rollouts fail at `least_rate` or more.

    The last is for one that is not yet proposed.
    """
    count = mixes.shape[1]
    if not failed.any():
        return np.zeros(count + 1)
    hits, passes, sizes = mixes[failed].tocoo(), mixes[~failed], np.diff(mixes.indptr)
    passes_by_mutation = passes.T
    tries, struck = np.bincount(seeds), seeds[failed]
    apart = _outliers(np.bincount(struck, minlength=len(tries)), tries)
    usual, least_prevalence = _account(sizes[~apart[seeds]], failed[~apart[seeds]], least_rate)
    rate = min(max(least_rate, CULPRIT_RATE), RATES[-1])
    prevalence, caused = least_prevalence, np.where(sizes[failed] > 0, 0.5, 0.0)
    odds, told = np.full(count, np.log(prevalence)), np.zeros(hits.nnz)
    for _ in range(STEPS):
        explained = np.bincount(struck, caused, minlength=len(tries))
        own = (np.bincount(struck, minlength=len(tries)) - explained + usual) / (
            tries - explained + 1
        )
        base = np.where(apart, own, usual)[struck]
        raised = base + (1 - base) * rate
        # A failure blames a mutation only as far as no other that was on explains it.
        innocent = -np.logaddexp(0, odds[hits.col] - told)
        all_innocent = np.bincount(hits.row, innocent, minlength=len(base))
        others = np.exp(all_innocent[hits.row] - innocent)
        told = (told - np.log(1 - others * (1 - base / raised)[hits.row])) / 2
        # A pass clears it only as far as no other culprit would have masked it.
        innocent = -np.logaddexp(0, odds)
        clean = np.exp(passes @ innocent)
        cleared = (passes_by_mutation @ clean) * np.exp(-innocent) * np.log1p(-rate)
        evidence = np.bincount(hits.col, told, minlength=count) + cleared
        odds = (
            odds + np.clip(np.log(prevalence / (1 - prevalence)) + evidence, -SUREST, SUREST)
        ) / 2

        exposed = 1 - np.exp(all_innocent)
        caused = exposed * rate / (exposed * raised + (1 - exposed) * base)
        # Those that are looked at closely are the likely keeps, among which harm may be commoner.
        resolved = np.minimum(evidence**2 / 4, 1)
        share = (resolved @ expit(odds) + 4 * least_prevalence) / (resolved.sum() + 4)
        prevalence = float(np.clip(share, least_prevalence, MOST_PREVALENT))
    risks = expit(odds)
    if (sizes == 0).sum() < ENOUGH_UNMIXED:
        risks = risks.clip(
            max=np.where(_beside_champion(mixes, failed) < STANDS_OUT, MERE_SUSPECT, 1)
        )
    return np.append(risks, prevalence)


def _beside_champion(mixes: "csr_array", failed: Flags) -> Floats:
    """For each mutation, the z of its rate of failure against that of the champion alone."""
    alone = failed[np.diff(mixes.indptr) == 0]
    tries, failures = mixes.sum(0), mixes.T @ failed
    pooled = (failures + alone.sum()) / (tries + len(alone) + 1e-9)
    excess = failures - tries * pooled
    variance = pooled * (1 - pooled) * tries * len(alone) / (tries + len(alone) + 1e-9)
    found: Floats = excess / np.sqrt(variance + 1e-9)
    return found


def _outliers(failures: Ints, tries: Ints) -> Flags:
    rest = (failures.sum() - failures + 0.1) / (tries.sum() - tries + 1)
    found: Flags = failures - tries * rest > OUTLIER * np.sqrt(tries * rest * (1 - rest) + 0.3)
    return found


def _account(sizes: Ints, failed: Flags, least_rate: float) -> tuple[float, float]:
    """The background and the share of culprits, from how failures grow with a mix.

    Estimating these along with the culprits goes astray when nearly every mix holds one.
    """
    tries = np.bincount(sizes, minlength=1)
    failures = np.bincount(sizes[failed], minlength=len(tries))
    rates = np.maximum(RATES, min(least_rate, RATES[-1]))
    exposed = 1 - (1 - PREVALENCES[:, None, None]) ** np.arange(len(tries))
    passing = (1 - BACKGROUNDS[:, None, None, None]) * (1 - exposed * rates[:, None])
    fit = np.log1p(-passing) @ failures + np.log(passing) @ (tries - failures)
    weights = PRIOR * np.exp(fit - fit.max())
    weights /= weights.sum()
    # Too low a background rate blames harmless edits, so the champion's own failures set a floor.
    floor = (failures[0] + np.sqrt(max(failures[0] - 1, 0))) / (tries[0] + 1)
    background = max(np.exp(weights.sum((1, 2)) @ np.log(BACKGROUNDS)), min(floor, 0.9))
    guilty = weights[:, 1:].sum()
    prevalence = max(weights.sum((0, 2)) @ PREVALENCES, PREVALENCES[1] / 4, ONCE_SEEN * guilty**4)
    return float(background), float(prevalence)


def losses(mixes: "csr_array", seeds: Ints, values: Floats) -> tuple[Floats, Floats]:
    """What each mutation takes off a dimension, seed for seed, and the z of that."""
    table = np.column_stack([mixes.toarray(), values])
    sums = np.zeros((seeds.max() + 1, table.shape[1]))
    np.add.at(sums, seeds, table)
    table -= sums[seeds] / np.bincount(seeds)[seeds, None]
    on, moved = table[:, :-1], table[:, -1]
    inverse = np.linalg.inv(on.T @ on + np.eye(on.shape[1]) / RIDGE)
    effects = inverse @ (on.T @ moved)
    freedom = max(len(seeds) - len(set(seeds)) - on.shape[1], 1)
    noise = max(float(np.linalg.norm(moved - on @ effects)) / freedom**0.5, 1e-9)
    return -effects, -effects / (noise * np.sqrt(inverse.diagonal()))
