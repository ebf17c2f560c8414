"""Keys, secrets, malformed bodies and loops."""

import json

import pytest

from app.demo.panel import SECRET_MARKER, Reply
from benchmarks.ports import free_port
from tests.support.billing import Billing, deploy, panel_error, server_order, writes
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


def test_malformed_orders_get_the_panels_kind_of_answer(panel, server, gateway):
    api, billing = gateway()

    def post(body):
        return billing.http.post("/servers", content=body)

    for body in ("{", b"\xff", "name=x", "[" * 100_000, '{"a": NaN}', f'{{"a": {"9" * 9000}}}'):
        assert panel_error(post(body)) == (400, "BadRequestHttpException"), body[:20]
    assert panel_error(post(" " * (2**20 + 1))) == (413, "HttpException")
    for field, order in [
        ("limits.memory", []),
        ("limits", server_order(limits="big")),
        *(("limits.memory", server_order(memory=v)) for v in (-1, True, 1.5, "x", 10**30, [1])),
        *(("external_id", server_order(v)) for v in ("a\x00", "\ud800", ["1"], "x" * 300)),
        ("deploy", server_order(deploy="eu")),
        ("deploy.locations", server_order(deploy={"locations": 1})),
        ("deploy.locations", server_order(deploy=deploy([1]))),
        ("allocation.default", server_order(deploy=None)),
        ("allocation.additional", server_order(allocation={"default": 1, "additional": [{}]})),
    ]:
        answer = post(json.dumps(order))
        assert panel_error(answer) == (422, "ValidationException"), field
        assert answer.json()["errors"][0]["meta"]["source_field"] == field
    assert panel_error(billing.resize(server, memory="lots")) == (422, "ValidationException")
    assert writes(panel) == api.reservations() == []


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
