"""Statistics, the forecast, and how long history is kept."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from app.monitoring.history import take_samples
from app.monitoring.retention import prune
from app.monitoring.rollup import roll_up
from app.reservations.view_cache import ViewCache
from tests.support.client import invalid_fields, limited_by, ok, refusal
from tests.support.database import with_database
from tests.support.replica import eventually


def stats(api, **query):
    return ok(api.admin.get("/v1/admin/stats", params=query))


def forecasts(api):
    items = ok(api.admin.get("/v1/admin/forecast"))["items"]
    return {each["resource"]: (each["days_to_full"], each["reason"]) for each in items}


def sample(database):
    with_database(database, lambda engine: take_samples(engine, ViewCache(engine, 3600)))


def test_statistics_count_what_became_of_each_hold(panel, node, start, database):
    panel.add_node(location=panel.add_location("us"))
    api = start()
    nothing = stats(api)
    assert (nothing["total"], nothing["conversion_rate"]) == (0, None)

    api.hold(memory=700, disk=700)
    database.pass_time(2 * 86400)
    api.paid_hold("served", memory=1000, cpu=100, disk=1000)
    panel.add_server(node, memory=1000, external_id="served")
    api.sync()
    api.paid_hold("waiting", memory=2000, cpu=200, disk=1000)
    ok(api.cancel(api.hold(memory=500, disk=1000)))
    api.hold(memory=1000, disk=1000, location="us")
    for too_much in ({"memory": 9000}, {"memory": 16384}, {"ports": {"count": 50}}):
        limited_by(api.reserve(**too_much))
    assert refusal(api.reserve(external_id="waiting"))[1] == "external_id_in_use"
    api.hold(memory=500, disk=6000, ttl_seconds=60)
    database.pass_time(61)  # and no sweep

    day = stats(api)

    assert day["total"] == 5
    assert day["by_status"] == {"waiting": 0} | dict.fromkeys(
        ["pending", "confirmed", "fulfilled", "expired", "cancelled"], 1
    )
    assert day["conversion_rate"] == 50
    assert day["average_resources"] == {"memory": 1000, "cpu": 60, "disk": 2000}
    assert day["refused"] == {
        "total": 3,
        "by_reason": {"memory": 2, "ports": 1},
        "by_memory": {"1024": 1, "16384": 2},
    }
    sums = [sum(hour[name] for hour in day["series"]) for name in ("holds", "converted", "refused")]
    assert sums == [5, 2, 3]
    week, there = stats(api, period="7d"), stats(api, location="US")
    assert (week["total"], week["conversion_rate"]) == (6, 40)
    assert (there["total"], there["refused"]["total"]) == (1, 0)
    assert invalid_fields(api.admin.get("/v1/admin/stats?period=1y")) == ["period"]
    for path in ("/v1/admin/stats", "/v1/admin/forecast", "/v1/admin/alerts", "/metrics"):
        assert refusal(api.store.get(path)) == (403, "forbidden")


def test_statistics_show_at_once_what_becomes_of_a_rolled_up_hold(node, start, database):
    api = start()

    def statuses():
        return {name: n for name, n in stats(api, period="7d")["by_status"].items() if n}

    def rolled_up():
        api.events()  # which numbers them
        with_database(database, roll_up)
        return [tuple(row) for row in database.sql("SELECT expired, cancelled FROM hourly_holds")]

    late = api.hold(memory=1000)
    database.pass_time(2 * 86400)
    ok(api.admin.post("/v1/admin/expire"))
    assert rolled_up() == [(1, 0)]
    assert statuses() == {"expired": 1}

    ok(api.confirm(late, external_id="late"))
    assert statuses() == {"confirmed": 1}
    ok(api.edit(late, memory=600))
    ok(api.cancel(late))
    assert statuses() == {"cancelled": 1}
    api.events()
    assert statuses() == {"cancelled": 1}

    assert rolled_up() == [(0, 1)]
    assert statuses() == {"cancelled": 1}
    assert stats(api, period="7d")["average_resources"]["memory"] == 600


def test_the_forecast_follows_steady_growth_and_does_not_guess(panel, start, database):
    panel.add_server(panel.add_node(memory=100_000), memory=60_000)
    api, random = start(), Random(4)
    sample(database)
    sample(database)
    [(now, allocated)] = database.sql("SELECT at, allocated FROM usage_samples")
    assert allocated == [60_000, 0, 1024]

    def remember(hours):
        """Memory grew by 1,000 MiB a day, and disk only wavered."""
        database.sql(
            """
            INSERT INTO usage_samples
            SELECT location_id, past, limits, ARRAY[memory, 0, disk], reserved,
                   ports, free_ports, servers, holds
            FROM usage_samples, unnest($2::timestamptz[], $3::int8[], $4::int8[])
                 AS made_up (past, memory, disk)
            WHERE at = $1
            """,
            now,
            [now - timedelta(hours=back) for back in hours],
            [round(60_000 - 1000 * back / 24 + random.gauss(0, 1500)) for back in hours],
            [1024 + 200 * (back % 2) for back in hours],
        )

    remember(range(1, 48))
    assert forecasts(api)["memory"] == (None, "too_little_history")

    remember(range(48, 14 * 24))
    assert forecasts(api) == {
        "memory": (pytest.approx(40, rel=0.1), None),
        "cpu": (None, "unchecked"),
        "disk": (None, "no_growth"),
        "ports": (None, "no_growth"),
    }


def test_pruning_takes_only_what_is_old_and_over(panel, node, start, database):
    api = start()
    lapsed = api.hold(ttl_seconds=1)
    database.pass_time(2)
    pending, paid = api.hold(), api.paid_hold("paid")
    running, ended = api.paid_hold("running"), api.paid_hold("ended")
    panel.add_server(node, external_id="running")
    server = panel.add_server(node, external_id="ended")
    api.sync()
    panel.delete_server(server)
    api.sync()
    cancelled = ok(api.cancel(api.hold()))
    api.policy()
    limited_by(api.reserve(memory=20_000))
    sample(database)
    long_ago = datetime.now(UTC) - timedelta(days=181)
    database.sql("UPDATE reservations SET created_at = $1, updated_at = $1", long_ago)
    for table, column in (("events", "at"), ("usage_samples", "at"), ("refusals", "hour")):
        database.sql(f"UPDATE {table} SET {column} = $1", long_ago)
    recent = ok(api.cancel(api.hold()))
    limited_by(api.reserve(memory=20_000))
    sample(database)
    cursor = ok(api.admin.get("/v1/admin/events"))["next_cursor"]
    room = api.nodes()

    with_database(database, prune)

    kept = {hold["id"] for hold in (pending, paid, running, recent)}
    assert {hold["id"] for hold in api.reservations()} == kept
    assert {event["reservation_id"] for event in api.events()} == kept
    assert api.history(running) == ["created", "confirmed", "fulfilled"]
    for gone in (lapsed, ended, cancelled):
        assert gone["id"] not in str(database.sql("SELECT * FROM events"))
    for table, column in (("usage_samples", "at"), ("refusals", "hour")):
        [(at,)] = database.sql(f"SELECT {column} FROM {table}")
        assert at > long_ago
    assert api.nodes() == room
    after = api.hold()
    assert [event["reservation_id"] for event in api.events(after=cursor)] == [after["id"]]


def test_the_forecast_leaves_out_room_that_has_no_port_to_be_sold_with(panel, start, database):
    panel.add_server(panel.add_node(memory=10_000), memory=8000)
    panel.add_node(memory=100_000, ports=0)
    api = start()
    sample(database)
    database.sql(
        """
        INSERT INTO usage_samples
        SELECT location_id, at - back * interval '1 hour', limits, ARRAY[8000 - 10 * back, 0, 1024],
               reserved, ports, free_ports, servers, holds
        FROM usage_samples, generate_series(1, 100) AS back
        """
    )

    assert forecasts(api)["memory"] == (8.3, None)


def test_every_refused_sale_is_counted_under_its_own_cause_and_item(panel, node, start, database):
    panel.add_node(location=panel.add_location("us"), memory=100_000)
    api = start()
    api.policy(max_pending_per_customer=1)
    api.paid_hold(memory=5000)
    api.hold(memory=1, customer="c")

    limited_by(api.cart({"location": "us", "memory": 65536}, {"memory": 6144}))
    assert refusal(api.reserve(customer="c"))[1] == "too_many_holds"
    database.age_mirror(7200)
    assert refusal(api.reserve(location="EU"))[1] == "panel_unavailable"
    database.refuse_connections()
    assert refusal(api.reserve())[1] == "database_unavailable"
    database.refuse_connections(False)

    causes = ["memory", "too_many_holds", "panel_unavailable", "database_unavailable"]
    eventually(lambda: database.sql("SELECT sum(count) FROM refusals")[0][0] == 4)
    assert stats(api, location="eu")["refused"] == {
        "total": 4,
        "by_reason": dict.fromkeys(causes, 1),
        "by_memory": {"1024": 3, "8192": 1},
    }
    metrics = api.admin.get("/metrics").text
    for line in (
        *(f'roost_refusals_total{{cause="{cause}",location="1"}} 1.0' for cause in causes),
        'roost_refusals_total{cause="ports",location="1"} 0.0',
        'roost_sales_total{location="1"} 1.0',
        'roost_largest_fit{location="1",resource="memory"} 4999.0',
    ):
        assert line in metrics
