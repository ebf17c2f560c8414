"""Callers whose key the panel has not proved cost Roost little, and keep no order out."""

import socket
import threading
from contextlib import ExitStack
from functools import partial

import httpx
import pytest

from app.gateway import key_check
from app.web import admission
from tests.support.billing import ROOT, Billing, panel_error
from tests.support.client import at_once
from tests.support.replica import eventually


def unfinished_order(api, key, length=100_000):
    """A connection whose body lacks its last byte."""
    caller = socket.create_connection(("127.0.0.1", httpx.URL(api.url).port), timeout=20)
    head = f"POST {ROOT}/servers HTTP/1.1\r\nHost: roost\r\nAuthorization: Bearer {key}\r\n"
    head += f"Accept: application/json\r\nContent-Length: {length}\r\n\r\n"
    caller.sendall(head.encode() + b" " * (length - 1))
    return caller


def status_on(caller):
    return int(caller.recv(12).split()[1])


def proofs(panel):
    return [call for call in panel.requests if call.query == {"per_page": "1"}]


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_strangers_are_answered_with_their_bodies_unread(panel, gateway, monkeypatch, mode):
    panel.add_node()
    api, billing = gateway(mode)
    monkeypatch.setattr(admission, "MOST_BODY_BYTES", 200_000)

    with ExitStack() as stack:
        strangers = [stack.enter_context(unfinished_order(api, "none")) for _ in range(10)]

        assert set(map(status_on, strangers)) == {401}
        assert billing.create().status_code == 201
    assert len([call for call in panel.requests if call.method == "POST"]) == 1


def test_the_longest_waiting_stranger_makes_way_for_an_order(panel, gateway, monkeypatch):
    panel.add_node()
    api, billing = gateway()
    monkeypatch.setattr(key_check, "MOST_WAITING", 3)
    go_on = threading.Event()
    panel.interceptor = lambda call, reply: reply.status == 401 and go_on.wait(30) and None

    with ExitStack() as stack:
        stack.callback(go_on.set)
        strangers = []
        for number in range(3):
            strangers.append(stack.enter_context(unfinished_order(api, f"key-{number}", 10)))
            eventually(lambda: len(proofs(panel)) == len(strangers))

        assert billing.create().status_code == 201
        assert status_on(strangers[0]) == 503
        go_on.set()
        assert list(map(status_on, strangers[1:])) == [401, 401]


def test_a_proof_is_shared_and_remembered_but_reveals_nothing_later(panel, gateway, monkeypatch):
    monkeypatch.setattr(key_check, "REMEMBERED_SECONDS", 600)
    panel.add_node()
    api, _ = gateway()
    billing = Billing(api.url, key := panel.add_key(write={"servers"}))

    answers = at_once([partial(billing.create, str(number)) for number in range(5)])
    assert ([each.status_code for each in answers], len(proofs(panel))) == ([201] * 5, 1)

    del panel.keys[key]
    for memory in (1024, 99999):
        assert panel_error(billing.create(memory=memory)) == (401, "AuthenticationException")
    assert api.events(type="gateway.refused") == []
