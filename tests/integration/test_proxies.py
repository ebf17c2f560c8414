"""With a proxy in the environment, calls to this machine still go straight there."""

import os
from urllib.request import proxy_bypass

import pytest

from app.proxies import bypass_proxy_if_loopback
from tests.support.client import bearer
from tests.support.receiver import WEBHOOK_SECRET, Receiver
from tests.support.replica import eventually


@pytest.fixture(autouse=True)
def dead_proxy(monkeypatch, closed_port):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    os.environ.pop("no_proxy", None)
    os.environ |= {"http_proxy": f"http://127.0.0.1:{closed_port}", "NO_PROXY": "mine.example"}


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        *((host, True) for host in ("127.0.0.9", "LocalHost", "a.localhost", "::ffff:127.0.0.1")),
        ("192.0.2.1", False),
    ],
)
def test_only_loopback_is_added_to_the_hosts_own_exceptions(host, is_direct):
    bypass_proxy_if_loopback(host)

    assert bool(proxy_bypass(f"{host}:80")) == is_direct
    assert proxy_bypass("mine.example")


def test_the_panel_is_read_and_written_directly(panel, start):
    panel.add_node()
    api = start(gateway="observe")

    headers = bearer(panel.key) | {"Accept": "application/json"}
    answer = api.anyone.post("/api/application/servers", json={}, headers=headers)

    assert answer.status_code == 422  # The panel's own answer.


@pytest.mark.parametrize(("setting", "scheme"), [("webhook_url", "http"), ("notify_urls", "json")])
def test_receivers_are_called_directly(panel, start, setting, scheme):
    panel.add_server(panel.add_node(memory=1024), memory=1024)  # Full, which raises an alert.
    with Receiver() as receiver:
        address = receiver.address.replace("127.0.0.1", "localhost")  # Not the panel's host.
        start(**{setting: f"{scheme}://{address}"}, webhook_secret=WEBHOOK_SECRET)

        assert eventually(lambda: receiver.taken)
