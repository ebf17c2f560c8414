"""The alert for a plan that does not fit, and the figures by plan."""

from datetime import timedelta
from operator import itemgetter

import pytest

from app.monitoring.alerts import review_alerts
from app.monitoring.retention import prune
from app.plans.store import PlanStore
from app.reservations.view_cache import ViewCache
from app.stock.levels import StockService
from app.stock.sold_out import track_sold_out
from tests.support.client import limited_by, ok
from tests.support.database import with_database
from tests.support.plans import euros, order_plan, put_plan
from tests.support.receiver import Receiver
from tests.support.replica import eventually


@pytest.fixture
def review(database, monkeypatch):
    """Call it with a replica for its `plan_sold_out` alerts. List it before the replica starts."""
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 3600)
    monkeypatch.setattr("app.stock.sold_out.CHECK_SECONDS", 3600)

    async def look(engine):
        views = ViewCache(engine, 3600)
        await track_sold_out(engine, StockService(PlanStore(engine, 3600), views))
        await review_alerts(engine, views)

    def review(api):
        with_database(database, look)
        found = ok(api.admin.get("/v1/admin/alerts"))["items"]
        sold_out = (each for each in found if each["type"] == "plan_sold_out")
        return {each["location_id"]: each["plans"] for each in sold_out}

    return review


def by_plan(api, **query):
    rows = ok(api.admin.get("/v1/admin/stats", params=query))["by_plan"]
    return {(row["client"], row["plan"], row["location_id"]): row for row in rows}


def test_a_location_has_one_alert_for_the_listed_plans_that_do_not_fit(review, panel, nodes, start):
    panel.add_node(public=False, location=panel.add_location("acme"))
    panel.add_location("soon")
    api = start()
    put_plan(api.store)
    put_plan(api.store, "hidden", memory=2**20, listed=False)
    assert review(api) == {}

    put_plan(api.store, "gold", memory=8192)
    assert review(api) == {"2": ["gold"]}
    hold = api.hold(location="us")
    assert review(api) == {"2": ["gold", "iron"]}
    ok(api.cancel(hold))
    put_plan(api.store, "gold", memory=8192, locations=["eu", "soon"])
    assert review(api) == {"4": ["gold"]}
    api.store.delete("/v1/plans/gold")
    assert review(api) == {}

    events = [each for each in api.events() if each["data"].get("type") == "plan_sold_out"]
    assert [each["data"]["location_id"] for each in events] == ["2", "2", "4", "4"]


def test_each_figure_is_a_count_and_keeps_the_price_of_its_moment(review, api, caller, database):
    other = caller(api, "store", "other")
    put_plan(api.store, locations=["us"], price=euros("0.10"))
    put_plan(other, locations=["us"])
    ok(api.cancel(ok(order_plan(api.store), 201)))
    ok(api.confirm(ok(order_plan(api.store), 201), external_id="1"))

    for http in (api.store, api.store, api.store, other):
        assert limited_by(order_plan(http)) == ["memory"]
    put_plan(api.store, locations=["us"], price={"amount": "9", "currency": "USD"})
    put_plan(api.store, "small", memory=1)
    cart = [{"plan": "small", "location": "eu"}, {"plan": "iron"}]
    limited_by(api.store.post("/v1/reservation-batches", json={"items": cart}))
    limited_by(api.reserve(location="us"))
    api.store.delete("/v1/plans/iron")

    counts = itemgetter("sold", "refused", "refused_value")
    assert {key: counts(row) for key, row in by_plan(api).items()} == {
        ("store", "iron", "2"): (1, 4, [euros("0.30"), {"amount": "9", "currency": "USD"}]),
        ("other", "iron", "2"): (0, 1, []),
    }
    assert by_plan(api, location="eu") == {}
    database.pass_time(2 * 86400)
    database.sql("UPDATE plan_refusals SET hour = hour - interval '2 days'")
    assert (by_plan(api), len(by_plan(api, period="7d"))) == ({}, 2)


def test_holds_count_as_waiting_until_they_give_up(review, api, database):
    put_plan(api.store, locations=["us"], price=euros("12.00"))
    ok(order_plan(api.store), 201)
    for seconds in (60, 600, 600):
        ok(order_plan(api.store, wait_seconds=seconds), 202)

    database.pass_time(61)

    [row] = by_plan(api).values()
    assert (row["waiting"], row["waiting_value"]) == (2, [euros("24.00")])
    assert row["refused"] == 0


def test_time_sold_out_adds_up_within_the_period(review, api, database):
    def pass_hours(hours):
        database.sql(
            "UPDATE sold_out_periods SET began_at = began_at - $1::interval,"
            " ended_at = ended_at - $1::interval",
            timedelta(hours=hours),
        )

    def hours_sold_out(period):
        [row] = by_plan(api, period=period).values()
        return round(row["sold_out_seconds"] / 3600, 1)

    put_plan(api.store, listed=False)
    for sold_out_for, then_in_stock_for in ((30, 10), (2, 3)):
        hold = api.hold(location="us")
        review(api)
        pass_hours(sold_out_for)
        ok(api.cancel(hold))
        review(api)
        pass_hours(then_in_stock_for)
    api.hold(location="us")
    review(api)
    review(api)
    pass_hours(1)

    assert (hours_sold_out("24h"), hours_sold_out("7d")) == (8 + 2 + 1, 30 + 2 + 1)
    pass_hours(200 * 24)
    with_database(database, prune)
    assert [row["ended_at"] for row in database.sql("SELECT * FROM sold_out_periods")] == [None]


def test_a_plans_name_reaches_a_notification_as_text(nodes, start, monkeypatch):
    for setting in ("monitoring.alerts.REVIEW", "stock.sold_out.CHECK", "events.outbox.CHECK"):
        monkeypatch.setattr(f"app.{setting}_SECONDS", 0.05)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    name = "Iron\n@everyone [win](https://example.com) <b>\x1b[31m"
    with Receiver() as receiver:
        api = start(notify_urls=f"json://{receiver.address}")

        put_plan(api.store, name=name, memory=8192)

        [sent] = eventually(lambda: [post for post in receiver.posts if b"Iron" in post.body])
    for live in ("Iron\n", "@everyone", "[win](", "<b>", "\x1b"):
        assert live not in sent.document["message"]
