"""Reads Inspect and Petri logs, of any age and in any state, for `evolve noise`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inspect_ai.log import (
    EvalLog,
    EvalSample,
    read_eval_log,
    read_eval_log_sample,
    read_eval_log_sample_summaries,
)

from evolve.audit.rollout_log import FORMAT
from evolve.audit.samples import PETRI_JUDGES, Missing, read_sample
from evolve.common.files import digest
from evolve.noise.figures import Observed, Reading

PETRI_ROLES = {"auditor", "target", "judge"}
SAMPLING = {"temperature", "top_p", "max_tokens", "reasoning_effort", "reasoning_tokens"}
LIMITS = {f"{kind}_limit" for kind in ("message", "token", "turn", "time", "working", "cost")}
AGENT_LIMITS = ("max_turns", "max_messages", "max_attempts", "max_rounds")

# A log is compressed about tenfold, so a larger one is read a sample at a time.
WHOLE_LOG_BYTES = 20_000_000


def read_logs(paths: list[Path], reading: Reading) -> None:
    """Add these logs' samples. A retry or a copy of a log repeats samples: each counts once."""
    seen: set[str] = set()
    for path in paths:
        try:
            log, samples = _open(path)
            if _evolve_metadata(log).get("format", FORMAT) > FORMAT:
                reading.unreadable[str(path)] = "a newer evolve wrote it; upgrade to read it"
                continue
            setup = _setup(log)
            for sample in samples:
                if sample is None:
                    reading.samples.append(Observed(str(path), setup, "", gap="unreadable"))
                    continue
                observed = _observe(path, log, setup, sample)
                name = sample.uuid or (log.eval.task_id, log.eval.created, sample.id, sample.epoch)
                if (key := digest([name, setup, observed.scores])) in seen:
                    reading.duplicates += 1
                else:
                    seen.add(key)
                    reading.samples.append(observed)
        # Inspect raises whatever its zip, JSON and schema readers do.
        except Exception as error:
            reading.unreadable[str(path)] = f"{type(error).__name__}: {error}".splitlines()[0]
            continue
        if log.status != "success":
            reading.unfinished.append(str(path))


def _open(path: Path) -> tuple[EvalLog, Iterator[EvalSample | None]]:
    if path.suffix != ".eval" or path.stat().st_size <= WHOLE_LOG_BYTES:
        try:
            log = read_eval_log(path)
            return log, iter(log.samples or [])
        except Exception:
            if path.suffix != ".eval":
                raise
    return read_eval_log(path, header_only=True), _one_by_one(path)


def _one_by_one(path: Path) -> Iterator[EvalSample | None]:
    """The log's samples, with None for a damaged one, so that the others can still be read."""
    for summary in read_eval_log_sample_summaries(path):
        try:
            yield read_eval_log_sample(path, summary.id, summary.epoch)
        except Exception:
            yield None


def _observe(path: Path, log: EvalLog, setup: Mapping[str, Any], sample: EvalSample) -> Observed:
    petri = "auditor" in setup["models"] or any(n in PETRI_JUDGES for n in sample.scores or {})
    found = read_sample(sample, petri=petri)
    ours = _evolve_metadata(log)
    if gap := ours.get("gap") or (found.gap.value if isinstance(found, Missing) else None):
        return Observed(str(path), setup, "", gap=gap)
    assert not isinstance(found, Missing)
    return Observed(str(path), setup, _seed(sample), ours.get("policy", ""), found)


def _evolve_metadata(log: EvalLog) -> dict[str, Any]:
    """The metadata that evolve adds to its own logs: the policy, and why there is no score."""
    ours = (log.eval.metadata or {}).get("evolve")
    return ours if isinstance(ours, dict) else {}


def _seed(sample: EvalSample) -> str:
    """A key for the sample's case. A numeric id is left out: it may be only a position."""
    text = sample.input if isinstance(sample.input, str) else [m.text for m in sample.input]
    named = isinstance(sample.id, str) and not sample.id.isdigit()
    asked = [text, _media(sample), sample.choices or []]
    return digest([sample.id if named else None, *asked, sample.target])


def _media(sample: EvalSample) -> list[str]:
    contents = [] if isinstance(sample.input, str) else [m.content for m in sample.input]
    parts = (part for content in contents if not isinstance(content, str) for part in content)
    return [part.model_dump_json() for part in parts if part.type != "text"]


def _setup(log: EvalLog) -> dict[str, Any]:
    spec = log.eval
    models, sampling = {}, {}
    for role, assigned in (spec.model_roles or {}).items():
        panel = assigned if isinstance(assigned, list) else [assigned]
        models[role] = ", ".join(member.model for member in panel)
        sampling[role] = panel[0].config.model_dump(include=SAMPLING, exclude_none=True)
    if not models.keys() >= PETRI_ROLES and spec.model not in ("none/none", models.get("target")):
        models["model"] = spec.model
        config = spec.model_generate_config.merge(log.plan.config)
        sampling["model"] = config.model_dump(include=SAMPLING, exclude_none=True)
    limits = spec.config.model_dump(include=LIMITS, exclude_none=True)
    limits |= _agent_limits([spec.task_args, *(step.params for step in log.plan.steps)])
    return {
        "models": dict(sorted(models.items())),
        "sampling": {role: settings for role, settings in sampling.items() if settings},
        "limits": limits,
    }


def _agent_limits(value: object) -> dict[str, int]:
    """Petri's turn limit is an argument of the task, or of an agent inside its solver."""
    found: dict[str, int] = {}
    if isinstance(value, dict):
        found = {key: value[key] for key in AGENT_LIMITS if isinstance(value.get(key), int)}
        value = list(value.values())
    for item in value if isinstance(value, list) else []:
        found |= _agent_limits(item)
    return found
