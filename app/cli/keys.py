"""`roost keys`."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.cli.database import run_with_database
from app.errors import SetupError
from app.keys.keyring import Keyring
from app.keys.roles import Role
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
    table = Table("ID", "Begins", "Role", "Client", "Created", "Revoked", box=None, pad_edge=False)
    for key in records:
        revoked = f"{key.revoked_at:%Y-%m-%d}" if key.revoked_at else "-"
        cells = key.id, key.hint, key.role, key.client, f"{key.created_at:%Y-%m-%d}", revoked
        table.add_row(*(Text(str(cell)) for cell in cells))
    Console(width=LONGEST_CLIENT * 2 + 60).print(table)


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
