"""Rendering templates into responses. Every value is escaped."""

from typing import Any

from fastapi import Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.dashboard import formatting
from app.dashboard.cures import controls
from app.dashboard.forms import SHOWN
from app.dashboard.links import amended, link
from app.dashboard.navigation import SECTIONS
from app.monitoring.order_wording import RISKS, SHORTFALLS
from app.monitoring.statistics import PERIODS
from app.placement.sizes import RESOURCES
from app.values import scrubbed

_templates = Environment(
    loader=PackageLoader("app.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(link=link, amended=amended, controls=controls)
_templates.globals.update(PERIODS=PERIODS, RESOURCES=RESOURCES, SECTIONS=SECTIONS, SHOWN=SHOWN)
_templates.globals.update(RISKS=RISKS, SHORTFALLS=SHORTFALLS)
_templates.filters.update(formatting.FILTERS)


def render(template: str, status: int, /, **values: Any) -> Response:
    return HTMLResponse(scrubbed(_templates.get_template(template).render(values)), status)
