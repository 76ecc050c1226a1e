"""The constants that steer the search, in one table. None has a part in any verdict.

They were set on the problems in `benchmarks/`. The priors of a model stand beside the model.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The budget. Rollouts are saved for a test that is forecast to reach this z.
    test_z: float = 3.5
    # A candidate whose test is forecast to stay below this z is not worth a look at the holdout.
    least_z: float = 0.12
    # One that would need so many times the longest test has only this share saved for it.
    out_of_reach: float = 12.0
    share_if_weak: float = 0.18
    first_proposals: int = 12
    # No proposal is asked for that would get fewer rollouts than this.
    rollouts_a_proposal: int = 7
    # Once the mutator has no more, the search ends at so many rollouts for each proposal.
    most_rollouts_an_edit: int = 80
    # A change that doubles the length of a call must gain this share of a seed's range. A call is
    # taken to have so many characters beside the policy's.
    price_of_doubling: float = 0.01
    chars_of_a_call: int = 2_000

    # Rounds. A search of `usual_search` rollouts has `rounds`, and both grow as its square root.
    rounds: int = 4
    usual_search: int = 560
    widest_round: int = 24
    # Rivals of all rounds meet in the pooled screen once this share of the search is left.
    final_race: float = 0.3
    # Unless each rewrite still builds on the last, and gains this share of the seeds.
    clear_step: float = 0.015
    rollouts_between_fits: int = 8
    # A round begins with all its additions on together, on so many seeds that the parent passes.
    canaries: int = 12
    # A change must gain this share of a seed's range, on average, however short it is.
    price_of_a_change: float = 0.0015
    # Changes that together bring less than this share of the gain are not worth their length.
    negligible_share: float = 0.03
    # What it is worth to learn which seeds a change breaks, beside which it mends. An addition
    # breaks few, and they cost many rollouts to find. A rewrite can lose what the old text did.
    breaks_of_an_addition: float = 0.01
    breaks_of_a_rewrite: float = 0.3
    # And to learn whether the parent fails a seed, and whether a seed that changed is erratic.
    new_failures: float = 0.3
    erratic_seeds: float = 0.4
    # Each rollout of a batch that a rival gets makes its next one worth this much.
    rival_discount: float = 0.6
    # A round ends early once a rollout would tell this share of what its first ones did.
    nothing_to_learn: float = 0.01
    # A failure is shown if it is at least this likely to be mendable, beside the likeliest.
    mendable: float = 0.25
    # Additions gain about this many times their cautious estimates, which sizes their test.
    understated: float = 1.5
    # If more seeds than this go both ways before the parent has moved, the pooled screen is next.
    most_varying: float = 0.34

    # The pooled screen. It holds `pool` undecided changes if they are as likely to help as to
    # harm, and fewer if they tend to harm, since mixes of many would then fail on every seed.
    pool: int = 22
    smallest_pool: int = 7
    fits_a_run: int = 50
    # This share of a budget of candidates is open at once. The rest is saved for later parents.
    first_candidates: float = 0.2
    # More are opened, at this rate, as proposals turn out to help more often than not.
    eagerness: float = 2.0
    # Shares of the screen, counted from its end: too late for a new proposal, and the time to
    # find out which changes are safe, if mixes have not been.
    too_late: float = 0.2
    clearing: float = 0.45
    # The parent holds the changes with a higher chance of helping. Doing nothing counts half.
    parent_chance: float = 0.5
    # A change stays while its upside is this share of a new proposal's, or less if none will come.
    stay_bar: float = 0.8
    lowest_bar: float = 0.45
    # A change is on as often as it seems to help, within these bounds, so both sides are seen.
    rarest_on: float = 0.33
    commonest_on: float = 0.8
    # The best set holds this share of the gain that is predicted for all that seems to help.
    most_of_the_gain: float = 0.97
    # Real effects overlap, so a set reaches the best score later than their sum says.
    adds_up: float = 0.55
    # And they are chosen for looking good, so its test will show this share of their sum.
    holds_up: float = 0.75
    # It gives up this much of its gain for each share of useless members beyond a few.
    price_of_useless: float = 1.5
    few_useless: float = 0.13
    # Below this forecast z, a set is worth enlarging with members that are less sure.
    weak_z: float = 2.1

    # Tidying. A duel has this share of the budget in pairs. The first is held if edits with
    # `core_share` of the estimated gain save `worth_a_duel` of the added text, and later ones for
    # `worth_another` of it. So it is if one edit seems to give `nearly_all` that there is to gain.
    duel_share: float = 0.035
    core_share: float = 0.9
    nearly_all: float = 0.7
    worth_a_duel: float = 0.5
    worth_another: float = 0.25
    # The shorter one may lose by so many standard errors, and this share of what was at stake.
    tidy_errors: float = 1.3
    tidy_loss: float = 0.12

    # Harm. The chances of being a culprit at which a change is dropped, and left out of a parent.
    convicted: float = 0.95
    suspected: float = 0.5
    # The expected number of culprits that a set may hold, and that a weak one may.
    most_risk: float = 0.12
    most_risk_if_weak: float = 0.6


TUNING = Tuning()
