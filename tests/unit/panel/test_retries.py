"""Which failures are tried again, and how often."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

from app.panel.errors import PanelError, Throttled
from tests.support.panel_client import BASE, OpenGate, ask

PAGINATION = {"total": 0, "per_page": 1, "total_pages": 1}
NO_SERVERS = httpx.Response(
    200, json={"object": "list", "data": [], "meta": {"pagination": PAGINATION}}
)


def census(panel):
    return panel.census()


@pytest.fixture
def servers(respx_mock):
    return respx_mock.get(f"{BASE}/servers")


@pytest.mark.parametrize(
    "failure",
    [
        httpx.ConnectError("refused"),
        httpx.RemoteProtocolError("cut off"),
        TimeoutError(),
        httpx.Response(502, text="<html>"),
        httpx.Response(200, text='{"object": "li'),
        httpx.Response(429),
    ],
    ids=repr,
)
def test_a_passing_failure_is_retried_through_the_budget(servers, failure):
    servers.side_effect = [failure, NO_SERVERS]
    gate = OpenGate()

    assert ask(census, gate).total == 0
    assert (gate.admitted, gate.refunded) == (2, isinstance(failure, httpx.ConnectError))


@pytest.mark.parametrize(("status", "attempts"), [(500, 4), (401, 1), (403, 1), (302, 1), (404, 1)])
def test_it_gives_up(servers, status, attempts):
    servers.respond(status, headers={"Location": f"{BASE}/servers"})

    with pytest.raises(PanelError, match="ROOST_PANEL_"):
        ask(census)

    assert servers.call_count == attempts
    assert servers.calls.last.request.headers["Accept"] == "application/json"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (lambda: "37", 37),
        (lambda: format_datetime(datetime.now(UTC) + timedelta(seconds=120), usegmt=True), 120),
        (lambda: "9" * 30, 900),
    ],
    ids=["seconds", "date", "absurd"],
)
def test_a_long_retry_after_is_passed_on_and_not_waited_for(servers, header, seconds):
    servers.respond(429, headers={"Retry-After": header(), "X-RateLimit-Limit": "240"})
    gate = OpenGate()

    with pytest.raises(Throttled):
        ask(census, gate)

    assert gate.pauses == [pytest.approx(seconds, abs=2)]
