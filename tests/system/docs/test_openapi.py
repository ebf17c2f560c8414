"""The reference that Roost serves."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.client import ok, refusal
from tests.system.docs.conftest import printed, started_demo

GENERATOR = shutil.which("openapi-python-client")


def test_the_docs_page_loads_nothing_from_another_site(demo):
    html = demo.api.anyone.get("/docs").text

    addresses = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", html)

    assert {address.rpartition(".")[2] for address in addresses} >= {"css", "js", "json"}
    assert not re.search(r"""https?:|["']//""", html)
    assert '"validatorUrl": null' in html
    for address in addresses:
        loaded = demo.api.anyone.get(address)
        assert loaded.status_code == 200
        if address.endswith(".css"):
            assert not re.search(r"""(url\(|@import )["']?(https?:)?//""", loaded.text)


def test_every_request_body_has_an_example_that_the_demo_accepts(demo):
    document = ok(demo.api.anyone.get("/openapi.json"))
    bodies = {
        (method, path): operation["requestBody"]["content"]["application/json"]["schema"]
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if "requestBody" in operation
    }
    assert ("post", "/v1/reservations") in bodies

    for (method, path), schema in bodies.items():
        model = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        examples = schema.get("examples") or model.get("examples")
        assert examples, f"{method} {path} has no example"
        for example in examples:
            url = path.format(id=demo.api.hold()["id"] if "/reservations/" in path else 1)
            reply = demo.api.admin.request(method, url, json=example)
            assert reply.is_success, f"{method} {path}: {reply.text}"


def test_schemas_have_nothing_that_is_known_to_trip_a_client_generator(demo):
    schemas = ok(demo.api.anyone.get("/openapi.json"))["components"]["schemas"]
    fields = [field for each in schemas.values() for field in each.get("properties", {}).values()]

    assert len({schema["title"] for schema in schemas.values()}) == len(schemas)
    assert [name for name in schemas if "__" in name] == []  # Two models have one name.
    assert not [each for each in fields if "anyOf" in each and type(each.get("default")) is dict]


@pytest.mark.skipif(
    not GENERATOR,
    reason="`pipx install openapi-python-client` runs it; its pins differ from Roost's",
)
def test_a_generated_client_calls_every_route(tmp_path):
    (tmp_path / "settings.json").write_text('{"post_hooks": []}')
    options = "--path=openapi.json --config=settings.json --output-path=client --fail-on-warning"
    python = Path(GENERATOR).resolve().with_name("python")
    script = Path(__file__).with_name("call_every_route.py")

    with started_demo(tmp_path) as demo:  # Its own, since the examples use up ids and room.
        document = demo.api.anyone.get("/openapi.json")
        (tmp_path / "openapi.json").write_text(document.text, encoding="utf-8")
        subprocess.run([GENERATOR, "generate", *options.split()], cwd=tmp_path, check=True)
        called = subprocess.check_output(
            [python, script, demo.api.url, printed(demo, "Admin key")],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": "client"},
            text=True,
            timeout=120,
        )

    paths = document.json()["paths"].values()
    assert set(called.split()) == {each["operationId"] for path in paths for each in path.values()}


def test_the_real_server_bounds_a_head_as_the_reference_says(demo):
    reply = demo.api.anyone.get("/v1/locations", headers={"X-Padding": "a" * 50_000})

    assert refusal(reply) == (431, "headers_too_large")
    assert (
        "431"
        in ok(demo.api.anyone.get("/openapi.json"))["paths"]["/v1/locations"]["get"]["responses"]
    )
