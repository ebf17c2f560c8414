"""The routes that billing modules call around a create or a resize."""

ADA = {"email": "ada@example.com", "username": "ada", "first_name": "Ada", "last_name": "King"}


def broken_rules(response):
    assert response.status_code == 422
    return {tuple(error["meta"].values()) for error in response.json()["errors"]}


def test_an_egg_is_in_its_nest_except_on_pelican(panel, client):
    egg = panel.add_egg("Arena", nest=3, variables={"MODE": "duel"})
    nested, bare = f"/nests/3/eggs/{egg.id}", f"/eggs/{egg.id}"
    path, other = (bare, nested) if panel.is_pelican else (nested, bare)

    [variable] = client.attributes(f"{path}?include=variables")["relationships"]["variables"][
        "data"
    ]

    assert (
        variable["attributes"].items() >= {"env_variable": "MODE", "default_value": "duel"}.items()
    )
    assert "relationships" not in client.attributes(path)
    assert client.get(other).status_code == client.get(f"/nests/1/eggs/{egg.id}").status_code == 404


def test_a_user_is_made_once_and_then_found(client):
    assert client.ids("/users?filter[email]=ada@example.com") == []
    assert client.get("/users/external/7").status_code == 404

    made = client.post("/users", json=ADA | {"external_id": "7"})

    assert made.status_code == 201
    user = made.json()["attributes"]
    assert client.ids("/users?filter[email]=ada@example.com") == [user["id"]]
    assert client.attributes("/users/external/7") == user
    again = client.post("/users", json=ADA | {"username": ""})
    assert broken_rules(again) == {("email", "unique"), ("username", "required")}


def test_eggs_and_users_need_their_own_permissions(panel, client):
    client.use_key(panel.add_key(read={"servers", "users"}, write={"servers"}))

    assert client.get("/eggs/1" if panel.is_pelican else "/nests/1/eggs/1").status_code == 403
    assert client.get("/users").status_code == 200
    assert client.post("/users", json=ADA).status_code == 403


def test_a_startup_change_swaps_the_egg_and_keeps_only_its_variables(panel, client):
    server = panel.add_server(panel.add_node())
    egg = panel.add_egg("Arena", variables={"MODE": "duel"})
    path = f"/servers/{server.id}/startup"
    change = {
        "egg": egg.id,
        "startup": "./arena",
        "image": "registry.example.com/arena:2",
        "environment": {"MODE": "teams", "UNKNOWN": "1"},
        "skip_scripts": False,
    }

    assert broken_rules(client.patch(path, json=change | {"egg": 99})) == {("egg", "exists")}
    assert server.egg == 1

    assert client.patch(path, json=change).status_code == 200
    assert (server.egg, server.startup, server.environment["MODE"]) == (egg.id, "./arena", "teams")
    assert "UNKNOWN" not in server.environment
