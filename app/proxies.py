"""Keeping calls to this machine away from an outgoing proxy.

With `http_proxy` set, a call to a panel on 127.0.0.1 would carry its key to the proxy in clear,
and then reach the proxy's machine instead of this one.
"""

import ipaddress
import os
import socket
from urllib.request import getproxies


def bypass_proxy_if_loopback(host: str) -> None:
    """Add a loopback host to `no_proxy`. Call it before making the client that will call it.

    The environment is the one setting that httpx and Apprise's `requests` both obey.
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
