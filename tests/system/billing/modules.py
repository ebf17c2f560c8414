"""The calls that the stock Paymenter and WHMCS modules make, in their order and their shapes."""

from dataclasses import dataclass

from tests.support import billing
from tests.support.client import http_client

FEATURES = {"databases": 0, "allocations": 0, "backups": 1}


@dataclass(frozen=True)
class Plan:
    memory: int = 2048
    disk: int = 4096
    cpu: int = 100

    @property
    def limits(self):
        return {"memory": self.memory, "swap": 0, "disk": self.disk, "io": 500, "cpu": self.cpu}


PLAN = Plan()


class Failed(Exception):
    """The module gave up on a reply."""

    def __init__(self, response):
        super().__init__(f"{response.status_code} {response.text}")
        [error, *_] = response.json()["errors"]
        self.status, self.code, self.detail = response.status_code, error["code"], error["detail"]
        self.path = response.url.path.removeprefix("/api/application/")


class Module:
    accept: str
    timeout: int

    def __init__(self, url, key):
        self.http = http_client(f"{url}/api/application", key)
        self.http.headers["Accept"] = self.accept
        self.http.timeout = self.timeout

    def find(self, service):
        reply = self.http.get(f"servers/external/{service}")
        return reply.json()["attributes"] if reply.status_code == 200 else None

    def upgrade(self, service, plan):
        server = self.find(service)
        build = {"allocation": server["allocation"], "feature_limits": FEATURES, **plan.limits}
        self._call("PATCH", f"servers/{server['id']}/build", json=build | self._build_extras)
        egg, environment = self._egg()
        startup = {
            "environment": environment,
            "startup": egg["startup"],
            "egg": egg["id"],
            "image": egg["docker_image"],
            "skip_scripts": False,
        }
        self._call("PATCH", f"servers/{server['id']}/startup", json=startup)

    def terminate(self, service):
        self._call("DELETE", f"servers/{self.find(service)['id']}")

    def _call(self, method, path, **arguments):
        reply = self.http.request(method, path, **arguments)
        if not self._succeeded(method, reply.status_code):
            raise Failed(reply)
        return reply.json() if reply.content else None

    def _egg(self):
        egg = self._call("GET", "nests/1/eggs/1?include=variables")["attributes"]
        variables = [each["attributes"] for each in egg["relationships"]["variables"]["data"]]
        return egg, {each["env_variable"]: each["default_value"] for each in variables}

    def _user(self, service, **extras):
        email = f"buyer{service}@example.com"
        if found := self._call("GET", "users", params={"filter[email]": email})["data"]:
            return found[0]["attributes"]["id"]
        user = {"email": email, "username": f"buyer{service}", "first_name": "A", "last_name": "B"}
        return self._call("POST", "users", json=user | extras)["attributes"]["id"]

    def _order(self, service, plan, user, egg, environment):
        return {
            "external_id": str(service),
            "name": f"Service {service}",
            "user": user,
            "egg": egg["id"],
            "docker_image": egg["docker_image"],
            "startup": egg["startup"],
            "environment": environment,
            "oom_disabled": False,
            "start_on_completion": True,
            "limits": plan.limits,
            "feature_limits": FEATURES,
        }


class Paymenter(Module):
    accept, timeout = "application/json", 30

    @property
    def _build_extras(self):
        return {"threads": None}

    def _succeeded(self, method, status):
        return 200 <= status < 300

    def check_connection(self):
        return self._call("GET", "servers")

    def create(self, service, plan=PLAN, **where):
        return self.send(self.prepare(service, plan, **where))

    def prepare(self, service, plan=PLAN, locations=(), node=None, port_array=()):
        """Everything before the write. `port_array` names the variables that each get a port."""
        assert self.find(service) is None, "the module stops if the server exists"
        egg, environment = self._egg()
        order = self._order(service, plan, self._user(service), egg, environment)
        order |= {"egg": str(egg["id"]), "skip_scripts": "0"}
        order["limits"]["threads"] = None
        ids = [str(location.id) for location in locations]
        if not node and not port_array:
            return order | {"deploy": {"locations": ids, "dedicated_ip": "0", "port_range": []}}

        ports = self._free_ports(plan, ids, node, count=max(1, len(port_array)))
        environment.update(zip(port_array, (port["port"] for port in ports), strict=False))
        default, *additional = (port["id"] for port in ports)
        return order | {"allocation": {"default": default, "additional": additional}}

    def send(self, order):
        server = self._call("POST", "servers", json=order)["attributes"]
        return server["id"], server["identifier"]

    def _free_ports(self, plan, location_ids, pinned, count):
        query = {"memory": plan.memory, "disk": plan.disk, "include[0]": "allocations"}
        query |= {f"location_ids[{index}]": each for index, each in enumerate(location_ids)}
        for item in self._call("GET", "nodes/deployable", params=query)["data"]:
            node = item["attributes"]
            ports = [each["attributes"] for each in node["relationships"]["allocations"]["data"]]
            free = [port for port in ports if not port["assigned"]]
            if (pinned is None or node["id"] == pinned.id) and len(free) >= count:
                return free[:count]
        raise LookupError("no suitable node was listed")


class Whmcs(Module):
    accept, timeout = "Application/vnd.pterodactyl.v1+json", 5

    @property
    def _build_extras(self):
        return {"oom_disabled": False}

    def _succeeded(self, method, status):
        return status == {"GET": 200, "POST": 201, "PATCH": 200, "DELETE": 204}[method]

    def create(self, service, location, plan=PLAN, port_range=(), dedicated_ip=False):
        """Returns the address that the customer is shown."""
        assert self.find(service) is None, "the module stops if the server exists"
        known = self.http.get(f"users/external/{service}")
        if known.status_code == 200:
            user = known.json()["attributes"]["id"]
        else:
            user = self._user(service, external_id=str(service))
        deploy = {
            "locations": [location.id],
            "dedicated_ip": dedicated_ip,
            "port_range": list(port_range),
        }
        order = self._order(service, plan, user, *self._egg()) | {"nest": 1, "deploy": deploy}
        server = self._call("POST", "servers?include=allocations", json=order)["attributes"]
        first = server["relationships"]["allocations"]["data"][0]["attributes"]
        return first["ip"], first["port"]


def failure(action, *arguments, **keywords):
    try:
        action(*arguments, **keywords)
    except Failed as failed:
        return failed
    raise AssertionError("the module succeeded")


def writes(panel):
    return [call for call in billing.writes(panel) if call.path == "/servers"]


def ports_on_panel(panel, service):
    """The primary first."""
    server = panel.find_server(str(service))
    ports = sorted(panel.allocations_of(server), key=lambda each: each.id != server.allocation_id)
    return [each.port for each in ports]


def refused_orders(api):
    return [
        (event["data"]["call"], event["data"]["external_id"])
        for event in api.events()
        if event["type"] == "gateway.refused"
    ]
