"""`roost demo`."""

import re

from app.demo.panel import SECRET_MARKER
from tests.support.client import ADMIN_KEY, STORE_KEY, bearer, ok, order


def printed(label, output):
    return re.search(rf"{label} +(\S+)", output)[1]


def test_the_demo_takes_your_keys_but_not_your_panel_or_database(roost, node, panel, database):
    before = database.everything()

    demo = roost.start("demo").wait_for()

    welcome = demo.output
    assert printed("Admin key", welcome) == ADMIN_KEY
    assert printed("Store key", welcome) == STORE_KEY
    hold = demo.api.hold(memory=8192)  # more than the configured panel has
    assert demo.api.reservations() == [hold]
    assert demo.stop() == 0
    assert not panel.requests
    assert database.everything() == before
    assert not roost.settings["data_dir"].exists()
    assert demo.output == welcome
    for secret in (panel.key, SECRET_MARKER):
        assert secret not in welcome


def test_with_nothing_set_the_demo_prints_its_own_keys_before_it_is_ready(commands, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    demo = commands.start("demo").wait_for()

    admin, store = (bearer(printed(label, demo.output)) for label in ("Admin key", "Store key"))
    assert printed("API and its docs", demo.output) == f"{demo.api.url}/docs"
    hold = ok(demo.api.anyone.post("/v1/reservations", json=order(), headers=store), 201)
    assert ok(demo.api.anyone.get("/v1/admin/reservations", headers=admin))["items"] == [hold]
    assert demo.api.anyone.get("/v1/admin/reservations", headers=store).status_code == 403
