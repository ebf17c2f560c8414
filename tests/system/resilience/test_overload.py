"""More requests than Roost can answer, made by keeping their location locked."""

import asyncio
import json
import re
import socket
import tracemalloc
from contextlib import ExitStack, asynccontextmanager
from urllib.parse import urlsplit

import asyncpg
import httpx
import pytest

from app.web import admission
from tests.support.client import STORE_KEY, bearer, order, refusal
from tests.support.replica import eventually


@pytest.fixture
def api(panel, start):
    panel.add_node(memory=2**20, ports=50)
    return start(gateway="enforce")


@asynccontextmanager
async def stalled(api, database):
    """Gives a client, and a lock on every location that lasts until `release` is awaited."""
    blocker = await asyncpg.connect(database.url)
    await blocker.execute("BEGIN; SELECT FROM locations FOR UPDATE")
    async with httpx.AsyncClient(
        base_url=api.url, headers=bearer(STORE_KEY), timeout=30, verify=False, trust_env=False
    ) as client:
        try:
            yield client, blocker.close
        finally:
            await blocker.close()


async def first(count, calls):
    answers = asyncio.as_completed(calls)
    return [await next(answers) for _ in range(count)]


def test_the_overflow_is_refused_while_the_rest_wait_and_are_served(api, database, monkeypatch):
    monkeypatch.setattr(admission, "MOST_REQUESTS", 10)

    async def rush():
        async with stalled(api, database) as (client, release):
            calls = [
                asyncio.create_task(client.post("/v1/reservations", json=order()))
                for _ in range(30)
            ]
            refused = await first(20, calls)
            others = [await client.get(path) for path in ("/v1/locations", "/healthz", "/readyz")]
            await release()
            return refused, others, await asyncio.gather(*calls)

    refused, others, answers = asyncio.run(rush())

    assert {(*refusal(each), each.headers["Retry-After"]) for each in refused} == {
        (503, "busy", "1")
    }
    assert [each.status_code for each in others] == [200, 200, 200]
    assert [each.status_code for each in answers].count(201) == len(api.reservations()) == 10
    assert api.hold()["status"] == "pending"


def test_a_request_that_has_queued_too_long_is_refused(api, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("app.reservations.writer.LONGEST_WAIT", -1)
        assert refusal(api.reserve(key="k")) == (503, "busy")

    assert api.reservations() == []
    api.hold(key="k")


def test_waiting_bodies_are_bounded_in_bytes(api, database, monkeypatch):
    monkeypatch.setattr(admission, "MOST_BODY_BYTES", 35_000)
    body = json.dumps(order()).ljust(10_000)

    async def rush():
        async with stalled(api, database) as (client, release):
            calls = [
                asyncio.create_task(client.post("/v1/reservations", content=body)) for _ in range(8)
            ]
            refused = await first(5, calls)
            await release()
            return refused, await asyncio.gather(*calls)

    refused, answers = asyncio.run(rush())

    assert {refusal(each) for each in refused} == {(503, "busy")}
    assert [each.status_code for each in answers].count(201) == len(api.reservations()) == 3
    assert api.store.post("/v1/reservations", content=body).status_code == 201


@pytest.mark.parametrize("limit", ["MOST_REQUESTS", "MOST_BODY_BYTES"])
def test_the_gateway_refuses_in_the_panels_words(api, panel, monkeypatch, limit):
    monkeypatch.setattr(admission, limit, 0)

    answer = api.anyone.post("/api/application/servers", json={}, headers=bearer(panel.key))

    assert (answer.status_code, answer.json()["errors"][0]["status"]) == (503, "503")
    assert answer.headers["Retry-After"]


def test_a_caller_who_hangs_up_gives_its_place_back(api, monkeypatch):
    monkeypatch.setattr(admission, "MOST_REQUESTS", 1)

    async def hang_up_halfway():
        _, writer = await asyncio.open_connection("127.0.0.1", urlsplit(api.url).port)
        head = f"Host: roost\r\nAuthorization: Bearer {STORE_KEY}\r\nContent-Length: 100\r\n"
        writer.write(f"POST /v1/reservations HTTP/1.1\r\n{head}\r\n{{".encode())
        await asyncio.to_thread(eventually, lambda: api.reserve(memory=0).status_code == 503)
        writer.close()

    asyncio.run(hang_up_halfway())

    eventually(lambda: api.reserve().status_code == 201)


def never_reading(api, text):
    """A connection that sends as much of the text as Roost will take, and reads nothing."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)  # so Roost's buffer is small
    connection.connect(("127.0.0.1", urlsplit(api.url).port))
    connection.setblocking(False)
    connection.send(text.encode())
    return connection


@pytest.mark.parametrize(
    "path", ["/static-offline-docs/swagger-ui-bundle.js", "/widget.js", "/v1/reservations"]
)
def test_callers_with_no_key_crowd_out_only_one_another(api, monkeypatch, path):
    monkeypatch.setattr(admission, "MOST_REQUESTS", 1)

    def place_is_taken():
        """If not, one more caller comes: the last may be stuck on a refusal, with no place."""
        if {api.anyone.get(path).status_code for _ in range(5)} == {503}:
            return True
        callers.enter_context(never_reading(api, f"GET {path} HTTP/1.1\r\n\r\n" * 2000))
        return False

    with ExitStack() as callers:
        eventually(place_is_taken)

        assert api.hold()["status"] == "pending"
        assert api.availability()["has_capacity"]


def test_pipelined_requests_wait_unparsed_and_are_answered_in_order(api):
    api.anyone.get("/widget.js")
    tracemalloc.start()
    with ExitStack() as stack:
        stack.callback(tracemalloc.stop)
        stack.enter_context(never_reading(api, "GET /widget.js HTTP/1.1\r\n\r\n" * 20_000))
        for _ in range(5):
            api.anyone.get("/healthz")
        assert tracemalloc.get_traced_memory()[1] < 3 * 2**20

    def post(number, last=""):
        body = json.dumps(order(memory=number, ports={"count": 0})).ljust(40 * number)
        head = f"Authorization: Bearer {STORE_KEY}\r\nContent-Length: {len(body)}\r\n{last}"
        return f"POST /v1/reservations HTTP/1.1\r\n{head}\r\n{body}"

    with socket.create_connection(("127.0.0.1", urlsplit(api.url).port), timeout=30) as connection:
        requests = [*map(post, range(1, 40)), post(40, "Connection: close\r\n")]
        connection.sendall("".join(requests).encode())
        with connection.makefile() as replies:
            sizes = re.findall(r'"memory":(\d+)', replies.read())
    assert sizes == [str(number) for number in range(1, 41)]
