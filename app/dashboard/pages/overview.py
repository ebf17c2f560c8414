"""The overview page: what needs attention, what is left to set up, and then every location."""

from dataclasses import dataclass
from itertools import groupby

from fastapi import Response

from app.dashboard.context import Admin, Visitor, page_router, site_of
from app.dashboard.forms import Form, ShortText
from app.dashboard.summaries import summary_of
from app.monitoring.alerts import Alert, acknowledge, open_alerts
from app.monitoring.setup import left_to_set_up
from app.monitoring.statistics import PERIODS, statistics
from app.placement.wording import count

MOST_LISTED_SINGLY = 5  # alerts of one type; more are folded into one row
MOST_IN_A_ROW = 200  # that it lists when unfolded, and that one press acknowledges

router = page_router()


@dataclass(frozen=True, slots=True)
class Entry:
    """An alert, with the ids of those that say the same thing and so are not shown."""

    alert: Alert
    ids: list[str]


class Acknowledgement(Form):
    alert: list[ShortText]


@router.get("")
@router.get("/")
async def overview(visit: Visitor) -> Response:
    services, views = visit.services, await visit.views()
    places = [await summary_of(services.database, view) for view in views]
    entries = _entries(await open_alerts(services.database))
    dated = [(full.days_to_full or 0, place) for place in places if (full := place.first_full)]
    keys, settings = await services.keyring.records(), site_of(visit.request).settings
    return await visit.page(
        "overview.html",
        attention=_rows([each for each in entries if not each.alert.acknowledged_at]),
        acknowledged=_rows([each for each in entries if each.alert.acknowledged_at]),
        gaps=list(left_to_set_up(views, keys, settings)),
        most_in_a_row=MOST_IN_A_ROW,
        places=places,
        soonest=min(dated, key=lambda pair: pair[0])[1] if dated else None,
        today=await statistics(services.database, PERIODS["24h"]),
    )


@router.post("/alerts/acknowledge")
async def acknowledge_alerts(visit: Admin) -> Response:
    """Acknowledge the alerts that the page showed, and so none that was raised since."""
    ids = Acknowledgement.read(visit.fields).alert
    found = await acknowledge(visit.services.database, ids, visit.caller.client)
    if not found:
        return visit.done("That had already cleared.")
    if len({alert.message for alert in found}) == 1:
        return visit.done(f"Acknowledged: {found[0].message}")
    return visit.done(f"Acknowledged {count(len(found), 'alert')}.")


def _entries(alerts: list[Alert]) -> list[Entry]:
    """Show one of the alerts that say the same, such as a critical one and its warning."""
    alike: dict[object, Entry] = {}
    for alert in alerts:
        says = alert.message if alert.type.startswith("capacity_") else alert.id
        alike.setdefault(says, Entry(alert, [])).ids.append(alert.id)
    return list(alike.values())


def _rows(entries: list[Entry]) -> list[list[Entry]]:
    """Give each entry a row of its own, unless its type has flooded."""
    rows = []
    for _, of_one_type in groupby(entries, key=lambda entry: entry.alert.type):
        alike = list(of_one_type)
        rows += [alike] if len(alike) > MOST_LISTED_SINGLY else [[entry] for entry in alike]
    return rows
