"""`roost moves`."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, TypeVar

import typer

from app.admin.node_settings import SettingsEdit
from app.admin.policy import change_policy
from app.cli.database import migrated_database, run_on
from app.cli.fleet import read_fleet, views_and_writer
from app.cli.output import AsJson, count, print_table, printable, warn
from app.db.engine import Database
from app.documents import checked
from app.errors import SetupError
from app.keys.keyring import COMMAND_LINE
from app.moves.model import DEFAULT_TTL, Goal, PlanStatus
from app.moves.progress import Progress
from app.moves.service import MoveService
from app.reservations.location_view import LocationView
from app.reservations.model import LONGEST_LIFE
from app.settings import Settings
from app.values import scrubbed

MOST_LISTED = 50

T = TypeVar("T")

commands = typer.Typer(
    help="Plan the fewest transfers for a goal, hold their room, and follow them.",
    no_args_is_help=True,
)

Yes = Annotated[bool, typer.Option("--yes", help="Hold the room without asking.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the moves.")]
Days = Annotated[int, typer.Option(min=1, max=LONGEST_LIFE.days, help="How long to hold the room.")]
PlanId = Annotated[str, typer.Argument(metavar="PLAN", callback=scrubbed)]
MIB, PERCENT = "MiB.", "Percent of one thread."


@dataclass(frozen=True)
class _Roost:
    """The database, for a command that uses it several times and may ask a question in between."""

    settings: Settings
    url: str

    def read_fleet(self) -> list[LocationView]:
        views, _, problem = run_on(self.url, lambda database: read_fleet(database, self.settings))
        if problem:
            warn(problem)
        return views

    def run(self, call: Callable[[MoveService], Awaitable[T]]) -> T:
        async def run(database: Database) -> T:
            views, writer = views_and_writer(database, self.settings)
            panel = self.settings.panel_for_browsers()
            return await call(MoveService(database, views, writer, panel))

        return run_on(self.url, run)

    def change_policy(self, edit: SettingsEdit) -> None:
        async def run(database: Database) -> None:
            _, writer = views_and_writer(database, self.settings)
            await change_policy(writer, edit, actor=COMMAND_LINE)

        run_on(self.url, run)


@contextmanager
def _opened() -> Iterator[_Roost]:
    settings = Settings.load()
    with migrated_database(settings) as url:
        yield _Roost(settings, url)


@commands.command()
def empty(
    node: Annotated[str, typer.Argument(help="A node's id or name.")],
    drain: Annotated[bool, typer.Option(help="Keep it closed to sales once it is empty.")] = True,
    days: Days = DEFAULT_TTL.days,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Move every server off a node."""
    with _opened() as roost:
        view, node_id = _find_node(roost.read_fleet(), node)
        goal = {"empty_node": node_id}
        edit = SettingsEdit(view.location, [node_id], {"drain": True}) if drain else None
        _plan(roost, goal, days, yes=yes, dry_run=dry_run, as_json=as_json, drain=edit)


@commands.command()
def make_room(
    location: Annotated[str, typer.Argument(help="A location's id or short name.")],
    memory: Annotated[int, typer.Option(help=MIB)],
    disk: Annotated[int, typer.Option(help=MIB)],
    cpu: Annotated[int, typer.Option(help=PERCENT)] = 0,
    ports: Annotated[int | None, typer.Option(help="How many; by default the egg's, or 1.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="That the node must have.")] = None,
    egg: int | None = None,
    days: Days = DEFAULT_TTL.days,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Make room for an order that fits on no node."""
    order = {"location": location, "memory": memory, "disk": disk, "cpu": cpu, "egg": egg}
    order |= {"labels": label or [], "ports": {} if ports is None else {"count": ports}}
    with _opened() as roost:
        roost.read_fleet()
        _plan(roost, {"make_room": order}, days, yes=yes, dry_run=dry_run, as_json=as_json)


@commands.command()
def upgrade(
    server_id: Annotated[int, typer.Argument(help="The panel's id of the server.")],
    memory: Annotated[int | None, typer.Option(help=f"The new total. {MIB}")] = None,
    disk: Annotated[int | None, typer.Option(help=f"The new total. {MIB}")] = None,
    cpu: Annotated[int | None, typer.Option(help=f"The new total. {PERCENT}")] = None,
    days: Days = DEFAULT_TTL.days,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Make room for a server to grow, on its node or on another."""
    goal = {"upgrade": {"server_id": server_id, "memory": memory, "disk": disk, "cpu": cpu}}
    with _opened() as roost:
        roost.read_fleet()
        _plan(roost, goal, days, yes=yes, dry_run=dry_run, as_json=as_json)


@commands.command("list")
def list_plans(
    everything: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
) -> None:
    """List the open plans."""
    status = None if everything else PlanStatus.OPEN
    with _opened() as roost:
        roost.read_fleet()
        found = roost.run(lambda moves: moves.latest(MOST_LISTED, status=status))
    if not found:
        print("There is no move plan." if everything else "No move plan is open.")
        return
    print_table(
        ["Plan", "Status", "Goal", "Moves done", "Next"],
        [
            (each.plan.id, each.plan.status, each.title, each.tally, each.next_step)
            for each in found
        ],
    )


@commands.command()
def show(plan_id: PlanId, as_json: AsJson = False) -> None:
    """Show a plan's moves as the panel now has them, and what to do next."""
    with _opened() as roost:
        roost.read_fleet()
        _print(roost.run(lambda moves: moves.one(plan_id)), as_json=as_json)


@commands.command()
def cancel(plan_id: PlanId) -> None:
    """Let a plan's room go."""
    with _opened() as roost:
        ended = roost.run(lambda moves: moves.cancel(plan_id, COMMAND_LINE))
    print(printable(ended.next_step))


def _plan(
    roost: _Roost,
    asked: dict[str, Any],
    days: int,
    *,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    drain: SettingsEdit | None = None,
) -> None:
    """Show the moves, and if the host agrees, hold their room and apply any `drain`."""
    goal = checked(Goal, asked)
    ttl, proposal = timedelta(days=days), None
    if dry_run or not yes:
        proposal, preview = roost.run(lambda moves: moves.preview(goal, COMMAND_LINE))
        _print(preview, as_json=as_json, dry_run=True, drains=drain is not None)
        if dry_run or not (preview.moves or goal.empty_node):
            return
        if as_json or not sys.stdin.isatty():
            raise SetupError("Nothing is held. Add --yes to hold the room, or --dry-run to look.")
        typer.confirm("Hold the room for these moves?", abort=True)
        roost.read_fleet()  # The answer may have taken minutes.
    opened = roost.run(
        lambda moves: (
            moves.open(proposal, COMMAND_LINE, ttl)
            if proposal
            else moves.create(goal, COMMAND_LINE, ttl)
        )
    )
    if drain:
        roost.change_policy(drain)
    _print(roost.run(lambda moves: moves.one(opened.plan.id)), as_json=as_json)


def _print(
    progress: Progress, *, as_json: bool, dry_run: bool = False, drains: bool = False
) -> None:
    plan = progress.plan
    if as_json:
        from app.api.routes.moves import MovePlan  # the same shape as the API's

        print(MovePlan.of(progress, dry_run=dry_run).model_dump_json(indent=2))
        return
    proof = "the fewest there can be" if plan.proven_fewest else "the fewest that were found"
    state = "Nothing is held yet" if dry_run else f"Plan {plan.id} is {plan.status}"
    print(printable(f"{progress.title}: {count(len(plan.moves), 'move')}, {proof}. {state}."))
    if progress.moves:
        print()
        print_table(
            ["Status", "Server", "External id", "MiB", "From", "To", "Ports", "In the panel", ""],
            [
                (
                    *(status, move.server_id, move.external_id or "", move.size.memory),
                    *map(progress.name_of, (move.from_node_id, move.to_node_id)),
                    " ".join(port.address for port in move.allocations),
                    progress.panel.address("manage_server", move.server_id),
                    note or "",
                )
                for move, status, note in progress.moves
            ],
        )
        print()
    for warning in progress.warnings(will_drain=drains):
        print(warning)
    if not (dry_run and progress.moves):
        print(printable(progress.next_step))


def _find_node(views: list[LocationView], reference: str) -> tuple[LocationView, int]:
    nodes = [(view, node) for view in views for node in view.fleet]
    found = [(view, node.id) for view, node in nodes if str(node.id) == reference] or [
        (view, node.id)
        for view, node in nodes
        if node.mirrored.name.casefold() == reference.casefold()
    ]
    if len(found) != 1:
        problem = "Several nodes have the name" if found else "No node has the id or name"
        raise SetupError(f"{problem} {reference!r}. `roost capacity` lists them, with their ids.")
    return found[0]
