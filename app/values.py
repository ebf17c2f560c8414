"""Scalars as PHP sends them: lenient about spelling, strict about meaning."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_AMOUNT = 2**31 - 1
MAX_ID = 2**53

_DIGITS = re.compile(r"\s*(-?[0-9]{1,30})(?:\.0+)?\s*")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def whole_number(value: object) -> int:
    """Read 1024, 1024.0 or "1024", but never `true`."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and (digits := _DIGITS.fullmatch(value)):
        return int(digits[1])
    if isinstance(value, float) and math.isinf(value):
        raise ValueError("is too large")
    raise ValueError("must be a whole number")


def storable(text: str) -> str:
    """Refuse the two things that Postgres cannot keep in text."""
    if _UNSTORABLE.search(text):
        raise ValueError("must not contain a NUL or a lone surrogate")
    return text


def scrubbed(text: str) -> str:
    """Make text storable where refusing it is not an option."""
    return _UNSTORABLE.sub("\ufffd", text)


def text_or_number(value: object) -> str:
    if isinstance(value, str):
        return storable(value)
    # Past 2**53 a float has already lost digits, and would name something else.
    if type(value) is int or (isinstance(value, float) and abs(value) <= MAX_ID and value % 1 == 0):
        return str(int(value))
    raise ValueError("must be text or a whole number")


def not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def empty_list_as_object(value: object) -> object:
    """PHP encodes an empty associative array as `[]`."""
    return {} if value == [] else value


def external_key(external_id: str) -> str:
    """What external ids are compared by: the panel trims them and ignores letter case."""
    return external_id.strip().casefold()


Whole = BeforeValidator(whole_number)
Textual = BeforeValidator(text_or_number)
Table = BeforeValidator(empty_list_as_object)

Amount = Annotated[int, Field(ge=0, le=MAX_AMOUNT), Whole]
PositiveAmount = Annotated[int, Field(ge=1, le=MAX_AMOUNT), Whole]
Id = Annotated[int, Field(ge=1, le=MAX_ID), Whole]
Name = Annotated[str, Field(min_length=1, max_length=191), Textual, AfterValidator(not_blank)]


class Document(BaseModel):
    """An object that a user wrote. Unknown fields are refused, so a typo is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _accept_php(cls, value: Any) -> Any:
        return empty_list_as_object(value)
