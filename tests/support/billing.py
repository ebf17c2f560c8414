"""A billing module's calls, in the panel's protocol."""

from app.demo.panel import SECRET_MARKER
from tests.support.client import http_client

ROOT = "/api/application"


def server_order(external_id="1042", memory=1024, disk=1024, cpu=0, **more):
    where = {} if "allocation" in more else {"deploy": deploy()}
    return {
        "external_id": external_id,
        "name": "Survival",
        "user": 1,
        "egg": 1,
        "docker_image": "games/demo",
        "startup": "./run",
        "environment": {"RCON_PASSWORD": SECRET_MARKER},
        "limits": {"memory": memory, "swap": 0, "disk": disk, "io": 500, "cpu": cpu},
        "feature_limits": {"databases": 0, "backups": 0},
        **where,
        **more,
    }


def build_order(server, **limits):
    """Flat, as the modules send it."""
    present = {"memory": server.memory, "disk": server.disk, "cpu": server.cpu}
    features = {"databases": 0, "allocations": 0, "backups": 0}
    rest = {"allocation": server.allocation_id, "feature_limits": features, "swap": 0, "io": 500}
    return present | rest | limits


def deploy(*locations, **more):
    """One that every panel takes. Pelican pays no heed to the locations."""
    places = {"locations": list(locations), "tags": []}
    return places | {"dedicated_ip": False, "port_range": [], **more}


def panel_error(response):
    """(status, code) of an error in the panel's shape."""
    [error] = response.json()["errors"]
    assert error["status"] == str(response.status_code)
    assert error["detail"]
    return response.status_code, error["code"]


def writes(panel):
    """The writes that reached the panel, but for trials, which it cannot carry out."""
    return [call for call in panel.requests if call.method != "GET" and not is_trial(call)]


def is_trial(call):
    is_nameless = (call.method, call.path) == ("POST", "/servers") and "name" not in call.body
    return is_nameless or b'"trial"' in call.content or call.content.endswith(b"!")


class Billing:
    def __init__(self, url, key, address=None):
        self.http = http_client(url + ROOT, key, address)
        self.http.headers["Accept"] = "application/json"

    def create(self, external_id="1042", timeout=60, **fields):
        return self.http.post("/servers", json=server_order(external_id, **fields), timeout=timeout)

    def created(self, external_id="1042", **fields):
        answer = self.create(external_id, **fields)
        assert answer.status_code == 201, answer.text
        return answer.json()["attributes"]

    def resize(self, server, **limits):
        return self.http.patch(f"/servers/{server.id}/build", json=build_order(server, **limits))

    def deployable(self, memory=1024, disk=1024, **more):
        query = {"memory": memory, "disk": disk, "include[0]": "allocations", **more}
        return self.http.get("/nodes/deployable", params=query)

    def offers(self, **size):
        """{node id: [free allocation ids]}, in the order given."""
        answer = self.deployable(**size)
        assert answer.status_code == 200, answer.text
        return {
            node["id"]: [
                port["attributes"]["id"]
                for port in node["relationships"]["allocations"]["data"]
                if not port["attributes"]["assigned"]
            ]
            for node in (entry["attributes"] for entry in answer.json()["data"])
        }
