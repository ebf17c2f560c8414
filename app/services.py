"""The services that the API, the gateway and the dashboard share. Each process builds one set."""

from app.admin.rules import RuleKeeper
from app.db.engine import Database
from app.events.feed import Feed
from app.keys.keyring import Keyring
from app.keys.rate_limit import Throttle
from app.monitoring.metrics import Metrics
from app.reservations.search import Search
from app.reservations.service import Sales
from app.reservations.view_cache import Views
from app.reservations.writer import Books
from app.settings import Settings
from app.sync.refresh import Demands


class Services:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.keyring = Keyring(database, settings)
        self.throttle = Throttle(settings)
        self.views = Views(database, settings.max_staleness)
        self.books = Books(database, self.views)
        self.sales = Sales(database, self.views, self.books)
        self.rules = RuleKeeper(database, self.books)
        self.search = Search(database)
        self.demands = Demands(database)
        self.metrics = Metrics(database, self.views)
        self.feed = Feed(database)
