"""As many plans as a client may have, each with its lists full, in 100 locations."""

from app.plans.store import MOST_PATTERN_PORTS, MOST_PLANS
from benchmarks import shop
from benchmarks.limits.sales import label_every_node, labelled, ranged
from benchmarks.limits.stage import LOCATIONS, Stage, names


def run(stage: Stage) -> None:
    label_every_node(stage)
    everywhere = [shop.LOCATION, *(f"l{number}" for number in range(1, LOCATIONS))]
    plan = {"name": names("plan", 1)[0], **labelled()}
    first = plan | {"ports": ranged(0), "locations": everywhere[: stage.scaled(LOCATIONS)]}
    stage.measure("Saving a plan for 100 locations", 200, "PUT /v1/plans/first", first)
    stage.call("PUT", "/v1/plans/first", plan | {"ports": ranged(0) | {"per_range": True}})
    # Copied in one statement, since the stock would be worked out again after each of many calls.
    stage.sql(
        """
        INSERT INTO plans (client, id, document, location_ids, pattern_ports, stamp)
        SELECT client, id || n, jsonb_set(
            jsonb_set(document::jsonb, '{ports,per_range}', to_jsonb(n < $2)),
            '{ports,ranges,0}', to_jsonb('1-' || 30000 + n)
        ), location_ids, CASE WHEN n < $2 THEN 100 ELSE 0 END, stamp - n
        FROM plans, generate_series(1, $1 - 1) AS n
        """,
        stage.scaled(MOST_PLANS),
        stage.scaled(MOST_PATTERN_PORTS) // 100,
    )
    stage.measure("The stock of 500 plans in 100 locations", 200, "GET /v1/stock")
    stage.call("POST", "/v1/reservations", shop.ORDER | {"ttl_seconds": 600})
    stage.measure("The same, after a sale", 200, "GET /v1/stock")
    stage.measure("The list of those plans", 200, "GET /v1/plans")
    stage.measure("The dashboard's stock page", 200, "GET /dashboard/stock")
    stage.measure("Its overview, with those plans", 200, "GET /dashboard/")
    stage.measure("Metrics, with those plans", 200, "GET /metrics")
    stage.sql("DELETE FROM plans")
    stage.call("PUT", "/v1/admin/policy", {})
