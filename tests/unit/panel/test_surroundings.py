"""What stands between Roost and the panel: proxies, certificates and extra headers."""

import os
import ssl

import httpx
import pytest

from app.errors import SetupError
from app.panel.errors import PanelError
from app.panel.transport import Effort
from app.proxies import proxy_for, tls_context
from app.settings import Settings
from tests.support.panel_client import BASE, OpenGate, ask

PROXY = "http://127.0.0.1:3128"
MAINTENANCE = {"errors": [{"code": "HttpException", "status": "503"}]}


@pytest.fixture
def environment(monkeypatch):
    kept = {name: text for name, text in os.environ.items() if not name.lower().endswith("_proxy")}
    monkeypatch.setattr(os, "environ", kept)
    return kept


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ({"HTTPS_PROXY": PROXY}, "https://192.0.2.1", PROXY),
        ({"HTTPS_PROXY": PROXY}, "http://192.0.2.1", None),
        ({"ALL_PROXY": "127.0.0.1:3128"}, "http://192.0.2.1", PROXY),
        ({"ALL_PROXY": "socks5://127.0.0.1:1080"}, "http://127.0.0.1:80", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "fd00::/8"}, "http://[fd00::1]:80", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "fd00::/8, 192.0.2.0/28"}, "http://192.0.2.9", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "fd00::/8, 192.0.2.0/28"}, "http://192.0.2.99", PROXY),
        ({"ALL_PROXY": PROXY, "NO_PROXY": ".example.com"}, "https://panel.example.com", None),
    ],
)
def test_the_proxy_is_chosen_as_the_environment_says(environment, variables, url, expected):
    environment |= variables
    assert proxy_for(url) == expected


def test_a_setting_that_cannot_work_is_named_without_its_value(environment, tmp_path):
    environment["ALL_PROXY"] = "socks5://me:s3cret@127.0.0.1:1080"
    with pytest.raises(SetupError, match="ALL_PROXY") as raised:
        proxy_for("https://192.0.2.1")
    assert "s3cret" not in str(raised.value)

    (tmp_path / "text").write_text("no certificate")
    for name, reason in [("absent", "No such file"), ("text", "NO_CERTIFICATE")]:
        environment["SSL_CERT_FILE"] = str(tmp_path / name)
        with pytest.raises(SetupError, match=f"SSL_CERT_FILE.*{reason}"):
            tls_context()


def test_a_tls_error_after_the_handshake_gives_openssls_reason(respx_mock, monkeypatch):
    monkeypatch.setattr("app.panel.client.LIGHT", Effort(seconds=5, deadline=5, attempts=1))
    error = ssl.SSLError()
    error.reason = "TLSV13_ALERT_CERTIFICATE_REQUIRED"
    respx_mock.get(f"{BASE}/servers").side_effect = error

    with pytest.raises(PanelError, match=error.reason):
        ask(lambda panel: panel.census())


@pytest.mark.parametrize(
    ("status", "body", "pauses"),
    [(521, {"title": "Web server is down"}, []), (503, {}, [5]), (503, MAINTENANCE, [120])],
)
def test_only_the_panel_itself_pauses_reads_for_long(respx_mock, status, body, pauses):
    failure = httpx.Response(status, json=body, headers={"Retry-After": "120"})
    respx_mock.get(f"{BASE}/locations").side_effect = [failure, httpx.Response(200, json={})]
    gate = OpenGate()

    assert ask(lambda panel: panel.kind(), gate) == "pterodactyl"
    assert gate.pauses == pytest.approx(pauses, abs=1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("X-Token: s3cret", "JSON object"),
        ('["s3cret"]', "JSON object"),
        ('{"X-Token: s3cret": ""}', "no header's"),
        ('{"X-Token": "s3cret\\r\\nHost: other"}', "one line"),
        ('{"X-Token": 7}', "one line"),
        ('{"authorization": "Basic s3cret"}', "Roost sets itself"),
    ],
)
def test_bad_headers_are_refused_without_being_repeated(environment, text, cause):
    environment["ROOST_PANEL_HEADERS"] = text
    with pytest.raises(SetupError, match=f"ROOST_PANEL_HEADERS.*{cause}") as raised:
        Settings.load()
    assert "s3cret" not in str(raised.value)
