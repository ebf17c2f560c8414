"""Drives Roost until its database has every kind of row, then stores it with what the API said.

Run it as `python -m tests.system.compatibility.dump`. A new table or column needs a step that fills
it, in sales.py or troubles.py.
"""

import os
import re
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from unittest.mock import patch

from app.db.embedded.programs import postgres_program
from tests.support.client import ok
from tests.support.releases import store
from tests.system.compatibility import sales, troubles
from tests.system.compatibility.host import KEYS, SESSION, Host

STEPS = [
    sales.set_up,
    sales.sell,
    sales.upgrade_servers,
    sales.sell_a_plan,
    sales.move_servers,
    sales.use_the_gateway,
    troubles.run_out_of_room,
    troubles.undercut_holds,
    troubles.reuse_an_external_id,
    troubles.see_the_panel_fail,
    troubles.monitor,
    troubles.leave_orders_under_way,
    troubles.see_a_job_fail,
]
READS = [
    "/v1/admin/reservations?limit=1000",
    "/v1/admin/reservations?at_risk=true",
    "/v1/admin/events?limit=1000",
    "/v1/admin/capacity",
    "/v1/admin/policy",
    "/v1/admin/policy/versions",
    "/v1/admin/rules",
    "/v1/admin/servers",
    "/v1/admin/move-plans",
    "/v1/admin/alerts",
    "/v1/admin/stats?period=7d",
    "/v1/admin/forecast",
    "/v1/plans",
    "/v1/stock",
    "/v1/locations",
    "/v1/locations/eu/availability?memory=1024",
]


def answers(host):
    def read(path):
        return ok(host.api.admin.get(path))

    paths = [
        *READS,
        *(f"/v1/admin/reservations/{hold['id']}" for hold in host.api.reservations()),
        *(
            f"/v1/admin/locations/{location['location_id']}/nodes"
            for location in read("/v1/locations")["items"]
        ),
    ]
    return {
        "made_at": datetime.now(UTC).isoformat(),
        "keys": KEYS,
        "session": SESSION,
        "replays": host.replays,
        "reads": {path: read(path) for path in paths},
    }


def plain_sql(database):
    """Without comments, settings and psql's own commands, so that any Postgres can load it."""
    options = ["--no-owner", "--no-privileges", "--rows-per-insert=1000", "--encoding=UTF8"]
    dump = subprocess.check_output(
        [postgres_program("pg_dump"), *options, database.url],
        env=os.environ | {"PGTZ": "UTC"},
        encoding="utf-8",
    )
    return re.sub(r"(?m)^(--.*|SET .*|\\.*|SELECT pg_catalog.set_config.*|)\n", "", dump)


def main():
    os.environ["no_proxy"] = "127.0.0.1"
    # Alerts are reviewed once, by hand, so that nothing changes between the answers and the dump.
    with patch("app.monitoring.alerts.REVIEW_SECONDS", 3600), ExitStack() as stack:
        host = Host(stack)
        for step in STEPS:
            step(host)
        store("answers.json", answers(host))
        store("database.sql", plain_sql(host.database))


if __name__ == "__main__":
    main()
