"""The services that the API, the gateway and the dashboard share. Each process builds one set."""

from app.admin.rules import RuleService
from app.db.engine import Database
from app.events.feed import Feed
from app.keys.keyring import Keyring
from app.keys.rate_limit import RateLimiter
from app.monitoring.health import Health
from app.monitoring.metrics import Metrics
from app.moves.service import MoveService
from app.plans.store import PlanStore
from app.provisioning.service import ProvisioningService
from app.reservations.search import Search
from app.reservations.service import ReservationService
from app.reservations.view_cache import ViewCache
from app.reservations.writer import Writer
from app.settings import Settings
from app.stock.levels import StockService
from app.sync.refresh import RefreshRequests


class Services:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.keyring = Keyring(database, settings)
        self.rate_limiter = RateLimiter(settings)
        self.views = ViewCache(database, settings.max_staleness)
        self.writer = Writer(database, self.views)
        self.reservations = ReservationService(database, self.views, self.writer)
        self.plans = PlanStore(database, settings.max_staleness)
        self.stock = StockService(self.plans, self.views)
        self.moves = MoveService(database, self.views, self.writer, settings.panel_for_browsers())
        self.rules = RuleService(database, self.writer)
        self.search = Search(database)
        self.refresh = RefreshRequests(database)
        self.provisioning = ProvisioningService(database, self.views, self.writer, self.refresh)
        self.health = Health(database, settings.max_staleness)
        self.metrics = Metrics(database, self.views, self.health)
        self.writer.on_commit = self.metrics.count_work
        self.writer.refusals.on_refusal = self.metrics.count_refusal
        self.feed = Feed(database)
