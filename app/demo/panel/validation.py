"""Reading a request's fields by the panel's rules, collecting every rule that is broken."""

import re
from collections.abc import Mapping
from typing import Any

from app.demo.panel.errors import BrokenRule, ValidationFailed

_ABSENT = object()
_INTEGER = re.compile(r"[+-]?\d{1,18}")
_DECIMAL = re.compile(r"\d{1,9}\.\d+(e\d)?")


def as_integer(value: object) -> int | None:
    """PHP takes "5" for 5, and billing modules rely on it."""
    text = str(value).strip()
    return int(text) if _INTEGER.fullmatch(text) else None


class Form:
    """Fields are named by dotted path. A reader gives None for one that is absent or invalid."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields
        self._broken: list[BrokenRule] = []

    def has(self, path: str) -> bool:
        return self._raw(path) is not _ABSENT

    def get(self, path: str) -> Any:
        """Strings arrive trimmed, and blank ones as null."""
        value = self._raw(path)
        if isinstance(value, str):
            return value.strip() or None
        return None if value is _ABSENT else value

    def require(self, *paths: str) -> None:
        for path in paths:
            if self.get(path) in (None, [], {}):
                self.reject(path, "required", "The {} field is required.")

    def require_present(self, *paths: str) -> None:
        """Unlike `require`, allow null or empty."""
        for path in paths:
            if not self.has(path):
                self.reject(path, "present", "The {} field must be present.")

    def integer(self, path: str, least: int = 0, most: int | None = None) -> int | None:
        if (value := self.get(path)) is None:
            return None
        number = as_integer(value)
        if number is None:
            self.reject(path, "integer", "The {} must be an integer.")
        elif most is not None and not least <= number <= most:
            self.reject(path, "between", f"The {{}} must be between {least} and {most}.")
        elif number < least:
            self.reject(path, "min", f"The {{}} must be at least {least}.")
        else:
            return number
        return None

    def amount(self, path: str) -> int | None:
        """Any number will do, and the database rounds it."""
        text = str(self.get(path))
        return round(float(text)) if _DECIMAL.fullmatch(text) else self.integer(path)

    def text(self, path: str, longest: int | None = None) -> str | None:
        if (value := self.get(path)) is None:
            return None
        if not isinstance(value, str):
            self.reject(path, "string", "The {} must be a string.")
        elif longest is not None and len(value) > longest:
            self.reject(path, "between", f"The {{}} must be between 1 and {longest} characters.")
        else:
            return value
        return None

    def boolean(self, path: str) -> bool | None:
        if (value := self.get(path)) is None:
            return None
        if value in (0, 1, "0", "1"):
            return bool(int(value))
        self.reject(path, "boolean", "The {} field must be true or false.")
        return None

    def members(self, path: str) -> list[str]:
        """The paths of an array's members. To PHP, lists and objects are both arrays."""
        if self.has(path) and not isinstance(self.get(path), list | dict):
            self.reject(path, "array", "The {} must be an array.")
        return self.unchecked_members(path)

    def unchecked_members(self, path: str) -> list[str]:
        return [f"{path}.{key}" for key in _as_array(self.get(path))]

    def integers(self, path: str) -> list[int]:
        members = self._filled_members(path, "integer", "The {} must be an integer.")
        return [number for member in members if (number := self.integer(member)) is not None]

    def unchecked_integers(self, path: str) -> list[int]:
        numbers = (as_integer(self.get(member)) for member in self.unchecked_members(path))
        return [number for number in numbers if number is not None]

    def texts(self, path: str) -> list[str]:
        members = self._filled_members(path, "string", "The {} must be a string.")
        return [text for member in members if (text := self.text(member))]

    def reject(self, path: str, rule: str, message: str) -> None:
        self._broken.append(BrokenRule(path, rule, message.format(path.replace("_", " "))))

    def reject_unknown(self, path: str) -> None:
        self.reject(path, "exists", "The selected {} is invalid.")

    def raise_if_invalid(self) -> None:
        if self._broken:
            raise ValidationFailed(self._broken)

    def _filled_members(self, path: str, rule: str, message: str) -> list[str]:
        """A null or blank member breaks the rule for its type."""
        members = self.members(path)
        for member in members:
            if self.get(member) is None:
                self.reject(member, rule, message)
        return members

    def _raw(self, path: str) -> Any:
        value: Any = self._fields
        for key in path.split("."):
            value = _as_array(value).get(key, _ABSENT)
        return value


def _as_array(value: object) -> Mapping[str, Any]:
    if isinstance(value, list):
        return {str(index): member for index, member in enumerate(value)}
    return value if isinstance(value, Mapping) else {}
