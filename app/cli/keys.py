"""`roost keys`."""

from datetime import datetime
from typing import Annotated

import typer

from app.cli.database import run_with_database
from app.cli.output import print_table
from app.errors import SetupError
from app.keys.keyring import Keyring
from app.keys.roles import Role
from app.reservations.model import GATEWAY
from app.settings import Settings

LONGEST_CLIENT = 100

commands = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)


@commands.command()
def create(
    role: Annotated[Role, typer.Option(help="What the key may do.")],
    client: Annotated[str, typer.Option(help="Keys with one client name share its reservations.")],
) -> None:
    """Make a key and print it. It cannot be shown again."""
    client = client.strip()
    if not client.isprintable() or not 1 <= len(client) <= LONGEST_CLIENT:
        raise SetupError(f"--client must be a name of 1 to {LONGEST_CLIENT} printable characters.")
    if client == GATEWAY:
        raise SetupError(
            "--client gateway is kept for the gateway's own holds: choose another name."
        )
    settings = Settings.load()
    print(run_with_database(settings, lambda db: Keyring(db, settings).create(role, client)))


@commands.command("list")
def list_keys() -> None:
    """List the keys that `create` has made."""
    settings = Settings.load()
    records = run_with_database(settings, lambda db: Keyring(db, settings).records())
    if not records:
        print("There are no keys yet. Make one with `roost keys create`.")
        return
    print_table(
        ["ID", "Begins", "Role", "Client", "Created", "Revoked"],
        [(k.id, k.hint, k.role, k.client, _day(k.created_at), _day(k.revoked_at)) for k in records],
    )


@commands.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its ID from `roost keys list`, or the key itself.")],
) -> None:
    """Revoke a key. Every replica refuses it from the next request on."""
    settings = Settings.load()
    record = run_with_database(settings, lambda db: Keyring(db, settings).revoke(key))
    if record is None:
        raise SetupError("There is no such key: give an ID from `roost keys list`.")
    print(f"Revoked key {record.id}, the {record.role} key of {record.client}.")


def _day(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d}" if moment else "-"
