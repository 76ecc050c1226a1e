"""An experiment's client of the mutator: builds briefs, and filters the proposals."""

import math
import re
from collections.abc import Iterator
from functools import cached_property

from evolve.common import words
from evolve.diagnosis.catalogue import Catalogue, catalogue_of
from evolve.diagnosis.change_effects import change_effects
from evolve.diagnosis.mistakes import Mistakes
from evolve.events import changes, records
from evolve.events.records import Event, Proposed, Refused, Rollout
from evolve.experiments.past import ATTEMPTS_SHOWN
from evolve.experiments.proposing import ProposingExperiment
from evolve.mutators.base import (
    NOTHING_TO_ADD,
    Attempt,
    Brief,
    Diagnosis,
    Failure,
    Mutator,
    Offer,
    Unusable,
)
from evolve.mutators.guards import Guards, proposal
from evolve.mutators.rewrites import lost_sentences
from evolve.policy import Mutation

WORST_SHOWN = 8
REFUSALS_SHOWN = 10
PROPOSAL_CHARS = 2_000


class MutatorClient:
    """Asks for proposals and vets them.

    If the contract was `revised`, a list is read from its start.
    """

    def __init__(self, experiment: ProposingExperiment, mutator: Mutator, revised: bool) -> None:
        workspace, proposals, past = (
            experiment.workspace,
            experiment.proposals,
            experiment.setup.past,
        )
        self._workspace, self._experiment, self._proposals = workspace, experiment, proposals
        self._mutator, self._guards, self._parent = mutator, Guards(workspace), experiment.parent
        self._seeds = {seed.id: seed for seed in workspace.seeds.search}
        known = (*past.carry_over.proposals, *proposals.by_id.values())
        self._tried = past.closed | {each.key: each.id for each in known}
        self._had = set(proposals.by_id if revised else ())
        # A mutator may well offer again, once, what the last run left undecided.
        self._excused = {each.id for each in past.carry_over.proposals}
        # What the mutator was last shown, and the parent and count of rollouts that it was for.
        self._seen: list[Failure] = []
        self._seen_at = ("", -1)
        # The count of rollouts at which a mutator that writes many at once was last answered.
        self._answered_at, self._in_bulk = -math.inf, False
        # The same, whether or not the answer was of any use.
        self._called_at = -math.inf
        mutator.resume(0 if revised else proposals.new + len(proposals.refusals), self._tried)

    @property
    def mutator(self) -> Mutator:
        return (self._experiment.tidying and self._mutator.tidier()) or self._mutator

    @property
    def can_tidy(self) -> bool:
        return self._mutator.tidier() is not None and not self._workspace.named_prompts

    @property
    def has_proposed(self) -> bool:
        return bool(self._proposals.new)

    @property
    def reserved(self) -> int:
        return self._experiment.reserved

    @property
    def failure(self) -> str | None:
        errors, budget = self._proposals.mutator_errors, self._experiment.budget
        nothing_came = not self._proposals.by_id and budget.candidates_left <= 0
        if len(errors) >= (1 if nothing_came else self._workspace.contract.stop.failures_in_a_row):
            return f"The mutator failed {len(errors)} times in a row. Last: {errors[-1]}"
        spent = budget.limits.mutator_tokens - budget.mutator_tokens_left
        stuck = spent and self.mutator.max_tokens > budget.mutator_tokens_left
        proposals = self._proposals
        if (
            stuck
            and proposals.refusals
            and not any(p.from_failures for p in proposals.by_id.values())
        ):
            return (
                f"The mutator wrote {spent:,} tokens and no usable change, and "
                f"`budget.mutator_tokens` allows no more. Last: {proposals.refusals[-1].reason}"
            )
        return None

    @property
    def wanted(self) -> int:
        """How many proposals to ask for now.

        A model's call is expensive, so it waits until enough are wanted and its last ones have been
        tried.
        """
        wanted, budget = self._experiment.proposals_wanted(), self._experiment.budget
        in_bulk = self.mutator.fewest > 1 and not self._experiment.tidying
        if wanted and in_bulk and self._proposals.having("screening"):
            just_answered = budget.rollouts - self._answered_at < budget.slots
            just_answered |= (
                budget.rollouts < self._called_at + self._experiment.rollouts_between_calls
            )
            return 0 if just_answered or wanted < self.mutator.fewest // 2 else wanted
        return wanted

    def brief(self) -> Brief:
        experiment, workspace, proposals = self._experiment, self._workspace, self._proposals
        self._parent, budget = experiment.parent, experiment.budget
        self._in_bulk = self.mutator.fewest > 1
        value, best = workspace.objective.value, workspace.objective.best
        if self._seen_at != (now := (self._parent.hash, budget.rollouts - budget.running)):
            ranked = sorted(experiment.shown_rollouts(), key=lambda r: value(r.scores) or 0)
            self._seen = list(map(self._as_shown, ranked))
            self._seen_at = now
        failures = [each for each in self._seen if value(each.scores) != best]
        earlier = (
            a
            for a in experiment.setup.past.attempts
            if a.mutation and a.mutation.id not in proposals.by_id
        )
        tried = map(self._attempt, list(proposals.by_id)[-ATTEMPTS_SHOWN:])
        reasons = dict.fromkeys(each.reason for each in proposals.refusals[-REFUSALS_SHOWN:])
        refused = (Attempt(None, "refused", reason) for reason in reasons)
        return Brief(
            prose=workspace.prose,
            goal=workspace.contract.goal,
            rubric=dict(workspace.rubric),
            champion=self._parent,
            surfaces=workspace.contract.mutator.surfaces,
            inventory=workspace.inventory,
            worst=failures[:WORST_SHOWN],
            history=[*earlier, *tried, *refused],
            count=int(min(max(self.wanted, self.mutator.fewest), budget.candidates_left)),
            failures=failures,
            successes=self._seen[len(failures) :],
            added=frozenset(experiment.setup.priority),
            diagnosis=self._diagnosis() if self.mutator.max_tokens else Diagnosis(),
            original=experiment.setup.start if experiment.tidying else None,
        )

    def _diagnosis(self) -> Diagnosis:
        experiment, seeds, objective = self._experiment, self._seeds, self._workspace.objective
        rollouts, latest = experiment.scored_rollouts(), experiment.nearest_rollouts()
        run, effects = {each.seed for each in latest}, change_effects(rollouts, objective).items()
        return Diagnosis(
            list(map(self._as_shown, latest)),
            [seeds[name] for name in experiment.setup.screened if name not in run],
            {each.id for each in Mistakes(rollouts, objective, self._catalogue).suspects()},
            {name: [seeds[case] for case in effect.mends] for name, effect in effects},
            {name: [seeds[case] for case in effect.breaks] for name, effect in effects},
        )

    @cached_property
    def _catalogue(self) -> Catalogue:
        return catalogue_of(self._workspace)

    def _as_shown(self, rollout: Rollout) -> Failure:
        seed, scores = self._seeds[rollout.seed], dict(rollout.scores or {})
        stale = not set(self._experiment.taken) <= set(rollout.on)
        return Failure(
            seed, scores, rollout.note, rollout.log, rollout.answer, stale, rollout.fields or {}
        )

    def events(self, offer: Offer, outage: bool) -> Iterator[Event]:
        """The events for an offer. `Answered` comes last, since it marks the end of the call."""
        experiment, before = self._experiment, self._proposals.new
        for item in offer.proposals:
            if self.mutator.listed and isinstance(item, Mutation) and item.id in self._had:
                continue
            # Once it is tidying, the search has no use for anything but a whole prompt.
            tidy = isinstance(item, Unusable) or item.is_whole
            ended = experiment.search_ended or (experiment.tidying and not tidy)
            if not ended and experiment.budget.candidates_left > 0:
                yield self._judge(item, offer)
            else:
                # It has been paid for, so it is kept where the user can find it.
                text = item.text if isinstance(item, Unusable) else item.model_dump_json()
                over = "the search had ended" if ended else "all candidates were used"
                late = self._refused(text, f"It came when {over}, and was not tried.")
                yield late.model_copy(update={"counted": False})
        if self._in_bulk and not offer.error:
            self._called_at = experiment.budget.rollouts
            if self._proposals.new > before or NOTHING_TO_ADD in offer.proposals:
                self._answered_at = self._called_at
        if experiment.budget.asking is not None or offer.error or offer.exhausted:
            yield records.Answered(
                usd=offer.usd,
                usage=offer.usage,
                written=offer.written,
                outage=outage,
                error=offer.error and self._workspace.masker.text(offer.error),
                exhausted="There were no more changes to try." if offer.exhausted else None,
            )

    def _attempt(self, name: str) -> Attempt:
        found, (status, reason) = self._experiment.estimate(name), self._proposals.states[name]
        mutation = self._proposals.by_id[name].mutation
        taken = name in self._experiment.taken
        return Attempt(mutation, status, reason, found.gain, found.rollouts, taken)

    def _judge(self, item: Mutation | Unusable, offer: Offer) -> Proposed | Refused:
        if isinstance(item, Unusable):
            return self._refused(item.text, item.reason)
        parent, text = self._parent, repr(item.model_dump())
        by_a_model = bool(self.mutator.max_tokens)
        item = self._guards.without_quotes(item, parent) if by_a_model else item
        proposed = proposal(item, parent)
        same_id = proposed.id if proposed.id in self._proposals.by_id else None
        if earlier := self._tried.get(proposed.key, same_id):
            refusal = self._refused(
                text, f"{item.label}: a duplicate of {earlier}.", duplicate=True
            )
            excused = earlier in self._excused
            self._excused.discard(earlier)
            return refusal.model_copy(update={"counted": False}) if excused else refusal
        if (changed := changes.combined([proposed], parent)).hash == parent.hash:
            return self._refused(
                text, f"{item.label}: the policy says this already.", duplicate=True
            )
        if objection := self._guards.objection(item, parent):
            return self._refused(text, f"{item.label}: {objection}")
        start = self._experiment.setup.start
        if by_a_model and item.is_whole and (lost := lost_sentences(start, parent, changed)):
            return self._refused(
                text,
                f"{item.label}: it drops the author's {words.one_line(lost[0], 100)!r}. "
                "To remove that, change its own section.",
            )
        self._tried[proposed.key] = proposed.id
        sources = self._sources(item, offer)
        origin = {"from_failures": offer.from_failures or bool(sources), "written_from": sources}
        return proposed.model_copy(update=origin)

    def _sources(self, mutation: Mutation, offer: Offer) -> list[str]:
        """The seeds that its evidence names, or else all the failures that its writer read."""
        if self.mutator.listed:
            return []
        evidence = mutation.evidence
        shown = (each.seed.id for each in self._seen if each.seed.id in evidence)
        named = [s for s in shown if re.search(rf"(?<![\w-]){re.escape(s)}(?![\w-])", evidence)]
        return named or list(offer.read)

    def _refused(self, text: str, reason: str, duplicate: bool = False) -> Refused:
        mask = self._workspace.masker.text
        return Refused(
            reason=mask(reason),
            proposal=mask(text)[:PROPOSAL_CHARS].encode(errors="replace").decode(),
            duplicate=duplicate,
            counted=not self.mutator.listed,
        )
