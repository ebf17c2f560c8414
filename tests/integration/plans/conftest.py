import pytest

from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.settings import Settings
from tests.support.client import http_client
from tests.support.database import with_database


@pytest.fixture
def nodes(panel):
    """Room for three of the plan Iron in `eu`, and for one in `us`."""
    return {
        "eu": panel.add_node(memory=12288, name="alder"),
        "us": panel.add_node(memory=4096, name="birch", location=panel.add_location("us")),
    }


@pytest.fixture
def api(nodes, start):
    return start()


@pytest.fixture
def new_key(database):
    return lambda role, client="store": with_database(
        database, lambda engine: Keyring(engine, Settings()).create(Role(role), client)
    )


@pytest.fixture
def caller(new_key):
    """Make an HTTP client with a new key. `api.store` is the client `store`."""
    made = []

    def caller(api, role, client="store"):
        made.append(http_client(api.url, new_key(role, client)))
        return made[-1]

    yield caller
    for each in made:
        each.close()
