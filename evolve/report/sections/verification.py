"""A result is shown only if the stored scores bear it out."""

from dataclasses import replace

from evolve.common import words
from evolve.proof.verify import verify_runs
from evolve.report.model import Notice, Report, Step
from evolve.store.history import History
from evolve.store.run import Run

UNVERIFIED = "unverified"
PROBLEMS_TOLD = 3


def verified(report: Report, history: History, run: Run) -> Report:
    """The report, or if `evolve verify` fails on its run, what that says."""
    if not (problems := verify_runs(history, [run]).mismatches):
        return report
    told = (problem.replace(f"{history.layout.root}/", "") for problem in problems[:PROBLEMS_TOLD])
    return replace(
        report,
        headline="This result cannot be trusted",
        lead=f"`evolve verify` finds {words.counted(len(problems), 'problem')} with run {run.id}.",
        verdict=UNVERIFIED,
        tone="bad",
        facts=[],
        notices=[Notice(UNVERIFIED, "bad", text) for text in told],
        next=Step("verify", "Do not ship on it. `evolve compare` tests two prompts afresh."),
        sections=[],
        data={**report.data, "verdict": UNVERIFIED},
    )
