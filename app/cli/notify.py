"""`roost notify`."""

import asyncio
from datetime import UTC, datetime

import typer

from app.errors import SetupError
from app.events.feed import Event
from app.events.notifications import TEST
from app.events.outbox import Channel
from app.events.receivers import Undelivered
from app.keys.keyring import COMMAND_LINE
from app.settings import Settings

commands = typer.Typer(help="Try the receivers of alerts and events.", no_args_is_help=True)


@commands.command()
def test() -> None:
    """Send each receiver a test message, and report what came of it."""
    results = asyncio.run(_try_each(Settings.load()))
    if not results:
        raise SetupError("There is no receiver: set ROOST_NOTIFY_URLS, or ROOST_WEBHOOK_URL.")
    for label, failure in results.items():
        print(f"failed  {label}: {failure}" if failure else f"ok      {label}")
    raise typer.Exit(1 if any(results.values()) else 0)


async def _try_each(settings: Settings) -> dict[str, str | None]:
    """Return what went wrong with each receiver, by its label; None where nothing did."""
    from app.events.channels import channels  # Apprise is slow to import.

    message = "This is a test from `roost notify test`. Alerts will arrive here."
    event = Event(TEST, datetime.now(UTC), COMMAND_LINE, None, {"message": message})

    async def attempt(channel: Channel) -> tuple[str, str | None]:
        try:
            await channel.send(event, ())
        except Undelivered as failure:
            return channel.label, str(failure)
        return channel.label, None

    async with channels(settings) as found:
        return dict(await asyncio.gather(*map(attempt, found)))
