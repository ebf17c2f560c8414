"""`roost policy`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from app.admin.policy import Preview, Replace, Replacement, preview_policy, replace_policy
from app.cli.database import has_database, run_with_database
from app.cli.fleet import views_and_writer
from app.cli.output import AsJson, count, print_table
from app.db.engine import Database
from app.errors import InvalidRequest, SetupError
from app.keys.keyring import COMMAND_LINE
from app.placement.fleet import Fleet
from app.placement.for_sale import for_sale
from app.placement.sizes import RESOURCES
from app.policy.bindings import replaced_nodes
from app.policy.files import as_json, as_toml, read_policy_file
from app.policy.store import StoredPolicy, checked_policy, current_policy
from app.policy.versions import read_version
from app.reservations.location_view import LocationView
from app.settings import Settings
from app.values import MAX_ID

MOST_HOLDS_LISTED = 20

commands = typer.Typer(help="Check, apply and show the placement policy.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(help="A policy in TOML or JSON.")]


@commands.command()
def apply(file: File) -> None:
    """Replace the policy. Every replica uses it from its next request on."""
    document = _read(file)
    settings = Settings.load()

    async def replace(database: Database) -> tuple[Replacement, list[LocationView]]:
        views, writer = views_and_writer(database, settings)
        replacement = await replace_policy(writer, document, actor=COMMAND_LINE)
        return replacement, (await views.all())[0]

    replacement, fleet = run_with_database(settings, replace)
    print(f"Applied {file} as version {replacement.new.version}.")
    _print_changes(replacement)
    if fleet:
        _print_notes(replacement.new, fleet)


@commands.command()
def check(file: File) -> None:
    """Check a policy and, where there is a fleet, say what it would do. Nothing is changed."""
    document = _read(file)
    settings = Settings.load()

    async def look(database: Database) -> Preview:
        views, writer = views_and_writer(database, settings)
        return await preview_policy(writer, views, Replace(document))

    preview = run_with_database(settings, look) if has_database(settings) else None
    print(f"{file} is a valid policy.")
    if preview:
        _print_changes(preview.replacement)
    if preview and preview.before:
        _print_capacity(preview)
        _print_risks(preview)
        _print_notes(preview.replacement.new, list(preview.after.values()))
    else:
        print("No panel has been read here, so there is no fleet to try it on.")


@commands.command()
def show(
    as_json_: AsJson = False,
    version: Annotated[
        int | None, typer.Option(min=0, max=MAX_ID, help="An earlier version, to apply again.")
    ] = None,
) -> None:
    """Print the keys that have been set, as TOML that `apply` reads."""

    async def read(database: Database) -> StoredPolicy:
        async with database.autocommit() as connection:
            if version is None:
                return await current_policy(connection)
            return await read_version(connection, version)

    stored = run_with_database(Settings.load(), read)
    heading = f"# Version {stored.version}. A key that is left out has its default.\n"
    text = as_json(stored.document) if as_json_ else heading + as_toml(stored.document)
    sys.stdout.buffer.write(text.encode())  # `apply` reads UTF-8, whatever the locale.


def _read(file: Path) -> Any:
    document = read_policy_file(file)
    try:
        checked_policy(document)
    except InvalidRequest as invalid:
        raise SetupError(f"{file}: {invalid}") from None
    return document


def _print_changes(replacement: Replacement) -> None:
    changes = replacement.changes
    print("\nChanges:" if changes else "\nNo key changes.")
    for change in changes:
        print(f"  {change}")
    for node_id in replacement.new.bindings.dashboard_drains:
        print(
            f"Note: node {node_id} was drained in the dashboard, and stays drained. "
            f"To open it, undrain it there or set nodes.{node_id}.drain to false."
        )


def _figures(view: LocationView | None, resource: str) -> list[int | None]:
    """The number of sellable nodes, their limit, and what is for sale on them."""
    stock = for_sale(view.fleet if view else Fleet())
    gauge = stock.gauges.get(resource)
    opened = sum(offer.is_open for offer in stock.nodes.values())
    return [opened, *((gauge.limit, gauge.for_sale) if gauge else (None, None))]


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


def _print_notes(stored: StoredPolicy, views: list[LocationView]) -> None:
    """Point out the tables that do not apply where their keys suggest.

    One that matches nothing is allowed, since a node may be set up in advance.
    """
    policy, used = stored.policy, set()
    for place in (view.location for view in views):
        for key in policy.keys_for(place.id, place.name):
            used.add(key)
            if key.casefold() not in (place.id.casefold(), place.name.casefold()):
                print(f"Note: locations.{key} applies to the location now called {place.name}.")
    for key in sorted(policy.locations.keys() - used):
        print(f"Note: locations.{key} matches no location.")
    node_ids = {node.id for view in views for node in view.fleet}
    for node_id in sorted(policy.nodes.keys() - node_ids):
        print(f"Note: nodes.{node_id} matches no node.")
    for node_id in sorted(replaced_nodes(stored.bindings.nodes) & policy.nodes.keys() & node_ids):
        print(
            f"Note: nodes.{node_id} was written for another node with that id, and is not used. "
            "Change one of its keys to use it for this one."
        )
