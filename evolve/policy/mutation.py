"""One change to one section of one surface."""

from functools import cached_property
from typing import Any, Self

from pydantic import ValidationError, ValidationInfo, field_validator, model_validator

from evolve.common.files import digest
from evolve.common.schema import Strict, invalid, suggest
from evolve.policy.surfaces import (
    FLAT,
    NESTED,
    SURFACES,
    WHOLE,
    Policy,
    Surface,
    check_name,
    section_path,
)

Value = str | bool | list[str] | dict[str, str] | None

_MEASUREMENT_NAMES = {
    "alpha",
    "budget",
    "hyperparam",
    "hyperparameters",
    "max_rounds",
    "max_tokens",
    "max_turns",
    "model",
    "models",
    "reasoning_effort",
    "rubric",
    "seed",
    "seed_limit",
    "seeds",
    "temperature",
    "timeout",
    "top_p",
}
_FIXED = "Models, hyperparameters, budgets, seeds and the rubric are fixed by the contract."


class Mutation(Strict):
    """Sets `section` of `surface` to `value`. A value of None deletes the section.

    The prompt's section `*` is the whole prompt, as a text or as texts by name.
    """

    surface: Surface
    section: str
    value: Value
    hypothesis: str
    evidence: str = ""

    @field_validator("surface", mode="before")
    @classmethod
    def _known_surface(cls, surface: Any) -> Any:
        if surface not in SURFACES:
            remedy = f"{suggest(str(surface), SURFACES)} {_FIXED}"
            raise invalid(f"{surface!r:.60} is not a policy surface", remedy)
        return surface

    @field_validator("value", mode="before")
    @classmethod
    def _plain_value(cls, value: Any, known: ValidationInfo) -> Any:
        whole = isinstance(value, dict) and known.data.get("section") == WHOLE
        if not (whole or isinstance(value, str | bool | list | tuple | None)):
            remedy = "Give text in quotes, a list of texts, true or false, or null to delete."
            raise invalid(f"{value!r:.60} cannot be a section's value", remedy)
        return value

    @model_validator(mode="after")
    def _fits_its_surface(self) -> Self:
        texts = self.value.values() if isinstance(self.value, dict) else [self.value or ""]
        if self.is_whole and not any(str(text).strip("\ufeff").strip() for text in texts):
            raise invalid("the new prompt is empty", "Give its whole text.", "value")
        section = self.section if self.is_whole else check_name(self.section)
        *names, field = section_path(self.surface, section)
        if field.lower() in _MEASUREMENT_NAMES:
            raise invalid(f"`{field}` is a measurement setting, not policy", _FIXED, "section")
        if shape := (FLAT | NESTED).get(self.surface):
            prefix = f"{names[0] if names else 'NAME'}." if self.surface in NESTED else ""
            valid = [prefix + key for key in shape.model_fields]
            if self.section not in valid:
                cause = f"nothing reads `{self.section}` in {self.surface}"
                raise invalid(cause, suggest(self.section, valid), "section")
        if not self.hypothesis.strip():
            raise invalid("it is empty", "Say why the change should help.", "hypothesis")
        try:
            Policy().with_sections(self.change)
        except ValidationError as error:
            cause = f"it does not fit {self.label}"
            raise invalid(cause, f"{error.errors()[0]['msg']}.", "value") from None
        return self

    @cached_property
    def id(self) -> str:
        """Named by what it does, so the same change proposed twice has one id."""
        return "m" + digest(self.change)[:8]

    @property
    def change(self) -> tuple[Surface, str, Value]:
        return self.surface, self.section, self.value

    @property
    def is_whole(self) -> bool:
        """Whether it rewrites the whole prompt."""
        return (self.surface, self.section) == ("prompt", WHOLE)

    @property
    def label(self) -> str:
        return f"{self.surface}.{self.section}"

    def apply(self, policy: Policy) -> Policy:
        # Checked again, because `model_construct` and `model_copy` skip validation.
        return policy.with_sections(Mutation.model_validate(self.model_dump()).change)
