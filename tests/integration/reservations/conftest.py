import pytest

from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.settings import Settings
from tests.support.client import Api, bearer
from tests.support.database import with_database
from tests.support.orders import order_alerts


@pytest.fixture
def alerts(monkeypatch):
    """Call it with a replica for the alerts about orders. List it before the replica starts."""
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 3600)
    return order_alerts


@pytest.fixture
def other_shop(api, database):
    """The same replica, as another client's `store` key sees it."""
    key = with_database(database, lambda db: Keyring(db, Settings()).create(Role.STORE, "other"))
    shop = Api(api.url)
    shop.store.headers.update(bearer(key))
    yield shop
    shop.close()
