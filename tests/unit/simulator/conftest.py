import time

import httpx
import pytest

from app.demo.panel import SimulatedPanel


class PanelClient(httpx.Client):
    def __init__(self, panel):
        super().__init__(
            base_url=f"{panel.url}/api/application",
            headers={"Authorization": f"Bearer {panel.key}", "Accept": "application/json"},
            trust_env=False,
            verify=False,  # Plain HTTP: loading certificates would only slow each test.
        )

    def use_key(self, key):
        self.headers["Authorization"] = f"Bearer {key}"

    def ids(self, url):
        return [item["attributes"]["id"] for item in self.get(url).json()["data"]]

    def attributes(self, url):
        return self.get(url).raise_for_status().json()["attributes"]

    def create(self, port=None, memory=1024, url="/servers", **fields):
        body = {
            "name": "Survival",
            "user": 1,
            "egg": 1,
            "docker_image": "registry.example.com/game:1",
            "startup": "./start",
            "environment": {},
            "limits": {"memory": memory, "swap": 0, "disk": 1024, "io": 500, "cpu": 100},
            "feature_limits": {"databases": 0, "allocations": 0, "backups": 0},
        }
        if port is not None:
            body["allocation"] = {"default": port}
        return self.post(url, json=body | fields)

    def deploy(self, where=(), **fields):
        anywhere = {"locations": [], "tags": [], "dedicated_ip": False, "port_range": []}
        return self.create(deploy=anywhere | dict(where), **fields)

    def build(self, server, **fields):
        body = {
            "allocation": server.allocation_id,
            "feature_limits": {"databases": 0, "backups": 0},
        }
        return self.patch(f"/servers/{server.id}/build", json=body | fields)


@pytest.fixture(params=["pterodactyl", "pelican"])
def flavour(request):
    """A test of one flavour narrows this by parametrizing `flavour` itself."""
    return request.param


@pytest.fixture
def panel(flavour):
    with SimulatedPanel(flavour) as panel:
        panel.commit_seconds = 0
        yield panel


@pytest.fixture
def client(panel):
    with PanelClient(panel) as client:
        yield client


@pytest.fixture
def refusal():
    """Reduce an error reply to its status and code."""
    return lambda response: (response.status_code, response.json()["errors"][0]["code"])


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 5
        while not condition():
            assert time.monotonic() < deadline, "The condition never held"
            time.sleep(0.002)

    return wait
