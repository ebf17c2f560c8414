"""Move plans in a location of 1,000 nodes. `benchmarks.moves` has those that are hard to solve."""

from benchmarks import shop
from benchmarks.limits.sales import ranged
from benchmarks.limits.stage import Stage

PLANS = "/v1/admin/move-plans"


def run(stage: Stage) -> None:
    goal = {"empty_node": 1 if stage.divisor == 1 else 2}
    plan = stage.measure("Emptying a node of 100 servers", 201, f"POST {PLANS}", goal).json()
    stage.measure("That plan's page", 200, f"GET /dashboard/moves/{plan['id']}")
    stage.measure("Cancelling it", 200, f"POST {PLANS}/{plan['id']}/cancel")
    order = {"location": shop.LOCATION, "memory": shop.NODE_MEMORY, "disk": 1}
    ports = ranged(0, stage.scaled(100)) | {"per_range": True}
    goal_of_room = {"make_room": order | {"ports": ports}, "dry_run": True}
    stage.measure("Making room for a whole node and 100 ranges", 200, f"POST {PLANS}", goal_of_room)

    stage.sql(
        """
        INSERT INTO move_plans (id, status, location_id, details, created_at, expires_at, ended_at)
        SELECT id || n, status, location_id, details, created_at, expires_at, ended_at
        FROM move_plans, generate_series(1, 1000) AS n WHERE id = $1
        """,
        plan["id"],
    )
    stage.measure("A page of 1,000 plans of 100 moves", 200, f"GET {PLANS}?limit=1000")
    stage.measure("The dashboard's list of them", 200, "GET /dashboard/moves")
    stage.sql("DELETE FROM move_plans")
