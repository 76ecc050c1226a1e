"""Every rule that a stored plan can name."""

from collections import ChainMap

from evolve.events.records import Decision
from evolve.selection.holdout import HOLDOUT_RULES
from evolve.selection.rules import RULES, Rule
from evolve.selection.two_sided import TWO_SIDED

TESTS = ChainMap[str, Rule[Decision]](RULES, {TWO_SIDED.name: TWO_SIDED})
HOLDOUTS = HOLDOUT_RULES
