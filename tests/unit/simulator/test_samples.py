"""The simulator's replies against reference replies, which are kept outside the repository."""

import json

import pytest

from app.demo.panel import Wings
from tests.support.shared import SHARED

SAMPLES = SHARED / "panel" / "samples"
if not SAMPLES.is_dir():
    pytest.skip(
        "../shared/panel/samples is absent: put it beside the checkout", allow_module_level=True
    )

INDEX = json.loads((SAMPLES / "index.json").read_text())
REPLIES = [
    (f, name) for f, entries in INDEX.items() for name in entries if "status" in entries[name]
]


def load(flavour, name):
    return json.loads((SAMPLES / flavour / name).read_text())


def shape(value, path="$"):
    """Every path in a document with the types found there, a list's members taken together."""
    found = {(path, type(value).__name__)}
    if isinstance(value, dict) and not path.endswith(".environment"):  # Each egg has its own.
        for key, member in value.items():
            found |= shape(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            found |= shape(member, f"{path}[]")
    elif path.endswith((".object", ".code", "[].status", ".rule", ".source_field")):
        found.add((path, value))
    return found


@pytest.fixture(autouse=True)
def reference_fleet(panel):
    """Records with the ids, and the same fields left null, as those the references show."""
    described, bare = panel.add_location("eu", "Frankfurt"), panel.add_location("ap")
    busy = panel.add_node(location=described, ports=0, description="Top shelf")
    private = panel.add_node(location=described, ports=100, public=False)
    panel.add_node(location=bare, ports=0, tags=[])
    ports = panel.add_ports(busy, 6)
    ports[0].alias, ports[1].notes = "mc.example.com", "Query port"

    panel.add_server(busy, id=11, external_id="1042", allocations=[101, 102])
    panel.add_server(
        busy,
        id=12,
        status="suspended",
        allocations=[103],
        threads="0-3",
        database_limit=None,
        allocation_limit=None,
    )
    panel.add_server(
        private,
        id=14,
        external_id="14",
        status="install_failed",
        allocations=[] if panel.is_pelican else None,
    )


def arrange(panel, client, name):
    """Bring about the situation that a reference shows, and return the body to send."""
    create = load(panel.flavour, "request_server_create.json")
    duplicate, taken = {"external_id": "1042"}, {"allocation": {"default": 101}}
    match name.removesuffix(".json"):
        case "node_include_null_resource" | "error_403_permission":
            client.use_key(panel.add_key(read={"nodes"}))
        case "error_401":
            client.use_key("wrong")
        case "error_403_not_admin":
            client.use_key(panel.add_key(owner_is_admin=False))
        case "error_400_two_factor":
            client.use_key(panel.add_key(owner_lacks_two_factor=True))
        case "error_429":
            for _ in range(panel.rate_limit):
                client.get("/nodes/0")
        case "error_503_maintenance":
            panel.maintenance = True
        case "server_build_updated":
            return load(panel.flavour, "request_server_build.json")
        case "server_created":
            return create
        case "error_422_duplicate_external_id":
            return create | duplicate
        case "error_422_allocation_taken":
            return create | taken
        case "error_422_replayed_create":
            return create | duplicate | taken
        case "error_400_no_viable_allocation":
            return create | {"deploy": {"locations": [2], "dedicated_ip": False, "port_range": []}}
        case "error_504_wings_unreachable" | "error_500_wings_unreachable":
            panel.nodes[1].wings = Wings(unreachable=True)
            return create
        case "error_401_wings_refused" | "error_500_wings_refused":
            panel.nodes[1].wings = Wings(error_status=401)
            return create
    return None


@pytest.mark.parametrize(("flavour", "name"), REPLIES)
def test_reply_matches_the_reference(panel, client, flavour, name):
    entry, reference = INDEX[flavour][name], load(flavour, name)
    method, url = entry["request"].split()

    response = client.request(method, url, json=arrange(panel, client, name))

    assert response.status_code == entry["status"]
    assert shape(response.json()) == shape(reference)
    for header, value in entry.get("headers", {}).items():
        depends_on_the_clock = header in ("Retry-After", "X-RateLimit-Reset")
        assert response.headers[header] == value or depends_on_the_clock
    if "errors" in reference and name != "error_401_wings_refused.json":  # That one quotes Wings.
        assert response.json() == reference
