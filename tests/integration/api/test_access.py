"""Keys, roles, rate limits and CORS."""

import pytest

from app.errors import RateLimited
from app.keys.keyring import Keyring
from app.keys.rate_limit import RateLimiter
from app.keys.roles import Caller, Role
from app.settings import Settings
from tests.support.client import ADMIN_KEY, bearer, ok, order, refusal
from tests.support.database import with_database

SHOP = "https://shop.example.com"


@pytest.fixture
def make_key(panel, database):
    panel.add_node()

    def make_key(role, client="shop"):
        return with_database(
            database, lambda db: Keyring(db, Settings()).create(Role(role), client)
        )

    return make_key


def roles_that_may(method, path):
    if path.startswith("/v1/admin/"):
        only_looks = method == "get" or path.endswith(("explain", "move-plans"))  # as a dry run
        return {"viewer", "admin"} if only_looks else {"admin"}
    if path.startswith(("/v1/locations", "/v1/quotes", "/v1/stock")) or (
        path.startswith("/v1/plans") and method == "get"
    ):
        return {"public", "store", "viewer", "admin"}
    return {"store", "admin"}


def test_every_route_admits_just_its_roles(make_key, start):
    api = start()
    keys = {role.value: make_key(role) for role in Role}
    routes = [
        (method, path)
        for path, methods in ok(api.anyone.get("/openapi.json"))["paths"].items()
        for method in methods
        if path.startswith("/v1/")
    ]
    assert len(routes) > 20

    for method, path in routes:
        url = path.replace("{", "").replace("}", "")
        stranger = api.anyone.request(method, url)
        assert refusal(stranger) == (401, "unauthenticated"), path
        assert stranger.headers["WWW-Authenticate"] == "Bearer"
        statuses = {
            role: api.anyone.request(method, url, headers=bearer(key)).status_code
            for role, key in keys.items()
        }
        admitted = {role for role, status in statuses.items() if status != 403}
        assert admitted == roles_that_may(method, path), (method, path)
        assert not {401, 500} & set(statuses.values())

    fresh = api.anyone.get("/v1/locations?fresh=true", headers=bearer(keys["public"]))
    assert refusal(fresh) == (403, "forbidden")


def test_a_wrong_or_revoked_key_is_refused(make_key, start, database):
    api = start()
    key = make_key("store")
    ok(api.anyone.get("/v1/locations", headers={"Authorization": f"bearer {key}"}))
    assert key not in database.everything()

    with_database(database, lambda db: Keyring(db, Settings()).revoke(key))

    for header in (
        f"Bearer {key}",
        f"Basic {ADMIN_KEY}",
        ADMIN_KEY,
        "Bearer",
        b"Bearer roost_\xff",
    ):
        answer = api.anyone.get("/v1/locations", headers={"Authorization": header})
        assert refusal(answer) == (401, "unauthenticated")


def test_reservations_belong_to_the_client_not_the_key(make_key, start):
    api = start()
    old, new = bearer(make_key("store")), bearer(make_key("store"))
    hold = ok(api.anyone.post("/v1/reservations", json=order(), headers=old), 201)
    url = f"/v1/reservations/{hold['id']}"

    assert ok(api.anyone.get(url, headers=new)) == ok(api.admin.get(url)) == hold
    assert ok(api.store.get("/v1/reservations"))["items"] == []
    for answer in (
        api.store.get(url),
        api.try_availability(exclude=hold["id"]),
        *(act(hold) for act in (api.confirm, api.extend, api.edit, api.move, api.cancel)),
    ):
        assert refusal(answer) == (404, "reservation_not_found")

    ok(api.admin.post(f"{url}/cancel"))
    assert [each["actor"] for each in api.events() if each["reservation_id"]] == ["shop", "admin"]


def test_rate_limits_apply_to_public_keys_and_when_set_to_others(make_key, start):
    api = start(public_rate_limit="2/hour", key_rate_limit="3/hour")
    public = bearer(make_key("public"))

    answers = [api.anyone.get("/v1/locations", headers=public) for _ in range(3)]

    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert refusal(answers[-1]) == (429, "rate_limited")
    assert 1 <= int(answers[-1].headers["Retry-After"]) <= 3600
    assert [api.try_availability().status_code for _ in range(4)] == [200, 200, 200, 429]
    assert api.admin.get("/v1/locations").status_code == 200


def test_a_public_key_is_limited_for_each_address_or_ipv6_subnet():
    throttle = RateLimiter(Settings(public_rate_limit="1/hour"))
    browser = Caller("site", Role.PUBLIC, "1")
    for address in ("192.0.2.1", "192.0.2.2", "2001:db8:0:1::1", "2001:db8:0:2::1"):
        throttle.count(browser, address)

    for address in ("192.0.2.1", "::ffff:192.0.2.2", "2001:db8:0:1::2"):
        with pytest.raises(RateLimited):
            throttle.count(browser, address)


def test_only_listed_origins_may_call_from_a_browser(make_key, start):
    api = start(cors_origins=f"{SHOP}/, https://other.example.com")
    asks = {
        "Access-Control-Request-Method": "GET",
        "Access-Control-Request-Headers": "authorization",
    }

    preflight = api.anyone.options("/v1/locations", headers={"Origin": SHOP, **asks})
    refused = api.anyone.get("/v1/locations", headers={"Origin": SHOP})
    foreign = api.store.get("/v1/locations", headers={"Origin": "https://elsewhere.example.com"})

    assert preflight.status_code == 200
    assert preflight.headers["Access-Control-Allow-Origin"] == SHOP
    assert refused.headers["Access-Control-Allow-Origin"] == SHOP, "a page can read its errors"
    assert "Access-Control-Allow-Origin" not in foreign.headers
