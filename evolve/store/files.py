"""Writes the ledger's files, which git may replace at any moment.

Until a run ends, each of its rows is also in a spare file that git ignores. Once a ledger file has
been replaced, rows go to the spare alone, since a write to the new file would make `git stash pop`
refuse. They are put back when git has done, or else before the ledger is next read for a run.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from evolve.common.errors import EvolveError
from evolve.common.journal import Journal, LedgerError
from evolve.store import vcs
from evolve.store.ledger import FORMAT, ROLLOUT_TYPES, file_for, read_rows
from evolve.workspace.layout import Layout

# Git gets this long to finish. Looking again takes at most TIME_SHARE of a run's time.
LOOK_SECONDS, TIME_SHARE = 0.5, 0.05
TAKEN = (
    "Git has put this run's ledger rows aside. The run goes on, and writes them back when you "
    "return to its branch or pop the stash."
)
PUT_BACK = (
    "{count:,} rows of run {run} were missing from state/, and are back. If they are in a stash "
    "too, run `evolve commit` before `git stash pop`, and let git skip the files that exist."
)
ELSEWHERE = (
    "Run {run} is on another branch or in a stash, and is left there. To resume it, go back to "
    "that branch or pop the stash."
)
OTHER_BRANCH = (
    "The run's calls are done, but you have left the branch where it began. Go back to it "
    "and run again, to write its rows and its report. Nothing is paid for twice."
)

Data = dict[str, Any]


class LedgerFiles:
    def __init__(self, layout: Layout, notify: Callable[[str], None]) -> None:
        self._layout, self._notify = layout, notify
        self._open: dict[Path, Journal] = {}
        self._spares: dict[str, Journal] = {}
        self._ended: set[str] = set()
        self._elsewhere: set[str] = set()
        self._position: vcs.Position | None = None
        # The last row that was written in place, and when to see if the files are back.
        self._last_seq, self._next_look = 0, 0.0
        self._away = self._told = self._spare_is_due = False

    @property
    def away(self) -> bool:
        """Whether a file has been replaced, and the run's rows are not yet back in it."""
        if not self._away and any(journal.replaced for journal in self._open.values()):
            self._away, self._next_look = True, time.monotonic() + LOOK_SECONDS
            self._close_ledger()
        return self._away

    def append(self, row: Data) -> None:
        if row["arm"] == "manual":
            self._write(row)
            return
        if not self._spares:
            self._position = vcs.position(self._layout.root)
        if self._must_look(row) and self.away and time.monotonic() >= self._next_look:
            self._look_again()
        if self._away:
            self._write_spare(row)
        else:
            self._write(row)
            self._last_seq = row["seq"]
            # The row is in the ledger now, so it must take effect.
            with suppress(EvolveError):
                self._write_spare(row)
        if row["type"] == "run_ended":
            self._ended.add(row["run"])

    def put_back(self) -> None:
        """Make each unfinished run whole, unless it belongs to another branch."""
        if self.away:
            back, now = self._is_back(), vcs.position(self._layout.root)
            if not back and now and self._position and now.branch != self._position.branch:
                raise EvolveError(OTHER_BRANCH)
            self._restore_own(quietly=back)
        for spare in sorted(self._layout.spare_rows("").parent.glob("*.jsonl")):
            if spare.stem not in {*self._spares, *self._elsewhere}:
                self._restore_earlier(spare.stem)

    def sync(self) -> None:
        for journal in self._open.values():
            journal.sync()
        if self._spare_is_due:
            self._spare_is_due = False
            for journal in self._spares.values():
                journal.sync()

    def close(self) -> None:
        try:
            if self.away:
                self._look_again()
            self.sync()
            for run in () if self.away else self._ended:
                self._layout.spare_rows(run).unlink(missing_ok=True)
        finally:
            self._close_ledger()
            while self._spares:
                self._spares.popitem()[1].close()

    def _must_look(self, row: Data) -> bool:
        """Rollouts come fast, so between looks at all the files they check only their own."""
        if self._away or row["type"] not in ROLLOUT_TYPES:
            return True
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + LOOK_SECONDS
            return True
        journal = self._open.get(file_for(self._layout, row))
        return not journal or journal.replaced

    def _write(self, row: Data) -> None:
        if (path := file_for(self._layout, row)) not in self._open:
            vcs.ask_for_union_merges(self._layout)
            self._open[path] = Journal(path, FORMAT)
        self._open[path].append(row["type"], row)

    def _write_spare(self, row: Data) -> None:
        if (run := row["run"]) not in self._spares:
            self._spares[run] = Journal(self._layout.spare_rows(run), FORMAT)
        self._spares[run].append(row["type"], row)
        self._spare_is_due |= self._away or row["type"] not in ROLLOUT_TYPES

    def _close_ledger(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _look_again(self) -> None:
        began = time.monotonic()
        if self._is_back():
            self._restore_own(quietly=True)
        elif not self._told:
            self._told = True
            self._notify(TAKEN)
        self._next_look = began + max(LOOK_SECONDS, (time.monotonic() - began) / TIME_SHARE)

    def _is_back(self) -> bool:
        """Whether git is at rest, and has no rows that it will want to bring back."""
        if (position := vcs.position(self._layout.root)) and position.busy:
            return False
        if position == self._position:
            return True
        with suppress(LedgerError):
            missing = (row for own in self._spares.values() for row in self._missing(own.rows()))
            return all(row["seq"] > self._last_seq for row in missing)
        return False

    def _restore_own(self, quietly: bool) -> None:
        for run, journal in self._spares.items():
            spare = journal.rows()
            if not any(row["type"] == "run_started" for row in (*spare, *self._results(run))):
                raise EvolveError(
                    f"The ledger no longer has the start of run {run}. Go back to its branch, or "
                    "pop the stash that holds it, and run again. No row is lost."
                )
            self._restore(spare, quietly)
        self._away = self._told = False

    def _restore_earlier(self, run: str) -> None:
        with closing(Journal(self._layout.spare_rows(run), FORMAT)) as journal:
            spare, results = journal.rows(), self._results(run)
        known = {row.get("time") for row in spare}
        first = spare[0]["seq"] if spare else 0
        later = (row for row in results if row["seq"] > first and row.get("time") not in known)
        went_on_elsewhere = any(row["type"] in ("resumed", "run_ended") for row in later)
        if not went_on_elsewhere and (results or (first == 1 and self._belongs_here(spare))):
            self._restore(spare, quietly=False)
        if went_on_elsewhere or (results and spare and spare[-1]["type"] == "run_ended"):
            self._layout.spare_rows(run).unlink()

    def _belongs_here(self, spare: list[Data]) -> bool:
        """For a run with no row in the results: its rollouts are here, or git threw them away."""
        pattern = self._layout.rollouts(run := spare[0]["run"], "*")
        if any(pattern.parent.glob(pattern.name)):
            return True
        if held := vcs.holds(self._layout.root, pattern):
            self._elsewhere.add(run)
            if spare[-1]["type"] != "run_ended":
                self._notify(ELSEWHERE.format(run=run))
        return held is False

    def _restore(self, spare: list[Data], quietly: bool) -> None:
        for row in (missing := self._missing(spare)):
            self._write(row)
        self.sync()
        if missing and not quietly:
            self._notify(PUT_BACK.format(count=len(missing), run=missing[0]["run"]))

    def _missing(self, spare: list[Data]) -> list[Data]:
        paths = {file_for(self._layout, row) for row in spare}
        there = {_key(row.data) for path in paths for row in read_rows(path)}
        return [row for row in spare if _key(row) not in there]

    def _results(self, run: str) -> list[Data]:
        return [row.data for row in read_rows(self._layout.ledger("results")) if row.run == run]


def _key(row: Mapping[str, Any]) -> tuple[str, int, str]:
    return row["run"], row["seq"], row["type"]
