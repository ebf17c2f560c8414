"""The commands. Those that serve import the web stack themselves, so the others start sooner."""

import asyncio
import logging
import signal
from contextlib import ExitStack
from importlib.metadata import version
from typing import Annotated, Literal

import typer

from app.cli import (
    backup,
    capacity,
    doctor,
    expire,
    extension,
    gateway,
    keys,
    moves,
    notify,
    policy,
)
from app.cli.database import located_database, restarting_embedded_cluster, run_with_database
from app.cli.fleet import views_and_writer
from app.cli.output import count, show_progress
from app.cli.panel_guard import may_serve, stopping_for_another_panel, wait_until_may_serve
from app.db.engine import Database
from app.db.migrate import migrate as apply_migrations
from app.inventory.queries import Summary, summarise
from app.logs import configure_logging
from app.settings import Settings
from app.sync.leader import sync_once
from app.sync.panel_identity import require_own_panel

roost = typer.Typer(
    help="Capacity reservations for Pterodactyl and Pelican hosts. Start with `roost demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
roost.add_typer(keys.commands, name="keys")
roost.add_typer(policy.commands, name="policy")
roost.add_typer(moves.commands, name="moves")
roost.add_typer(gateway.commands, name="gateway")
roost.add_typer(notify.commands, name="notify")
roost.add_typer(extension.commands, name="extension")

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"roost {version('roost')}")
        raise typer.Exit


@roost.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Declare the options that come before any command."""


@roost.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes to serve with.")] = 1,
) -> None:
    """Migrate, then serve the API and keep the mirror of the panel up to date."""
    _exit_cleanly_on_signals()
    from app.cli import serving
    from app.events.channels import notifiers
    from app.proxies import proxy_for, tls_context

    configure_logging()
    settings = Settings.load()
    # What would stop a background job for good is refused now, in one line.
    proxy_for(settings.panel()[0])
    tls_context()
    notifiers(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(serving.bind(host, port))
        database_url = stack.enter_context(located_database(settings, create=True))
        stack.enter_context(restarting_embedded_cluster(settings))
        if not may_serve(settings, database_url):
            listener.close()  # The wait may be long, and callers would hang on an open port.
            wait_until_may_serve(settings, database_url)
            listener = stack.enter_context(serving.bind(host, port))
        asyncio.run(apply_migrations(database_url))
        with stopping_for_another_panel(settings, database_url):
            serving.serve(settings, database_url, listener, workers)


@roost.command()
def demo(
    port: Port = 8000,
    buyers: Annotated[bool, typer.Option("--buyers", help="Have simulated buyers shop.")] = False,
    panel: Annotated[
        Literal["pterodactyl", "pelican"], typer.Option(help="The panel to simulate.")
    ] = "pterodactyl",
) -> None:
    """Try Roost on a simulated panel and a throw-away database."""
    _exit_cleanly_on_signals()
    from app.cli.demo import run_demo

    configure_logging(logging.WARNING)
    run_demo(port, buyers=buyers, flavour=panel)


@roost.command()
def migrate() -> None:
    """Bring the database's schema up to date."""
    run_with_database(Settings.load(), Database.now, create=True)
    print("The database is up to date.")


@roost.command()
def sync(
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Accept a different panel from the one mirrored.")
    ] = False,
) -> None:
    """Read the whole panel once."""
    settings = Settings.load()
    settings.panel()

    async def read(database: Database) -> Summary:
        if not adopt:
            await require_own_panel(database, settings)
        _, writer = views_and_writer(database, settings)
        await sync_once(database, writer, settings, adopt=adopt, progress=show_progress)
        return await summarise(database)

    summary = run_with_database(settings, read, create=True, any_panel=adopt)
    print(
        f"Read {str(summary.kind).capitalize()}: "
        f"{count(summary.nodes, 'node')} and {count(summary.servers, 'server')}."
    )
    for node_id in summary.unreadable_nodes:
        print(f"Node {node_id} cannot be read, so nothing is sold on it.")


roost.command()(expire.expire)
roost.command()(backup.backup)
roost.command()(backup.restore)
roost.command()(doctor.doctor)
roost.command()(capacity.capacity)


def _exit_cleanly_on_signals() -> None:
    """Unwind, so that the embedded cluster is stopped. uvicorn hands on its signal once drained."""

    def leave(signal_number: int, frame: object) -> None:
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(0)

    signal.signal(signal.SIGTERM, leave)
    signal.signal(signal.SIGINT, leave)
