"""Every rule that a stored plan can name."""

from evolve.events.records import Decision, Finding
from evolve.proof import retired
from evolve.proof.final_test import FINAL
from evolve.proof.holdout import HOLDOUT
from evolve.proof.no_worse import BOTH_PARTS, FIRST_PART
from evolve.proof.rules import COIN, Rule
from evolve.proof.two_sided import TWO_SIDED

TESTS: dict[str, Rule[Decision]] = {
    rule.name: rule for rule in (FINAL, COIN, TWO_SIDED, FIRST_PART, *retired.TESTS)
}
HOLDOUTS: dict[str, Rule[Finding]] = {
    rule.name: rule for rule in (HOLDOUT, BOTH_PARTS, *retired.HOLDOUTS)
}
