"""How outgoing calls follow the environment: which proxy they take, and whom they trust.

Loopback is never proxied. With `http_proxy` set, a call to a panel on 127.0.0.1 would carry its key
to the proxy in clear, and then reach the proxy's machine instead of this one.
"""

import ipaddress
import os
import socket
import ssl
from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from app.errors import SetupError


def client_for(url: str, **options: Any) -> httpx.AsyncClient:
    """Make a client that will call only this address. Raises `SetupError` on a bad environment.

    httpx is not left to read the environment, since it fails on settings that this call would
    never use, such as an IPv6 network in NO_PROXY.
    """
    return httpx.AsyncClient(proxy=proxy_for(url), verify=tls_context(), trust_env=False, **options)


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for this address, if any."""
    target, proxies = httpx.URL(url), getproxies()
    scheme = target.scheme if target.scheme in proxies else "all"
    if scheme not in proxies or _is_exempt(target, proxies.get("no", "")):
        return None
    proxy = proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
    with suppress(httpx.InvalidURL):
        if (parsed := httpx.URL(proxy)).scheme in ("http", "https") and parsed.host:
            return proxy
    raise SetupError(
        f"{scheme.upper()}_PROXY is not an HTTP proxy like http://proxy.example.com:3128, which is "
        f"the only kind that Roost can use: correct it, or add {target.host} to NO_PROXY."
    )


def tls_context() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        reason = tls_reason(error) or error.strerror
        raise SetupError(
            f"SSL_CERT_FILE cannot be used ({reason}): "
            "set it to a file of PEM certificates, or unset it."
        ) from None


def tls_reason(error: BaseException | None) -> str | None:
    """OpenSSL's reason, if that is what this error or one of its causes comes from."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return error.verify_message
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLWantReadError):
            return getattr(error, "reason", None) or type(error).__name__
        error = error.__cause__ or error.__context__
    return None


def _is_exempt(target: httpx.URL, no_proxy: str) -> bool:
    if proxy_bypass(target.netloc.decode()) or _is_loopback(target.host):
        return True
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(target.host) in ipaddress.ip_network(entry.strip(" []"), False):
                return True
    return False


def bypass_proxy_if_loopback(host: str) -> None:
    """Add a loopback host to `no_proxy`. Call it before making the client that will call it.

    It is for clients that read the environment themselves, such as Apprise's.
    """
    proxies, host = getproxies(), host.strip("[]").lower()
    exempt = [name.strip() for name in proxies.get("no", "").split(",") if name.strip()]
    if not proxies.keys() & {"http", "https", "all"} or host in exempt or exempt == ["*"]:
        return
    if _is_loopback(host):
        os.environ["no_proxy"] = ",".join([*exempt, host])


def _is_loopback(host: str) -> bool:
    """The resolver is asked, because /etc/hosts often gives the panel's own name to 127.0.0.1."""
    if host.rstrip(".").rpartition(".")[2] == "localhost":
        return True
    try:
        addresses = [ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except (OSError, ValueError):
        return False
    unmapped = (getattr(address, "ipv4_mapped", None) or address for address in addresses)
    return all(address.is_loopback or address.is_unspecified for address in unmapped)
