"""Turns an event into a row of the ledger, with no secret and no long note in it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from evolve.common.errors import EvolveError
from evolve.common.journal import Journal
from evolve.common.masking import Masker
from evolve.common.protocol import shortened_note
from evolve.events.records import Event
from evolve.store.files import LedgerFiles
from evolve.store.ledger import NOTES_FORMAT, ROLLOUT_TYPES
from evolve.workspace.layout import Layout

# The ledger is committed, and must not grow with the agent's transcripts.
COMMITTED_NOTE_CHARS = 300
# Ids and hashes are left alone: masking one would cut the links between rows.
_FREE_TEXT = (
    "note",
    "reason",
    "proposal",
    "error",
    "prose",
    "settings",
    "decision",
    "mutation",
    "hypothesis",
)


class Ledger:
    """The ledger's writer. A row survives a kill once appended, and a power cut once synced."""

    def __init__(
        self, layout: Layout, masker: Masker, notify: Callable[[str], None] = lambda text: None
    ) -> None:
        self._layout, self.files = layout, LedgerFiles(layout, notify)
        # A mutation is read back and applied, so only known secrets are masked in it, and no
        # lookalikes.
        self._maskers = dict.fromkeys(_FREE_TEXT, masker.with_shapes()) | {"mutation": masker}
        self._notes: dict[str, Journal] = {}

    def append(self, header: Mapping[str, Any], event: Event) -> None:
        body = event.model_dump(mode="json", exclude_defaults=event.type in ROLLOUT_TYPES)
        body |= {
            key: masker.data(body[key]) for key, masker in self._maskers.items() if key in body
        }
        if len(note := body.get("note", "")) > COMMITTED_NOTE_CHARS:
            body["note"] = shortened_note(note, COMMITTED_NOTE_CHARS)
        self.files.append({"type": event.type, **header, **body})
        if body.get("note", "") != note:
            with suppress(EvolveError):
                self._keep_whole(header, note)

    def sync(self) -> None:
        self.files.sync()

    def close(self) -> None:
        try:
            self.files.close()
        finally:
            while self._notes:
                self._notes.popitem()[1].close()

    def _keep_whole(self, header: Mapping[str, Any], note: str) -> None:
        if (run := header["run"]) not in self._notes:
            self._notes[run] = Journal(self._layout.notes(run), NOTES_FORMAT)
        self._notes[run].append("note", {"seq": header["seq"], "note": note})
