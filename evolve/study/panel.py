"""The panel: fixed labelled states, each put to both engines. No agent runs."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from evolve.common.errors import InputError
from evolve.common.schema import parse
from evolve.decide import Decision, Engine, decide
from evolve.models.prices import cost_of
from evolve.study.engines import keys_of, model_of, open_engine, outage, outage_note
from evolve.study.panel_figures import default_baseline
from evolve.study.panel_file import Item, QuestionSpec, read_panel
from evolve.study.plan import Plan, Worker, register
from evolve.study.readmission import answer_fields
from evolve.study.records import Answer, Answers, FailedAttempt
from evolve.study.settings import PanelSettings, StudyLayout, StudySettings
from evolve.workspace.credentials import unset


def plan_panel(layout: StudyLayout, settings: StudySettings) -> Plan:
    if (own := settings.panel) is None:
        raise InputError(layout.program, "this key is missing", "Add it, with `engines`.", "panel")
    items = read_panel(layout.root / own.file, _default_question(own, layout))
    baseline = own.baseline or default_baseline(list(own.engines))
    arms = sorted(own.engines, key=lambda name: name != baseline)
    registered = register(
        settings,
        own,
        None,
        kind="panel",
        arms=arms,
        models={name: model_of(own.engines[name]) for name in arms},
        planned=len(items) * len(arms),
        tolerance=own.tolerance,
        cases=[item.model_dump(mode="json", exclude_defaults=True) for item in items],
    )
    keys = [key for engine in own.engines.values() for key in keys_of(engine)]
    missing = unset([*keys, *settings.credentials])
    return Plan(layout, settings, own, registered, missing, partial(_open, own, items))


def _default_question(
    own: PanelSettings, layout: StudyLayout
) -> QuestionSpec | dict[str, QuestionSpec]:
    if own.questions:
        return parse(dict[str, QuestionSpec], own.questions, f"{layout.program}: panel.questions")
    if own.question is not None:
        return parse(QuestionSpec, own.question, f"{layout.program}: panel.question")
    from evolve.runtime.judges import SUPPORT_QUESTION

    return QuestionSpec.model_validate(SUPPORT_QUESTION.data())


@asynccontextmanager
async def _open(own: PanelSettings, items: list[Item], plan: Plan) -> AsyncIterator[Worker]:
    arms, masker = plan.registered.arms, plan.masker
    engines: dict[str, Engine] = {}

    async def ask(job: int) -> Answer | Answers | FailedAttempt:
        item, name = items[job // len(arms)], arms[job % len(arms)]
        decision = await decide(
            engines[name],
            masker.data(item.state),
            {key: asked.question() for key, asked in item.asked.items()},
            timeout=own.timeout,
            tolerance=own.tolerance,
        )
        if decision.exception and (gap := outage(decision.exception)):
            note = outage_note(name, own.engines[name], decision.exception)
            return FailedAttempt(arm=name, gap=gap, note=note)
        tokens = decision.usage and replace(decision.usage, model=model_of(own.engines[name]))
        usd = cost_of(tokens, plan.settings.prices) if tokens else None
        raw = json.dumps(masker.data(decision.raw))
        parts = [_answer(item, key, name, decision, raw) for key in item.asked]
        whole = Answers(parts=parts) if item.questions else parts[0]
        return whole.model_copy(update={"usd": usd or 0.0, "unpriced": usd is None})

    async with AsyncExitStack() as stack:
        for name in arms:
            engine = open_engine(own.engines[name], plan, f"panel.engines.{name}")
            engines[name] = await stack.enter_async_context(engine)
        yield ask


def _answer(item: Item, name: str, engine: str, decision: Decision, raw: str) -> Answer:
    assert item.split
    return Answer(
        state=f"{item.id}/{name}" if item.questions else item.id,
        source=item.source,
        engine=engine,
        kind=item.asked[name].type,
        split=item.split,
        label=item.label[name] if item.questions else item.label,
        **answer_fields(decision.answers.get(name), decision.error or ""),
        seconds=round(decision.seconds, 6),
        raw=raw,
        question_name=name if item.questions else None,
        pool=item.pool,
    )
