"""Wiring: one process of the service, with its routes and its background jobs."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI

from app.api.application import build_api
from app.background import Job
from app.dashboard.routes import mount
from app.db.engine import Database
from app.events import outbox
from app.events.channels import channels
from app.gateway.enforcer import Enforcer
from app.gateway.observer import Observer
from app.gateway.routes import ROOTS as GATEWAY_ROOTS
from app.gateway.routes import Gateway, gateway_routes, refusal_as_the_panels
from app.gateway.upstream import Upstream
from app.monitoring import alerts, health
from app.monitoring.history import take_samples
from app.monitoring.retention import prune, tidy
from app.monitoring.rollup import roll_up
from app.moves import service as moves
from app.provisioning import calls
from app.reservations import line_watch
from app.services import Services
from app.settings import Settings
from app.stock import sold_out
from app.sync.leader import keep_in_sync
from app.web.admission import TrafficClasses
from app.web.problems import render


def _jobs(services: Services, settings: Settings, receivers: list[outbox.Channel]) -> Iterator[Job]:
    database, views, writer = services.database, services.views, services.writer
    yield Job("sync", partial(keep_in_sync, database, writer, settings), 0, interruptible=True)
    yield Job("alerts", partial(alerts.review_alerts, database, views), alerts.REVIEW_SECONDS)
    track = partial(sold_out.track_sold_out, database, services.stock)
    yield Job("sold-out", track, sold_out.CHECK_SECONDS)
    yield Job("calls", services.provisioning.open_calls.renew, calls.RENEW_SECONDS)
    yield Job(
        "lines", partial(line_watch.watch_lines, database, views, writer), line_watch.CHECK_SECONDS
    )
    yield Job("moves", services.moves.review, moves.REVIEW_SECONDS)
    yield Job("samples", partial(take_samples, database, views), 60)
    yield Job("roll-up", partial(roll_up, database), 60)
    yield Job("refusals", writer.refusals.write, 1)
    yield Job("health", services.health.share, health.SHARE_SECONDS)
    yield Job("tidy", partial(tidy, database), 30)
    yield Job("prune", partial(prune, database), 600)
    if settings.sweep_interval:
        yield Job("sweep", writer.expire, settings.sweep_interval)
    for channel in receivers:
        deliver = outbox.OutboxWorker(database, channel).run_once
        yield Job(channel.name, deliver, outbox.CHECK_SECONDS, interruptible=True)


def create_app(settings: Settings, database_url: str, *, demo: bool = False) -> FastAPI:
    """Build the application. The database must already be migrated."""
    database = Database(database_url)
    services = Services(database, settings)
    upstream = None
    if settings.gateway != "off":
        upstream = Upstream(settings.panel()[0], settings.headers_for_panel())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        try:
            async with (
                channels(settings) as receivers,
                services.health.jobs.running(_jobs(services, settings, receivers)),
            ):
                yield
        finally:
            await services.provisioning.open_calls.close()
            if upstream:
                await upstream.close()
            await database.close()

    traffic: TrafficClasses = {GATEWAY_ROOTS: refusal_as_the_panels, ("/dashboard",): render}
    app = build_api(
        services, cors_origins=settings.cors_origins, other_traffic=traffic, lifespan=lifespan
    )
    mode = Enforcer if settings.gateway == "enforce" else Observer
    gateway = Gateway(mode(services, upstream), upstream) if upstream else None
    app.router.routes[:0] = gateway_routes(gateway)  # First, since routes are tried in turn.
    mount(app, services, settings, demo=demo)
    return app
