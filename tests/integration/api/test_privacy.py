"""What a caller with a public key, or with none, is not told."""

from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.settings import Settings
from tests.support.client import bearer, ok, refusal
from tests.support.database import with_database
from tests.support.replica import eventually


def public_key(database):
    return bearer(
        with_database(database, lambda db: Keyring(db, Settings()).create(Role.PUBLIC, "site"))
    )


def test_a_location_with_only_private_nodes_does_not_exist_for_a_public_key(panel, database, start):
    panel.add_node()
    panel.add_node(public=False)
    panel.add_node(location=panel.add_location("acme"), public=False)
    api, public = start(), public_key(database)
    plans = [{"name": "iron", "memory": 1024, "disk": 1}]

    def listed(client, **request):
        return {item["name"] for item in ok(client.get("/v1/locations", **request))["items"]}

    def quote(**body):
        return api.anyone.post("/v1/quotes", json={"plans": plans, **body}, headers=public)

    def answers(name):
        availability = api.anyone.get(f"/v1/locations/{name}/availability", headers=public)
        return [
            (*refusal(answer), answer.json()["detail"].replace(name, ""))
            for answer in (availability, quote(locations=["eu", name]))
        ]

    assert (listed(api.anyone, headers=public), listed(api.store)) == ({"eu"}, {"eu", "acme"})
    assert len(ok(quote())["items"]) == 1
    assert answers("acme") == answers("nowhere")

    api.policy(defaults={"sell_private": True})
    assert listed(api.anyone, headers=public) == {"eu", "acme"}


def test_only_staff_are_told_where_the_panel_is(panel, database, start):
    panel.add_node()
    host, public = panel.url.removeprefix("http://"), public_key(database)
    panel.stop()
    api = start(ready=False, sync_interval=0.1)

    def check_others(status):
        eventually(lambda: host in api.admin.get("/readyz").text)
        for headers in ({}, public, bearer("wrong"), api.store.headers):
            answer = api.anyone.get("/readyz", headers=headers)
            assert (answer.status_code, host in answer.text) == (status, False)
        assert host not in api.reserve().text + api.try_availability().text

    check_others(503)
    panel.start()
    eventually(lambda: api.anyone.get("/readyz").status_code == 200)
    panel.stop()
    check_others(200)
