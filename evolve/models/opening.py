"""Chooses how a model is reached. Inspect takes seconds to load, so only a provider pays that."""

import math

from evolve.common.errors import EvolveError
from evolve.models.chat import Chat
from evolve.models.servers import endpoint_of


def open_chat(name: str, retries: int = 0, longest_wait: float = math.inf) -> Chat:
    if endpoint := endpoint_of(name):
        from evolve.models.server_chat import ServerChat

        return ServerChat(name, endpoint, retries, longest_wait)
    from rich.text import Text

    from evolve.models.inspect_internals import PrerequisiteError
    from evolve.models.inspect_models import InspectChat

    try:
        return InspectChat(name, retries, longest_wait)
    except PrerequisiteError as error:
        cause = " ".join(Text.from_markup(str(error.message)).plain.split())
        raise EvolveError(f"{name}: {cause.removeprefix('ERROR: ')}") from None
    except ValueError as error:
        raise EvolveError(f"{name}: {error}") from None
