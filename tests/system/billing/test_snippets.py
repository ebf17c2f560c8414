"""The shipped snippets in front of real PHP, with a stand-in for Roost that can misbehave."""

import json
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from benchmarks.ports import free_port
from tests.support.billing import panel_error
from tests.support.client import http_client
from tests.support.processes import outside_program
from tests.support.replica import eventually
from tests.support.web_servers import Apache, Caddy, Daemon, Nginx

API = "/api/application"
QUERY = "?include%5B0%5D=allocations&location_ids[0]=1&note=a%26b+c%2F"
ORDER = json.dumps({"name": "Überleben", "description": "x" * 100_000})  # Too large for a buffer.
KEY = "a-panel-key"
CALLER, CLAIM = "127.0.0.9", {"X-Forwarded-For": "192.0.2.10"}

FOR_ROOST = [
    ("POST", f"{API}/servers{QUERY}", ORDER),
    ("PATCH", f"{API}/servers/12/build{QUERY}", '{"memory":1}'),
    ("GET", f"{API}/nodes/deployable{QUERY}", ""),
]
FOR_THE_PANEL = [
    ("GET", f"{API}/servers{QUERY}", ""),
    ("GET", f"{API}/servers/external/12", ""),
    ("GET", f"{API}/servers/12/build", ""),
    ("PATCH", f"{API}/servers/12/startup", "{}"),
    ("POST", f"{API}/servers/12/suspend", "{}"),
    ("DELETE", f"{API}/servers/12", ""),
    ("DELETE", f"{API}/nodes/deployable", ""),
    ("POST", f"{API}/users", "{}"),
    ("POST", f"/other{API}/servers", "{}"),
    ("GET", "/v1/admin/events", ""),
    ("GET", "/server/1a2b3c4d", ""),
]
# Some panel takes each of these for one of the three routes.
OTHER_SPELLINGS = [
    ("POST", f"{API}/servers/", "/servers"),
    ("POST", f"{API}/servers//", "/servers"),
    ("POST", f"{API}/%73ervers", "/servers"),
    ("POST", f"/index.php{API}/servers", "/servers"),
    ("POST", f"/any/index.php{API}/servers", "/servers"),
    ("POST", f"{API}/servers/12/build?_method=PATCH", "/servers/12/build"),
    ("PATCH", f"/index.php{API}/servers/12x/build//", "/servers/12x/build"),
    ("POST", f"{API}/nodes/deployable?_method=GET", "/nodes/deployable"),
]

HTACCESS = """
CGIPassAuth On
RewriteEngine On
RewriteCond %{REQUEST_FILENAME} !-f
RewriteRule ^ index.php [L]
"""
INDEX_PHP = """<?php
$call = [$_SERVER['REQUEST_METHOD'], $_SERVER['REQUEST_URI'], file_get_contents('php://input')];
file_put_contents(__DIR__ . '/../calls', json_encode($call) . "\\n", FILE_APPEND);
http_response_code(201);
header('X-Caller: ' . $_SERVER['REMOTE_ADDR']);
echo 'panel ', $_SERVER['HTTP_AUTHORIZATION'];
"""


class Php:
    """An `index.php` behind FastCGI, as the panel is, that notes each call."""

    def __init__(self, folder):
        self.root, port, self._calls = folder / "public", free_port(), folder / "calls"
        self.address = f"127.0.0.1:{port}"
        self.root.mkdir()
        self._calls.touch()
        (self.root / "index.php").write_text(INDEX_PHP)
        (self.root / ".htaccess").write_text(HTACCESS)
        self.daemon = Daemon(folder, [outside_program("php-cgi"), "-n", "-b", self.address], [port])

    @property
    def calls(self):
        return [tuple(json.loads(line)) for line in self._calls.read_text().splitlines()]


class StandIn(BaseHTTPRequestHandler):
    """Does what the query says."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append((self.command, self.path, body.decode()))
        wish = self.path.partition("?")[2]
        if wish == "stall":
            self.server.go_on.wait(30)
            self.server.was_cut_off.append(bool(select.select([self.connection], [], [], 0)[0]))
        elif wish != "die":
            self.send_response(int(wish) if wish.isdigit() else 201)
            self.send_header("X-Caller", ", ".join(self.headers.get_all("X-Forwarded-For")))
            self.send_header("X-Request-Id", "1")
            self.end_headers()
            self.wfile.write(f"roost {self.headers['Authorization']}".encode())

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def php(tmp_path):
    php = Php(tmp_path)
    yield php
    php.daemon.stop()


@pytest.fixture
def stand_in():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.calls, server.was_cut_off, server.go_on = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


@pytest.fixture(params=[Nginx, Caddy, Apache])
def web(request, tmp_path):
    server = request.param(tmp_path)
    yield server
    server.stop()


def send(url, method, target, body=""):
    with http_client(url, KEY) as client:
        reply = client.request(method, target, content=body)
    return reply.status_code, reply.text


def order_from(address, url, headers=()):
    with http_client(url, KEY, address) as client:
        return client.post(f"{API}/servers", json={}, headers=dict(headers))


def answered_by(name, status=201):
    return status, f"{name} Bearer {KEY}"


def test_just_the_three_routes_go_to_roost_and_all_arrive_intact(web, php, stand_in):
    web.serve_php(php, stand_in.server_port, "fail")

    for call in FOR_ROOST:
        assert send(web.url, *call) == answered_by("roost")
        assert send(web.direct_url, *call) == answered_by("panel")
    for call in FOR_THE_PANEL:
        assert send(web.url, *call) == answered_by("panel")
    send(web.url, "GET", "/_roost/v1/admin/events")

    assert stand_in.calls == FOR_ROOST
    assert php.calls[: len(FOR_ROOST + FOR_THE_PANEL)] == FOR_ROOST + FOR_THE_PANEL

    for method, target, route in OTHER_SPELLINGS:
        assert send(web.url, method, target, "{}") == answered_by("roost"), target
        assert unquote(stand_in.calls[-1][1]).partition("?")[0].rstrip("/") == API + route


def test_the_callers_own_address_reaches_roost_and_then_the_panel(web, php, stand_in):
    web.serve_php(php, stand_in.server_port, "fail", web.FOR_A_CONTAINER)

    assert order_from(CALLER, web.url, CLAIM).headers["X-Caller"] == CALLER
    assert order_from("127.0.0.1", web.direct_url, CLAIM).headers["X-Caller"] == "192.0.2.10"
    assert order_from("127.0.0.1", web.direct_url).headers["X-Caller"] == "127.0.0.1"
    assert len(php.calls) == 2

    for claim in ({}, CLAIM, {"X-Forwarded-For": "127.0.0.1"}):
        assert order_from(CALLER, web.direct_url, claim).status_code == 403
    assert len(php.calls) == 2


def test_behind_a_trusted_proxy_the_caller_is_the_one_that_it_names(web, php, stand_in):
    if isinstance(web, Caddy) and web.version() < (2, 7):
        pytest.skip("a site trusts proxies from Caddy 2.7 on: put such a caddy first on the PATH")
    web.serve_php(php, stand_in.server_port, "fail", behind="127.0.0.8")

    assert order_from("127.0.0.8", web.url, CLAIM).headers["X-Caller"] == "192.0.2.10"
    assert order_from(CALLER, web.url, CLAIM).headers["X-Caller"] == CALLER
    assert order_from("127.0.0.1", web.direct_url, CLAIM).headers["X-Caller"] == "192.0.2.10"


def test_with_fail_only_orders_stop_while_roost_is_down(web, php, closed_port):
    web.serve_php(php, closed_port, "fail")

    status = 503 if isinstance(web, Apache) else 502
    assert {send(web.url, *call)[0] for call in FOR_ROOST} == {status}
    refused = order_from(CALLER, web.url)
    assert panel_error(refused) == (status, "HttpException")
    assert refused.headers["Content-Type"] == "application/json"
    through_cloudflare = order_from(CALLER, web.url, {"CF-Ray": "1-AMS"})
    assert panel_error(through_cloudflare)[0] in (500, 503)
    assert "Nothing was sent" in through_cloudflare.text
    assert send(web.url, *FOR_THE_PANEL[0]) == answered_by("panel")
    assert php.calls == FOR_THE_PANEL[:1]


def test_with_pass_orders_reach_the_panel_once_while_roost_is_down(web, php, closed_port):
    web.serve_php(php, closed_port, "pass")

    assert {send(web.url, *call) for call in FOR_ROOST} == {answered_by("panel")}
    assert php.calls == FOR_ROOST
    assert order_from(CALLER, web.url, CLAIM).headers["X-Caller"] == CALLER


def test_an_order_that_reached_roost_is_never_passed_on_or_repeated(web, php, stand_in):
    impatient = {"=180": "=1"} if isinstance(web, Apache) else {" 180s": " 1s"}
    web.serve_php(php, stand_in.server_port, "pass", impatient)

    def order(wish, body="{}"):
        return send(web.url, "POST", f"{API}/servers?{wish}", body)

    for status in (502, 503, 504):
        assert order(status) == answered_by("roost", status)
    # A repeat of the first could fail merely because its body is spent.
    for status, text in (order("die"), order("die", ""), order("stall")):
        [error] = json.loads(text)["errors"]
        assert status in (502, 504)
        assert (error["status"], "Look in the panel" in error["detail"]) == (str(status), True)
    assert order(201) == answered_by("roost")

    assert len(stand_in.calls) == 7
    assert php.calls == []


def test_a_caller_who_hangs_up_does_not_cut_roost_off(web, php, stand_in):
    if isinstance(web, Caddy) and web.version() > (2, 6):
        pytest.skip("later Caddy passes a hang-up on, and it falls to Roost to carry on")
    web.serve_php(php, stand_in.server_port, "pass")

    with socket.create_connection(("127.0.0.1", web.port)) as caller:
        head = f"POST {API}/servers?stall HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 2\r\n"
        caller.sendall(f"{head}\r\n{{}}".encode())
        eventually(lambda: stand_in.calls)
    for call in FOR_ROOST:  # By the end of these, the web server has noticed.
        send(web.url, *call)
    stand_in.go_on.set()

    assert eventually(lambda: stand_in.was_cut_off) == [False]
    assert php.calls == []
