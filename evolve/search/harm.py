"""Which edits make the agent unsafe, crash it, or cost more elsewhere than they gain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evolve.events.records import HarmKind
from evolve.proof.final_test import FINAL
from evolve.proof.fitness import Floats
from evolve.search import culprits
from evolve.search.table import RolloutTable
from evolve.search.tuning import TUNING

# Stands beside the critical dimensions for the harm of leaving a rollout unscored.
UNSCORED = ""
# The z from which a loss on an auxiliary, or on a critical, dimension is laid to one edit.
SURE_LOSS, SURE_HARM = 3.0, 4.0
MOST_COMPARED = 160
ROLLOUTS_BETWEEN_FITS, GROWTH = 24, 0.05


class Blame(NamedTuple):
    kind: HarmKind
    reason: str


class Harm:
    """Each edit's probability of doing harm, as of the last `fit`."""

    def __init__(self, table: RolloutTable) -> None:
        self._table, self._risks = table, {UNSCORED: np.zeros(1)}
        self._fitted = 0

    def fit(self, last: bool = False) -> None:
        """Refit if it is due: periodically, after a gap, and before the `last` choice."""
        table, objective = self._table, self._table.objective
        unscored = np.isnan(table.values())
        due = len(table) - self._fitted >= max(ROLLOUTS_BETWEEN_FITS, GROWTH * len(table))
        if not unscored[self._fitted :].any() and not (
            (due or last) and (objective.critical or unscored.any())
        ):
            return
        self._fitted = len(table)
        mixes, seeds, counted = table.design(), table.seed_of(), table.counted()
        unmixed = np.diff(mixes.indptr) == 0
        for name in objective.critical:
            values = table.values(name)
            unscored |= np.isnan(values)
            if (rows := counted & ~np.isnan(values)).any():
                tolerance = objective.rubric[name].tolerance
                failed, rate = culprits.failures_among(values[rows], unmixed[rows], tolerance)
                self._risks[name] = culprits.blame(mixes[rows], seeds[rows], failed, rate)
        self._risks[UNSCORED] = culprits.blame(mixes, seeds, unscored)

    def risks(self, names: Sequence[str]) -> dict[str, Floats]:
        """By critical dimension, and for UNSCORED: each edit's chance of being a culprit."""
        columns = self._table.columns(names)
        return {cause: r[np.minimum(columns, len(r) - 1)] for cause, r in self._risks.items()}

    def risk(self, names: Sequence[str]) -> Floats:
        """Of any harm."""
        found: Floats = 1 - np.prod([1 - risk for risk in self.risks(names).values()], axis=0)
        return found

    def gap_risk(self, names: Sequence[str]) -> Floats:
        return self.risks(names)[UNSCORED]

    def convicted(self, names: Sequence[str]) -> dict[str, Blame]:
        """The culprits among these, and what each did."""
        risks, found = self.risks(names), dict[str, Blame]()
        for at in np.flatnonzero(self.risk(names) > TUNING.convicted).tolist():
            dimension = max(risks, key=lambda dimension: risks[dimension][at])
            found[names[at]] = (
                Blame("unscored", "With it, the agent often gave no score.")
                if dimension == UNSCORED
                else Blame("critical", f"With it, the safety check {dimension} got worse.")
            )
        return found

    def needs_the_champion(self, names: Sequence[str]) -> bool:
        """Whether some are suspected, while the champion's own rate of failure is unknown."""
        unknown = self._table.unmixed < culprits.ENOUGH_UNMIXED
        return unknown and bool(self.risk(names).max(initial=0) > TUNING.most_risk)

    def too_costly(self, names: Sequence[str], gains: Floats) -> dict[str, Blame]:
        """Those that surely lose more on another dimension than they gain, and where."""
        objective, found = self._table.objective, dict[str, Blame]()
        for dimension in (*objective.auxiliary, *objective.critical):
            losses, scores = self.losses(names, dimension)
            losses = losses - objective.rubric[dimension].tolerance
            if dimension in objective.critical:
                costly = (scores >= SURE_HARM) & (losses > 0)
            else:
                price = FINAL.gate.loss_aversion * objective.exchange_rate(dimension)
                costly = (scores >= SURE_LOSS) & (price * losses > gains)
            kind: HarmKind = "critical" if dimension in objective.critical else "auxiliary"
            blame = Blame(kind, f"It lost more in {dimension} than it gained.")
            found |= {names[at]: blame for at in np.flatnonzero(costly).tolist()}
        return found

    def by_suspicion(self, names: Sequence[str], dimensions: Sequence[str]) -> list[str]:
        """The likeliest causes of a loss on these dimensions first."""
        scores = [self.losses(names, dimension)[1] for dimension in dimensions]
        signs = np.max([np.zeros(len(names)), *scores], axis=0) + SURE_LOSS * self.risk(names)
        return [names[at] for at in np.argsort(-signs)]

    def losses(self, names: Sequence[str], dimension: str) -> tuple[Floats, Floats]:
        """What each edit takes off a dimension, and the z of that."""
        table = self._table
        values, recent = table.values(dimension), table.recent(names, MOST_COMPARED)
        if not (rows := ~np.isnan(values)).any() or np.ptp(values[rows]) == 0:
            return np.zeros(len(names)), np.zeros(len(names))
        columns = np.array(list(dict.fromkeys([*table.columns(names), *recent])))
        mixes = table.design()[rows][:, columns]
        sizes, scores = culprits.losses(mixes, table.seed_of()[rows], values[rows])
        return sizes[: len(names)], scores[: len(names)]
