"""The images, sound and documents of an Inspect sample, which may be given as paths or URLs."""

import hashlib
from pathlib import Path

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.util import materialize_media

from evolve.models.inspect_internals import task_run_dir
from evolve.runtime.messages import Media, media_in
from evolve.workspace.kinds.inspect_listing import file_hash


def media_hashes(sample: Sample, task: Task) -> list[str]:
    """Of a file's content, so that it may move but not change."""
    hashes = []
    for part in _parts(sample):
        source = _source(part, task)
        if not _is_path(source):
            hashes.append(hashlib.sha256(source.encode()).hexdigest())
        elif content := file_hash(Path(source)):
            hashes.append(content)
        else:
            raise ValueError(f"a sample's {part.type}, {source}, cannot be read")
    return hashes


async def with_media_inline(sample: Sample, task: Task) -> Sample:
    """A copy. Inspect does this itself only for the samples that an eval starts with."""
    sample = sample.model_copy(deep=True)
    for part in _parts(sample):
        known = part.mime_type if part.type == "document" else None
        setattr(part, part.type, await materialize_media(_source(part, task), known or None))
    return sample


def _parts(sample: Sample) -> list[Media]:
    messages = [] if isinstance(sample.input, str) else sample.input
    return [part for message in messages for part in media_in(message)]


def _source(part: Media, task: Task) -> str:
    source: str = getattr(part, part.type)
    if not _is_path(source):
        return source
    return str(Path(source) if Path(source).exists() else Path(task_run_dir(task), source))


def _is_path(source: str) -> bool:
    return not source.startswith("data:") and "://" not in source
