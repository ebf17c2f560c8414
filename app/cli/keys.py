"""`roost keys`."""

from datetime import datetime
from typing import Annotated

import typer

from app.cli.database import run_with_database
from app.cli.output import count, print_table
from app.db.engine import Database
from app.errors import SetupError
from app.keys.keyring import KeyRecord, Keyring
from app.keys.roles import Role
from app.settings import Settings

commands = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)


@commands.command()
def create(
    role: Annotated[Role, typer.Option(help="What the key may do.", case_sensitive=False)],
    client: Annotated[str, typer.Option(help="Keys with one client name share its reservations.")],
) -> None:
    """Make a key and print it. It cannot be shown again."""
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
    print_keys(records)


@commands.command()
def revoke(
    key: Annotated[
        str | None, typer.Argument(help="Its ID from `roost keys list`, or the key itself.")
    ] = None,
    every_key: Annotated[
        bool, typer.Option("--all", help="Revoke every stored key, as in a copy made for staging.")
    ] = False,
) -> None:
    """Revoke a key. Every replica refuses it from the next request on."""
    if every_key == (key is not None):
        raise typer.BadParameter("give either a key or --all.")
    settings = Settings.load()

    async def revoke_chosen(database: Database) -> str:
        keyring = Keyring(database, settings)
        if key is None:
            revoked = count(len(await keyring.revoke_all()), "key")
            return f"Revoked {revoked}. Keys from the settings work until you change them."
        if record := await keyring.revoke(key):
            return f"Revoked key {record.id}, the {record.role} key of {record.client}."
        raise SetupError("There is no such key: give an ID from `roost keys list`.")

    # A copy made for staging still mirrors the live panel when its keys are revoked.
    print(run_with_database(settings, revoke_chosen, any_panel=True))


def print_keys(records: list[KeyRecord]) -> None:
    print_table(
        ["ID", "Begins", "Role", "Client", "Created", "Revoked"],
        [(k.id, k.hint, k.role, k.client, _day(k.created_at), _day(k.revoked_at)) for k in records],
    )


def _day(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d}" if moment else "-"
