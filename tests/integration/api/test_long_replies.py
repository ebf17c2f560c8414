"""A long page is read a few items at a time, and is the same as if it had been read at once."""

import httpx
import pytest

from app.db.outages import Cause, Outage
from app.reservations.search import Search
from tests.support.client import ok


@pytest.fixture
def api(panel, start, monkeypatch):
    panel.add_node(memory=10**6)
    monkeypatch.setattr("app.api.pages.RESERVATIONS_A_STEP", 3)
    monkeypatch.setattr("app.api.pages.EVENTS_A_STEP", 3)
    return start()


@pytest.mark.parametrize("limit", [1, 3, 4, 6, 9, 10])
def test_pages_of_any_length_miss_nothing_and_repeat_nothing(api, limit):
    ids = [api.hold()["id"] for _ in range(9)]
    holds, events, cursor, after = [], [], "", ""

    while cursor is not None:
        page = ok(api.store.get("/v1/reservations", params={"limit": limit, "cursor": cursor}))
        assert len(page["items"]) == min(limit, len(ids) - len(holds)) > 0
        holds, cursor = holds + page["items"], page["next_cursor"]
    while len(events) < len(ids):
        page = ok(api.store.get("/v1/events", params={"limit": limit, "after": after}))
        assert len(page["items"]) == min(limit, len(ids) - len(events))
        events, after = events + page["items"], page["next_cursor"]

    assert [hold["id"] for hold in holds] == ids[::-1]
    assert [event["reservation_id"] for event in events] == ids
    last = ok(api.store.get("/v1/events", params={"after": after}))
    assert last == {"items": [], "next_cursor": after}


def test_a_large_page_is_sent_as_it_is_read(api, monkeypatch):
    for number in range(8):
        api.hold(metadata={"number": number})
    asked, page = [], Search.page

    async def noted(self, filters, *, before, limit):
        asked.append(limit)
        return await page(self, filters, before=before, limit=limit)

    whole = api.store.get("/v1/reservations", params={"limit": 7})
    monkeypatch.setattr(Search, "page", noted)
    monkeypatch.setattr("app.api.long_replies.PIECE", 1)
    monkeypatch.setattr("app.api.long_replies.LARGEST_WHOLE", 1)
    streamed = api.store.get("/v1/reservations", params={"limit": 7})

    assert ok(streamed) == ok(whole)
    assert "content-length" in whole.headers
    assert "content-length" not in streamed.headers
    assert asked == [3, 3, 1]


def test_an_outage_in_mid_page_breaks_the_reply_and_counts_as_a_503(api, monkeypatch, caplog):
    for _ in range(4):
        api.hold()
    page = Search.page

    async def first_step_only(self, filters, *, before, limit):
        if before:
            raise Outage(Cause.UNREACHABLE)
        return await page(self, filters, before=before, limit=limit)

    monkeypatch.setattr(Search, "page", first_step_only)
    monkeypatch.setattr("app.api.long_replies.PIECE", 1)
    monkeypatch.setattr("app.api.long_replies.LARGEST_WHOLE", 1)

    with pytest.raises(httpx.RemoteProtocolError):
        api.store.get("/v1/reservations")

    counted = 'method="GET",route="/v1/reservations",status="503"} 1'
    assert counted in api.admin.get("/metrics").text
    assert "Traceback" not in caplog.text
