"""`evolve trim`: what each section of the prompt is worth, and whether the rest could go."""

from typing import Any, NamedTuple

from evolve.common import words
from evolve.events.records import ArmFinished, Estimate, Part, Side, Weighed
from evolve.proof.boundary import NORMAL
from evolve.proof.difference import Difference
from evolve.report.model import (
    Cell,
    Fact,
    Notice,
    Report,
    Section,
    Step,
    Table,
    Text,
    Tone,
    folded_table,
)
from evolve.report.sections import facts, notices, record
from evolve.report.sections.prompt import prompt_section
from evolve.report.views.next_step import cannot_advise, export_command
from evolve.report.views.two_policies import TwoPolicies, run_data, run_notices, unfinished
from evolve.report.wording import Wording, wording_of
from evolve.store.arm import StoredArm
from evolve.store.history import History
from evolve.store.run import Run
from evolve.workspace.case_facts import label_in_words

SECTIONS_SHOWN = 60
UNEXERCISED = "A rule that no case needs looks useless here, however much it matters."
_RULE = "A trim needs the whole bar to the right of the dashed line."
_STAYS = {
    "frozen": "frozen",
    "placeholder": "has a placeholder",
    "structure": "front matter, or half of a tag",
    "unmeasured": "tried too seldom to judge",
    "unreached": "never reached the model",
    "crashes": "the agent fails without it",
    "guards": "seems to guard the safety check {dimension}",
    "serves": "seems to help {dimension}",
    "label": "{label} needs it",
    "case": "the case {dimension} needs it",
    "spared": "you kept it",
    "suspect": "a shorter prompt without it failed",
    "last": "a prompt needs one section",
}
# Among many sections, luck takes some intervals just clear of zero. This many half-widths is clear.
CLEAR = 1.75


class _Row(NamedTuple):
    part: Part
    text: str
    gone: bool


def trim_report(history: History, run: Run) -> Report:
    arm, told, inquiry = StoredArm(history, run, "trim"), wording_of(run), run.started.inquiry
    if not (end := arm.finished) or not inquiry:
        return unfinished(arm, "trim")
    whole, weighed, proofs = (
        run.started.first_policy,
        run.events(Weighed, "trim")[-1],
        run.proofs("trim"),
    )
    promising = inquiry.dry_run and proofs and end.reason == proofs[-1].decision.reason
    verdict = "trimmed" if end.kept else "would_trim" if promising else "unchanged"
    shortened, undo = verdict != "unchanged", proofs[-1].id if end.kept else None
    last = arm.trials[-1] if arm.trials else None
    tried = [part.section for part in weighed.parts if last and part.id in last.members]
    shorter = whole.with_sections(*(("prompt", name, None) for name in tried))
    rows = [_Row(p, whole.prompt[p.section], shortened and not p.stays) for p in weighed.parts]

    pairs = (arm.pairs(last) if last else []) + (arm.holdout_pairs if end.holdout else [])
    difference = Difference(pairs, run.objective, weighed.tolerance)
    sides = [Side(name="whole", policy=whole), Side(name="shorter", policy=shorter)]
    place = "tuning and unseen cases" if end.holdout else "tuning cases"
    both = TwoPolicies(arm, told, sides, ("Whole", "Shorter"), difference, place)
    found = difference.estimate(NORMAL.inv_cdf(1 - told.alpha))

    before, after = (sum(map(len, policy.prompt.values())) for policy in (whole, shorter))
    harm = notices.got_worse(both.notices)
    tone, headline = _headline(verdict, 1 - after / before, harm)
    step = _next(arm, undo, bool(harm)) if shortened else _instead(arm, weighed, both.notices)
    if undo and (live := history.readable_live_policy()) and live.policy.hash != end.champion.hash:
        undone = not live.held.keys() & set(end.kept)
        headline = (
            "This trim has been undone" if undone else "The prompt has changed since this trim"
        )
        tone, step = "warn", Step("status", "`evolve status` tells of the current prompt.")

    figures = [Fact("removed", "Sections removed", "None", f"of {len(rows):,}", 0)]
    warnings = [
        n._replace(text=f"With a shorter prompt that was not kept: {n.text}") for n in both.notices
    ]
    if shortened:
        label = "Sections removed" if undo else "Sections that could go"
        size = f"from {before:,} to {after:,} characters"
        figures = [Fact("removed", label, f"{len(tried):,} of {len(rows):,}", size, len(tried))]
        figures += both.facts(found, "Gain of the shorter prompt")
        warnings = [*both.notices, both.size, Notice("unexercised", "warn", UNEXERCISED)]
    whose = "as you asked" if inquiry.tolerance else "by default"
    allowed = Fact(
        "tolerance", "Loss allowed", told.amount(weighed.tolerance), whose, weighed.tolerance
    )
    title = "The prompt, with what " + ("was removed marked" if undo else "could go marked")
    lead = _lead(verdict, end)
    return Report(
        headline,
        lead,
        verdict.replace("_", " "),
        tone,
        [*figures, allowed, facts.spending([arm.spent], told)],
        [*warnings, *run_notices(arm)],
        step,
        [
            *([prompt_section(title, whole, shorter)] if shortened else []),
            _sections(rows, run, told, "removed" if undo else "could go"),
            *both.sections(found, (-weighed.tolerance,), _RULE),
        ],
        run_data(arm, found, lead)
        | {
            "verdict": verdict,
            "dry_run": inquiry.dry_run,
            "tolerance": weighed.tolerance,
            "removed": [row.part.section for row in rows if row.gone],
            "kept": [row.part.section for row in rows if not row.gone],
            "id": undo,
            "characters": {"before": before, "after": after if shortened else before},
            "holdout": end.holdout and end.holdout.model_dump(mode="json"),
        },
        record.context_of(run, history.layout.root.name),
        told.footnote,
    )


def _sections(rows: list[_Row], run: Run, told: Wording, gone: str) -> Section:
    def worth(effect: Estimate | None) -> Cell:
        if not effect or effect.low is None:
            return Cell("not measured")
        return Cell(told.guess(effect.gain), told.interval(effect, run.alpha))

    cells = [
        (
            Cell(row.part.section, row.part.id * row.gone, gone * row.gone, "warn"),
            f"{len(row.text):,}",
            worth(row.part.effect),
            _why(row.part),
        )
        for row in rows
    ]
    about = "How much better the score is with a section than without it. These are estimates."
    table = Table(("Section", "Characters", "Worth", "Why"), cells, (1,))
    blocks = [Text(about), *folded_table(table, SECTIONS_SHOWN, "section")]
    data = {"sections": list(map(_data, rows))}
    return Section("sections", "What each section is worth", blocks, data, brief=True)


def _why(part: Part) -> str:
    found = part.effect
    gain, half = (found.gain, found.gain - (found.low or 0.0)) if found else (0.0, 0.0)
    if part.stays == "helps":
        return "helps" if gain > CLEAR * half else "may help"
    if not part.stays:
        return "seems to do harm" if gain < -CLEAR * half else "no clear effect"
    return _STAYS.get(part.stays, "").format(
        dimension=part.dimension, label=label_in_words(part.dimension or "")
    )


def _data(row: _Row) -> dict[str, Any]:
    part, effect = row.part, row.part.effect
    return {
        "section": part.section,
        "characters": len(row.text),
        "effect": effect and effect.gain,
        "low": effect and effect.low,
        "high": effect and effect.high,
        "removed": row.gone,
        "why": _why(part),
        "id": part.id or None,
    }


def _headline(verdict: str, saved: float, harm: str) -> tuple[Tone, str]:
    if verdict == "unchanged":
        return "plain", "Nothing was removed"
    shorter = (
        f"The prompt {'is' if verdict == 'trimmed' else 'could be'} {words.percent(saved)} shorter"
    )
    if harm:
        return "warn", f"{shorter}, but {harm}"
    return ("good", f"{shorter}, and about as good") if verdict == "trimmed" else ("plain", shorter)


def _lead(verdict: str, end: ArmFinished) -> str:
    if verdict == "would_trim":
        return f"{end.reason} This was a dry run: nothing was changed, and nothing is proved yet."
    if verdict == "unchanged":
        return f"{end.reason} The prompt is as it was."
    return end.reason


def _next(arm: StoredArm, undo: str | None, harmed: bool) -> Step:
    if doubt := cannot_advise(arm.history, arm.run):
        return doubt
    if not undo:
        return Step(
            "trim",
            "Read the sections that could go. The same `evolve trim` without `--dry-run` asks "
            "about each that you wrote, and `--yes` agrees to all. It pays only for a last test.",
        )
    export, back = export_command(arm.history, "prompt"), f"`evolve revert {undo}` undoes the trim."
    if harmed:
        return Step("review", f"Do not ship it unless you can accept what got worse. {back}")
    return Step("ship", f"Read what was removed, and ship it: {export}. {back}")


def _instead(arm: StoredArm, weighed: Weighed, found: list[Notice]) -> Step:
    """The next step when nothing was removed."""
    causes = [trial.decision.cause for trial in arm.trials if trial.decision]
    if causes[-1:] == ["critical"] or any(n.harm and n.kind == "safety" for n in found):
        return Step(
            "freeze",
            "Keep your prompt: a shorter one was less safe. Name the sections that may guard "
            "against that under `mutator.frozen` in program.md, and trim again.",
        )
    if not causes and all(part.stays not in ("", "unmeasured") for part in weighed.parts):
        return Step("keep", "Keep your prompt. `evolve run` searches for a better one.")
    more = "More cases (`evolve add FILE`), a larger budget or a wider `--tolerance` may help."
    return Step("settle", f"Keep your prompt. {more}")
