"""`roost demo`."""

import re

from app.demo.panel import SECRET_MARKER
from tests.support.client import ADMIN_KEY, STORE_KEY, bearer, ok


def printed(label, output):
    return re.search(rf"{label} +(\S+)", output)[1]


def test_the_demo_takes_your_keys_but_not_your_panel_or_database(
    roost, node, panel, database, monkeypatch
):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # It would hide a missing flush.
    before = database.everything()

    demo = roost.start("demo").wait_for()

    welcome = demo.output  # complete by the time that the demo is ready
    assert printed("API and its docs", welcome) == f"{demo.api.url}/docs"
    hold = demo.api.hold(memory=8192)  # more than the configured panel has
    assert demo.api.reservations(client="store") == [hold]
    for label in ("Admin key", "Store key"):
        key = bearer(printed(label, welcome))
        assert ok(demo.api.anyone.get(f"/v1/reservations/{hold['id']}", headers=key)) == hold
    assert demo.stop() == 0
    assert not panel.requests
    assert database.everything() == before
    assert not roost.settings["data_dir"].exists()
    assert demo.output == welcome
    for secret in (ADMIN_KEY, STORE_KEY, panel.key, SECRET_MARKER):
        assert secret not in welcome
