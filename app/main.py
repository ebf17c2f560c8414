"""Wiring: one process of the service, with its routes and its background jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI

from app.api.application import build_api
from app.dashboard.routes import mount
from app.db.engine import Database
from app.gateway.enforcer import Enforcer
from app.gateway.observer import Observer
from app.gateway.routes import ROOT as GATEWAY_ROOT
from app.gateway.routes import gateway_router, refusal_as_the_panels
from app.gateway.upstream import Upstream
from app.monitoring.jobs import monitor
from app.services import Services
from app.settings import Settings
from app.sync.leader import keep_in_sync
from app.sync.upkeep import TIDY_SECONDS, every, tidy
from app.web.admission import TrafficClasses
from app.web.problems import render


def create_app(settings: Settings, database_url: str, *, demo: bool = False) -> FastAPI:
    """The database must already be migrated."""
    database = Database(database_url)
    services = Services(database, settings)
    upstream = Upstream(settings.panel()[0]) if settings.gateway != "off" else None

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        jobs = [
            keep_in_sync(database, services.writer, settings),
            monitor(database, services.views, settings),
            every(TIDY_SECONDS, partial(tidy, database)),
        ]
        if settings.sweep_interval:
            jobs.append(every(settings.sweep_interval, services.writer.expire))
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if upstream:
                await upstream.close()
            await database.close()

    traffic: TrafficClasses = {(GATEWAY_ROOT,): refusal_as_the_panels, ("/dashboard",): render}
    app = build_api(
        services, cors_origins=settings.cors_origins, other_traffic=traffic, lifespan=lifespan
    )
    mode = Enforcer if settings.gateway == "enforce" else Observer
    app.include_router(gateway_router(mode(services, upstream) if upstream else None))
    mount(app, services, demo=demo)
    return app
