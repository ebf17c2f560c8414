"""A retry with the same key never makes a second hold."""

import hashlib

import pytest

from app.api.requests import NewReservation
from app.monitoring.retention import tidy
from tests.support.client import at_once, invalid_fields, ok, order, refusal
from tests.support.database import with_database


@pytest.fixture
def api(panel, start):
    panel.add_node(memory=4096)
    return start()


def test_twenty_clicks_make_one_hold(api):
    """PteroCA 86."""
    clicks = at_once([lambda: api.reserve(key="cart-9")] * 20)

    assert sorted(click.status_code for click in clicks) == [200] * 19 + [201]
    assert {click.json()["id"] for click in clicks} == {hold["id"] for hold in api.reservations()}
    assert len(api.events(type="reservation.created")) == 1


def test_a_repeat_is_compared_as_parsed_and_gets_the_current_state(api, database):
    first = api.reserve(key="k", external_id="7", metadata={"a": 1, "b": 2})
    respelt = {"memory": "1024", "disk": 1024.0, "cpu": 0, "ttl_seconds": 900, "ports": []}
    database.pass_time(901)

    again = api.reserve(key='"k"', external_id=7, metadata={"b": 2, "a": 1}, **respelt)

    assert "Idempotent-Replayed" not in first.headers
    assert again.headers["Idempotent-Replayed"] == "true"
    assert (ok(again)["id"], ok(again)["status"]) == (ok(first, 201)["id"], "expired")


def test_a_key_belongs_to_one_request_of_one_client(api):
    mine = api.hold(key="k")

    assert refusal(api.reserve(key="k", memory=1025)) == (422, "idempotency_key_reused")
    assert refusal(api.reserve(key="k", location="mars")) == (422, "idempotency_key_reused")
    assert refusal(api.cart({}, key="k")) == (422, "idempotency_key_reused")
    theirs = api.admin.post("/v1/reservations", json=order(), headers={"Idempotency-Key": "k"})
    assert ok(theirs, 201)["id"] != mine["id"]


def test_a_refusal_is_not_remembered(api):
    blocker = api.hold(memory=4096)
    assert refusal(api.reserve(key="k")) == (409, "no_capacity")
    ok(api.cancel(blocker))
    api.hold(key="k")


def test_a_repeat_is_answered_while_the_panel_is_out(api, panel, database):
    hold = api.hold(key="k")
    panel.stop()
    database.age_mirror(3601)

    again = api.store.post(
        "/v1/reservations?fresh=true", json=order(), headers={"Idempotency-Key": "k"}
    )

    assert ok(again) == ok(api.reserve(key="k")) == hold
    assert refusal(api.reserve(key="new")) == (503, "panel_unavailable")


def test_a_key_has_1_to_255_characters(api):
    api.hold(key="k" * 255)
    assert invalid_fields(api.reserve(key="k" * 256)) == ["Idempotency-Key"]
    assert invalid_fields(api.reserve(key='""')) == ["Idempotency-Key"]


def test_a_key_lasts_thirty_days(api, database):
    hold = api.hold(key="k")
    database.pass_time(30 * 86400 - 60)
    with_database(database, tidy)
    assert ok(api.reserve(key="k"))["id"] == hold["id"]

    database.pass_time(120)
    with_database(database, tidy)
    assert api.hold(key="k")["id"] != hold["id"]


def test_a_stored_fingerprint_goes_on_matching():
    """A change here would turn every retry across an upgrade into a 422."""
    fingerprint = NewReservation.model_validate(order(cpu=0, metadata={"a": 1})).fingerprint("hold")
    meaning = (
        '["hold", [{"disk": 1024, "location": "eu", "memory": 1024, "metadata": {"a": 1}}, []]]'
    )

    assert fingerprint == hashlib.sha256(meaning.encode()).hexdigest()
