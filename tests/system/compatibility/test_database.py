"""The database of every release opens whole under today's migrations and code.

Before a release, `python -m tests.system.compatibility.dump` stores its database. The files of a
version that has been released are never made again: a failure here is mended with a new migration.
"""

import asyncio
import json
from itertools import product
from unittest.mock import AsyncMock

import pytest

from app.dashboard.context import COOKIE
from app.db.migrate import migrate
from tests.support.catalog import catalog
from tests.support.client import bearer, limited_by, ok, refusal
from tests.support.receiver import WEBHOOK_SECRET, Receiver
from tests.support.releases import RELEASES, Release, stored
from tests.support.replica import Replica, eventually

# These fields must still be there, but their values are free.
FREE = {
    # They depend on the time: a load report lapses, a series is cut at another midnight, and a
    # plan has been sold out for longer.
    *("load", "series", "sold_out_seconds"),
    # It starts with the address of the panel, which is another one here.
    "panel_url",
    # Wording.
    *("message", "advice", "problem"),
    # Figures that are derived from what is stored, by rules that a later release may improve.
    *("conversion_rate", "average_resources", "utilization", "remaining"),
}
OPEN_LISTS = {"reasons"}
FORECAST = "/v1/admin/forecast"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


@pytest.fixture
def restored(release, empty):
    release.restore(empty)
    return empty


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def api(release, restored, panel, receiver, monkeypatch):
    """With a panel that tells it nothing, all that Roost knows comes from the database."""
    asyncio.run(migrate(restored.url))
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 3600)
    # The replica checks no node, and would therefore forget which ones are down.
    monkeypatch.setattr("app.sync.node_checks.NodeChecks._forget_verdicts", AsyncMock())
    hooked = {"webhook_url": f"http://{receiver.address}", "webhook_secret": WEBHOOK_SECRET}
    replica = Replica(panel, restored, panel_key="refused", max_staleness=86_400, **hooked)
    replica.api.store.headers.update(bearer(release.answers["keys"]["store"]))
    yield replica.api
    replica.stop()


def unused_columns(database):
    """Those with no value in any row, which an empty table's all are."""
    tables = database.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    used = " UNION ".join(
        f"SELECT '{table}', c.key FROM {table} t, jsonb_each(to_jsonb(t)) c WHERE c.value <> 'null'"
        for (table,) in tables
    )
    columns = "SELECT table_name::text, column_name::text FROM information_schema.columns"
    unused = database.sql(f"{columns} WHERE table_schema = 'public' EXCEPT ({used})")
    return sorted(map(".".join, unused))


def known_to(old, new, field=None):
    """Return `new` without what was added since `old`, and with `old`'s free values."""
    if field in FREE:
        return old
    if field in OPEN_LISTS:
        return [value for value in old if value in new]
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: known_to(old[name], new[name], name) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(known_to, old, new))
    return new


def test_it_has_every_kind_of_row(release, restored):
    models = json.loads(stored(release.folder, "openapi.json"))["components"]["schemas"]
    kinds, statuses, risks = (models[name]["enum"] for name in ("Kind", "Status", "Risk"))
    holds = restored.sql("SELECT kind, status, at_risk FROM reservations")

    assert unused_columns(restored) == []
    possible = set(product(kinds, statuses)) - {("upgrade", "waiting")}
    assert {(kind, status) for kind, status, _ in holds} == possible
    assert {risk for *_, risk in holds} == {None, *risks}

    restored.sql("DELETE FROM rules")
    assert "rules.id" in unused_columns(restored), "the control"


def test_it_migrates_to_the_schema_of_a_new_database(restored, database):
    asyncio.run(migrate(restored.url))

    assert catalog(restored) == catalog(database)


def test_the_api_says_what_it_said(release, api):
    for path, old in release.answers["reads"].items():
        new = ok(api.admin.get(path))
        if path != FORECAST:  # All of it is derived.
            assert known_to(old, new) == old, path


def test_only_additions_and_free_values_are_overlooked():
    old = {"id": 1, "message": "Full.", "reasons": ["drained"]}

    assert known_to(old, {"id": 1, "message": "", "reasons": ["new", "drained"], "more": 2}) == old
    for change in ({"id": 2}, {"reasons": ["new"]}):
        assert known_to(old, old | change) != old
    assert known_to(old, {"id": 1, "reasons": ["drained"]}) != old


def test_business_goes_on(release, api, receiver):
    answers = release.answers
    holds = {hold["external_id"]: hold for hold in api.reservations()}

    for name, key in answers["keys"].items():
        status = api.anyone.get("/v1/locations", headers=bearer(key)).status_code
        assert status == (401 if name == "revoked" else 200), name
    cookie = {"Cookie": f"{COOKIE}={answers['session']}"}
    assert api.anyone.get("/dashboard/reservations", headers=cookie).status_code == 200

    for sent in answers["replays"]:
        key = {"Idempotency-Key": sent["key"]}
        again = ok(api.store.post(sent["path"], json=sent["body"], headers=key))
        assert [hold["id"] for hold in again.get("items", [again])] == sent["ids"]

    assert limited_by(api.reserve(location="us", memory=1)) == ["memory"]
    assert refusal(api.reserve(external_id="waiting")) == (409, "external_id_in_use")
    assert limited_by(api.move(holds["cart-1"])) == ["rules"]
    pinned = api.hold(external_id="pinned")
    assert (pinned["node_id"], api.reservations()[0]) == (2, pinned)
    assert api.events()[-1]["reservation_id"] == pinned["id"]

    ok(api.cancel(holds["all of us"]))
    assert ok(api.confirm(holds["late"]))["status"] == "confirmed"

    waiting = len(answers["reads"]["/v1/admin/alerts"]["items"])
    eventually(
        lambda: sum(post.document["type"] == "alert.raised" for post in receiver.taken) == waiting
    )
