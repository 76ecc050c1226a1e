"""Every rule that a stored plan can name."""

from collections import ChainMap

from evolve.events.records import Decision
from evolve.proof.holdout import HOLDOUT_RULES
from evolve.proof.no_worse import BOTH_PARTS, FIRST_PART
from evolve.proof.rules import RULES, Rule
from evolve.proof.two_sided import TWO_SIDED

TESTS = ChainMap[str, Rule[Decision]](RULES, {rule.name: rule for rule in (TWO_SIDED, FIRST_PART)})
HOLDOUTS = HOLDOUT_RULES | {BOTH_PARTS.name: BOTH_PARTS}
