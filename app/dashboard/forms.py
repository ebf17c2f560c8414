"""Reading forms and query strings."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from app.documents import reasons_by_field
from app.errors import InvalidRequest, MalformedRequest
from app.monitoring.statistics import PERIODS
from app.values import Textual
from app.web.bodies import LARGEST_BODY, bounded_body

MOST_FIELDS = 20

Model = TypeVar("Model", bound=BaseModel)


def _known_period(name: str) -> str:
    if name not in PERIODS:
        raise ValueError(f"must be one of {', '.join(PERIODS)}")
    return name


Period = Annotated[str, AfterValidator(_known_period)]
ShortText = Annotated[str, Field(max_length=200), Textual]


class Form(BaseModel):
    """The fields of a form or query string. Blank and unknown ones are ignored."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def read(cls, fields: Mapping[str, str]) -> Self:
        return checked(cls, {name: text.strip() for name, text in fields.items() if text.strip()})


def checked(model: type[Model], fields: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(reasons_by_field(error.errors())) from None


async def posted_fields(request: Request) -> dict[str, str]:
    """Return a posted form's fields. Starlette's parser would need one more package for this."""
    body = await bounded_body(request, LARGEST_BODY)
    try:
        return dict(parse_qsl(body.decode(), max_num_fields=MOST_FIELDS))
    except ValueError:
        raise MalformedRequest("The form cannot be read.") from None
