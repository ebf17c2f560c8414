"""Setting up without writing TOML: node settings, versions of the policy, keys, and the audit."""

import uuid
from importlib.metadata import version

from playwright.sync_api import expect

from tests.support.client import bearer, ok, refusal


def policy(api):
    return ok(api.admin.get("/v1/admin/policy"))


def test_an_admin_sets_up_in_the_browser(host, api):
    hold = api.hold(memory=12_000, external_id="big")
    host.follow("Settings")
    for name in ("alder", "birch"):
        host.field(name).check()
    host.fill("Threads", "many").fill("Memory reserve", "8").fill("Add labels", "nvme, ryzen")
    host.press("Preview").sees("Threads: must be a whole number")
    expect(host.field("Threads")).to_be_focused()
    expect(host.field("Add labels")).to_have_value("nvme, ryzen")

    host.fill("Threads", "32").fill("CPU overallocation", "200%").press("Preview")
    host.sees(
        "It affects alder and birch", "36.3 GiB → 24 GiB", "1 hold at risk", within="#preview"
    )
    assert (policy(api), api.get(hold)["at_risk"]) == ({}, None)
    host.sees("In eu, alder would stop selling").fill("Threads", "32 ").does_not_see("Save this")
    host.press("Preview")
    api.policy(max_pending_per_customer=5)
    host.press("Save this change").sees("The policy is now at version 1", within="#rejection")
    host.press("Save this change").sees("The settings of alder and birch are saved, in version 2")
    table = {"cpu_threads": 32, "cpu_overallocate": 200, "reserve": {"memory": 8192}}
    table["labels"] = ["nvme", "ryzen"]
    assert policy(api) == {"max_pending_per_customer": 5, "nodes": {"1": table, "2": table}}

    host.field("Apply to").select_option("location")
    host.fill("Most servers", "40").press("Preview").press("Save this change")
    assert policy(api)["locations"] == {"eu": {"max_servers": 40}}

    host.follow("Policy versions").sees("nodes.1.cpu_threads: unset → 32 (alder)", "By admin")
    host.follow("Version 1").sees("24 GiB → 36.3 GiB").press("Restore version 1")
    host.sees("Version 1 is in force again, as version 4")
    assert policy(api) == {"max_pending_per_customer": 5}

    host.follow("Keys").fill("Client", "gateway").press("Make the key")
    host.sees("Client: gateway is kept").fill("Client", "shop")
    sent = host.page.locator("#make-key form").evaluate("f => Object.fromEntries(new FormData(f))")
    key = host.press("Make the key").page.locator(".secret").inner_text()
    assert key in host.page.request.post(f"{api.url}/dashboard/settings/keys", form=sent).text()
    ok(api.anyone.get("/v1/reservations", headers=bearer(key)))
    host.follow("Keys").does_not_see(key).press(f"Revoke {key[:12]}").sees("is revoked")
    assert api.anyone.get("/v1/reservations", headers=bearer(key)).status_code == 401

    host.follow("Activity").sees("Order big").field("Done by").select_option("admin")
    host.press("Filter").sees("Key made", "Key revoked", "Version 4").does_not_see("Order big")
    done = [event["type"] for event in api.events(actor="admin")]
    assert done == [*["policy.changed"] * 4, "key.created", "key.revoked"]
    assert key not in str(api.events())


def test_an_edit_keeps_the_rest_of_the_policy(api, visitor, panel, nodes):
    admin = visitor(api)

    def save(**fields):
        current = api.admin.get("/v1/admin/policy").headers["ETag"].strip('"')
        assert admin.act("/settings/apply", version=current, **fields).status_code == 303
        return policy(api)

    defaults = {"labels": ["ssd", "old"], "reserve": "auto"}
    api.policy(defaults=defaults, nodes={"01": {"cpu_threads": 8, "weight": 2}, "2": {"weight": 3}})
    saved = save(node=[1, 3], cpu_threads="Inherit", remove_labels="OLD", drain="true")
    drained = {"labels": ["ssd"], "drain": True}
    assert saved["nodes"] == {"01": {"weight": 2} | drained, "2": {"weight": 3}, "3": drained}
    reserve = save(scope="all", reserve_cpu="1.5")["defaults"]["reserve"]
    assert reserve == {"memory": "auto", "cpu": 150, "disk": "auto"}

    nodes[1].uuid = str(uuid.uuid4())  # Another machine has its id.
    api.sync()
    assert save(node=2, cpu_threads=4)["nodes"]["2"] == {"cpu_threads": 4}
    assert api.node(nodes[1])["total"]["cpu"] == 250
    assert api.policy() == {"nodes": {"1": {"drain": True}, "3": {"drain": True}}}


def test_earlier_policies_are_listed_shown_and_restored(api, roost, panel, nodes):
    def call(method, path, **more):
        return api.admin.request(method, f"/v1/admin/policy/versions{path}", **more)

    first = api.policy(locations={"eu": {"max_servers": 7}}, nodes={"1": {"cpu_threads": 8}})
    api.sync()
    api.policy()
    page = ok(call("GET", "?limit=1"))
    [newest], [oldest] = page["items"], ok(call("GET", f"?cursor={page['next_cursor']}"))["items"]
    assert [(each["version"], each["actor"]) for each in (newest, oldest)] == [
        (2, "admin"),
        (1, "admin"),
    ]
    assert newest["changed"] == ["locations.eu.max_servers", "nodes.1.cpu_threads"]
    assert ok(call("GET", "/1")) == first
    assert "max_servers = 7" in roost.output("policy", "show", "--version", 1)
    assert roost.output("--version") == f"roost {version('roost')}\n"
    assert refusal(call("GET", "/3")) == (404, "policy_version_not_found")

    next(iter(panel.locations.values())).short = "europe"
    nodes[0].uuid = str(uuid.uuid4())
    api.sync()
    assert call("POST", "/1/restore", headers={"If-Match": '"1"'}).status_code == 412
    assert [call("POST", "/1/restore").headers["ETag"] for _ in range(2)] == ['"3"'] * 2
    assert policy(api) == first
    assert api.availability("europe", memory=1)["remaining"] == 21
    assert api.node(nodes[0], "europe")["total"]["cpu"] is None
