"""Keeping `roost serve` from serving another panel's database, at its start and afterwards."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from app.cli.database import run_on
from app.db.engine import Database
from app.errors import TryLater
from app.panel.errors import PanelError, Throttled
from app.settings import Settings
from app.sync.panel_identity import BRIEF_SECONDS, AnotherPanelsDatabase, mirrored_panel

CHECK_SECONDS = 3

log = structlog.get_logger()


def may_serve(settings: Settings, database_url: str) -> bool:
    """False if the panel has a new address and does not answer. Raises if it is another panel.

    At its old address, a panel that is down is taken to be the same, since live holds must still
    be served after a restart during an outage.
    """

    async def check(database: Database) -> bool:
        mirrored = await mirrored_panel(database)
        try:
            await mirrored.verify(settings, BRIEF_SECONDS)
        except PanelError:
            return not mirrored.was_elsewhere(settings)
        return True

    return run_on(database_url, check)


def wait_until_may_serve(settings: Settings, database_url: str) -> None:
    """Ask the new address until it answers. Raises if it is another panel."""

    async def verify(database: Database) -> None:
        await (await mirrored_panel(database)).verify(settings)

    logged = set()
    while True:
        try:
            return run_on(database_url, verify)
        except (PanelError, TryLater) as error:
            if str(error) not in logged:
                logged.add(str(error))
                log.error(
                    "ROOST_PANEL_URL has changed, so Roost will not serve until it has seen that "
                    f"this is the same panel. {error}"
                )
            time.sleep(error.seconds if isinstance(error, Throttled) else CHECK_SECONDS)


@contextmanager
def stopping_for_another_panel(settings: Settings, database_url: str) -> Iterator[None]:
    """Stop this process gracefully, and then raise, if its database becomes another panel's.

    That happens when two Roosts start together on an empty database, and after another's
    `roost sync --adopt`. The panel is asked only when the database names an address not yet seen.
    """
    stopping = threading.Event()
    same_panel_at: set[str | None] = set()
    refusals: list[AnotherPanelsDatabase] = []

    async def check(database: Database) -> None:
        mirrored = await mirrored_panel(database)
        if mirrored.was_elsewhere(settings) and mirrored.url not in same_panel_at:
            await mirrored.verify(settings, CHECK_SECONDS)
            same_panel_at.add(mirrored.url)

    def watch() -> None:
        try:
            while not stopping.wait(CHECK_SECONDS):
                with suppress(PanelError, TryLater):
                    run_on(database_url, check)
        except AnotherPanelsDatabase as refusal:
            refusals.append(refusal)
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        if refusals:
            raise refusals[0] from None
