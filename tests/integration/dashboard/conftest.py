import re

import pytest

from app.keys.keyring import Keyring
from app.settings import Settings
from tests.support.client import ADMIN_KEY, http_client
from tests.support.database import with_database


class Visitor:
    """A browser without scripts."""

    def __init__(self, url):
        self.http = http_client(url + "/dashboard")
        self.token = ""

    def sign_in(self, key, headers=None, **fields):
        answer = self.http.post("/sign-in", data={"key": key, **fields}, headers=headers)
        if answer.status_code == 303:
            self.token = re.search(r'name="token" value="(\w+)"', self.page("/explain"))[1]
        return answer

    def page(self, path, **query):
        answer = self.http.get(path, params=query or None)
        assert answer.status_code == 200, answer.text
        return answer.text

    def act(self, path, headers=None, **fields):
        return self.http.post(path, data={"token": self.token, **fields}, headers=headers)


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
