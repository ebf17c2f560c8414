"""The longest pages and files, of reservations that are as large as they may be."""

from benchmarks import shop
from benchmarks.limits.sales import METADATA, label_every_node, labelled, ranged
from benchmarks.limits.stage import Stage

PAGE = 1000
PAGES = ("", "locations/eu", "nodes/1", "waiting", "demand", "settings", "reservations?q=absent")


def run(stage: Stage) -> None:
    label_every_node(stage)
    size, order = stage.scaled(PAGE), {"location": shop.LOCATION, **labelled(), "ports": ranged(0)}
    hold = stage.call("POST", "/v1/reservations", order | {"metadata": METADATA})
    path = f"/v1/reservations/{hold['id']}"
    stage.call("PATCH", path, {"labels": [], "prefer_labels": [], "metadata": {}})
    stage.call("PATCH", path, labelled() | {"metadata": METADATA})
    stage.call("POST", f"{path}/cancel")
    _copy(stage, "events", "type = 'reservation.changed' AND reservation_id = $1", hold["id"], size)
    _copy(stage, "reservations", "id = $1", hold["id"], size, id="id || n")
    reads = {
        "A page of 1,000 of the largest reservations": f"/v1/admin/reservations?limit={size}",
        "Their CSV file": "/v1/admin/reservations.csv",
        "A page of 1,000 of their events": f"/v1/events?reservation_id={hold['id']}&limit={size}",
        "A reservation with 1,000 such events": f"/v1/admin/reservations/{hold['id']}",
        "Its page in the dashboard": f"/dashboard/reservations/{hold['id']}",
        "A page of 1,000 servers": f"/v1/admin/servers?limit={size}",
        "The nodes of a location": f"/v1/admin/locations/{shop.LOCATION}/nodes",
        "Capacity": "/v1/admin/capacity",
        "Statistics of 90 days": "/v1/admin/stats?period=90d",
        "The forecast": "/v1/admin/forecast",
        **{f"The page /dashboard/{page}": f"/dashboard/{page}" for page in PAGES},
    }
    for name, address in reads.items():
        stage.measure(name, 200, f"GET {address}")
    stage.call("PUT", "/v1/admin/policy", {})


def _copy(stage: Stage, table: str, where: str, hold_id: str, times: int, **own: str) -> None:
    """Copy one row, which is far quicker than making as many through the API."""
    found = stage.sql(
        """
        SELECT quote_ident(column_name) FROM information_schema.columns WHERE table_name = $1
            AND is_identity = 'NO' AND is_generated = 'NEVER' AND column_name <> 'position'
        """,
        table,
    )
    columns = [name for (name,) in found]
    values = ", ".join(own.get(name, name) for name in columns)
    stage.sql(
        f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} "
        f"FROM (SELECT * FROM {table} WHERE {where} LIMIT 1) AS one, generate_series(1, $2) AS n",
        hold_id,
        times,
    )
