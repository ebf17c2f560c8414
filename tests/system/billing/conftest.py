import httpx
import pytest

from tests.support.web_servers import Nginx
from tests.system.billing.modules import Paymenter, Whmcs


@pytest.fixture
def nginx(tmp_path):
    server = Nginx(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def install(panel, start, nginx, closed_port):
    """Set up as the guide does: nginx before the panel, and Roost reading past the split."""

    def install(gateway="enforce", when_down="fail", **settings):
        nginx.serve_panel(panel, closed_port)  # Roost's port is not known until it has started.
        api = start(**{"gateway": gateway, "panel_url": nginx.direct_url, **settings})
        nginx.serve_panel(panel, httpx.URL(api.url).port, when_down)
        return api

    return install


@pytest.fixture
def billing_key(panel):
    return panel.add_key(write={"servers", "users"}, owner=2)


@pytest.fixture
def paymenter(nginx, billing_key):
    module = Paymenter(nginx.url, billing_key)
    yield module
    module.http.close()


@pytest.fixture
def whmcs(nginx, billing_key):
    module = Whmcs(nginx.url, billing_key)
    yield module
    module.http.close()
