"""Roost's own site over HTTPS, through real nginx and Caddy with the shipped examples."""

import ssl

import httpx
import pytest

from benchmarks.ports import free_port
from tests.support.certificates import self_signed
from tests.support.client import ADMIN_KEY, STORE_KEY, bearer, order, refusal
from tests.support.processes import outside_program
from tests.support.web_servers import DEPLOY, Daemon, edited


def nginx(folder, roost, port, certificate, key):
    changes = {
        "127.0.0.1:8000": roost,
        "listen 80;": f"listen unix:{folder}/plain;",
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/letsencrypt/live/roost.example.com/fullchain.pem": certificate,
        "/etc/letsencrypt/live/roost.example.com/privkey.pem": key,
    }
    site = edited((DEPLOY / "tls/nginx.conf").read_text(), changes)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {paths}\n{site} }}"
    )
    return [outside_program("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]


def caddy(folder, roost, port, certificate, key):
    own = f"https://localhost:{port} {{\nbind 127.0.0.1\ntls {certificate} {key}"
    changes = {"127.0.0.1:8000": roost, "roost.example.com {": own}
    site = edited((DEPLOY / "tls/Caddyfile").read_text(), changes)
    (folder / "Caddyfile").write_text(f"{{\nadmin off\nauto_https off\n}}\n{site}")
    return [outside_program("caddy"), "run", "--config", folder / "Caddyfile"]


@pytest.fixture(params=[nginx, caddy])
def site(request, panel, start, tmp_path_factory):
    panel.add_node()
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    certificate, key = self_signed(folder)
    roost = start(gateway="enforce").url.removeprefix("http://")
    proxy = Daemon(folder, request.param(folder, roost, port, certificate, key), [port])
    trust, url = ssl.create_default_context(cafile=certificate), f"https://localhost:{port}"
    with httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=60) as client:
        yield client
    proxy.stop()


def test_a_host_signs_in_and_a_shop_holds(site, panel):
    origin = {"Origin": str(site.base_url)}

    signed_in = site.post("/dashboard/sign-in", data={"key": ADMIN_KEY}, headers=origin)

    assert (signed_in.status_code, "Secure" in signed_in.headers["Set-Cookie"]) == (303, True)
    overview = site.get(signed_in.headers["Location"])
    assert (overview.status_code, "Sign out" in overview.text) == (200, True)
    assert overview.headers["Strict-Transport-Security"]

    shop = bearer(STORE_KEY)
    assert site.post("/v1/reservations", json=order(), headers=shop).status_code == 201
    assert refusal(site.get("/healthz?" + "a" * 50_000)) == (431, "headers_too_large")
    for root in ("/api", "/index.php/api", "/%61pi"):
        gateway = site.post(f"{root}/application/servers", json={}, headers=bearer(panel.key))
        assert (gateway.status_code, "X-Request-Id" in gateway.headers) == (404, False)
