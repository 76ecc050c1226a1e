"""Loads the user's Inspect task. As a process, it lists the task for the loop."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.solver import Plan, Solver

from evolve.audit.inspect_media import media_hashes
from evolve.common.files import digest
from evolve.common.surrogates import mended
from evolve.datasets.seed import details
from evolve.models.inspect_internals import (
    is_registry_object,
    load_task_spec,
    registry_info,
    registry_lookup,
    registry_params,
    task_arguments,
    task_run_dir,
    unroll,
)
from evolve.workspace.kinds.inspect_listing import ListedSample, Listing, file_hash
from evolve.workspace.seeds import MAX_SEEDS

# Inspect's own solvers that offer the model no tool.
TOOLLESS = (
    "assistant_message",
    "chain_of_thought",
    "generate",
    "multiple_choice",
    "prompt_template",
    "system_message",
    "user_message",
)
# Data sets and paths have slashes too, so a model is known by its provider and its family.
HOSTED = re.compile(
    r"(openai/(\S+/)?(gpt-|o\d)|anthropic/(\S+/)?claude|google/(\S+/)?gemini"
    r"|(openai-api|openrouter|together|groq|grok|mistral|bedrock|fireworks|deepseek)/)\S*"
)
NOT_THE_TASK = {"__pycache__", "site-packages", ".env", ".evolve", ".git", ".venv"}


def load_task(name: str, args: dict[str, Any]) -> Task:
    file = name.partition("@")[0]
    if file.endswith(".py") and not Path(file).is_file():
        raise ValueError(f"{file} does not exist")
    tasks = load_task_spec(name, args)
    if len(tasks) != 1:
        names = ", ".join(task.name for task in tasks)
        raise ValueError(f"it names {len(tasks)} tasks" + (f" ({names})" if names else ""))
    (task,) = tasks
    if task.sample_source is not None:
        raise ValueError("it makes its samples as it runs, so they cannot be split beforehand")
    if not task.scorer:
        raise ValueError("it has no scorer")
    if len(task.dataset) > MAX_SEEDS:
        raise ValueError(f"it has over {MAX_SEEDS:,} samples")
    for sample in task.dataset:
        mended(sample)
    return task


def named_samples(task: Task) -> dict[str, Sample]:
    """A sample with no id is named by its content, so that order and shuffling do not matter."""
    named: dict[str, Sample] = {}
    copies: Counter[str] = Counter()
    for sample in task.dataset:
        name = content_hash(sample, task)[:12] if sample.id is None else str(sample.id)
        copies[name] += 1
        if copies[name] > 1 and sample.id is not None:
            raise ValueError(f"two samples have the id `{name}`")
        named[name if copies[name] == 1 else f"{name}-{copies[name]}"] = sample
    return named


def content_hash(sample: Sample, task: Task) -> str:
    """The same however the choices were shuffled."""
    targets = [sample.target] if isinstance(sample.target, str) else sample.target
    by_letter = {chr(ord("A") + place): text for place, text in enumerate(sample.choices or [])}
    metadata = _metadata(sample)
    answers = sorted(by_letter.get(target, target) for target in targets)
    parts = [_text(sample), answers, sorted(by_letter.values()), metadata, sample.setup]
    return digest([*parts, *media_hashes(sample, task)])


def solver_steps(solver: Solver | Sequence[Solver] | None) -> list[Solver]:
    return solver.steps if isinstance(solver, Plan) else unroll(solver or [])


def inspect_name(step: object) -> str:
    """The name of one of Inspect's own solvers or agents, and empty for any other."""
    name = registry_info(step).name if is_registry_object(step) else ""
    return name.removeprefix("inspect_ai/") if name.startswith("inspect_ai/") else ""


def _text(sample: Sample) -> str:
    return (
        sample.input if isinstance(sample.input, str) else "\n".join(m.text for m in sample.input)
    )


def _listed(task: Task) -> list[ListedSample]:
    """Samples with one text are copies, unless their images, choices or files tell them apart."""
    samples = named_samples(task)
    texts = {key: _text(sample).strip() or key for key, sample in samples.items()}
    # A task whose samples all say the same fills its prompts from their metadata.
    templated = len(set(texts.values())) <= 2
    rest = {
        key: [
            media_hashes(sample, task),
            sorted(sample.choices or []),
            sample.files,
            _metadata(sample) if templated else None,
        ]
        for key, sample in samples.items()
    }
    kinds = Counter(text for text, _ in {(texts[key], digest(rest[key])) for key in samples})
    return [
        ListedSample(
            id=key,
            text=text if kinds[text] == 1 else f"{text}\n[{digest(rest[key])}]",
            content=content_hash(samples[key], task),
            details=digest([rest[key], _labels(samples[key]), _details(samples[key])]),
            targets=_labels(samples[key]),
        )
        for key, text in texts.items()
    ]


def _labels(sample: Sample) -> list[str]:
    """The letter of a multiple choice means something else in each sample."""
    targets = [sample.target] if isinstance(sample.target, str) else sample.target
    return [] if sample.choices else list(targets)


def _metadata(sample: Sample) -> str:
    return _written(sample.metadata)


def _details(sample: Sample) -> list[object]:
    return [_written(details(sample.metadata or {})), sample.setup]


def _written(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=lambda each: type(each).__name__)


def _models(task: Task) -> list[str]:
    """The hosted ones in the arguments of the task, its scorers and its solvers."""
    steps = [*(task.scorer or []), *solver_steps(task.setup), *solver_steps(task.solver)]
    given = [task_arguments(task), *(registry_params(s) for s in steps if is_registry_object(s))]
    values = [value for each in given for value in each.values()]
    named = (each for value in values for each in (value if isinstance(value, list) else [value]))
    names = (each.get("model") if isinstance(each, dict) else each for each in named)
    return sorted({name for name in names if isinstance(name, str) and HOSTED.fullmatch(name)})


def _sandboxes(task: Task) -> list[str]:
    specs = [task.sandbox, *(sample.sandbox for sample in task.dataset)]
    return sorted({spec.type for spec in specs if spec})


def _tool_names(task: Task) -> frozenset[str] | None:
    """None unless every step is one whose tools can be read without running it."""
    names = set()
    for step in solver_steps(task.setup) + solver_steps(task.solver):
        if inspect_name(step) in TOOLLESS:
            continue
        if inspect_name(step) != "use_tools":
            return None
        for entry in registry_params(step).get("tools", []):
            for tool in entry if isinstance(entry, list) else [entry]:
                if not isinstance(tool, dict) or tool.get("type") != "tool":
                    return None
                names.add(tool["name"].rpartition("/")[2])
    return frozenset(names)


def list_here(name: str, args: dict[str, Any], opened: Sequence[str] = ()) -> Listing:
    """`opened` fills with the files that are read while the task loads."""
    task = load_task(name, args)
    samples = _listed(task)
    modules = [getattr(module, "__file__", None) for module in list(sys.modules.values())]
    paths = {path for path in (*opened, *modules) if isinstance(path, str)}
    return Listing(
        samples=samples,
        models=_models(task),
        roles=sorted(task.model_roles or ()),
        sandboxes=_sandboxes(task),
        tools=_tool_names(task),
        files={os.path.relpath(path): file_hash(path) for path in _own(paths, task, name)},
    )


def _note_opened(event: str, args: tuple[Any, ...], opened: list[str]) -> None:
    """Inspect loads a task from the task's own folder, so a relative path is resolved at once."""
    if event == "open" and isinstance(args[0], str | Path) and not args[2] & os.O_ACCMODE:
        opened.append(os.path.realpath(args[0]))


def _own(paths: set[str], task: Task, name: str) -> list[Path]:
    """The task's code and data: what it read in the workspace, its folder or its package."""
    homes = [Path.cwd(), Path(task_run_dir(task)).resolve()]
    if factory := registry_lookup("task", name):
        package = sys.modules.get(getattr(factory, "__module__", "").partition(".")[0])
        homes += map(Path, getattr(package, "__path__", []))
    own = {
        Path(path)
        for home in homes
        for path in paths
        if path.startswith(f"{home}{os.sep}")
        and NOT_THE_TASK.isdisjoint(Path(path).relative_to(home).parts)
        and not path.startswith(f"{Path(__file__).parents[1]}{os.sep}")
    }
    own |= {Path(task.dataset.location)} if task.dataset.location else set()
    return sorted({path.resolve() for path in own if path.is_file()})


def main() -> None:
    request = json.load(sys.stdin)
    sys.dont_write_bytecode = True
    opened: list[str] = []
    sys.addaudithook(lambda event, args: _note_opened(event, args, opened))
    with os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            output.write(list_here(request["task"], request["args"], opened).model_dump_json())
        except Exception as error:
            kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
            sys.stdout.flush()
            sys.exit("\n" + " ".join(f"{kind}{error}".split()))


if __name__ == "__main__":
    main()
