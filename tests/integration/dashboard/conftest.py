import pytest

from app.keys.keyring import Keyring
from app.settings import Settings
from tests.support.browser import Host, browser
from tests.support.client import ADMIN_KEY
from tests.support.database import with_database
from tests.support.visitor import Visitor


@pytest.fixture
def nodes(panel):
    return [panel.add_node(name=name) for name in ("alder", "birch", "cedar")]


@pytest.fixture
def api(nodes, start):
    return start()


@pytest.fixture
def visitor():
    made = []

    def visitor(api, key=ADMIN_KEY):
        made.append(Visitor(api.url))
        if key:
            assert made[-1].sign_in(key).status_code == 303
        return made[-1]

    yield visitor
    for each in made:
        each.http.close()


@pytest.fixture
def keyring(database):
    """Call one of the keyring's methods."""
    return lambda method, *arguments: with_database(
        database, lambda engine: getattr(Keyring(engine, Settings()), method)(*arguments)
    )


@pytest.fixture
def host(api):
    """An admin who has signed in with a real browser."""
    with browser() as context:
        yield Host(context, api.url).signed_in(ADMIN_KEY)
