"""All that the ledger can say. The state of a run is these events, applied in order."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from evolve.common.money import Tokens
from evolve.common.protocol import Flaw, Gap
from evolve.policy import Mutation, Policy, Surface
from evolve.policy.mutation import Value
from evolve.workspace.case_facts import CaseFacts, label_in_words
from evolve.workspace.contract import Keep
from evolve.workspace.rubric import Rubric

SearchArm = Literal["gate", "never", "random"]
ArmName = Literal["gate", "never", "random", "measure", "replicate", "compare", "trim"]
RunVerdict = Literal["confirmed", "unconfirmed", "unchanged", "reverted", "inconclusive"]
RuleName = Literal[
    "sequential",
    "exact",
    "coin",
    "holdout",
    "sequential-2",
    "by-seed",
    "holdout-2",
    "compare",
    "trim",
    "trim-holdout",
    "final",
]
ScreenName = Literal["rounds", "pooled", "tidy"]
Move = Literal["set_aside", "recalled", "dropped", "undecided"]
HarmKind = Literal["critical", "auxiliary", "unscored", "label"]
EndCause = Literal["budget", "candidates", "ideas", "stop_rule", "unmeasured"]
Purpose = Literal["baseline", "probe", "screen", "trial", "holdout", "check", "labels"]
Cause = Literal[
    "gain",
    "no_gain",
    "critical",
    "auxiliary",
    "incomplete",
    "unreached",
    "noise",
    "coin",
    "stopped",
    "label",
]
# Only `compare` and `trim` give these others.
AnyCause = Cause | Literal["loss", "failing", "equivalent", "unclear", "blind"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Look(Record):
    """After this many pairs: pass at a z of `keep` or more, give up below `quit`."""

    pairs: int
    keep: float | None
    quit: float


class Plan(Record):
    """A paired comparison, fixed before its first rollout. A set of changes has `sections`.

    In a search's test, the first `holdout_pairs` are on the holdout. A test is `one_pass` if the
    audit's scores repeat, so that a second pair on a seed would add nothing.
    """

    rule: RuleName
    before: str
    after: str
    section: str = ""
    sections: list[str] = Field(default_factory=list)
    seeds: list[str]
    weights: list[float]
    alpha: float
    margin: float = 0.0
    exposure: int = 0
    looks: list[Look] = Field(default_factory=list)
    rng: int = 0
    tolerance: float | None = None
    holdout_pairs: int = 0
    one_pass: bool = False


class Estimate(Record):
    """A gain, signed so that higher is better, with its interval at 1 - 2 alpha."""

    gain: float
    low: float | None
    high: float | None


class Fall(Record):
    """A label that a change wrecks, or with `is_case` a case that must pass and now fails.

    `before` and `after` are means of the goal over so many `cases`.
    """

    name: str
    is_case: bool = False
    cases: int
    before: float
    after: float

    @property
    def subject(self) -> str:
        return f"the case {self.name}" if self.is_case else label_in_words(self.name)


class Decision(Record):
    keep: bool
    cause: AnyCause
    reason: str
    pairs: int
    estimate: Estimate | None = None
    z: float | None = None
    needed: float | None = None
    penalty: float = 0.0
    falls: list[Fall] = Field(default_factory=list)


class Shift(Record):
    """One dimension on the holdout."""

    before: float
    after: float
    estimate: Estimate


class Finding(Record):
    """What the holdout showed. `alpha` is there if earlier looks have made it stricter."""

    verdict: RunVerdict
    reason: str
    seeds: int
    pairs: int
    goal: Shift | None
    p: float | None
    dimensions: dict[str, Shift]
    alpha: float | None = None
    falls: list[Fall] = Field(default_factory=list)


class Unproved(Record):
    """The best candidate of a search, which leads the champion and was not proved.

    `estimate` is from the holdout, at `alpha`, and None if the budget left no room for a test.
    A run with `rollouts_needed`, and `holdout_needed` seeds if that is set, is likely to settle it.
    """

    policy: Policy
    changes: list[str]
    alpha: float
    estimate: Estimate | None = None
    pairs_needed: int | None = None
    rollouts_needed: int | None = None
    holdout_needed: int | None = None


class Spread(Record):
    n: int
    mean: float
    within_sd: float | None
    between_sd: float | None


class Spent(Record):
    """`lost`, `void` and `reused` are among `rollouts`. `usd` is a floor if any was `unpriced`."""

    rollouts: int = 0
    lost: int = 0
    void: int = 0
    reused: int = 0
    candidates: int = 0
    seconds: float = 0.0
    usd: float = 0.0
    usd_by_role: dict[str, float] = Field(default_factory=dict)
    usage: dict[str, Tokens] = Field(default_factory=dict, description="By role.")
    unpriced: int = 0


class Noise(Record):
    """What the `never` arm saw. `drift` is the goal's later mean less its baseline, by seed."""

    trials: int
    false_keeps: int
    goal: Spread | None
    drift: Estimate | None


class Side(Record):
    """A policy as the user named it, and by role any models in place of the contract's."""

    name: str
    policy: Policy
    models: dict[str, str] = Field(default_factory=dict)


class Inquiry(Record):
    """What `compare` or `trim` was asked. `sides` are A and B, or the policy of a dry run.

    A comparison leaves out the `quoted` cases, and a trim leaves in the `spared` sections.
    """

    sides: list[Side] = Field(default_factory=list)
    tolerance: float | None = None
    holdout: bool = False
    dry_run: bool = False
    quoted: list[str] = Field(default_factory=list)
    spared: list[str] = Field(default_factory=list)


# results.jsonl


class RunStarted(Record):
    """`seed` seeds the random choices. `audit_settings` has hashes of what a Python audit held."""

    type: Literal["run_started"] = "run_started"
    contract: str
    arms: list[ArmName]
    seed: int
    ordinal: int
    replicate: int
    subject: str | None = None
    policy: Policy
    goal: str
    rubric: Rubric
    settings: dict[str, Any]
    prose: str
    holdout: str
    caveats: list[str] = Field(default_factory=list)
    keep: Keep = "single"
    audit_settings: dict[str, str] = Field(default_factory=dict)
    priority: list[str] = Field(default_factory=list, description="Seeds from `evolve add`.")
    inquiry: Inquiry | None = None
    measurement: str | None = Field(None, description="The epoch, less what a Python audit held.")
    inherited: list["Changed"] = Field(
        default_factory=list,
        description="Format 2: changes of earlier runs that no holdout had checked.",
    )
    looks: int = Field(0, description="Earlier tests on this holdout that confirmed nothing.")

    @property
    def first_policy(self) -> Policy:
        """A comparison or a dry run starts from its first side, which need not be `policy`."""
        return self.inquiry.sides[0].policy if self.inquiry and self.inquiry.sides else self.policy


class Member(Record):
    """What the screen made of one mutation in a set: estimates, and no proof.

    `gain` is in the goal's units, and `chance` is that of helping at all.
    """

    id: str
    rollouts: int = 0
    gain: float | None = None
    chance: float | None = None


class TrialOpened(Record):
    """`mutation` is None in a test of several, which `members` lists, and in one of none."""

    type: Literal["trial_opened"] = "trial_opened"
    trial: int
    mutation: str | None
    members: list[Member] = Field(default_factory=list)
    plan: Plan

    @property
    def ids(self) -> list[str]:
        return [self.mutation] if self.mutation else [member.id for member in self.members]


class TrialClosed(Record):
    """`unchecked` has the labels for which cases or budget were too few to rule out harm."""

    type: Literal["verdict"] = "verdict"
    trial: int
    mutation: str | None
    members: list[str] = Field(default_factory=list)
    decision: Decision
    unchecked: list[str] = Field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        return [self.mutation] if self.mutation else self.members


class Part(Record):
    """What a section adds to the goal, and why it stays. If it may go, `id` is its removal's."""

    section: str
    id: str = ""
    effect: Estimate | None = None
    stays: str = ""
    dimension: str = ""


class Weighed(Record):
    """A trim has estimated what each section of the prompt is worth. That proves nothing."""

    type: Literal["weighed"] = "weighed"
    tolerance: float
    parts: list[Part]


class Moved(Record):
    """The search now stands on the champion with these changes. That proves nothing.

    `screen` is how it chooses rollouts from here on. In `rounds`, each move begins a round.
    """

    type: Literal["moved"] = "moved"
    parent: list[str]
    screen: ScreenName | None = None


class SearchEnded(Record):
    """`cause` is None where the end was not that of a search, or came before format 3."""

    type: Literal["search_ended"] = "search_ended"
    reason: str
    cause: EndCause | None = None


class HoldoutOpened(Record):
    type: Literal["holdout_opened"] = "holdout_opened"
    plan: Plan


class HoldoutClosed(Record):
    type: Literal["holdout"] = "holdout"
    finding: Finding
    unchecked: list[str] = Field(default_factory=list)


class ArmFinished(Record):
    type: Literal["arm_finished"] = "arm_finished"
    verdict: RunVerdict
    reason: str
    champion: Policy
    kept: list[str]
    holdout: Finding | None
    noise: Noise | None
    spent: Spent
    gaps: dict[str, int]
    delivery: dict[str, int]
    inherited: list[str] = Field(default_factory=list, description="Earlier changes, checked here.")
    unproved: Unproved | None = None

    @property
    def best(self) -> Policy:
        return self.unproved.policy if self.unproved else self.champion

    @property
    def checked(self) -> list[str]:
        """The changes that the holdout's figures are of."""
        return [*self.inherited, *self.kept]


class Halted(Record):
    """The run stopped before its end, and can be resumed."""

    type: Literal["halted"] = "halted"
    reason: str


class Resumed(Record):
    """If the contract has changed outside the epoch, this has its new hash, settings and prose."""

    type: Literal["resumed"] = "resumed"
    contract: str | None = None
    settings: dict[str, Any] | None = None
    prose: str | None = None


class Waiting(Record):
    """An outage. The next try is in `seconds`, and the run halts if it lasts `halts_in` more."""

    type: Literal["waiting"] = "waiting"
    source: Literal["audit", "mutator"]
    reason: str
    seconds: float
    halts_in: float


class Recovered(Record):
    """An outage is over. It took so many `seconds`, and cost so many `rollouts`."""

    type: Literal["recovered"] = "recovered"
    source: Literal["audit", "mutator"]
    seconds: float
    rollouts: int


class Discarded(Record):
    """The audit's files changed, so the arm's rollouts between row `after` and this are void."""

    type: Literal["discarded"] = "discarded"
    after: int
    reason: str


class RunEnded(Record):
    type: Literal["run_ended"] = "run_ended"
    abandoned: bool = False


# baseline.jsonl


class Baseline(Record):
    """Generation 0. `reused` if an earlier arm or run measured it."""

    type: Literal["baseline"] = "baseline"
    policy: str
    audits: int
    reused: bool
    rollouts: int
    dimensions: dict[str, Spread]
    rollout_seconds: float
    rollout_usd: float | None


# mutations.jsonl


class Proposed(Record):
    """`added` holds the new items of a mutation that only extends a list, so it can be rebased.

    If it was written `from_failures`, `written_from` has their seeds, where they are known.
    `carried` is the earlier run that left it undecided, and it then costs no candidate.
    """

    type: Literal["proposed"] = "proposed"
    id: str
    key: str
    mutation: Mutation
    added: list[str] | None = None
    from_failures: bool = False
    written_from: list[str] = Field(default_factory=list)
    carried: str | None = None

    @property
    def text(self) -> str:
        """What it puts in the policy. Of a list, only the new items."""
        value = self.added or self.mutation.value
        if value is None:
            return "(removes the section)"
        if isinstance(value, dict):
            return "\n\n".join(value.values())
        return "\n".join(value) if isinstance(value, list) else str(value)


class Refused(Record):
    type: Literal["refused"] = "refused"
    reason: str
    proposal: str
    duplicate: bool = False
    counted: bool = True


class Asked(Record):
    """A paid call to the mutator is about to start. `usd` is reserved for it."""

    type: Literal["asked"] = "asked"
    usd: float


class Answered(Record):
    """The mutator's call has ended: at this cost, in failure, or saying why no more will come."""

    type: Literal["answered"] = "answered"
    usd: float | None = 0.0
    usage: Tokens | None = None
    written: int = Field(0, description="Output tokens, estimated if they were not reported.")
    error: str | None = None
    exhausted: str | None = None
    outage: bool = Field(False, description="The error costs no candidate.")


class Screened(Record):
    """A mutation's place in the screen changed. Its numbers are no evidence of gain.

    `harm` is set if it was dropped for doing harm.
    """

    type: Literal["screened"] = "screened"
    id: str
    status: Move
    reason: str
    rollouts: int = 0
    gain: float | None = None
    harm: HarmKind | None = None


class Changed(Record):
    """A section is about to change. For the live policy, `Written` says that it has.

    A `set_size` above 1 means that its test proved the set, and not this change alone.
    """

    type: Literal["changed"] = "changed"
    id: str
    kind: Literal["keep", "apply", "revert"]
    live: bool
    surface: Surface
    section: str
    previous: Value
    value: Value
    position: int | None = None
    set_size: int = 1
    policy: str
    hypothesis: str = ""
    reason: str = ""

    @property
    def place(self) -> tuple[Surface, str]:
        return self.surface, self.section


class Written(Record):
    type: Literal["written"] = "written"
    id: str


class Unsettled(Record):
    """A write or a restore failed or is in doubt. No run starts until it is settled."""

    type: Literal["unsettled"] = "unsettled"
    id: str
    reason: str


class Settled(Record):
    """The user chose to leave the section as it stands."""

    type: Literal["settled"] = "settled"
    id: str


# rollouts/<run>-<arm>.jsonl


class Launched(Record):
    """Rollouts are about to start. `usd` is reserved for each."""

    type: Literal["launched"] = "launched"
    count: int
    usd: float = 0.0


class Lost(Record):
    """Rollouts that were under way when the run stopped. They are charged, and are no gaps."""

    type: Literal["lost"] = "lost"
    count: int


class Unstarted(Record):
    """A rollout was launched, but never began. It is not charged, and its slot is open again."""

    type: Literal["unstarted"] = "unstarted"
    purpose: Purpose
    seed: str
    trial: int | None = None
    slot: int | None = None


class Void(Record):
    """A rollout that is charged and counts for nothing. Its slot is open again.

    It failed in an outage, or ran on edited code, or was a `check` that the audit works.
    """

    type: Literal["void"] = "void"
    purpose: Purpose
    seed: str
    policy: str
    trial: int | None = None
    slot: int | None = None
    gap: Gap | None = None
    note: str = ""
    log: str | None = None
    usage: dict[str, Tokens] | None = None
    usd: dict[str, float] | None = None
    unpriced: bool = False


class Rollout(Record):
    """`on` names the mutations added to the champion; `slot` is its place in its plan.

    `answer` is what the agent answered, where the audit reports it and it is short.
    """

    type: Literal["rollout"] = "rollout"
    purpose: Purpose
    seed: str
    policy: str
    epoch: str
    generation: int = 0
    on: tuple[str, ...] = ()
    trial: int | None = None
    slot: int | None = None
    scores: dict[str, float] | None = None
    gap: Gap | None = None
    note: str = ""
    answer: str | None = None
    fields: dict[str, float] | None = None
    flaw: Flaw | None = None
    unreached: tuple[str, ...] = ()
    log: str | None = None
    delivery: str | None = None
    usage: dict[str, Tokens] | None = None
    usd: dict[str, float] | None = None
    unpriced: bool = False
    seconds: float = 0.0
    reused: bool = False
    case: CaseFacts | None = None

    @property
    def unit(self) -> str:
        """Its unit of evidence: its case, or the group that the case is in."""
        return (self.case and self.case.group) or self.seed

    def voided(self) -> Void:
        return Void.model_validate(
            dict(self) | {"type": "void", "note": self.note * bool(self.gap)}
        )


Event = Annotated[
    RunStarted
    | TrialOpened
    | TrialClosed
    | Weighed
    | Moved
    | SearchEnded
    | HoldoutOpened
    | HoldoutClosed
    | ArmFinished
    | Halted
    | Resumed
    | Waiting
    | Recovered
    | Discarded
    | RunEnded
    | Baseline
    | Proposed
    | Refused
    | Asked
    | Answered
    | Screened
    | Changed
    | Written
    | Unsettled
    | Settled
    | Launched
    | Lost
    | Unstarted
    | Void
    | Rollout,
    Field(discriminator="type"),
]
