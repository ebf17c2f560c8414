"""Keys, secrets, malformed bodies and loops."""

import json
import threading

import pytest

from app.demo.panel import SECRET_MARKER, Reply
from benchmarks.ports import free_port
from tests.support.billing import (
    Billing,
    build_order,
    deploy,
    is_trial,
    panel_error,
    server_order,
    writes,
)
from tests.support.client import ADMIN_KEY
from tests.support.faults import HTML


@pytest.fixture
def server(panel):
    return panel.add_server(panel.add_node(memory=2048))


def test_with_the_gateway_off_its_routes_are_404(panel, server, gateway):
    _, billing = gateway("off")

    for answer in (billing.create(), billing.resize(server), billing.deployable()):
        assert panel_error(answer) == (404, "NotFoundHttpException")
    assert writes(panel) == []


def test_only_the_three_routes_reach_the_panel(panel, server, gateway):
    _, billing = gateway()
    panel.requests.clear()

    for method, path in [
        ("GET", "/servers"),
        ("DELETE", "/servers/1"),
        ("GET", "/nodes/1/configuration"),
        ("PATCH", "/servers/1%2F..%2F..%2Fusers%2F1%3F/build"),
        ("PATCH", f"/servers/{'9' * 30}/build"),
    ]:
        assert panel_error(billing.http.request(method, path)) == (404, "NotFoundHttpException")
    assert not panel.requests


def test_a_key_that_the_panel_rejects_holds_nothing_and_learns_nothing(panel, server, gateway):
    api, _ = gateway()
    hold = api.paid_hold("1042", memory=512)
    customer = panel.add_key(read={"servers"}, owner_is_admin=False)

    for key, status in ((customer, 403), ("unknown", 401), (ADMIN_KEY, 401), (None, 401)):
        through, direct = Billing(api.url, key), Billing(panel.url, key)
        for ask in (
            lambda billing: billing.create(memory=1),
            lambda billing: billing.create(memory=99999),
            lambda billing: billing.resize(server, memory=99999),
            lambda billing: billing.deployable(),
        ):
            answer = ask(through)
            assert (answer.status_code, answer.content) == (status, ask(direct).content)

    assert api.reservations() == [hold]
    assert api.history(hold) == [event["type"].partition(".")[2] for event in api.events()]


def test_a_login_page_proves_no_key_and_is_no_success(panel, server, gateway):
    api, billing = gateway()
    panel.interceptor = lambda call, reply: Reply(200, b"<html>Sign in</html>", HTML)

    for answer in (billing.create(), billing.resize(server), billing.deployable()):
        assert panel_error(answer) == (502, "HttpException")
    panel.stop()
    assert panel_error(billing.create()) == (502, "HttpException")
    assert api.reservations() == []


def test_a_key_that_may_not_write_is_told_so_even_when_there_is_no_room(panel, server, gateway):
    api, _ = gateway()
    read_only = Billing(api.url, panel.add_key())

    for answer in (read_only.create(memory=99999), read_only.resize(server, memory=99999)):
        assert panel_error(answer) == (403, "AccessDeniedHttpException")
    assert api.events() == []
    assert Billing(api.url, panel.add_key(read=(), write={"servers"})).created()


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_the_panel_judges_the_callers_own_address(panel, server, gateway, mode):
    api, _ = gateway(mode)
    key = panel.add_key(write={"servers"}, allowed_ips=["127.0.0.9"])
    stranger, listed = Billing(api.url, key), Billing(api.url, key, address="127.0.0.9")
    stranger.http.headers["X-Forwarded-For"] = "127.0.0.9"  # This Roost trusts no proxy.

    assert listed.create(memory=512).status_code == 201
    for answer in (stranger.create("2"), stranger.resize(server), stranger.deployable()):
        assert panel_error(answer) == (403, "AccessDeniedHttpException")


def test_an_access_gateway_gets_its_headers_and_the_caller_not_its_cookie(panel, server, gateway):
    _, billing = gateway(panel_headers='{"X-Access": "secret"}')
    billing.http.headers["x-access"] = "forged"
    panel.interceptor = lambda call, reply: reply.headers.update({"Set-Cookie": "pass=1"})

    answer = billing.create()

    assert (answer.status_code, "Set-Cookie" in answer.headers) == (201, False)
    assert {call.headers["x-access"] for call in panel.requests} == {"secret"}


def test_behind_cloudflare_roosts_advice_has_a_status_that_is_passed_on(panel, server, gateway):
    _, billing = gateway()
    billing.http.headers["CF-Ray"] = "1-AMS"
    panel.stop()

    answer = billing.create()

    assert (panel_error(answer), "ROOST_PANEL_URL" in answer.text) == ((500, "HttpException"), True)


def test_a_post_that_stands_for_another_method_is_checked_as_that(panel, server, gateway):
    api, billing = gateway()
    url = f"{api.url}/index.php/api/application/servers/{server.id}/build"

    for query, fields, headers in [
        ({}, {}, {"X-HTTP-Method-Override": "patch"}),
        ({"_method": "PATCH"}, {}, {}),
        ({}, {"_method": "PATCH"}, {}),
    ]:
        for memory, status in ((4096, 400), (server.memory + 1, 200)):
            body = build_order(server, memory=memory) | fields
            answer = billing.http.post(url, params=query, json=body, headers=headers)
            assert answer.status_code == status, answer.text
    assert billing.http.post(url, json=build_order(server, memory=4096)).status_code == 405
    assert billing.http.post("/servers?_method=GET", json=server_order()).json()["object"] == "list"
    assert (server.memory, len(panel.servers)) == (1027, 1)


def test_what_roost_cannot_read_makes_no_server_even_if_the_panel_can(panel, server, gateway):
    api, billing = gateway()
    billing.http.headers["Content-Type"] = "application/json"
    order = json.dumps(server_order())

    for body in (b"\xff", "[" * 100_000, order.replace("{", f'{{"a": {"9" * 9000},', 1)):
        assert billing.http.post("/servers", content=body).status_code in (400, 422)
    assert panel_error(billing.http.post("/servers", content=" " * (2**20 + 1)))[0] == 413
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    assert panel_error(billing.http.post("/servers", content=order, headers=multipart))[0] == 415
    assert api.events() == []

    # The panel would have made these, so each is an order that Roost has cost.
    too_many = deploy(port_range=[str(port) for port in range(25000, 26001)])
    for answer in (billing.create("a\x00b"), billing.create(deploy=too_many)):
        assert panel_error(answer) == (422, "ValidationException")
    assert len(api.events(type="gateway.refused")) == 2
    assert (list(panel.servers), api.reservations()) == ([server.id], [])


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_no_key_or_environment_is_kept(mode, panel, server, gateway, billing_key, database, capfd):
    _, billing = gateway(mode)

    billing.created("visible", memory=512)
    billing.create("2", memory=99999)
    billing.create("3", memory=SECRET_MARKER)
    billing.resize(server, memory=1025)

    kept = database.everything() + "".join(capfd.readouterr())
    assert "visible" in kept
    assert SECRET_MARKER not in kept
    assert billing_key not in kept


def test_a_panel_url_that_is_roost_itself_is_refused_as_a_loop(roost):
    port = free_port()
    service = roost.start(
        "serve", port=port, gateway="enforce", panel_url=f"http://127.0.0.1:{port}"
    ).wait_for("/healthz")

    answer = Billing(service.api.url, "any").create()

    assert panel_error(answer) == (508, "RoostLoopException")
    assert "ROOST_PANEL_URL" in answer.text


def test_a_refusal_does_not_wait_for_a_panel_that_is_too_busy_to_object(
    panel, server, gateway, monkeypatch
):
    monkeypatch.setattr("app.gateway.trial.TRIAL_SECONDS", 0.05)
    api, billing = gateway()
    answered = threading.Event()
    panel.interceptor = lambda call, reply: is_trial(call) and answered.wait(30) and None

    answer = billing.create(memory=99999, timeout=20)
    answered.set()

    assert panel_error(answer) == (400, "NoViableNodeException")
    assert len(api.events(type="gateway.refused")) == 1
