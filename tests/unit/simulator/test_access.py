import pytest


def test_keys_look_like_the_real_ones(panel, flavour):
    assert len(panel.key) == 48
    assert panel.key.startswith({"pterodactyl": "ptla_", "pelican": "papp_"}[flavour])


def test_an_empty_create_shows_whether_a_key_may_write(panel, client):
    assert client.post("/servers", json={}).status_code == 422

    client.use_key(panel.add_key())
    assert client.post("/servers", json={}).status_code == 403


def test_a_404_proves_nothing_about_a_customers_key(panel, client):
    panel.add_node()
    client.use_key(panel.add_key(owner_is_admin=False))

    assert client.get("/nodes/1").status_code == 403
    assert client.get("/nodes/2").status_code == 404


def test_a_wrong_path_differs_from_a_missing_record_only_in_detail(client, refusal):
    record, path = client.get("/nodes/1"), client.get("/nodez")

    assert refusal(record) == refusal(path) == (404, "NotFoundHttpException")
    assert record.json() != path.json()


def test_one_users_keys_share_a_rate_limit_and_refusals_count(panel, client):
    panel.rate_limit = 2
    assert client.get("/nodes/9").headers["X-RateLimit-Remaining"] == "1"

    client.use_key(panel.add_key())
    assert client.get("/nodes").headers["X-RateLimit-Remaining"] == "0"
    throttled = client.get("/nodes")
    assert throttled.status_code == 429
    assert 0 < int(throttled.headers["Retry-After"]) <= 60

    client.use_key(panel.add_key(owner=2))
    assert client.get("/nodes").status_code == 200


def test_the_rate_limit_ends_with_its_window_or_when_lifted(panel, client):
    panel.rate_limit = 1
    assert [client.get("/nodes").status_code for _ in range(2)] == [200, 429]

    panel.rate_limit = None
    assert client.get("/nodes").status_code == 200

    panel.rate_limit, panel.rate_window_seconds = 1, 0
    assert client.get("/nodes").status_code == 200


def test_errors_become_redirects_or_pages_unless_json_is_asked_for(client):
    client.headers["Accept"] = "*/*"

    assert client.get("/nodes").json()["object"] == "list"
    assert client.post("/servers", json={}).status_code == 302
    missing = client.get("/nodes/1")
    assert (missing.status_code, missing.text[:15]) == (404, "<!DOCTYPE html>")

    client.use_key("wrong")
    turned_away = client.get("/nodes")
    assert turned_away.status_code == 302
    assert turned_away.headers["Location"].endswith("/auth/login")


@pytest.mark.parametrize("accept", ["application/json", "Application/vnd.pterodactyl.v1+json"])
def test_both_billing_modules_count_as_asking_for_json(client, refusal, accept):
    client.use_key("wrong")

    response = client.get("/nodes", headers={"Accept": accept})

    assert refusal(response) == (401, "AuthenticationException")
