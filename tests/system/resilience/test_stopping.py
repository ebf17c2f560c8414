"""SIGTERM in the middle of a rush, and a worker's death."""

import http.client
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from app.web.shutdown import GRACE_SECONDS
from tests.support.billing import Billing
from tests.support.client import STORE_KEY, bearer, order
from tests.support.replica import eventually


def connected(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.connect()
    return connection


def ask_for_a_hold(connection):
    connection.request("POST", "/v1/reservations", json.dumps(order()), bearer(STORE_KEY))


def id_in_reply(connection):
    reply = connection.getresponse()
    assert reply.status == 201
    return json.load(reply)["id"]


def stored_ids(database):
    return {row["id"] for row in database.sql("SELECT id FROM reservations")}


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_under_load_drops_no_request(panel, roost, database, workers):
    panel.add_node(memory=2**30, disk=2**30, ports=5000)
    service = roost.start("serve", "--workers", workers).wait_for()
    service.api.close()
    answered = []

    def buy_until_turned_away(connection):
        while True:
            # A connection made as the port closes may fail, but then nothing may come of it.
            may_fail = connection.sock is None
            try:
                ask_for_a_hold(connection)
                answered.append(id_in_reply(connection))
            except ConnectionError:
                assert may_fail, "a request on an open connection was dropped"
                return

    with ThreadPoolExecutor(16) as threads:
        buyers = [threads.submit(buy_until_turned_away, connected(service.port)) for _ in range(16)]
        eventually(lambda: len(answered) > 100)
        assert service.stop() == 0
    for buyer in buyers:
        buyer.result()

    assert set(answered) == stored_ids(database)
    assert "Traceback" not in service.output


def test_callers_who_had_only_connected_are_answered_too(panel, roost, database):
    panel.add_node(memory=2**20)
    service = roost.start("serve").wait_for()
    service.api.close()

    # While it is frozen, connections wait in the kernel, where closing the port would reset them.
    service.process.send_signal(signal.SIGSTOP)
    callers = [connected(service.port) for _ in range(20)]
    service.process.terminate()
    service.process.send_signal(signal.SIGCONT)
    sockets = psutil.Process(service.process.pid).net_connections
    eventually(lambda: all(each.status != psutil.CONN_LISTEN for each in sockets("tcp")))
    for caller in callers:
        ask_for_a_hold(caller)

    assert {id_in_reply(caller) for caller in callers} == stored_ids(database)
    assert service.process.wait(30) == 0


def is_live_worker(process):
    try:
        return "spawn_main" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:  # A zombie, or reaped since it was listed.
        return False


def test_a_worker_that_dies_is_replaced(node, roost):
    service = roost.start("serve", "--workers", 2).wait_for()

    def workers():
        return set(filter(is_live_worker, psutil.Process(service.process.pid).children()))

    before = workers()
    for worker in before:
        worker.kill()

    eventually(lambda: len(workers() - before) == len(before) == 2)
    assert service.wait_for().api.hold()["status"] == "pending"


def test_a_call_through_the_gateway_is_finished(panel, roost):
    server = panel.add_server(panel.add_node())
    service = roost.start("serve", gateway="enforce").wait_for()
    service.api.close()
    sockets = psutil.Process(service.process.pid).net_connections

    def stop_roost_meanwhile(call, reply):
        if call.method == "PATCH":
            service.process.terminate()
            eventually(lambda: all(each.status != psutil.CONN_LISTEN for each in sockets("tcp")))
            time.sleep(GRACE_SECONDS + 0.5)

    panel.interceptor = stop_roost_meanwhile

    assert Billing(service.api.url, panel.key).resize(server, memory=2048).status_code == 200
    assert service.process.wait(30) == 0
