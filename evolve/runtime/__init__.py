"""The agent: a tool loop under a policy, which delivers an answer only through verification."""

from evolve.runtime.agent import Agent
from evolve.runtime.evidence import Case, Observation
from evolve.runtime.judges import ChoiceJudge, Judge, LlmJudge, make_judge
from evolve.runtime.receipt import Receipt, check_receipt
from evolve.runtime.result import Cause, Reason, Result, Status, Verdict
from evolve.runtime.setup import Setup, load_setup
from evolve.runtime.wiring import Request, Wiring

__all__ = [
    "Agent",
    "Case",
    "Cause",
    "ChoiceJudge",
    "Judge",
    "LlmJudge",
    "Observation",
    "Reason",
    "Receipt",
    "Request",
    "Result",
    "Setup",
    "Status",
    "Verdict",
    "Wiring",
    "check_receipt",
    "load_setup",
    "make_judge",
]
