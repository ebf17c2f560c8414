"""Each limit in the manual is the real one: input at it passes, and one more is refused."""

import json
import re
import socket
import time
from functools import partial
from http.client import HTTPResponse
from urllib.parse import urlsplit

import httpx
import pytest

from app.errors import SetupError
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.policy import rules
from app.policy.files import read_policy_file
from app.settings import Settings
from app.web import admission, protocol
from tests.support.client import (
    STORE_KEY,
    at_once,
    bearer,
    invalid_fields,
    limited_by,
    order,
    refusal,
)
from tests.support.database import with_database
from tests.support.manual import page
from tests.support.plans import try_plan
from tests.support.replica import eventually

UNITS = {"": 1, " KiB": 2**10, " MiB": 2**20}
HOLD = f"POST /v1/reservations HTTP/1.1\r\nAuthorization: Bearer {STORE_KEY}\r\n"
FRESH = f"GET /v1/locations?fresh=true HTTP/1.1\r\nAuthorization: Bearer {STORE_KEY}\r\n"

# {what: (the most that is allowed, the code for more)}
STATED = {
    what: (int(figure.replace(",", "")) * UNITS[unit], code)
    for what, figure, unit, code in re.findall(
        r"(?m)^\| (.+?) \| ([\d,]+)( [KM]iB)?.* \| `(\w+)` \|$",
        page("docs/api.md").partition("\n## Limits\n")[2],
    )
}


def connect(api):
    return socket.create_connection(("127.0.0.1", urlsplit(api.url).port), timeout=20)


def reply_on(connection):
    with HTTPResponse(connection) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def send(api, text):
    with connect(api) as connection:
        connection.sendall(text.encode())
        return reply_on(connection)


def get(api, url, *headers):
    return send(api, "\r\n".join([f"GET {url} HTTP/1.1", *headers, "\r\n"]))


def names(count):
    return [f"n{number}" for number in range(count)]


def nested(levels):
    return json.loads('{"a":' * (levels - 1) + "{}" + "}" * (levels - 1))


def quote(api, plans=1, locations=(), **plan):
    plan = {"name": "Iron", "memory": 1, "disk": 1, **plan}
    return api.store.post("/v1/quotes", json={"plans": [plan] * plans, "locations": locations})


def rule(api, rule_id="r", **fields):
    body = {"kind": "together", "members": names(2), **fields}
    return api.admin.put(f"/v1/admin/rules/{rule_id}", json=body)


# For each row of the table, the ways to send a request that has `n` of that thing.
SIZED = {
    "URL and headers together": [
        lambda api, n: get(api, "/healthz?".ljust(n, "a")),
        lambda api, n: get(api, "/healthz", "X:" + "a" * (n - len("/healthzX"))),
    ],
    "Headers": [lambda api, n: get(api, "/healthz", *["X: a"] * n)],
    "Body": [
        lambda api, n: api.store.post("/v1/reservations", content=json.dumps(order()).ljust(n)),
        lambda api, n: api.store.post(
            "/v1/reservations", content=iter([json.dumps(order()).ljust(n).encode()])
        ),
    ],
    "Nesting of a body": [lambda api, n: api.reserve(metadata=nested(n - 1))],
    "Values in a body, at all levels": [
        lambda api, n: api.try_policy({"defaults": {}, "location_tags": ["[a,b]"] * (n - 2)})
    ],
    "`metadata`": [lambda api, n: api.reserve(metadata={"a": "a" * (n - len('{"a":""}'))})],
    "`memory`, `cpu`, `disk`": [
        lambda api, n: quote(api, memory=n),
        lambda api, n: quote(api, disk=n),
        lambda api, n: api.reserve(cpu=n),
    ],
    "An id of a server, node or egg": [
        lambda api, n: api.store.get("/v1/upgrades/limits", params={"server_id": n}),
        lambda api, n: api.admin.get("/v1/admin/reservations", params={"node_id": n}),
        lambda api, n: api.reserve(egg=n),
    ],
    "`external_id`, `customer`, a label, a plan's name or id, a rule's id": [
        lambda api, n: try_plan(api.store, "🎮" * n),
        lambda api, n: api.reserve(external_id="🎮" * n),
        lambda api, n: api.reserve(customer="🎮" * n),
        lambda api, n: api.reserve(prefer_labels=["🎮" * n]),
        lambda api, n: quote(api, name="🎮" * n),
        lambda api, n: rule(api, "🎮" * n),
    ],
    "`location`, `Idempotency-Key`": [
        lambda api, n: api.reserve(location="l" * n),
        lambda api, n: api.reserve(key="k" * n),
    ],
    "A cancellation's `reason`": [lambda api, n: api.cancel(api.hold(), reason="r" * n)],
    "`ttl_seconds`": [lambda api, n: api.reserve(ttl_seconds=n)],
    "`wait_seconds`": [lambda api, n: api.reserve(wait_seconds=n)],
    "Ports in a hold": [lambda api, n: api.reserve(ports={"count": n})],
    "Port ranges in a hold": [lambda api, n: api.reserve(ports={"ranges": ["1-65535"] * n})],
    "A port's number": [lambda api, n: api.reserve(ports={"ranges": [f"1-{n}"]})],
    "`labels`, `prefer_labels`": [
        lambda api, n: quote(api, labels=names(n)),
        lambda api, n: api.reserve(prefer_labels=names(n)),
    ],
    "Items in a cart": [lambda api, n: api.cart(*[{}] * n)],
    "Plans in a quote, and locations that it names": [
        lambda api, n: quote(api, plans=n),
        lambda api, n: quote(api, locations=["eu"] * n),
    ],
    "Locations of a plan": [lambda api, n: try_plan(api.store, locations=["eu"] * n)],
    "Members of a rule": [lambda api, n: rule(api, members=names(n))],
    "A policy": [lambda api, n: api.admin.put("/v1/admin/policy", content="{}".ljust(n))],
    "A policy's tables for one location, under its id and spellings of its name": [
        lambda api, n: api.try_policy(
            {"locations": {"L" * upper + "l" * (20 - upper): {} for upper in range(n)}}
        )
    ],
    "A page's `limit`": [
        lambda api, n: api.store.get("/v1/reservations", params={"limit": n}),
        lambda api, n: api.admin.get("/v1/admin/events", params={"limit": n}),
    ],
}
WITH_A_TEST_OF_THEIR_OWN = {
    "Time to send a request",
    "`adjacent` and `per_range` ports in a quote or cart, times the nodes that each is tried on",
    "Plans in a quote, times their locations",
    "Plans of one client",
    "`adjacent` and `per_range` ports in a client's plans",
    "A location's line",
    "Nodes of a rule",
    "Members listed by rules that are linked by shared members",
    "Nodes listed by such rules",
    "A policy's `filters`",
    "Pending and waiting holds of one `customer` in a location",
    "Requests on a `public` key",
    "Requests in progress",
    "Bodies of the requests in progress",
}


@pytest.fixture
def api(panel, start):
    panel.add_server(panel.add_node(memory=10**6, ports=200), id=2**53)
    panel.add_node(location=panel.add_location("l" * 255))
    return start()


def test_every_stated_limit_is_tested():
    assert STATED.keys() == SIZED.keys() | WITH_A_TEST_OF_THEIR_OWN


def test_input_at_a_limit_passes_and_one_more_is_refused(api):
    for what, requests in SIZED.items():
        most, code = STATED[what]
        for request in requests:
            inside, past = request(api, most), request(api, most + 1)

            assert inside.is_success, (what, inside.text)
            assert refusal(past)[1] == code, what
            assert re.search(rf"\b({most}|{most // 1024} KiB)\b", past.json()["detail"]), what


def test_lists_of_things_that_must_exist_are_measured_before_they_are_looked_up(api):
    def with_nodes(n):
        return rule(api, kind="node", nodes=[{"id": number + 1} for number in range(n)])

    def with_filters(n):
        return api.try_policy({"placement": {"filters": names(n)}})

    nodes, filters = STATED["Nodes of a rule"][0], STATED["A policy's `filters`"][0]
    assert refusal(with_nodes(nodes)) == (404, "node_not_found")
    assert invalid_fields(with_nodes(nodes + 1)) == ["nodes"]
    assert invalid_fields(with_filters(filters)) == [f"placement.filters.{n}" for n in range(20)]
    assert invalid_fields(with_filters(filters + 1)) == ["placement.filters"]


def test_rules_can_link_only_so_much(api, database, monkeypatch):
    most, _ = STATED["Members listed by rules that are linked by shared members"]
    database.sql(
        "INSERT INTO rules (id, member_keys, document) SELECT n, members, jsonb_build_object("
        " 'kind', 'together', 'members', members, 'nodes', '[]'::jsonb, 'strict', true,"
        " 'enabled', true)"
        " FROM generate_series(1, $1) n,"
        " LATERAL (SELECT ARRAY['m' || n, 'm' || n + 1]) m (members)",
        most // 2 - 1,
    )

    assert invalid_fields(rule(api, members=["m1", "a", "b"])) == ["members"]
    assert rule(api, kind="node", members=["m1", "a"], nodes=[{"id": 2}]).is_success
    # The far end of the chain is bound by that rule, whose node is in another location.
    assert limited_by(api.reserve(external_id=f"m{most // 2}")) == ["rules"]

    assert STATED["Nodes listed by such rules"][0] == rules.MOST_LINKED_NODES
    monkeypatch.setattr(rules, "MOST_LINKED_NODES", 1)
    two = [{"id": 1}, {"id": 2}]
    assert invalid_fields(rule(api, "other", kind="node", nodes=two)) == ["nodes"]


def test_a_customer_can_hold_only_so_much(api):
    most, code = STATED["Pending and waiting holds of one `customer` in a location"]

    for _ in range(most):
        api.hold(customer="c-77")

    assert refusal(api.reserve(customer="c-77"))[1] == code


def test_a_public_key_can_ask_only_so_often(api, database):
    most, code = STATED["Requests on a `public` key"]
    key = with_database(database, lambda db: Keyring(db, Settings()).create(Role.PUBLIC, "site"))

    *inside, past = [api.anyone.get("/v1/locations", headers=bearer(key)) for _ in range(most + 1)]

    assert {reply.status_code for reply in inside} == {200}
    assert refusal(past)[1] == code


def test_the_limits_of_overload_are_the_stated_ones():
    """`test_overload.py` lowers these two, and shows what happens on either side."""
    assert STATED["Requests in progress"] == (admission.MOST_REQUESTS, "busy")
    assert STATED["Bodies of the requests in progress"] == (admission.MOST_BODY_BYTES, "busy")


def test_a_request_that_never_ends_is_cut_off(api, monkeypatch):
    seconds, code = STATED["Time to send a request"]
    assert seconds == protocol.ARRIVAL_SECONDS
    monkeypatch.setattr(protocol, "ARRIVAL_SECONDS", 1)
    unfinished = ["GET /hea", HOLD, f"{HOLD}Content-Length: 9\r\n\r\n{{"]

    with connect(api) as silent, connect(api) as refused_early:
        refused_early.sendall(f"{HOLD}Content-Length: {2**30}\r\n\r\n".encode())
        replies = at_once([partial(send, api, beginning) for beginning in unfinished])

        assert list(map(refusal, replies)) == [(408, code)] * 3
        assert refusal(reply_on(refused_early)) == (413, "request_too_large")
        assert silent.recv(1) == refused_early.recv(1) == b""


def test_the_time_that_roost_takes_to_answer_is_not_held_against_the_caller(
    api, panel, monkeypatch
):
    panel.requests.clear()
    panel.interceptor = lambda call, reply: time.sleep(0.3)
    with connect(api) as connection:
        assert get(api, "/healthz").is_success  # By now the connection has been accepted.
        monkeypatch.setattr(protocol, "ARRIVAL_SECONDS", 0.1)

        # Some clients end a request with a blank line too many.
        connection.sendall(f"{FRESH}\r\n".encode())
        eventually(lambda: len(panel.requests) > 0)
        connection.sendall(b"\r\n")

        assert reply_on(connection).is_success


def test_a_head_is_refused_before_its_end_and_so_is_a_trailer(api):
    # One byte past what is buffered, so that Roost has read it all when it hangs up.
    endless = "X: ".ljust(2 * protocol.LARGEST_HEAD + 1 - len(HOLD), "a")
    assert refusal(send(api, HOLD + endless)) == (431, "headers_too_large")

    with connect(api) as connection:
        connection.sendall(
            f"{HOLD}Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(b"0\r\nX: ".ljust(2 * protocol.LARGEST_HEAD + 1, b"a"))
        assert refusal(reply_on(connection)) == (431, "headers_too_large")


def test_what_is_not_http_is_a_problem_too(api):
    assert refusal(send(api, "hello\r\n\r\n")) == (400, "malformed_request")


def test_a_policy_file_has_the_limits_of_a_body(tmp_path):
    def read(text):
        (tmp_path / "policy.toml").write_text(text)
        return read_policy_file(tmp_path / "policy.toml")

    for what, toml in {
        "A policy": lambda n: "[alerts]".ljust(n, "#"),
        "Nesting of a body": lambda n: f"[{'.'.join(names(n - 1))}]",
        "Values in a body, at all levels": lambda n: f"tags = {[0] * (n - 1)}",
    }.items():
        most, _ = STATED[what]
        assert isinstance(read(toml(most)), dict)
        with pytest.raises(SetupError, match=str(most)):
            read(toml(most + 1))
