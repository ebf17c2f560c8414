"""The example package, built and installed beside a real `roost serve`."""

import tomllib

from tests.integration.policy.calls import by_node, choice, explain, reasons
from tests.integration.policy.installing import EXAMPLE, install_example, python_path
from tests.support.client import invalid_fields, limited_by, ok


def test_once_installed_it_steers_holds(roost, panel, tmp_path, monkeypatch):
    panel.add_node(memory=4096, disk=4096)
    panel.add_node(memory=65536, disk=65536 * 4, ports=0)
    panel.add_server(panel.add_node(memory=32768, disk=32768), memory=1024, disk=16384)
    panel.add_server(panel.add_node(memory=32768, disk=32768), memory=16384, disk=16384)
    policy = tomllib.loads((EXAMPLE / "policy.toml").read_text())
    monkeypatch.setenv("PYTHONPATH", python_path(tmp_path / "site"))
    api = roost.start("serve").wait_for().api
    assert "placement.filters.0" in invalid_fields(api.try_policy(policy))
    assert choice(api, memory=2048, disk=2048) == 3

    install_example(tmp_path)
    api.policy(**policy)

    explained = by_node(explain(api, memory=2048, disk=2048))
    assert [explained[n]["scorers"]["balance"]["value"] for n in (3, 4)] == [0.53125, 1]
    assert reasons(api, memory=2048, disk=2048) == {1: ["max_share"], 2: ["ports"]}
    assert api.hold(memory=2048, disk=2048)["node_id"] == 4
    assert api.availability()["max_memory"] == 8192
    assert "max_share" in limited_by(api.reserve(memory=8193))
    german = ok(api.admin.get("/v1/admin/strategies", headers={"Accept-Language": "de"}))["items"]
    assert {item["name"]: item["title"] for item in german if not item["built_in"]} == {
        "max_share": "Kein Server beherrscht seinen Knoten",
        "balance": "Ressourcen gleichmäßig auslasten",
    }

    policy["plugins"]["max_share"]["strict"] = False
    api.policy(**policy)
    api.hold(memory=8193)
    policy["plugins"] = {"max_share": {"percent": 0}, "balance": {"resources": ["disk"]}}
    assert invalid_fields(api.try_policy(policy)) == [
        "plugins.max_share.percent",
        "plugins.balance.resources",
    ]
