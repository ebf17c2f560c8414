"""Every example in the pages on placement is run, and the reference is held to the code."""

import json
import re
import tomllib

from app.placement.policy import AlertPolicy, EggPolicy, NodePolicy, PlacementPolicy, Policy
from benchmarks import strategies
from tests.integration.policy.calls import by_node, choice, explain, nodes_of, reasons, report_load
from tests.integration.policy.installing import register
from tests.support.client import limited_by, ok
from tests.support.paths import ROOT

READERS = {"toml": tomllib.loads, "json": json.loads, "python": str}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples(name):
    """Tests unpack these, so that one which is added cannot go untried."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", page(name), re.MULTILINE | re.DOTALL)
    return [READERS[language](text) for language, text in blocks if language != "sh"]


def test_the_reference_gives_every_key_and_its_default():
    sections = {
        "Top level": Policy,
        "Nodes": NodePolicy,
        "Choice": PlacementPolicy,
        "Eggs": EggPolicy,
        "Alerts": AlertPolicy,
    }
    tables = {"defaults", "locations", "nodes", "placement", "plugins", "eggs", "alerts"}
    for heading, model in sections.items():
        section = page("policy").split(f"\n### {heading}")[1].split("\n#")[0]
        rows = dict(re.findall(r"^\| `(\w+)` \| (.+?) \|", section, re.MULTILINE))
        assert rows.keys() == model.model_fields.keys() - tables
        for key, default in rows.items():
            said = {} if default == "unset" else tomllib.loads(f"{key} = {default.strip('`')}")
            assert model.model_validate(said).model_dump() == model().model_dump(), key
            assert said or key == "ports" or getattr(model(), key) is None, key


def test_the_references_examples(panel, start):
    policy, load, explained, together, node_rule = examples("policy")
    panel.add_node(), panel.add_node(memory=512)
    api = start()

    assert by_node(explain(api))[2] == explained
    api.policy(**policy)
    assert api.nodes()[0]["total"] == {"memory": 10240, "cpu": 11200, "disk": 948_800}
    assert report_load(api, 1, **load)["load"] == load
    for rule in (together, node_rule):
        ok(api.admin.put(f"/v1/admin/rules/{rule['kind']}", json=rule))


def test_the_recipes_do_what_they_say(panel, start):
    packing, minecraft, cart, rule = examples("recipes")
    for _ in range(3):
        panel.add_node(memory=4096)
    api = start()

    def land(*orders):
        holds = [api.hold(**order) for order in orders]
        for hold in holds:
            ok(api.cancel(hold))
        return [hold["node_id"] for hold in holds]

    api.policy(**packing)
    assert land(*[{}] * 5) == [1, 1, 2, 2, 3]

    proxies = api.store.post("/v1/reservation-batches", json=cart)
    assert nodes_of(proxies) == [1, 2]
    for item in proxies.json()["items"]:
        ok(api.cancel(item))
    ok(api.admin.put("/v1/admin/rules/proxies-of-c-77", json=rule))
    assert land({"external_id": "1101"}, {"external_id": "1102"}) == [1, 2]

    api.policy(**minecraft)
    assert land({"egg": 5}, {"memory": 4096}, {}) == [1, 3, 2]
    assert [api.hold(egg=5, memory=4096)["node_id"] for _ in range(2)] == [1, 2]
    assert limited_by(api.reserve(egg=5)) == ["memory", "labels"]


def test_the_plugin_that_the_page_builds_works(panel, start, tmp_path, monkeypatch):
    source, package, policy = examples("plugins")
    (tmp_path / "roost_ports.py").write_text(source, encoding="utf-8")
    register(tmp_path, package["project"]["entry-points"])
    monkeypatch.syspath_prepend(tmp_path)
    for ports in (10, 11, 50):
        panel.add_node(ports=ports)
    api = start()
    assert choice(api) == 1

    api.policy(**policy)

    assert (choice(api), reasons(api)) == (3, {1: ["spare_ports"]})


def test_the_benchmark_runs_and_still_gives_the_published_figures(capsys):
    strategies.main(["--seeds", "1", "--orders", "20", "--demand", "50"])
    heading, _, *rows = capsys.readouterr().out.splitlines()
    assert [row.split(" | ")[1] for row in rows] == ["headroom", "pack", "panel"]

    published = page("strategies").splitlines()
    assert heading in published
    assert strategies.row(85, "pack") in published  # The whole table would take a minute.
