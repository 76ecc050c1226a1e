"""The agent's side: a tuned prompt as chat messages, and the jobs of a command audit.

Standard library only, for Python 3.9 and newer, so that this file can be copied to your agent.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

__all__ = ["chat_messages", "load_policy", "run_audit"]

_TURN = r"<(user|assistant)>((?:(?!</?(?:user|assistant|demo)>)[\s\S])*)</(?:user|assistant)>\r?\n"
DEMO = re.compile(rf"^<demo>\r?\n(?:{_TURN})+</demo>(?=\r?$)", re.MULTILINE)
_loops: dict[int, Any] = {}
_starting = threading.Lock()

_SURFACES = (
    "prompt",
    "tool_policy",
    "decomposition",
    "reflection",
    "skill_catalog",
    "agent_contracts",
    "tool_descriptions",
)


def chat_messages(prompt: str, question: str | None = None) -> list[dict[str, str]]:
    """The messages that evolve measured: the prompt, its `<demo>` blocks as turns, the question.

    With no question the prompt is taken to hold it, and is sent last, as the user's message.
    """
    rest, turns = split_demos(prompt)
    if question is None:
        return [*turns, {"role": "user", "content": rest}]
    system = [{"role": "system", "content": rest}] if rest else []
    return [*system, *turns, {"role": "user", "content": question}]


def split_demos(prompt: str) -> tuple[str, list[dict[str, str]]]:
    """The prompt without its `<demo>` blocks, and their turns."""
    rest, turns, end = "", [], 0
    for demo in DEMO.finditer(prompt):
        rest, end = (rest + prompt[end : demo.start()]).rstrip(), demo.end()
        turns += [{"role": role, "content": text} for role, text in re.findall(_TURN, demo[0])]
    return (rest + prompt[end:]).lstrip("\ufeff").strip(), turns


def load_policy() -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """All seven surfaces, empty unless overridden, and the receipt to report as `loaded`.

    Under `EVOLVE_<SURFACE>_STRICT=1`, a missing or invalid file ends the process.
    """
    policy: dict[str, dict[str, Any]] = {surface: {} for surface in _SURFACES}
    loaded = {}
    for surface in _SURFACES:
        variable = f"EVOLVE_{surface.upper()}_OVERRIDE"
        strict = os.environ.get(f"EVOLVE_{surface.upper()}_STRICT") == "1"
        if strict or os.environ.get(variable):
            try:
                policy[surface], loaded[surface] = _read_surface(os.environ.get(variable))
            except (OSError, ValueError) as error:
                if strict:
                    sys.exit(f"{variable}: {error}. Point it to a file with a JSON object.")
                print(f"{variable} is ignored: {error}", file=sys.stderr)
    return policy, loaded


def run_audit(rollout: Callable[[dict[str, dict[str, Any]], dict[str, Any]], Any]) -> None:
    """Call `rollout(policy, job)` for each job, and write each result as soon as it is there.

    A job has `id`, `seed`, `text` and `metadata`. `rollout` is plain or async. It returns
    `{"scores": {dimension: number}}`, with `note` and `cost_usd` if it has them, or the pair
    `(scores, feedback)`. If it raises, that job is a gap.
    """
    if not {"EVOLVE_REQUEST", "EVOLVE_OUTPUT"} <= os.environ.keys():
        sys.exit("EVOLVE_REQUEST and EVOLVE_OUTPUT are not set. Start this with `evolve measure`.")
    policy, loaded = load_policy()
    jobs = json.loads(Path(os.environ["EVOLVE_REQUEST"]).read_bytes())
    with Path(os.environ["EVOLVE_OUTPUT"]).open("a", encoding="utf-8") as output:
        # In an outage the rest of a batch is handed back, so that it is not charged.
        failures, most = 0, int(os.environ.get("EVOLVE_FAILURES_IN_A_ROW", len(jobs)))
        for job in jobs:
            if failures >= most:
                print(json.dumps({"id": job["id"], "started": False}), file=output, flush=True)
                continue
            receipt = {"id": job["id"], "loaded": loaded}
            try:
                # A copy each, so that one rollout cannot change the policy of the next.
                result = as_report(awaited(rollout(json.loads(json.dumps(policy)), job)))
                if not isinstance(result, Mapping) or "scores" not in result:
                    raise ValueError('the rollout must return {"scores": {dimension: number}}')
                line = json.dumps({**result, **receipt}, allow_nan=False, default=_plain)
                failures = failures + 1 if result["scores"] is None else 0
            except Exception as error:
                line = json.dumps({"scores": None, "note": described(error), **receipt})
                failures += 1
            print(line, file=output, flush=True)


def described(error: BaseException) -> str:
    """An exception as a note, with the wait that its HTTP response asks for."""
    headers = getattr(getattr(error, "response", None), "headers", getattr(error, "headers", None))
    wait = headers.get("Retry-After") if headers and hasattr(headers, "get") else None
    return f"{type(error).__name__}: {error}" + (f" (Retry-After: {wait})" if wait else "")


def as_report(result: Any) -> Any:
    """The pair `(scores, feedback)` as a mapping, and `feedback` as another name for `note`."""
    if isinstance(result, tuple) and len(result) == 2:
        result = {"scores": result[0], "note": result[1]}
    if isinstance(result, Mapping) and "scores" in result and "feedback" in result:
        return {"note": result["feedback"], **result}
    return result


def awaited(result: Any) -> Any:
    """Waits for an async function's result, even where an event loop runs, as in a notebook.

    Every call shares one loop on a thread of its own, because an async client is tied to a loop.
    """
    if not isinstance(result, Awaitable):
        return result
    import asyncio

    async def caught() -> tuple[Any, BaseException | None]:
        try:
            return await result, None
        except BaseException as error:  # KeyboardInterrupt would end the loop
            return None, error

    with _starting:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, daemon=True).start()
    running = asyncio.run_coroutine_threadsafe(caught(), loop)
    try:
        value, error = running.result()
    finally:
        running.cancel()
    if isinstance(error, asyncio.CancelledError):
        raise RuntimeError("the call was cancelled")
    if error:
        raise error
    return value


def _plain(value: Any) -> Any:
    """NumPy's and PyTorch's values, fractions and decimals."""
    if hasattr(value, "tolist"):
        plain = value.tolist()
        return plain[0] if isinstance(plain, list) and len(plain) == 1 else plain
    if isinstance(value, Mapping):
        return dict(value)
    return float(value) if hasattr(value, "__float__") else str(value)


def _read_surface(path: str | None) -> tuple[dict[str, Any], str]:
    if not path:
        raise ValueError("it is not set")
    content = Path(path).read_bytes()
    if not isinstance(data := json.loads(content), dict):
        raise ValueError(f"{path} holds no JSON object")
    return data, hashlib.sha256(content).hexdigest()
