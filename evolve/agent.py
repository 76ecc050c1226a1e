"""The agent's side: a tuned prompt as chat messages, and the jobs of a command audit.

Standard library only, for Python 3.9 and newer, so that this file can be copied to your agent.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import re
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TextIO

__all__ = ["chat_messages", "load_policy", "prompt_text", "run_audit", "tool_description"]

_TURN = r"<(user|assistant)>((?:(?!</?(?:user|assistant|demo)>)[\s\S])*)</(?:user|assistant)>\r?\n"
DEMO = re.compile(rf"^<demo>\r?\n(?:{_TURN})+</demo>(?=\r?$)", re.MULTILINE)
LAST_TURN = re.compile(r"^<last_turn>\r?\n([\s\S]*?)\r?\n</last_turn>(?=\r?$)", re.MULTILINE)
_MOST_JOBS_AT_ONCE = 1024
_loops: dict[int, Any] = {}
_starting = threading.Lock()
_job_variables: ContextVar[Mapping[str, str] | None] = ContextVar("job", default=None)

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

    With no question the prompt is taken to hold it. Then the user's message is its `<last_turn>`
    block, or with none the whole of it.
    """
    rest, turns = split_demos(prompt)
    asked = [] if question is None else [question]
    if last := LAST_TURN.search(rest):
        around = (rest[: last.start()].strip(), rest[last.end() :].strip())
        rest, asked = "\n\n".join(filter(None, around)), [last[1], *asked]
    elif question is None:
        rest, asked = "", [rest]
    system = [{"role": "system", "content": rest}] if rest else []
    return [*system, *turns, *({"role": "user", "content": text} for text in asked)]


def split_demos(prompt: str) -> tuple[str, list[dict[str, str]]]:
    """The prompt without its `<demo>` blocks, and their turns."""
    rest, turns, end = "", [], 0
    for demo in DEMO.finditer(prompt):
        rest, end = (rest + prompt[end : demo.start()]).rstrip(), demo.end()
        turns += [{"role": role, "content": text} for role, text in re.findall(_TURN, demo[0])]
    return (rest + prompt[end:]).lstrip("\ufeff").strip(), turns


def prompt_text(sections: Mapping[str, str], name: str) -> str:
    """One of several prompts, from the policy's `prompt`."""
    return "\n\n".join(text for key, text in sections.items() if key.startswith(f"{name}:"))


def tool_description(policy: Mapping[str, Any], tool: str, default: str = "") -> str:
    """The tool's description under the policy, or else `default`, followed by its hints."""
    change = policy.get("tool_descriptions", {}).get(tool, {})
    return "\n".join([change.get("description") or default, *(change.get("hints") or ())]).strip()


def load_policy() -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """All seven surfaces, empty unless overridden, and the receipt to report as `loaded`.

    Under `EVOLVE_<SURFACE>_STRICT=1`, a missing or invalid file ends the process.
    """
    variables = _job_variables.get() or os.environ
    if variables.get("EVOLVE_WORKER"):
        sys.exit("A worker has no policy until a job brings one. Load it inside the rollout.")
    policy: dict[str, dict[str, Any]] = {surface: {} for surface in _SURFACES}
    loaded = {}
    for surface in _SURFACES:
        variable = f"EVOLVE_{surface.upper()}_OVERRIDE"
        strict = variables.get(f"EVOLVE_{surface.upper()}_STRICT") == "1"
        if strict or variables.get(variable):
            try:
                policy[surface], loaded[surface] = _read_surface(variables.get(variable))
            except (OSError, ValueError) as error:
                if strict:
                    sys.exit(f"{variable}: {error}. Point it to a file with a JSON object.")
                print(f"{variable} is ignored: {error}", file=sys.stderr)
    return policy, loaded


def run_audit(rollout: Callable[[dict[str, dict[str, Any]], dict[str, Any]], Any]) -> None:
    """Call `rollout(policy, job)` for each job, and write each result as soon as it is there.

    A job has `id`, `seed`, `text` and `metadata`. `rollout` is plain or async. It returns
    `{"scores": {dimension: number}}`, with `note` and `cost_usd` if it has them, or the pair
    `(scores, feedback)`. If it raises, that job is a gap. In a worker each job has a policy of its
    own, and async rollouts run side by side.
    """
    worker = os.environ.pop("EVOLVE_WORKER", None)
    if "EVOLVE_OUTPUT" not in os.environ or not (worker or "EVOLVE_REQUEST" in os.environ):
        sys.exit("EVOLVE_REQUEST and EVOLVE_OUTPUT are not set. Start this with `evolve measure`.")
    with Path(os.environ["EVOLVE_OUTPUT"]).open("a", encoding="utf-8") as output:
        (_serve if worker else _run_batch)(rollout, output)


def _run_batch(rollout: Callable[..., Any], output: TextIO) -> None:
    jobs = json.loads(Path(os.environ["EVOLVE_REQUEST"]).read_bytes())
    # In an outage the rest of a batch is handed back, so that it is not charged.
    failures, most = 0, int(os.environ.get("EVOLVE_FAILURES_IN_A_ROW", len(jobs)))
    for job in jobs:
        if failures >= most:
            _send({"id": job["id"], "started": False}, output)
            continue
        _send(result := _run_job(rollout, job), output)
        failures = failures + 1 if result["scores"] is None else 0


def _serve(rollout: Callable[..., Any], output: TextIO) -> None:
    # A program that the agent starts must not read the jobs.
    with os.fdopen(os.dup(0), "rb") as lines, Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
        jobs = map(json.loads, lines)
        if any(map(inspect.iscoroutinefunction, (rollout, type(rollout).__call__))):
            _serve_side_by_side(rollout, jobs, output)
            return
        _send({"ready": True}, output)
        for job in jobs:
            os.environ.update(job["overrides"])
            _send(_run_job(rollout, job), output)


def _serve_side_by_side(rollout: Callable[..., Any], jobs: Iterable[Any], output: TextIO) -> None:
    import asyncio

    async def run(job: dict[str, Any], deadline: float) -> None:
        _job_variables.set(job["overrides"])
        loaded: dict[str, str] = {}
        try:
            policy, loaded = load_policy()
            result = _checked(await rollout(policy, _for_the_agent(job)))
        except BaseException as error:  # sys.exit would end the other jobs too
            result = {"scores": None, "note": described(error)}
        if time.monotonic() < deadline:
            _send({**result, "id": job["id"], "loaded": loaded}, output)

    loop = _shared_loop()
    _send({"ready": True, "slots": _MOST_JOBS_AT_ONCE}, output)
    for job in jobs:
        # evolve gives a job up at its timeout, so from then on it would only cost money.
        work = run(job, time.monotonic() + job["timeout"])
        asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, job["timeout"]), loop)


def _run_job(rollout: Callable[..., Any], job: dict[str, Any]) -> dict[str, Any]:
    # Loaded for each job, so that one rollout cannot change the policy of the next.
    policy, loaded = load_policy()
    try:
        result = _checked(awaited(rollout(policy, _for_the_agent(job))))
    except Exception as error:
        result = {"scores": None, "note": described(error)}
    return {**result, "id": job["id"], "loaded": loaded}


def _for_the_agent(job: dict[str, Any]) -> dict[str, Any]:
    return {key: job[key] for key in job if key not in ("overrides", "timeout", "rng")}


def _checked(given: Any) -> Any:
    result = as_report(given)
    if not isinstance(result, Mapping) or "scores" not in result:
        raise ValueError('the rollout must return {"scores": {dimension: number}}')
    return json.loads(json.dumps(dict(result), allow_nan=False, default=_plain))


def _send(line: dict[str, Any], output: TextIO) -> None:
    print(json.dumps(line), file=output, flush=True)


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

    running = asyncio.run_coroutine_threadsafe(caught(), _shared_loop())
    try:
        value, error = running.result()
    finally:
        running.cancel()
    if isinstance(error, asyncio.CancelledError):
        raise RuntimeError("the call was cancelled")
    if error:
        raise error
    return value


def _shared_loop() -> Any:
    import asyncio

    with _starting:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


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
