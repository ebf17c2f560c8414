import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.demo.panel import Reply, SimulatedPanel

pytestmark = pytest.mark.parametrize("flavour", ["pterodactyl"])


def test_requests_are_logged_relative_to_the_api_root(panel, client):
    client.get("/nodes/3?include=servers")

    (call,) = panel.requests
    assert (call.method, call.path, call.query) == ("GET", "/nodes/3", {"include": "servers"})


def test_the_log_can_be_read_while_requests_arrive(panel, client):
    client.get("/nodes")
    client.get("/nodes")

    for call in panel.requests:
        client.get(call.path)

    assert len(panel.requests) == 4


def test_an_interceptor_can_replace_a_reply_or_keep_it(panel, client):
    def wrap_nodes(call, reply):
        return Reply.json(502, {"was": reply.document["object"]}) if call.path == "/nodes" else None

    panel.interceptor = wrap_nodes

    replaced = client.get("/nodes")
    assert (replaced.status_code, replaced.json()) == (502, {"was": "list"})
    assert client.get("/servers").status_code == 200


def test_a_held_reply_arrives_stale_and_delays_nothing_else(panel, client):
    node = panel.add_node(memory=1024)
    rendered, released = threading.Event(), threading.Event()

    def hold_first(call, reply):
        panel.interceptor = None
        rendered.set()
        released.wait(5)

    panel.interceptor = hold_first
    with ThreadPoolExecutor() as pool:
        late = pool.submit(client.attributes, "/nodes/1")
        assert rendered.wait(5)
        node.memory = 2048
        assert client.attributes("/nodes/1")["memory"] == 2048
        released.set()
        assert late.result()["memory"] == 1024


def test_a_cut_off_reply_drops_the_connection_and_logs_nothing(panel, client, caplog):
    caplog.set_level(logging.DEBUG, logger="uvicorn")
    panel.interceptor = lambda call, reply: Reply(200, b"0123456789", cut_off=True)

    with pytest.raises(httpx.RemoteProtocolError, match="received 5 bytes, expected 10"):
        client.get("/nodes")

    panel.stop()
    assert [record for record in caplog.records if not record.name.startswith("http")] == []


def test_a_broken_interceptor_is_reported(panel, client, refusal, caplog):
    panel.interceptor = lambda call, reply: 1 / 0

    assert refusal(client.get("/nodes")) == (500, "ZeroDivisionError")
    assert "ZeroDivisionError" in caplog.text


def test_stopping_does_not_wait_for_a_held_reply(panel, client, wait_until):
    released = threading.Event()
    panel.interceptor = lambda call, reply: released.wait(5) and None

    with ThreadPoolExecutor() as pool:
        pending = pool.submit(client.get, "/nodes")
        wait_until(lambda: panel.requests)
        panel.stop()
        assert isinstance(pending.exception(), httpx.TransportError)
    released.set()


def test_a_stopped_panel_comes_back_at_the_same_address(panel, client):
    panel.add_node()

    panel.stop()
    with pytest.raises(httpx.ConnectError):
        client.get("/nodes")

    panel.start()
    assert client.ids("/nodes") == [1]


def test_a_port_in_use_fails_at_once(panel):
    with pytest.raises(OSError, match="address already in use"):
        SimulatedPanel(port=panel.port).start()


def test_each_reply_is_consistent_while_another_thread_changes_the_panel(panel, client):
    node = panel.add_node()

    def read_often():
        return [client.attributes("/nodes/1?include=servers") for _ in range(10)]

    with ThreadPoolExecutor() as pool:
        reads = pool.submit(read_often)
        while not reads.done():
            panel.delete_server(panel.add_server(node, memory=1))

    for shown in reads.result():
        servers = shown["relationships"]["servers"]["data"]
        assert shown["allocated_resources"]["memory"] == len(servers)
