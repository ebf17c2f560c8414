"""Scalars as PHP sends them: lenient about spelling, strict about meaning."""

import json
import math
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

MAX_AMOUNT = 2**31 - 1
MAX_ID = 2**53
LARGEST_OBJECT = 16 * 1024  # bytes of free-form JSON
BLANK = "must not be blank"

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


def number(value: object) -> float:
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if math.isfinite(parsed := float(value)):
                return parsed
    raise ValueError("must be a finite number")


def storable(text: str) -> str:
    """Refuse the two things that Postgres cannot keep in text."""
    if _UNSTORABLE.search(text):
        raise ValueError("must not contain a NUL or a lone surrogate")
    return text


def storable_json(document: dict[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise ValueError("has a number that is too large") from None
    except TypeError:
        raise ValueError("has a date or a time: put it in quotes") from None
    # JSON escapes a NUL, and an escaped backslash may be followed by the same five characters.
    storable(text.replace("\\\\", "").replace("\\u0000", "\x00"))
    if len(text.encode()) > LARGEST_OBJECT:
        raise ValueError(f"must be at most {LARGEST_OBJECT} bytes as JSON")
    return document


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
        raise ValueError(BLANK)
    return text


def empty_list_as_object(value: object) -> object:
    """PHP encodes an empty associative array as `[]`."""
    return {} if value == [] else value


def external_key(external_id: str) -> str:
    """What external ids are compared by: the panel trims them and ignores letter case."""
    return external_id.strip().casefold()


Whole = BeforeValidator(whole_number)
Number = BeforeValidator(number)
Textual = BeforeValidator(text_or_number)
Table = BeforeValidator(empty_list_as_object)

Amount = Annotated[int, Field(ge=0, le=MAX_AMOUNT), Whole]
PositiveAmount = Annotated[int, Field(ge=1, le=MAX_AMOUNT), Whole]
Id = Annotated[int, Field(ge=1, le=MAX_ID), Whole]
Name = Annotated[str, Field(min_length=1, max_length=191), Textual, AfterValidator(not_blank)]
Trimmed = BeforeValidator(lambda value: text_or_number(value).strip())
LocationName = Annotated[str, Field(min_length=1, max_length=255), Trimmed]
Labels = Annotated[tuple[Name, ...], Field(max_length=100)]
JsonObject = Annotated[dict[str, Any], Table, AfterValidator(storable_json)]
