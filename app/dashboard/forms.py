"""Reading forms and query strings, and showing a form again after it was refused."""

from dataclasses import dataclass, field
from typing import Annotated, Self, get_origin
from urllib.parse import parse_qsl

from fastapi import Path, Request
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from starlette.datastructures import ImmutableMultiDict

from app.documents import checked
from app.errors import MalformedRequest, Refusal
from app.monitoring.statistics import PERIODS
from app.values import MAX_AMOUNT, Id, Labels, Number, Textual
from app.web.bodies import LARGEST_BODY, bounded_body

MOST_FIELDS = 2000  # A form may tick every node of a location.
SHOWN = "shown."  # starts the name of a hidden field that says what the page showed

Fields = ImmutableMultiDict[str, str]


def _known_period(name: str) -> str:
    if name not in PERIODS:
        raise ValueError(f"must be one of {', '.join(PERIODS)}")
    return name


IdPath = Annotated[Id, Path(alias="id")]
Period = Annotated[str, AfterValidator(_known_period)]
ShortText = Annotated[str, Field(max_length=200), Textual]
Large = Annotated[float, Field(ge=0, le=MAX_AMOUNT // 1024), Number]  # GiB, or threads
CommaSeparated = Annotated[
    Labels, BeforeValidator(lambda text: [each.strip() for each in text.split(",") if each.strip()])
]


class PageOutdated(Refusal):
    status, code, title = 409, "page_outdated", "Things have changed since the page was drawn"


class Form(BaseModel):
    """The fields of a form or query string. Blank and unknown ones are ignored.

    A field that is declared as a `list` gets every value of its name, as from several checkboxes.
    """

    model_config = ConfigDict(frozen=True)

    @classmethod
    def read(cls, fields: Fields) -> Self:
        given: dict[str, object] = {}
        for name, declared in cls.model_fields.items():
            if texts := [text.strip() for text in fields.getlist(name) if text.strip()]:
                given[name] = texts if get_origin(declared.annotation) is list else texts[-1]
        return checked(cls, given)


async def posted_fields(request: Request) -> Fields:
    """Return a posted form's fields. Starlette's parser would need one more package for this."""
    body = await bounded_body(request, LARGEST_BODY)
    try:
        pairs = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=MOST_FIELDS)
    except ValueError:
        raise MalformedRequest("The form cannot be read.") from None
    return Fields(pairs)


def require_shown(fields: Fields, detail: str, /, **facts: object) -> None:
    """Refuse to go on unless the form's page showed these facts, as `ui.form` recorded them."""
    if any(fields.get(SHOWN + name) != str(fact) for name, fact in facts.items()):
        raise PageOutdated(f"{detail} Nothing was done: look again before you repeat it.")


@dataclass(frozen=True, slots=True)
class Rejection:
    """A form that was refused, as it was sent."""

    action: str  # the path that it was sent to
    fields: Fields
    refusal: Refusal


@dataclass(frozen=True, slots=True)
class FormState:
    """What a template's form shows: what was typed if it was refused, and else its defaults."""

    typed: Fields | None = None
    errors: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, action: str, rejection: Rejection | None, typed: Fields | None = None) -> Self:
        """`typed` is the query, for a GET form that goes on showing it."""
        if rejection is None or rejection.action != action:
            return cls(typed)
        errors = rejection.refusal.members.get("errors", [])
        return cls(rejection.fields, {each["field"]: each["reason"] for each in errors})

    def value(self, name: str, default: object) -> str:
        if self.typed is not None:
            return self.typed.get(name, "")
        return "" if default is None else str(default)

    def is_ticked(self, name: str, value: object, default: bool) -> bool:
        return default if self.typed is None else str(value) in self.typed.getlist(name)

    def error(self, name: str) -> str | None:
        """Return what is wrong with a field, or with a part of it such as `labels.2`."""
        reasons = (why for path, why in self.errors.items() if f"{path}.".startswith(f"{name}."))
        return next(reasons, None)
