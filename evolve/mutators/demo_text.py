"""A labelled example as a section of the prompt."""

from evolve.agent import DEMO
from evolve.datasets.cases import answers_of, values_of
from evolve.datasets.columns import column_key
from evolve.datasets.rows import as_text
from evolve.datasets.seed import Seed
from evolve.prompts.templating import escaper
from evolve.workspace.kinds.dataset import DatasetAudit
from evolve.workspace.loading import Workspace


def demo_of(seed: Seed, workspace: Workspace) -> str | None:
    """None if no reply is known to pass it, or it cannot be written as turns of a chat."""
    audit, question, escape = workspace.contract.audit, seed.text, escaper(None)
    answer = next(iter(answers_of(seed)), None)
    if isinstance(audit, DatasetAudit):
        answer = workspace.scorer.model_reply(seed)
        escape = escaper(None if audit.template == "none" else audit.template)
        # The prompt is filled for the case at hand, so an example must bring its own values.
        cells = values_of(seed)
        own = [f"{name}: {as_text(cells.get(column_key(name)))}" for name in audit.variables]
        question = "\n".join([*own, question]) if audit.input else question
    if not answer:
        return None
    turns = [(turn["role"], turn["content"]) for turn in seed.metadata.get("turns", ())]
    turns += [("user", question), ("assistant", answer)]
    lines = (f"<{role}>{escape(text)}</{role}>" for role, text in turns)
    demo = "\n".join(["<demo>", *lines, "</demo>"]).replace("\r\n", "\n")
    return demo if DEMO.fullmatch(demo) else None
