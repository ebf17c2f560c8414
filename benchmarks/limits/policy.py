"""The policies that are dearest to read, to layer for each node, and to compare."""

from itertools import islice, product
from typing import Any

from app.placement.policy import MOST_EXCLUSIONS
from app.strict_json import MOST_VALUES
from benchmarks import shop
from benchmarks.limits.stage import NODES, Stage, names

POLICY = "/v1/admin/policy"
VALUES = MOST_VALUES - 10
VERSIONS = 100


def run(stage: Stage) -> None:
    for name, document in _policies(stage).items():
        stage.measure(f"A policy with {name}", 200, f"PUT {POLICY}", document)
        stage.measure(f"A hold under {name}", 201, "POST /v1/reservations", shop.ORDER)
        stage.call("PUT", POLICY, {})
    spellings = map("".join, product(*zip("abcdefghijklmnop", "ABCDEFGHIJKLMNOP", strict=True)))
    tables = {key: {"priority": 1} for key in islice(spellings, stage.scaled(VALUES) // 2)}
    stage.measure("25,000 tables for one location", 422, f"PUT {POLICY}", {"locations": tables})
    _form(stage)
    _versions(stage)


def _policies(stage: Stage) -> dict[str, dict[str, Any]]:
    values, exclusions = stage.scaled(VALUES), range(stage.scaled(MOST_EXCLUSIONS))
    defaults = {
        "exclude_ips": [f"10.{number // 250}.{number % 250}.0/24" for number in exclusions],
        "exclude_ports": [str(30000 + 2 * number) for number in exclusions],
        "labels": names("label", stage.scaled(100)),
    }
    own = {str(number + 1): {"cpu_threads": 64 + number} for number in range(NODES)}
    return {
        "2,000 exclusions over 1,000 node tables": {"defaults": defaults, "nodes": own},
        "50,000 node tables": {"nodes": {str(number + 1): {} for number in range(values)}},
        "50,000 location tables": {"locations": {f"l{number}": {} for number in range(values)}},
        "50,000 location tags": {"location_tags": [f"t{number}" for number in range(values)]},
    }


def _form(stage: Stage) -> None:
    fields = {
        "location": shop.LOCATION,
        "node": [*range(1, stage.scaled(NODES) + 1)],
        "add_labels": ",".join(f"label-{number}" for number in range(40)),
        "drain": "true",
    }
    stage.measure(
        "A preview of settings for 1,000 nodes",
        200,
        "GET /dashboard/settings",
        params=fields | {"preview": 1},
    )
    version = stage.admin.get(POLICY).headers["ETag"].strip('"')
    form = stage.form(**fields, version=version)
    stage.measure("Applying them", 303, "POST /dashboard/settings/apply", data=form)
    tables = {str(number + 1): {"drain": False} for number in range(NODES)}
    stage.call("PUT", POLICY, {"nodes": tables})
    stage.call("PUT", POLICY, {})


def _versions(stage: Stage) -> None:
    """Every other version sets each key of the one before it to another value."""
    stage.sql(
        """
        INSERT INTO policies (version, document, actor, created_at)
        SELECT (SELECT max(version) FROM policies) + n, CASE WHEN n = $1 THEN '{}' ELSE (
            SELECT json_build_object('nodes', json_object_agg(id, json_build_object('priority', n)))
            FROM generate_series(1, $2) AS id
        ) END, 'admin', now()
        FROM generate_series(1, $1) AS n
        """,
        VERSIONS,
        stage.scaled(VALUES) // 2,
    )
    page = stage.measure("100 versions that differ in 25,000 keys", 200, f"GET {POLICY}/versions")
    stage.measure("The dashboard's list of versions", 200, "GET /dashboard/settings/policy")
    version = page.json()["items"][1]["version"]
    stage.measure("The page of one", 200, f"GET /dashboard/settings/policy/{version}")
    stage.measure("Restoring it", 200, f"POST {POLICY}/versions/{version}/restore")
    stage.call("PUT", POLICY, {})
