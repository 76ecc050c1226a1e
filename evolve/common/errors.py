"""Errors that reach the user as a message and an exit status, never as a traceback."""

from os import PathLike


class EvolveError(Exception):
    """The work failed or halted."""

    exit_status = 1


class InputError(EvolveError):
    """A file or argument is wrong. Says where, why and what to do."""

    exit_status = 2

    def __init__(self, where: str | PathLike[str], cause: str, remedy: str, key: str = "") -> None:
        self.where, self.key, self.cause, self.remedy = str(where), key, cause, remedy
        place = f"{self.where}: {key}" if key else self.where
        super().__init__(f"{place}: {cause.rstrip('.')}. {remedy}")


class ApprovalNeeded(EvolveError):
    """The work would spend money or run an outside command, and nobody has approved it."""

    exit_status = 3
