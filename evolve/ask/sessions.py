"""A folder for each session: its checkpoint `session.json`, `timeline.jsonl` and `originals/`."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from evolve.ask.originals import Originals
from evolve.common.errors import InputError
from evolve.common.files import MAX_LINES_FILE_BYTES, parse_json, read_text, write_atomically
from evolve.common.masking import Masker
from evolve.common.schema import parse, suggest
from evolve.policy.runtime_settings import EngineName
from evolve.workspace.lock import locked

FORMAT = 1
CHECKPOINT = "session.json"
ORIGINALS_KEPT = "Files were overwritten. Their originals are in "

Decision = Literal["released", "rejected", "continued"]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class TaskOptions(BaseModel):
    """The task and its options. A held session is continued with the same ones."""

    task: str
    folder: str
    model: str
    judge: str
    engine: EngineName
    verify: bool = True


class Review(BaseModel):
    decision: Decision
    note: str = ""
    continued_in: str | None = None
    time: str = Field(default_factory=_now)


class Session(BaseModel):
    """One task's saved state. A session that was killed keeps the status `running`."""

    format: int = FORMAT
    id: str = Field(default_factory=_new_id)
    started: str = Field(default_factory=_now)
    order: TaskOptions
    policy: str
    continues: str | None = None
    status: Literal["running", "completed", "pending_review", "stopped"] = "running"
    reason: str = ""
    cause: str | None = None
    detail: str = ""
    answer: str = ""
    pending_text: str | None = None
    review: Review | None = None
    judge: dict[str, str] | None = None
    verdicts: list[dict[str, Any]] = Field(default_factory=list)
    evidence: list[dict[str, Any]] = Field(default_factory=list)
    repairs: int = 0
    warnings: list[str] = Field(default_factory=list)
    usage: dict[str, dict[str, Any]] = Field(default_factory=dict)
    cost_usd: float | None = None
    messages: list[dict[str, Any]] = Field(default_factory=list)

    @property
    def is_held(self) -> bool:
        return self.status == "pending_review" and self.review is None

    @property
    def where_originals_are(self) -> list[str]:
        """The warnings that say so, the earliest session's first."""
        return [warning for warning in self.warnings if warning.startswith(ORIGINALS_KEPT)]

    def outcome(self) -> dict[str, Any]:
        """The caller's result. It omits what judges and hooks said, which may quote held text."""
        return {
            "status": self.status,
            "answer": self.answer,
            "reason": self.reason,
            "cause": self.cause,
            "detail": self._safe_detail(),
            "session": self.id,
            "verification": self._verification(),
            "judge": self.judge,
            "warnings": self.warnings,
            "repairs": self.repairs,
            "model": self.order.model,
            "policy": self.policy,
            "usage": self.usage,
            "cost_usd": self.cost_usd,
        }

    def _safe_detail(self) -> str:
        """The kind of failure, without the message after it."""
        # A provider's error may quote its request, which by now holds an answer that failed.
        may_quote = self.reason == "model_error" and (self.verdicts or self.continues)
        if self.status != "pending_review" and not may_quote:
            return self.detail
        return "" if self.cause == "escalated" else self.detail.partition(": ")[0]

    def _verification(self) -> str:
        if not self.order.verify:
            return "skipped"
        if not self.verdicts:
            return "not_reached"
        last = self.verdicts[-1]
        return "verification_error" if last["error"] else "passed" if last["passed"] else "failed"


@dataclass(frozen=True)
class Sessions:
    folder: Path
    masker: Masker

    def save(self, session: Session) -> None:
        text = json.dumps(self.masker.data(session.model_dump()), indent=1)
        (self.folder / session.id).mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.folder / session.id / CHECKPOINT, text + "\n")

    def note(self, session: Session, event: str, data: dict[str, Any]) -> None:
        """Appends to the timeline. A failure to write is ignored."""
        row = {"format": FORMAT, "time": _now(), "event": event, **self.masker.data(data)}
        path = self.folder / session.id / "timeline.jsonl"
        with suppress(OSError), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, default=str) + "\n")

    def originals(self, session: Session) -> Originals:
        folder = self.folder / session.id / "originals"
        return Originals(folder, lambda: session.warnings.append(f"{ORIGINALS_KEPT}{folder}"))

    def ids(self) -> list[str]:
        return sorted(path.parent.name for path in self.folder.glob(f"*/{CHECKPOINT}"))

    def load(self, name: str) -> Session:
        """The session with this id, or with this unique prefix or suffix of an id."""
        ids = self.ids()
        matches = [each for each in ids if name and name in (each[: len(name)], each[-len(name) :])]
        if len(matches) != 1:
            cause = f"`{name}` names {'several sessions' if matches else 'no session'}"
            raise InputError(self.folder, cause, suggest(name, reversed(matches or ids)))
        return self.read(matches[0])

    def read(self, session_id: str) -> Session:
        path = self.folder / session_id / CHECKPOINT
        data = parse_json(read_text(path, MAX_LINES_FILE_BYTES), path)
        version = data.get("format") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT:
            cause = f"a newer evolve wrote it, in format {version}"
            raise InputError(path, cause, "Upgrade evolve.", "format")
        return parse(Session, data, path).model_copy(update={"id": session_id})

    @contextmanager
    def reviewing(self, name: str) -> Iterator[Session]:
        """A held session, locked so that nobody else can decide it meanwhile."""
        session_id = self.load(name).id
        refusal = f"{session_id} is being decided by another process."
        with locked(self.folder / session_id / "review.lock", 0, refusal):
            if not (session := self.read(session_id)).is_held:
                state = session.review.decision if session.review else session.status
                remedy = "`evolve review` lists the answers that are held."
                raise InputError(session_id, f"it is not held; it is {state}", remedy)
            yield session

    def record(self, session: Session, review: Review) -> None:
        session.review = review
        if review.decision == "released":
            session.answer = session.pending_text or ""
        self.save(session)
        self.note(session, "review", review.model_dump(exclude={"time"}))
