"""`roost policy`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.database import has_database, run_with_database
from app.cli.output import AsJson, count, print_table
from app.db.engine import Database
from app.errors import InvalidRequest, SetupError
from app.placement.policy import Policy
from app.placement.sizes import RESOURCES, total_limits
from app.policy.files import as_json, as_toml, read_policy_file
from app.policy.store import StoredPolicy, checked_policy, current_policy
from app.reservations.books import Books
from app.reservations.policy_change import Preview, preview_policy, replace_policy
from app.reservations.view import LocationView
from app.reservations.views import Views
from app.settings import Settings

MOST_HOLDS_LISTED = 20

commands = typer.Typer(help="Check, apply and show the placement policy.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(help="A policy in TOML or JSON.")]


@commands.command()
def apply(file: File) -> None:
    """Replace the policy. Every replica uses it from its next request on."""
    document, _ = _read(file)
    settings = Settings.load()

    async def replace(database: Database) -> StoredPolicy:
        books = Books(database, Views(database, settings.max_staleness))
        return await replace_policy(books, document, actor="cli")

    print(f"Applied {file} as version {run_with_database(settings, replace).version}.")
    if not document:
        print("Note: it is empty, so every key now has its default.")


@commands.command()
def check(file: File) -> None:
    """Check a policy and, where there is a fleet, say what it would do. Nothing is changed."""
    document, policy = _read(file)
    settings = Settings.load()

    async def look(database: Database) -> Preview:
        views = Views(database, settings.max_staleness)
        return await preview_policy(Books(database, views), views, document)

    preview = run_with_database(settings, look) if has_database(settings) else None
    print(f"{file} is a valid policy.")
    if preview and preview.before:
        _print_capacity(preview)
        _print_risks(preview)
        _print_strays(preview, policy)
    else:
        print("No panel has been read here, so there is no fleet to try it on.")


@commands.command()
def show(as_json_: AsJson = False) -> None:
    """Print the keys that have been set, as TOML that `apply` reads."""

    async def read(database: Database) -> StoredPolicy:
        async with database.autocommit() as connection:
            return await current_policy(connection)

    stored = run_with_database(Settings.load(), read)
    heading = f"# Version {stored.version}. A key that is left out has its default.\n"
    text = as_json(stored.document) if as_json_ else heading + as_toml(stored.document)
    sys.stdout.buffer.write(text.encode())  # `apply` reads UTF-8, whatever the locale.


def _read(file: Path) -> tuple[Any, Policy]:
    document = read_policy_file(file)
    try:
        return document, checked_policy(document)
    except InvalidRequest as invalid:
        raise SetupError(f"{file}: {invalid}") from None


def _figures(view: LocationView | None, resource: str) -> list[int | None]:
    """The number of sellable nodes, their limit, and what is available on them."""
    sellable = [node for node in view.fleet if node.sellable] if view else []
    limit = total_limits(node.limit for node in sellable)
    available = total_limits(node.available for node in sellable)
    return [len(sellable), getattr(limit, resource), getattr(available, resource)]


def _print_capacity(preview: Preview) -> None:
    def change(before: int | None, after: int | None) -> str:
        old, new = ("unchecked" if amount is None else str(amount) for amount in (before, after))
        return old if old == new else f"{old} -> {new}"

    rows = []
    for key, view in (preview.before | preview.after).items():
        before, after = preview.before.get(key), preview.after.get(key)
        if before or view.fleet:
            for resource in RESOURCES:
                changes = map(change, _figures(before, resource), _figures(after, resource))
                rows.append((view.location.name, resource, *changes))
    print("\nCapacity of the sellable nodes, before -> after:")
    print_table(["Location", "Resource", "Nodes", "Limit", "Available"], rows)


def _print_risks(preview: Preview) -> None:
    holds = preview.put_at_risk
    print(f"\nIt would put {count(len(holds), 'hold')} at risk{':' if holds else '.'}")
    if holds:
        rows = [
            (hold.id, hold.status, hold.external_id or "-", hold.node_id, hold.at_risk)
            for hold in holds[:MOST_HOLDS_LISTED]
        ]
        print_table(["Hold", "Status", "External id", "Node", "Risk"], rows)
    if len(holds) > MOST_HOLDS_LISTED:
        print(f"and {len(holds) - MOST_HOLDS_LISTED} more.")


def _print_strays(preview: Preview, policy: Policy) -> None:
    """These are allowed, since a node may be set up in advance, but are more often typos."""
    views = preview.after.values()
    names = {name.casefold() for view in views for name in (view.location.id, view.location.name)}
    node_ids = {node.id for view in views for node in view.fleet}
    for key in policy.locations:
        if key.casefold() not in names:
            print(f"Note: locations.{key} matches no location.")
    for node_id in sorted(policy.nodes.keys() - node_ids):
        print(f"Note: nodes.{node_id} matches no node.")
