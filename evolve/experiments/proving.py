"""The end of a search: the rollouts to save for its test, the test, and what is left unproved."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from evolve.events import changes, records
from evolve.events.records import Event, Fall, Screened, Unproved
from evolve.experiments.base import PairedExperiment
from evolve.experiments.label_guard import Vetted
from evolve.mutators.guards import Guards, oversized
from evolve.proof import forecast
from evolve.proof.boundary import NORMAL, Prior
from evolve.proof.final_test import FINAL
from evolve.proof.plans import MOST_HOLDOUT_REPEATS, TEST_SHARE, alpha_after
from evolve.proof.verdicts import VETOES, agreeing, falls_in_words, final_finding
from evolve.search.edits import Candidate
from evolve.search.harm import Blame
from evolve.search.screen import Screen
from evolve.search.tuning import TUNING

# Shares of the budget for tests: the least, the most when each change has its own, and the most
# when an earlier run has shown that its best needs so many.
LEAST_SHARE, SINGLE_SHARE, SETTLING_SHARE = 0.08, 0.5, 0.7
# After a veto, a set is tested again without its likeliest culprits.
MOST_TESTS_OF_SETS = 3
# Where each change has its own test, room is saved for so many, and each after the first is of a
# change that is at least so likely to help.
FEWEST_SINGLE_TESTS, WORTH_A_FURTHER_TEST = 3, 0.8
# The forecast is made again whenever the search has grown by so many rollouts, and by this share.
REFORECAST = (16, 0.05)


class FinalTestPlanner:
    """Reserves budget for the final test, and opens it.

    `pairs` are reserved for the `forecast` candidate. It is `over` after the last test.
    """

    def __init__(self, experiment: PairedExperiment) -> None:
        self._experiment, self._setup, self._sizes = experiment, experiment.setup, experiment.sizes
        self._single = experiment.setup.keep == "single"
        self.forecast, self._forecast_at, self.over = Candidate(), 0, False
        self._untested: Candidate | None = None
        self._falls: Sequence[Fall] = ()
        # By test, the pairs that its candidate is chosen for, which vetting it must not change.
        self._room: dict[int, int] = {}
        self.pairs = self._pairs_to_save()

    @property
    def saved(self) -> int:
        """The rollouts to leave for the test, and for vetting its candidate."""
        return 2 * self.pairs + self._experiment.labels.calls_to_vet

    def _pairs_to_save(self) -> int:
        """Enough for the forecast gain, within the test's share of the budget."""
        experiment, budget = self._experiment, self._experiment.budget
        whole, seeds = (budget.rollouts + budget.remaining()[0]) / 2, len(self._setup.holdout)
        fewest = self._sizes.fewest_pairs(seeds, experiment.noiseless)
        level = NORMAL.inv_cdf(1 - self._alpha) - self._sizes.level + TUNING.test_z
        wanted = (level / max(self._net(self.forecast).z(1), 1e-3)) ** 2
        # Where a veto is possible, leave extra pairs to clear a false alarm.
        least = max(LEAST_SHARE * whole, fewest * (1.5 if experiment.objective.critical else 1.25))
        # A candidate that even the longest test would not prove needs more search instead.
        hopeless = wanted > TUNING.out_of_reach * TEST_SHARE * whole
        pairs = min(max(wanted, least), (TUNING.share_if_weak if hopeless else TEST_SHARE) * whole)
        pairs = max(
            pairs, min(self._setup.past.carry_over.pairs_needed, SETTLING_SHARE * whole), fewest
        )
        pairs = min(pairs, self._most_pairs)
        if self._single:
            pairs = max(
                pairs,
                min(
                    SINGLE_SHARE * whole, pairs * max(len(self.forecast.edits), FEWEST_SINGLE_TESTS)
                ),
            )
        return math.ceil(pairs / self._reliance**2)

    @property
    def last_look(self) -> int:
        """The rollouts to save for measuring several kept changes together."""
        if not self._single:
            return 0
        experiment, budget = self._experiment, self._experiment.budget
        whole = budget.rollouts + budget.remaining()[0]
        return 2 * self._sizes.holdout_pairs(whole, experiment.noiseless)

    def follow(self, screen: Screen, at_once: bool) -> bool:
        """Whether it has made the forecast again."""
        grown, (rollouts, share) = len(screen.table) - self._forecast_at, REFORECAST
        if due := grown >= (1 if at_once else max(rollouts, share * len(screen.table))):
            self.forecast, self._forecast_at = screen.best(self.pairs), len(screen.table)
            self.pairs = self._pairs_to_save()
        return due

    def next_steps(self, screen: Screen) -> Iterator[Event]:
        """Open the next test. After the last, say what the holdout shows of the champion."""
        experiment = self._experiment
        while not self.over:
            screen.catch_up()
            candidate = self._next_candidate(screen)
            members = [screen.estimate(name) for name in candidate.edits]
            gains = np.array([member.gain or 0.0 for member in members])
            if costly := members and screen.harm.too_costly(candidate.edits, gains):
                yield from (screen.dropped(name, blame) for name, blame in costly.items())
            elif not self._is_worth_a_test(candidate):
                self.over = True
            elif not (vetted := self._vetted(candidate)):
                return
            elif vetted.culprit:
                yield screen.dropped(vetted.culprit, Blame("label", _wrecked(vetted.falls[0])))
            elif not vetted.falls and (opened := self._test_of(candidate, members, screen)):
                yield opened
                return
            else:
                self.over, self._falls = True, vetted.falls
        kept = [
            t for t, v in zip(experiment.tests, experiment.verdicts, strict=True) if v.decision.keep
        ]
        if len(kept) == 1:
            found = final_finding(FINAL.finding(kept[0]), kept[0].plan, (), experiment.objective)
            yield records.HoldoutClosed(finding=found)
        elif kept:
            yield experiment.last_look()

    def unproved(self) -> Unproved | None:
        """The best candidate, if it leads the champion and no test has proved it."""
        experiment, alpha = self._experiment, self._alpha
        if self._untested and not experiment.verdicts:
            edits, policy = self._untested.edits, experiment.sides(self._untested.edits)[1]
            return Unproved(policy=policy, changes=list(edits), alpha=alpha)
        if not experiment.verdicts:
            return None
        closed, test = experiment.verdicts[-1], experiment.tests[-1]
        if not FINAL.leads(test, closed.decision) or test.plan.before != experiment.champion.hash:
            return None
        pairs, margin = forecast.pairs_to_settle(FINAL.net_gains(test), alpha), test.plan.margin
        shift = final_finding(FINAL.finding(test), test.plan, (), experiment.objective).goal
        found = Unproved(
            policy=experiment.sides(closed.ids)[1],
            changes=closed.ids,
            alpha=test.plan.alpha,
            estimate=shift and agreeing(shift.estimate, shown=False, margin=margin),
        )
        return found.model_copy(update=self._needs(pairs)) if pairs else found

    def final_statuses(self, screen: Screen, unproved: Unproved | None) -> Iterator[Screened]:
        """The last status of each change still in play. The next run takes up the undecided."""
        experiment, leading = self._experiment, unproved.changes if unproved else []
        tested = {name for closed in experiment.verdicts for name in closed.ids}
        screen.catch_up()
        left = experiment.proposals.having("screening", "set_aside")
        for name, blame in screen.harm.convicted([n for n in left if n not in leading]).items():
            yield screen.dropped(name, blame)
        for name in dict.fromkeys([*leading, *experiment.proposals.having("screening")]):
            if name in leading:
                yield screen.moved(
                    name, "undecided", "It is in the best candidate, which is unproved."
                )
            elif name in tested:
                yield screen.moved(name, "set_aside", "It failed a test together with others.")
            elif screen.undecided(name):
                yield screen.moved(name, "undecided", "The search ended before it could tell.")
            else:
                yield screen.moved(name, "set_aside", screen.why_left_out(name))

    def reason(self) -> str:
        experiment = self._experiment
        if experiment.finding:
            return experiment.finding.reason
        if experiment.verdicts:
            return f"The best candidate failed its test. {experiment.verdicts[-1].decision.reason}"
        if self._falls:
            fell = falls_in_words(self._falls, experiment.objective)
            return (
                f"With the best candidate {fell}. No budget was left to find the change at fault."
            )
        if self._untested or not experiment.proposals.by_id:
            return experiment.search_ended or ""
        return f"No change looked good enough to test. {experiment.search_ended}"

    def _next_candidate(self, screen: Screen) -> Candidate:
        experiment, verdicts = self._experiment, self._experiment.verdicts
        if self._single:
            return self._next_change(screen)
        if verdicts and (
            verdicts[-1].decision.cause not in VETOES or verdicts[MOST_TESTS_OF_SETS - 1 :]
        ):
            return Candidate()
        blamed = {
            "critical": experiment.objective.critical,
            "auxiliary": experiment.objective.auxiliary,
        }
        without = dropped = set(experiment.proposals.having("dropped"))
        # The culprit of a label's fall is found by trying parts of the set.
        for closed in (each for each in verdicts if each.decision.cause != "label"):
            suspects = screen.harm.by_suspicion(closed.ids, blamed.get(closed.decision.cause, []))
            likeliest = set(suspects[: math.ceil(len(suspects) / 3)])
            # If the rest has failed as well, those that were left out may have been innocent.
            without = dropped | likeliest if len(suspects) == 1 else without | likeliest
        pairs = self._room.setdefault(len(verdicts), min(experiment.room // 2, self._most_pairs))
        return self._effective(screen.best(pairs, without))

    def _next_change(self, screen: Screen) -> Candidate:
        """The one that seems to help most, has not had its test, and undoes no kept change."""
        experiment, edits = self._experiment, screen.edits
        tested = {name for closed in experiment.verdicts for name in closed.ids}
        taken = {edits[change.id].section for change in experiment.changes}
        undoing = (name for name, edit in edits.items() if any(map(edit.covers, taken)))
        best = screen.best(
            self._most_pairs, {*tested, *undoing, *experiment.proposals.having("dropped")}
        )
        for member in sorted(map(screen.estimate, best.edits), key=lambda m: -(m.gain or 0.0)):
            alone = self._effective(Candidate((member.id,), member.gain or 0.0, best.sd))
            if alone.edits and (not tested or (member.chance or 0.0) >= WORTH_A_FURTHER_TEST):
                return alone
        return Candidate()

    def _effective(self, candidate: Candidate) -> Candidate:
        """Less any edit that only undid another, or that fitted the caps only beside another.

        One that follows a rewrite of the whole prompt may have been vetted against another text.
        """
        experiment, edits = self._experiment, list[str]()
        policies, guards, rewritten = [experiment.champion], Guards(experiment.workspace), False
        for name in candidate.edits:
            proposed = experiment.proposals.by_id[name]
            after = changes.combined([proposed], policies[-1])
            vetted = not (rewritten and guards.objection(proposed.mutation, policies[-1]))
            rewritten |= proposed.mutation.is_whole
            if vetted and after.hash != policies[-1].hash:
                edits.append(name)
                policies.append(after)
        while oversized(policies.pop(), experiment.champion, experiment.contract.caps):
            edits.pop()
        return candidate._replace(edits=tuple(edits))

    def _is_worth_a_test(self, candidate: Candidate) -> bool:
        z = self._net(candidate).z(max(self._pairs_now, self.pairs))
        return bool(candidate.edits) and z >= TUNING.least_z

    def _vetted(self, candidate: Candidate) -> Vetted | None:
        """A suspect label may use the test's rollouts, down to the fewest that could prove."""
        experiment = self._experiment
        fewest = self._sizes.fewest_pairs(len(self._setup.holdout), experiment.noiseless)
        aside = experiment.budget.remaining()[0] - experiment.room
        keep = aside + 2 * self.pairs, aside + math.ceil(2 * fewest / self._reliance)
        return experiment.labels.vet(candidate.edits, experiment.side_with, keep)

    @property
    def _pairs_now(self) -> int:
        return min(int(self._experiment.room * self._reliance / 2), self._most_pairs)

    def _test_of(
        self, candidate: Candidate, members: list[records.Member], screen: Screen
    ) -> records.TrialOpened | None:
        experiment, holdout, net = self._experiment, self._setup.holdout, self._net(candidate)
        if (pairs := self._pairs_now) < self._sizes.fewest_pairs(
            len(holdout), experiment.noiseless
        ):
            self._untested = candidate
            return None
        # What an earlier run proposed may have been written from any search seed.
        fresh = not any(name in screen.ground.estimates for name in candidate.edits)
        question = replace(
            experiment.question(members, holdout, pairs),
            on_holdout=True,
            spare=self._spare_seeds if fresh else (),
            looked_at=self._setup.past.looked_at,
            looks=self._looks,
            prior=Prior(gain=min(net.z(1), 0.5), sd=max(net.z(1) / 2, 0.1)),
        )
        return experiment.opening(FINAL, question, members)

    def _needs(self, pairs: int) -> dict[str, int | None]:
        """What a run needs that is to settle it in so many pairs."""
        sizes, repeats = self._sizes, 1 if self._experiment.noiseless else MOST_HOLDOUT_REPEATS
        pairs, seeds = max(pairs, sizes.least_pairs), math.ceil(pairs / repeats)
        rollouts = max(2 * pairs / SETTLING_SHARE, 2 * pairs + sizes.fewest_rollouts(False))
        return {
            "pairs_needed": pairs,
            "rollouts_needed": 100 * math.ceil(rollouts / 100),
            "holdout_needed": seeds if seeds > sizes.holdout_seeds else None,
        }

    def _net(self, candidate: Candidate) -> Candidate:
        return candidate._replace(gain=candidate.gain - self._experiment.contract.promotion.margin)

    @property
    def _looks(self) -> int:
        """The failed looks at the holdout that the next test must allow for."""
        verdicts = self._experiment.verdicts
        failed = sum(1 for _ in takewhile(lambda each: not each.decision.keep, reversed(verdicts)))
        return failed + self._setup.past.looks * (failed == len(verdicts))

    @property
    def _reliance(self) -> float:
        """The share of the budget to plan with: under 1 if money or time binds, since those are
        estimates.
        """
        return 1.0 if self._experiment.budget.remaining()[1] == "rollouts" else 0.94

    @property
    def _alpha(self) -> float:
        return alpha_after(self._looks, self._sizes.alpha)

    @cached_property
    def _spare_seeds(self) -> list[str]:
        """Search seeds that this run has never met, and so cannot have tuned to.

        Under a metric they are mostly of the common labels, and so no fair sample.
        """
        if self._experiment.objective.metric:
            return []
        return self._setup.workspace.apart_from(self._setup.screened, self._setup.search)

    @property
    def _most_pairs(self) -> int:
        one_pass = self._experiment.noiseless
        held = self._sizes.most_pairs(len(self._setup.holdout), one_pass)
        return held + len(self._spare_seeds) * one_pass


def _wrecked(fall: Fall) -> str:
    """A mutator may be shown this, so it has no figure that unseen cases had a part in."""
    if fall.is_case:
        return f"With it, the case {fall.name} failed, which must pass."
    return f"With it, {fall.subject} went from right to wrong on many cases."
