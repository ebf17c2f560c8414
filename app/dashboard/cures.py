"""Turning the cures that an alert's type declares into links and buttons."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from app.dashboard.links import ROOT
from app.monitoring.alert_kinds import Cure
from app.panel.pages import PanelPages


class Control(NamedTuple):
    how: str  # as in `Cure`
    label: str
    address: str


def controls(
    cures: Sequence[Cure], values: Mapping[str, Any], panel: PanelPages
) -> Iterator[Control]:
    """Fill each cure's target from `values`, leaving out a cure that needs one which is absent."""
    known = {
        name: quote(str(value), safe="") for name, value in values.items() if value is not None
    }
    for cure in cures:
        try:
            target = cure.target.format_map(known)
        except KeyError:
            continue
        address = panel.address(*target.split("/")) if cure.how == "panel" else f"{ROOT}/{target}"
        yield Control(cure.how, cure.label, address)
