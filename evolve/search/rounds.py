"""The screen for edits that were written from failures: ask, try, move the parent, ask again."""

import math
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from evolve.events.records import Member, Moved, Rollout, Screened
from evolve.search.edits import TOO_LARGE, Candidate, Mix
from evolve.search.flips import FAILS, PASSES, Memory
from evolve.search.race import Race
from evolve.search.round import Round, Step
from evolve.search.screen import Probe, Screen, SearchBudget, SearchState
from evolve.search.tuning import TUNING

# The mutator is not asked again until so many failures are known, or every seed has been run.
FEWEST_FAILURES = 4
FAILURES_TO_SHOW = 8
FITS_A_ROUND = 18


class _Sightings(NamedTuple):
    """The parent's failures: those with a rollout to show, by seed, and the rest."""

    fresh: dict[str, Rollout]
    stale: list[str]


class Rounds(Screen):
    """`steps` has the parent's edits, with those that a later rewrite has built on."""

    def __init__(self, ground: SearchState) -> None:
        super().__init__(ground)
        unknown = np.full(len(self.table.seeds), np.nan)
        self._round = Round(self.table, ground.parent, Memory(), unknown)
        self._last: Round | None = None
        self._steps: dict[str, Step] = {}
        self._dropped: list[Step] = []
        self._left_with: dict[str, Member] = {}
        self._rows_read, self._between_fits = 0, TUNING.rollouts_between_fits
        # The first round's proposals are in already.
        self._asks, self._proposed_before = False, 0
        # Before it asks, it may run the parent on failures that only an earlier one was seen on.
        self._refreshing = False
        self._queue, self._race = deque[Probe](), Race(ground, self._round)
        self._learn()

    def wanted(self, outlook: SearchBudget) -> int:
        if not self._asks or self._refreshing or not self._sightings.fresh:
            return 0
        rounds, length = self._plan(outlook)
        width = length / TUNING.rollouts_a_proposal
        # Where a proposal is a gain before it is tried, trying it closely is a waste.
        found = self._appraisal
        promise = (found.new_gain - TUNING.price_of_a_change) / (found.new_doubt + 1e-12)
        width = min(width, TUNING.widest_round) * (
            1 + min(max(promise, 0), 1) / 2 * (not self._racing)
        )
        come = len(self.edits) - self._proposed_before
        return max(math.ceil(min(width, (outlook.proposals + come) / rounds)) - come, 0)

    def probe(self, outlook: SearchBudget) -> Probe | None:
        if self._asks and self._refreshing:
            return self._race.refresh(self._sightings.stale[:FAILURES_TO_SHOW])
        if self._asks:
            return self._race.survey()
        short = not self._queue and self._short_of_failures(outlook)
        # Edits that seem to mend every failure must still be told apart, while the round lasts.
        in_time = len(self.table) - self._round.began < self._plan(outlook)[1] if short else True
        if not self._queue and (
            not short or (in_time and self._round.failures >= FAILURES_TO_SHOW)
        ):
            self._learn()
            self._queue += self._race.batch(self._appraisal, self._between_fits)
        if self._queue:
            return self._queue.popleft()
        return self._race.survey() if short else None

    def review(self, outlook: SearchBudget, asking: bool, idle: bool) -> Iterator[Screened | Moved]:
        if asking:
            return
        rounds, length = self._plan(outlook)
        self._between_fits = max(TUNING.rollouts_between_fits, length // FITS_A_ROUND)
        if self._asks and self._refreshing:
            self._learn()
            self._refreshing = not idle and self._wants_fresh_failures()
            return
        if self._asks:
            self._asks, self._race = False, Race(self.ground, self._round)
            self._learn()
            return
        if self._queue and not idle:
            return
        self._learn()
        yield from self._drop_culprits()
        over = idle or (rounds > 1 and len(self.table) - self._round.began >= length)
        room = outlook.spare >= 2 * TUNING.rollouts_a_proposal
        # A round only sets rivals against its parent. In the end they all meet, earlier ones too.
        late = over and outlook.share_left < TUNING.final_race and not self._climbing
        final = self._racing and (late or not outlook.proposals)
        # Later edits may need the parent's steps, which a regression would not know to keep.
        noisy = not self._steps and self._round.share_varying > TUNING.most_varying
        if room and (final or noisy):
            yield Moved(parent=list(self._next_parent()), screen="pooled")
        elif over and room and not self._short_of_failures(outlook):
            yield from self._end_the_round(outlook)

    def catch_up(self) -> None:
        self._learn()
        super().catch_up()

    def move(self, parent: Mix) -> None:
        """Begins a round. Rollouts of the last one that come late still count."""
        self._learn()
        last, found = self._round, self._appraisal
        self._left_with |= {name: self.estimate(name) for name in (*last.names, *self._steps)}
        for at, name in enumerate(last.names):
            if name in parent:
                # A rewrite cannot be taken back by itself, so its credit stays as it is.
                mended = found.chances[FAILS][:, at] * last.flips.steady[FAILS].sum(0)
                mended *= not self.edits.rewrites(name, last.parent)
                self._steps[name] = Step(found.mends[at], found.breaks[at], found.helps[at], mended)
        covered = {step for name in parent for step in self._built_on(name)}
        gone = [name for name in last.parent if name not in parent and name not in covered]
        self._dropped = [self._steps.pop(name) for name in gone if name in self._steps]
        super().move(parent)
        self._last, self._round = last, Round(self.table, parent, *self._inheritance(last, parent))
        self._asks, self._proposed_before = True, len(self.edits)
        self._queue.clear()
        self._race = Race(self.ground, self._round)
        self._learn(force=True)
        self._refreshing = self._wants_fresh_failures()

    def best(self, pairs: int, without: Collection[str] = ()) -> Candidate:
        if not (edits := self._worth_their_length(self._next_parent(without))):
            return Candidate()
        flips, size = self._round.flips, self._round.flip_size or 1.0
        gain = max(sum(map(self.worth, edits)) / size, 0)
        gain *= TUNING.holds_up if self._racing else TUNING.understated
        differing = 1.2 * gain + 2 * flips.noise + float(flips.erratic.mean()) / 2
        return Candidate(edits, gain * size, math.sqrt(min(differing, 1)) * size)

    def estimate(self, name: str) -> Member:
        found, names, size = self._appraisal, self._round.names, self._round.flip_size
        rollouts = self.table.rollouts[name]
        if step := self._steps.get(name):
            gain, chance = self._still_gains(step), step.helps
        elif name in names and rollouts:
            gain, chance = found.gains[names.index(name)], found.helps[names.index(name)]
        else:
            return self._left_with.get(name) or self.ground.estimates.get(name) or Member(id=name)
        return Member(
            id=name, rollouts=rollouts, gain=float(f"{gain * size:.4g}"), chance=round(chance, 3)
        )

    def worth(self, name: str) -> float:
        return sum(self.estimate(each).gain or 0.0 for each in (name, *self._built_on(name)))

    def shown(self) -> list[Rollout]:
        """Of the failures, not those that are erratic, or that edit after edit has left alone."""
        failures = self._sightings.fresh
        others = (rollout for rollout in super().shown() if rollout.seed not in failures)
        passed, urgent = self.table.passed, self.ground.urgent
        return [*failures.values(), *(r for r in others if passed(r) or r.seed in urgent)]

    def undecided(self, name: str) -> bool:
        found, names = self._appraisal, self._round.names
        untried = name not in names or not self.table.rollouts[name]
        return untried or bool(found.doubt[names.index(name)] > found.new_doubt)

    def _built_on(self, name: str) -> list[str]:
        """The steps whose text it has taken the place of."""
        edit = self.edits[name]
        return [
            n
            for n in self._steps
            if n != name
            and edit.covers(self.edits[n].section)
            and (not edit.parts or self.edits[n].number < edit.number)
        ]

    def _learn(self, force: bool = False) -> None:
        """Take in new edits and rollouts, and fit the round again if there are any."""
        now, last, ground = self._round, self._last, self.ground
        for name in ground.alive:
            if name not in now.parent and name not in now.names:
                now.add(name)
        for row in range(self._rows_read, len(self.table)):
            if not now.take(row) and last:
                last.take(row)
        first, self._rows_read = not self._rows_read, len(self.table)
        if last and last.fresh:
            last.fit()
            now.flips.memory, anchors = self._inheritance(last, now.parent)
            now.anchors, force = np.where(np.isnan(now.anchors), anchors, now.anchors), True
        if now.fresh or force or first:
            now.fit()
            self.harm.fit()
            self._appraised_without = self._barred()
            self._appraisal = now.appraise(self._appraised_without)
            vars(self).pop("_sightings", None)

    def _inheritance(self, last: Round, parent: Mix) -> tuple[Memory, np.ndarray]:
        memory, anchors = last.memory_for(parent, self._dropped)
        evidence = {n: odds for n, odds in memory.evidence.items() if n in self.ground.alive}
        return replace(memory, evidence=evidence), anchors

    @property
    def _racing(self) -> bool:
        """Whether the latest edits are mostly rewrites."""
        recent = list(self.edits)[-TUNING.first_proposals :]
        return 2 * sum(self.edits.rewrites(n, self.ground.parent) for n in recent) > len(recent)

    @property
    def _climbing(self) -> bool:
        """Whether this round's best is a clear step up from a parent that had moved already."""
        found = self._appraisal
        return bool(self._steps and found.gains[found.taken].sum() > TUNING.clear_step)

    def _plan(self, outlook: SearchBudget) -> tuple[int, int]:
        """The rounds that are left, this one among them, and the rollouts of each."""
        left = max(outlook.spare + len(self.table) - self._round.began, 1)
        whole = max(outlook.spare, 0) + len(self.table) - self.table.unmixed
        usual = math.sqrt(max(whole, 1) * TUNING.usual_search) / TUNING.rounds
        rounds = max(round(left / usual), 1)
        return rounds, left // rounds

    def _barred(self, without: Collection[str] = ()) -> set[str]:
        names = [*self._round.parent, *self._round.names]
        usable = (self.harm.risk(names) <= TUNING.suspected).tolist()
        return {
            name
            for name, safe in zip(names, usable, strict=True)
            if not safe
            or name in without
            or name not in self.ground.alive
            or (self.table.rollouts[name] and name not in self.table.reached)
        }

    def _next_parent(self, without: Collection[str] = ()) -> Mix:
        """The parent, less the steps that now look idle or harmful, with this round's best."""
        now, barred = self._round, self._barred(without)
        found = self._appraisal if barred == self._appraised_without else now.appraise(barred)
        idle = {name for name, step in self._steps.items() if self._still_gains(step) <= 0}
        taken = [now.names[at] for at in sorted(found.taken, key=lambda at: -found.gains[at])]
        # Edits that were on together share the blame for a failure, so each alone may look safe.
        wanted = [name for name in (*now.parent, *taken) if name not in barred | idle]
        risks = self.harm.risk(wanted)
        safest = np.argsort(risks, kind="stable")
        safe = {wanted[at] for at in safest[risks[safest].cumsum() <= TUNING.most_risk_if_weak]}
        staying = [name for name in now.parent if name in safe]
        return self.edits.on_top(
            staying, self.edits.fitting(filter(safe.__contains__, taken), staying)
        )

    def _worth_their_length(self, edits: Mix) -> Mix:
        """Less the weakest, as far as they add up to a negligible share of the gain."""
        gains = {name: max(self.worth(name), 0.0) for name in edits}
        ranked = sorted(edits, key=gains.__getitem__)
        spare = TUNING.negligible_share * sum(gains.values())
        weakest = zip(ranked, accumulate(map(gains.__getitem__, ranked)), strict=True)
        dropped = {name for name, together in weakest if together < spare}
        return edits if self._racing else tuple(name for name in edits if name not in dropped)

    def _still_gains(self, step: Step) -> float:
        """Less the credit for seeds that have since turned out to be erratic."""
        passing = self._round.flips.steady[PASSES].sum(0)
        held = (step.mended @ passing + 0.5) / (step.mended @ step.mended + 0.5)
        return float(step.mends * min(held, 1) - step.breaks)

    def _drop_culprits(self) -> Iterator[Screened]:
        for name, blame in self.harm.convicted(list(self.ground.alive)).items():
            yield self.dropped(name, blame)

    def _end_the_round(self, outlook: SearchBudget) -> Iterator[Screened | Moved]:
        parent = self._next_parent()
        if parent == self._round.parent and not (self._round.names and outlook.proposals):
            return
        on_trial = [name for name in self.ground.alive if name not in parent]
        open_ = [n for n in on_trial if self.undecided(n) or not outlook.proposals]
        for name in on_trial:
            if name in self._round.parent:
                yield self.moved(
                    name, "set_aside", "The search took it up, and then did better without it."
                )
            elif not self.edits.fitting([name], parent):
                yield self.moved(name, "set_aside", TOO_LARGE)
            elif name not in open_[-TUNING.widest_round :]:
                yield self.moved(name, "set_aside", self.why_left_out(name))
        yield Moved(parent=list(parent), screen="rounds")

    def _mendable(self) -> list[str]:
        """The seeds that the parent is likely to fail, and an edit to mend."""
        chances = np.where(np.isnan(self._round.anchors), 0, self._appraisal.mendable)
        bar = TUNING.mendable * max(chances.max(), 0.2)
        return [self.table.seeds[at] for at in np.flatnonzero(chances > bar)]

    @cached_property
    def _sightings(self) -> "_Sightings":
        """A note from a rollout that lacked a step of the parent may tell of a mended fault."""
        parent, found = self.ground.parent, _Sightings({}, [])
        for seed in self._mendable():
            seen = self.table.nearest(seed, parent, failed=True)
            if seen and (set(parent) <= set(seen.on) or not (seen.note or seen.log)):
                found.fresh[seed] = seen
            elif not self.table.has_run(parent, self.table.index[seed]):
                found.stale.append(seed)
        return found

    def _wants_fresh_failures(self) -> bool:
        return len(self._sightings.fresh) < FAILURES_TO_SHOW and bool(self._sightings.stale)

    def _short_of_failures(self, outlook: SearchBudget) -> bool:
        if not outlook.proposals or not np.isnan(self._round.anchors).any():
            return False
        return len(self._mendable()) < FEWEST_FAILURES and self._race.can_survey
