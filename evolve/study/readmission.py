"""Turns an engine's reply into a stored answer, and does so again with another tolerance."""

import json
from typing import Any

from evolve import decide
from evolve.study.panel_file import QUESTION, Item
from evolve.study.records import Answer, Study


def answer_fields(answer: decide.Answer | None, error: str) -> dict[str, Any]:
    match answer:
        case decide.ChoiceAnswer(choice, probabilities):
            return {"choice": choice, "probabilities": probabilities}
        case decide.NoulAnswer(probability):
            return {"probability": probability}
        case decide.ScoreAnswer(_, levels):
            return {"probabilities": list(levels)}
    return {"error": error.removeprefix("inadmissible: ").removeprefix(f"{QUESTION}: ")}


def readmitted(study: Study, tolerance: float) -> list[Answer]:
    """The study's answers, had it been run with this tolerance. Failed calls stay failed."""
    items = [Item.model_validate(case) for case in study.registered.cases]
    by_state = {
        f"{item.id}/{name}" if item.questions else item.id: item
        for item in items
        for name in item.asked
    }
    return [_readmit(answer, by_state[answer.state], tolerance) for answer in study.answers]


def _readmit(answer: Answer, item: Item, tolerance: float) -> Answer:
    if (raw := json.loads(answer.raw)) is None:
        return answer
    questions = {name: asked.question() for name, asked in item.asked.items()}
    try:
        fields = answer_fields(
            decide.admit(questions, raw, tolerance)[answer.question_name or QUESTION], ""
        )
    except decide.Inadmissible as refusal:
        fields = answer_fields(None, str(refusal))
    blank = dict.fromkeys(("choice", "probabilities", "probability", "error"))
    return answer.model_copy(update=blank | fields)
