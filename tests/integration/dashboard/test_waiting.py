"""The page of who is in line."""

import re

from app.dashboard.pages import waiting
from tests.support.client import ok


def test_the_host_sees_who_waits_for_what_in_their_order(api, visitor, monkeypatch):
    monkeypatch.setattr(waiting, "PAGE_SIZE", 2)
    host = visitor(api)
    assert "Nobody is waiting" in host.page("/waiting")
    first = api.waiting(memory=32768, customer="<b>ann</b>")
    second = api.waiting(memory=1024, labels=["gpu"], ports={"count": 2})
    paid = api.waiting(memory=65536, external_id="1042")
    api.confirm(paid)
    ok(api.release(api.waiting(memory=32768)))

    def listed(page):
        return re.findall(r'<tr id="(res_\w+)"', page)

    page = host.page("/waiting")

    assert listed(page) == [paid["id"], first["id"], second["id"]]
    assert re.findall(r'<dd class="value">([^<]+)<', page) == ["1", "2", "97 GiB"]
    assert re.findall(r'title="There is no room[^>]*>([^<]+)<', page) == ["Memory"] * 2 + ["Labels"]
    assert "3 GiB disk, 4 ports" in page
    assert "&lt;b&gt;ann" in page
    assert listed(host.page("/waiting", location="eu", skip=2)) == [second["id"]]
    assert host.http.get("/waiting?location=nope").status_code == 404
