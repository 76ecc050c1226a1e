"""A trim removes what the user wrote only once they have agreed to that section.

No case may test a vital rule, so no test can speak for it. The trim is first run dry, and then
goes on from there without the sections that the user wants to keep.
"""

from collections.abc import Callable

from evolve.commands.compare_trim import trimming
from evolve.events.records import Inquiry
from evolve.report.model import Report
from evolve.store.history import load_history
from evolve.workspace.loading import Workspace

# Given a section's name and its text, whether it may go.
Agree = Callable[[str, str], bool]


def trim_with_consent(
    workspace: Workspace,
    inquiry: Inquiry,
    run: Callable[[Inquiry], Report],
    agree: Agree | None,
) -> Report:
    """The last report: the dry run's, if the user's text would go and nobody has agreed."""
    history = load_history(workspace.layout)
    trims = [each for each in history.runs.values() if each.arms == ["trim"]]
    if trims and not trims[-1].ended and (begun := trims[-1].started.inquiry):
        agreed = not begun.dry_run and trims[-1].started.policy.hash == workspace.policy.hash
        if (agreed or trims[-1].live_proofs) and begun.tolerance == inquiry.tolerance:
            return run(begun)
    dry = trimming(workspace, inquiry.tolerance, dry_run=True)
    prompt, held = dry.sides[0].policy.prompt, history.live_policy().held.values()
    added = {c.section: c.value for c in held if c.kind == "keep" and c.previous is None}
    own = [name for name, text in prompt.items() if added.get(name) != text]
    report = run(dry)
    if not (going := report.data["removed"]):
        return report
    allowed = [n for n in going if n not in own or (agree and agree(n, prompt[n]))]
    if allowed == going:
        return run(inquiry)
    if not (agree and allowed):
        return report
    return run(inquiry.model_copy(update={"spared": [n for n in own if n not in allowed]}))
