"""Typed decisions: Choice, Noul and Score, answered by an engine and used only once admitted.

The engines are in `evolve.decide.llm` and `evolve.decide.jev`. Each loads its own client library.
"""

from evolve.common.money import Tokens
from evolve.decide.admission import STRICT_TOLERANCE, Inadmissible, admit
from evolve.decide.decision import Decision, Engine, EngineReply, decide
from evolve.decide.questions import (
    Answer,
    Choice,
    ChoiceAnswer,
    Noul,
    NoulAnswer,
    Question,
    Score,
    ScoreAnswer,
)

__all__ = [
    "STRICT_TOLERANCE",
    "Answer",
    "Choice",
    "ChoiceAnswer",
    "Decision",
    "Engine",
    "EngineReply",
    "Inadmissible",
    "Noul",
    "NoulAnswer",
    "Question",
    "Score",
    "ScoreAnswer",
    "Tokens",
    "admit",
    "decide",
]
