"""Strict models for what users write, with errors that name the key and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from os import PathLike
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from evolve.common.errors import InputError

MOST_NAMES_LISTED = 24


def suggest(name: str, valid: Iterable[str]) -> str:
    """A remedy for an unknown name: the nearest valid one, then the choices."""
    names = list(valid)
    if not names:
        return "There are none to choose from."
    nearest = get_close_matches(name, names, n=1)
    listed = ", ".join(names[:MOST_NAMES_LISTED])
    more = ", ..." if len(names) > MOST_NAMES_LISTED else ""
    return (f"Did you mean `{nearest[0]}`? " if nearest else "") + f"Valid: {listed}{more}."


def invalid(cause: str, remedy: str, key: str = "") -> PydanticCustomError:
    """What a validator raises, so that `parse` can report its remedy."""
    return PydanticCustomError("evolve", "{cause}", {"cause": cause, "remedy": remedy, "key": key})


class Strict(BaseModel):
    """An immutable model that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise invalid("unknown key", suggest(str(key), cls.model_fields), str(key))
        return data


def parse[T](shape: type[T] | TypeAdapter[T], data: object, where: str | PathLike[str]) -> T:
    """Validate `data`, or raise an `InputError` for the first thing wrong with it."""
    adapter = shape if isinstance(shape, TypeAdapter) else TypeAdapter(shape)
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        raise explain(error, where) from None


def explain(failure: ValidationError, where: str | PathLike[str]) -> InputError:
    error = failure.errors()[0]
    context = error.get("ctx", {})
    parts = (*error["loc"], context.get("key"))
    key = ".".join(str(part) for part in parts if part not in (None, ""))
    found = f"{error['input']!r:.60}"
    match error["type"]:
        case "evolve":
            cause, remedy = context["cause"], context["remedy"]
        case "missing":
            cause, remedy = "this key is missing", "Add it."
        case "string_type":
            cause, remedy = f"expected text, found {found}", "Put the text in quotes."
        case "model_type" | "dict_type" | "model_attributes_type":
            cause, remedy = f"expected a mapping, found {found}", "Write it as `key: value` pairs."
        case "list_type" | "tuple_type":
            cause, remedy = f"expected a list, found {found}", "Write it as `[first, second]`."
        case "literal_error" | "enum":
            cause, remedy = f"{found} is not allowed", f"Use {context['expected']}."
        case _:
            wanted = error["msg"].replace("Input should", "It should").removeprefix("Value error, ")
            cause, remedy = f"{found} is not allowed", f"{wanted}."
    return InputError(where, cause, remedy, key)
