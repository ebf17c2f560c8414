"""Objects that users write, and how their mistakes are put into words."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Final, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from app.errors import MOST_REASONS, FieldConflict, InvalidRequest
from app.values import BLANK, empty_list_as_object, scrubbed

Model = TypeVar("Model", bound=BaseModel)

_REASONS = {
    "missing": "is required",
    "model_type": "must be an object",
    "model_attributes_type": "must be an object",
    "dict_type": "must be an object",
    "tuple_type": "must be a list",
    "list_type": "must be a list",
    "string_unicode": "must not contain a lone surrogate",
}

_SKIPPED: Final = "skipped"
# The mistakes found so far in the outermost document that is being read; None outside of one.
_mistakes: ContextVar[int | None] = ContextVar("mistakes", default=None)


class Document(BaseModel):
    """Unknown fields are refused, so a typo is never ignored. `null` is the same as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        """Skip the parts of a document that follow as many mistakes as a refusal can name.

        Wording a mistake costs far more than reading a field, and a body can have 50,000.
        """
        if (earlier := _mistakes.get()) is not None and earlier >= MOST_REASONS:
            raise PydanticCustomError(_SKIPPED, "was not read")
        value = empty_list_as_object(value)
        if isinstance(value, dict):
            fields = cls.model_fields
            value = {k: v for k, v in value.items() if v is not None or k not in fields}
        try:
            return cls._validated(value, validate, earlier or 0)
        finally:
            if earlier is None:
                _mistakes.set(None)

    @classmethod
    def _validated(cls, value: Any, validate: Callable[[Any], Any], earlier: int) -> Any:
        _mistakes.set(earlier)
        try:
            return validate(value)
        except ValidationError as error:
            failures = error.errors(include_url=False, include_input=False)
        if isinstance(value, dict) and (meant := cls._as_meant(value, failures)) != value:
            return cls._validated(meant, validate, earlier)
        failures = [each for each in failures if each["type"] != _SKIPPED] or failures
        reworded = [cls._reword(failure) for failure in failures[:MOST_REASONS]]
        _mistakes.set(earlier + len(reworded))
        raise ValidationError.from_exception_data(cls.__name__, reworded)

    @classmethod
    def _as_meant(cls, given: dict[str, Any], failures: Iterable[ErrorDetails]) -> dict[str, Any]:
        """Mend what was refused but can mean only one thing. Good input never pays for this.

        That is a choice in other letter case or with spaces, and optional text that is blank, as a
        form sends it. A blank number stays refused, since its default may be "unlimited". So does
        a blank `external_id`, since without one a hold would never be matched with its server.
        """
        meant, fields = dict(given), cls.model_fields
        for failure in failures:
            name = str(failure["loc"][0]) if failure["loc"] else ""
            if name == "external_id" or name not in fields:
                continue
            if not isinstance(text := meant.get(name), str):
                continue
            if failure["type"] in ("literal_error", "enum"):
                meant[name] = text.strip().lower()
            elif fields[name].default is None and _is_blank(failure):
                del meant[name]
        return meant

    @classmethod
    def _reword(cls, failure: Mapping[str, Any]) -> InitErrorDetails:
        path, reason = _path(failure), _reason(failure)
        if failure["type"] == "extra_forbidden":
            reason = f"is not a known field{suggestion(str(path[-1]), cls.model_fields)}"
        error = PydanticCustomError("refused", "{reason}", {"reason": scrubbed(reason)})
        return {"type": error, "loc": path, "input": None}


def checked(model: type[Model], fields: Mapping[str, Any]) -> Model:
    """Read the fields as this model, or refuse them with a reason for each that is wrong."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(reasons_by_field(error.errors())) from None


def suggestion(name: str, valid: Iterable[str]) -> str:
    spellings = {each.lower(): each for each in valid}
    nearest = difflib.get_close_matches(name[:100].lower(), spellings, n=1, cutoff=0.5)
    return f"; did you mean {spellings[nearest[0]]}?" if nearest else ""


def reasons_by_field(failures: Iterable[Mapping[str, Any]], *, skip: int = 0) -> dict[str, str]:
    """Pydantic's errors as {dotted field: reason}. `skip` drops the first steps of each path."""
    reasons: dict[str, str] = {}
    for failure in failures:
        path = [str(step)[:100] for step in _path(failure) if step != "[key]"]
        reasons.setdefault(".".join(path[skip:] or path), _reason(failure))
    return reasons


def _path(failure: Mapping[str, Any]) -> tuple[int | str, ...]:
    cause = failure.get("ctx", {}).get("error")
    return (*failure["loc"], *([cause.field] if isinstance(cause, FieldConflict) else []))


def _is_blank(failure: Mapping[str, Any]) -> bool:
    return failure["type"] == "string_too_short" or BLANK in failure["msg"]


def _reason(failure: Mapping[str, Any]) -> str:
    if failure["type"] == "too_long":
        return f"must have at most {failure['ctx']['max_length']} items"
    message: str = failure["msg"].removeprefix("Value error, ")
    return _REASONS.get(failure["type"]) or message.replace("Input should", "must")
