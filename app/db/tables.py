"""The schema. Constraints back the code up: they hold even if a lock is missed."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, JSONB

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_name)s_key",
        "ck": "%(table_name)s_%(constraint_name)s_check",
    }
)

Time = DateTime(timezone=True)
OptionalJson = JSONB(none_as_null=True)

# Spelt out rather than bound, so that the planner can match queries to the partial indexes.
IS_LIVE = text("status IN ('pending', 'confirmed')")
IS_FINISHED = text("status IN ('fulfilled', 'expired', 'cancelled')")
IS_IN_LINE = text("in_line_since IS NOT NULL")
IS_OPEN = text(f"({IS_LIVE} OR ({IS_IN_LINE} AND status = 'waiting'))")
IS_CONFIRMED = text("status = 'confirmed'")
IS_SALE_OF_A_PLAN = text("plan IS NOT NULL AND status IN ('confirmed', 'fulfilled')")
# Not `number DESC`, which tempts the planner to walk every reservation in search of a rare one.
NEWEST_FIRST = text("(- number)")


def _required(name: str, *definition: Any, **options: Any) -> Column[Any]:
    return Column(name, *definition, nullable=False, **options)


def _panel_id() -> Column[int]:
    return Column("id", BigInteger, primary_key=True, autoincrement=False)


def _only_row() -> tuple[Column[bool], CheckConstraint]:
    return Column("id", Boolean, primary_key=True), CheckConstraint("id", name="one_row")


# Reading the panel

panel_state = Table(
    "panel_state",
    metadata,
    *_only_row(),
    Column("kind", Text),
    Column("panel_url", Text),  # where the mirrored panel last answered
    # Each time is when that read began.
    Column("polled_at", Time),
    Column("full_read_at", Time),
    Column("full_read_failed_at", Time),
    Column("poll_problem", Text),
    Column("full_read_problem", Text),
    _required("is_another_panel", Boolean, server_default="false"),  # than the mirror is of
    _required("is_pterodactyl_2", Boolean, server_default="false"),
    # How any replica asks the one that reads the panel for a read.
    Column("poll_wanted_at", Time),
    Column("full_read_wanted_at", Time),
)

sync_lease = Table(
    "sync_lease",
    metadata,
    *_only_row(),
    Column("epoch", Text),
    Column("expires_at", Time),
    _required("one_off", Boolean, server_default="false"),
    Column("paused_until", Time),
)

panel_requests = Table(
    "panel_requests",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("at", Time),
    _required("purpose", Text),
)

# The mirror

locations = Table(
    "locations",
    metadata,
    # Rows are never deleted: they are what writers lock, and old reservations point at them.
    Column("id", Text, primary_key=True),
    _required("name", Text),
    _required("name_key", Text),  # case-folded here, since the database's locale may not
    Column("description", Text),
    _required("declared", Boolean),  # by the panel or the policy; else listed while it has nodes
    _required("revision", BigInteger),
    _required("token", BigInteger),
    _required("shares_ports", Boolean, server_default="false"),  # with another location
)

location_changes = Table(
    "location_changes",
    metadata,
    Column("location_id", Text, primary_key=True),
    Column("revision", BigInteger, primary_key=True),
    _required("previous_token", BigInteger),
    Column("node_ids", ARRAY(BigInteger)),  # null: everything may have changed
    _required("reservation_ids", ARRAY(Text)),
)

nodes = Table(
    "nodes",
    metadata,
    _panel_id(),
    Column("uuid", Text),
    Column("location_id", ForeignKey("locations.id")),  # null: never seen but garbled
    _required("name", Text),
    _required("fqdn", Text),
    _required("public", Boolean),
    _required("maintenance_mode", Boolean),
    _required("tags", ARRAY(Text)),
    Column("memory", BigInteger),
    Column("cpu", BigInteger),
    Column("disk", BigInteger),
    _required("memory_overallocate", BigInteger),
    _required("cpu_overallocate", BigInteger),
    _required("disk_overallocate", BigInteger),
    Column("polled_sum", ARRAY(BigInteger)),  # memory, cpu, disk
    Column("unreconciled_since", Time),
    Column("problem", Text),
    # How far the panel's sums lastingly exceed the servers: memory, cpu, disk. May be negative.
    _required("gap", ARRAY(BigInteger), server_default="{0,0,0}"),
    _required("warnings", ARRAY(Text), server_default="{}"),
    Column("wings_url", Text),
    _required("wings_ports", ARRAY(Integer), server_default="{}"),  # that it listens on
    # Pterodactyl 2's node tags: each reservation's id by its slug, and the eggs that it accepts.
    _required("reserved_for", JSONB, server_default="{}"),
    Column("egg_ids", ARRAY(BigInteger)),  # null: any
    Index("nodes_by_location", "location_id"),
)

former_nodes = Table(
    "former_nodes",
    metadata,
    _required("node_id", BigInteger, primary_key=True),
    _required("gone_at", Time, primary_key=True),
    _required("name", Text),
    Column("uuid", Text),
)

servers = Table(
    "servers",
    metadata,
    _panel_id(),
    _required("node_id", BigInteger),  # no foreign key: a transfer may reach a node not yet read
    Column("allocation_id", BigInteger),
    Column("external_id", Text),
    Column("external_key", Text),
    Column("egg", BigInteger),
    Column("status", Text),
    _required("memory", BigInteger),
    _required("cpu", BigInteger),
    _required("disk", BigInteger),
    # When the read that last changed this row began, or when it wrote a new size, node or transfer.
    _required("read_at", Time),
    Column("uuid", Text),  # null until the first read after an upgrade from 0.1.0
    # The number of the newest reservation at the moment when it was first seen with its external
    # id. It tells which of the two came first, whatever the clock has done.
    _required("named_after", BigInteger),
    _required("overhead_memory", BigInteger, server_default="0"),
    _required("last_memory", BigInteger, server_default="0"),  # its limit before it was lifted to 0
    # During a transfer: the node that it is going to, and the ids of its allocations there.
    Column("moving_to", BigInteger),
    _required("moving_to_allocations", ARRAY(BigInteger), server_default="{}"),
    Index("servers_moving", "moving_to", postgresql_where=text("moving_to IS NOT NULL")),
    Index("servers_by_node", "node_id"),
    Index("servers_by_external_key", "external_key"),
)

# Servers that the gateway found deleted, so that a read which began earlier cannot bring one back.
gone_servers = Table(
    "gone_servers",
    metadata,
    _required("server_id", BigInteger, primary_key=True),  # 0 if it was never learnt
    _required("at", Time, primary_key=True),
    Column("external_id", Text),  # which no server had at that time
)

allocations = Table(
    "allocations",
    metadata,
    Column("node_id", ForeignKey("nodes.id", ondelete="CASCADE"), primary_key=True),
    _panel_id(),
    _required("ip", Text),
    _required("port", Integer),
    _required("assigned", Boolean),
    Column("server_id", BigInteger),  # null if it is free, or until its node is next read
    Column("freed_at", Time),  # when it was last seen to be given up; only the order is used
    Column("written_at", Time),  # A read that began before this cannot free it.
    Index("allocations_by_id", "id"),
)

# Derived from `nodes` and `allocations`. Nodes that have the same `ip` and `host` share its ports.
node_addresses = Table(
    "node_addresses",
    metadata,
    Column("node_id", BigInteger, primary_key=True),
    Column("ip", Text, primary_key=True),
    _required("host", Text),  # empty for an IP that is globally routable
    Index("node_addresses_by_address", "ip", "host"),
)

node_loads = Table(
    "node_loads",
    metadata,
    Column("node_id", BigInteger, primary_key=True, autoincrement=False),
    _required("figures", JSONB),
    _required("reported_at", Time),
)

node_failures = Table(
    "node_failures",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("node_id", BigInteger),
    _required("at", Time),
    _required("witnessed", Boolean, server_default="false"),  # by the gateway: it does not age out
    Index("node_failures_by_node", "node_id"),
)

# What the checks of each node's Wings have found. A row changes only when the verdict does.
node_checks = Table(
    "node_checks",
    metadata,
    Column("node_id", ForeignKey("nodes.id", ondelete="CASCADE"), primary_key=True),
    _required("verdict", Text),
    Column("problem", Text),
)

# Sales

reservations = Table(
    "reservations",
    metadata,
    Column("id", Text, primary_key=True),
    _required("number", BigInteger, Identity(), unique=True),
    _required("client", Text),
    _required("kind", Text),
    _required("status", Text),
    _required("location_id", ForeignKey("locations.id")),
    _required("ordered_location_id", Text),
    _required("node_id", BigInteger),  # no foreign key: a hold outlives a deleted node
    _required("memory", BigInteger),
    _required("cpu", BigInteger),
    _required("disk", BigInteger),
    _required("ports", JSONB),
    _required("allocations", JSONB),
    _required("labels", ARRAY(Text)),
    _required("prefer_labels", ARRAY(Text)),
    Column("egg", BigInteger),
    Column("plan", Text),
    Column("price", OptionalJson),  # the plan's, when the hold was made
    Column("cart_id", Text),  # these three only for a cart with a colocation
    Column("colocation", Text),
    Column("colocation_strict", Boolean),
    Column("external_id", Text),
    Column("external_key", Text),
    Column("customer", Text),
    _required("metadata", JSON),  # not JSONB, which would reorder the shop's keys
    Column("server_id", BigInteger),
    Column("server_size", ARRAY(BigInteger)),  # memory, cpu, disk
    _required("server_last_memory", BigInteger, server_default="0"),
    _required("server_overhead_memory", BigInteger, server_default="0"),
    Column("kept_ip", Text),
    Column("fallback", OptionalJson),
    Column("decision", OptionalJson),
    Column("at_risk", Text),
    Column("shortfall_at", Time),
    Column("expires_at", Time),
    Column("confirmed_at", Time),
    _required("created_at", Time),
    _required("updated_at", Time),
    Column("paid_at", Time),
    Column("shortfall", Text),
    Column("failed_node_ids", ARRAY(BigInteger)),
    Column("gone_node_uuid", Text),
    _required("server_gone", Boolean, server_default="false"),
    Column("mismatched_server_id", BigInteger),
    Column("asked", OptionalJson),
    Column("in_line_since", Time),
    Column("offer_seconds", Integer),
    Column("offered_at", Time),
    CheckConstraint("kind IN ('create', 'upgrade')", name="kind"),
    CheckConstraint(
        "status IN ('pending', 'waiting', 'confirmed', 'fulfilled', 'expired', 'cancelled')",
        name="status",
    ),
    CheckConstraint(
        "(status IN ('pending', 'waiting', 'expired')) = (expires_at IS NOT NULL)", name="deadline"
    ),
    Index("reservations_live", "location_id", "expires_at", postgresql_where=IS_LIVE),
    Index(
        "reservations_one_live_external_id",
        "external_key",
        unique=True,
        # A paid hold keeps an id that is in use, so that its server can still find it.
        postgresql_where=text(
            "kind = 'create' AND external_key IS NOT NULL"
            " AND status IN ('pending', 'waiting', 'confirmed')"
            " AND shortfall IS DISTINCT FROM 'external_id_in_use'"
        ),
    ),
    Index(
        "reservations_one_live_upgrade",
        "server_id",
        unique=True,
        postgresql_where=text(f"kind = 'upgrade' AND {IS_LIVE}"),
    ),
    Index("reservations_by_age", "created_at"),
    # The rest are partial, so that a plain new hold pays for none of them.
    Index("reservations_in_line", "location_id", "expires_at", postgresql_where=IS_IN_LINE),
    Index("reservations_confirmed", "confirmed_at", postgresql_where=IS_CONFIRMED),
    Index(
        "reservations_finished",
        *("status", "client", "location_id", NEWEST_FIRST),
        postgresql_where=IS_FINISHED,
    ),
    Index("reservations_finished_by_node", "node_id", NEWEST_FIRST, postgresql_where=IS_FINISHED),
    Index("reservations_by_plan", "plan", NEWEST_FIRST, postgresql_where=text("plan IS NOT NULL")),
    Index(
        "reservations_sold_by_plan",
        *("created_at", "client", "plan", "ordered_location_id"),
        postgresql_where=IS_SALE_OF_A_PLAN,
    ),
    Index(
        "reservations_by_customer",
        *(text("lower(customer)"), NEWEST_FIRST),
        postgresql_where=text("customer IS NOT NULL"),
    ),
    *(
        Index(f"reservations_by_{name}", name, postgresql_where=text(f"{name} IS NOT NULL"))
        for name in (
            "external_key",
            "server_id",
            "kept_ip",
            "cart_id",
            "at_risk",
            "shortfall",
            "mismatched_server_id",
        )
    ),
    Index("reservations_uninstalled", "server_id", postgresql_where=text("fallback IS NOT NULL")),
)

# Room that is spoken for by something other than a hold: see `reservations/claims.py`.
claims = Table(
    "claims",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("subject", Text),
    _required("location_id", Text),
    _required("node_id", BigInteger),
    Column("size", ARRAY(BigInteger)),  # memory, cpu, disk
    Column("overhead_memory", BigInteger),
    _required("allocations", JSONB),
    Column("dedicated_ip", Text),
    Column("expires_at", Time),
    Column("server_id", BigInteger),
    Column("server_size", ARRAY(BigInteger)),  # memory, cpu, disk, last and overhead memory
    Column("credit", ARRAY(BigInteger)),  # memory, cpu, disk
    _required("closes", Boolean, server_default="false"),
    Column("creates", Boolean),  # this and the rest only for a call of the gateway
    Column("reservation_id", Text),
    Column("external_id", Text),
    Column("external_key", Text),
    Column("awaited_until", Time),
    Column("settle_at", Time),
    *(Index(f"claims_by_{name}", name) for name in ("node_id", "server_id", "external_key")),
)

IS_OPEN_PLAN = text("status = 'open'")

move_plans = Table(
    "move_plans",
    metadata,
    Column("id", Text, primary_key=True),
    _required("number", BigInteger, Identity(), unique=True),
    _required("status", Text),
    _required("location_id", Text),
    _required("details", JSONB),  # the rest of `moves.model.MovePlan`
    _required("created_at", Time),
    _required("expires_at", Time),
    Column("ended_at", Time),
    Index("move_plans_open", "location_id", postgresql_where=IS_OPEN_PLAN),
    Index("move_plans_by_end", "ended_at"),
)

refused_upgrades = Table(
    "refused_upgrades",
    metadata,
    Column("server_id", BigInteger, primary_key=True, autoincrement=False),
    *(_required(resource, BigInteger) for resource in ("memory", "cpu", "disk")),
    _required("at", Time),
    Index("refused_upgrades_by_age", "at"),
)

held_ports = Table(
    "held_ports",
    metadata,
    Column("node_id", BigInteger, primary_key=True),
    Column("ip", Text, primary_key=True),
    Column("port", Integer, primary_key=True),
    _required("reservation_id", ForeignKey("reservations.id")),
    Index("held_ports_by_reservation", "reservation_id"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("client", Text),
    Column("key", Text),
    _required("fingerprint", Text),
    _required("reservation_ids", ARRAY(Text)),
    _required("created_at", Time),
    PrimaryKeyConstraint("key", "client"),
    Index("idempotency_keys_by_age", "created_at"),
)

gateway_shadows = Table(
    "gateway_shadows",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("location_id", Text),
    _required("node_id", BigInteger),
    _required("size", ARRAY(BigInteger)),  # memory, cpu, disk
    _required("allocations", JSONB),
    Column("external_key", Text),
    _required("expires_at", Time),
)

# Plans

plans = Table(
    "plans",
    metadata,
    Column("client", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    _required("number", BigInteger, Identity()),
    _required("document", JSONB),
    _required("location_ids", ARRAY(Text)),  # of the document's `locations`, in their order
    _required("pattern_ports", Integer),  # towards the client's limit
    _required("stamp", BigInteger),  # random, and new at every change
)

plan_refusals = Table(
    "plan_refusals",
    metadata,
    Column("hour", Time, primary_key=True),
    Column("client", Text, primary_key=True),
    Column("plan", Text, primary_key=True),
    Column("location_id", Text, primary_key=True),
    Column("price", JSONB, primary_key=True),  # JSON's null for a plan without one
    _required("count", BigInteger),
)

sold_out_periods = Table(
    "sold_out_periods",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("client", Text),
    _required("plan", Text),
    _required("location_id", Text),
    _required("began_at", Time),
    Column("ended_at", Time),
    Index("sold_out_periods_by_end", "ended_at"),
)

# Records

_IS_NUMBERED = text("position IS NOT NULL")

events = Table(
    "events",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("position", BigInteger),  # in the feed; given after the commit
    _required("type", Text),
    _required("at", Time),
    _required("actor", Text),
    Column("reservation_id", Text),
    _required("data", JSONB),
    Index("events_unnumbered", "id", postgresql_where=text("position IS NULL")),
    # An event enters these four when it is numbered, outside the transaction of its sale.
    Index("events_feed", "position", unique=True, postgresql_where=_IS_NUMBERED),
    Index("events_by_actor", "actor", "position", postgresql_where=_IS_NUMBERED),
    Index("events_by_type", "type", "position", postgresql_where=_IS_NUMBERED),
    Index("events_by_reservation", "reservation_id", "position", postgresql_where=_IS_NUMBERED),
    Index(
        "events_by_client", text("(data ->> 'client')"), "position", postgresql_where=_IS_NUMBERED
    ),
    Index(
        "events_of_no_reservation", "at", "type", postgresql_where=text("reservation_id IS NULL")
    ),
)

feed_cursors = Table(
    "feed_cursors",
    metadata,
    Column("reader", Text, primary_key=True),  # the roll-up, or a channel of the outbox
    _required("position", BigInteger),  # of the last event that it has dealt with
)

policies = Table(
    "policies",
    metadata,
    Column("version", BigInteger, primary_key=True, autoincrement=False),
    _required("document", JSON),
    _required("bindings", JSONB, server_default="{}"),  # what its names meant; `policy/bindings.py`
    _required("actor", Text),
    _required("created_at", Time),
)

rules = Table(
    "rules",
    metadata,
    Column("id", Text, primary_key=True),
    _required("document", JSONB),
    _required("bindings", JSONB, server_default="{}"),
    _required("member_keys", ARRAY(Text)),
    # With `fastupdate`, each look-up would also read every rule saved since the last vacuum.
    Index(
        "rules_by_member",
        "member_keys",
        postgresql_using="gin",
        postgresql_with={"fastupdate": "off"},
    ),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("digest", Text, unique=True),
    _required("hint", Text),
    _required("role", Text),
    _required("client", Text),
    _required("created_at", Time),
    Column("revoked_at", Time),
)

dashboard_sessions = Table(
    "dashboard_sessions",
    metadata,
    Column("digest", Text, primary_key=True),  # of the cookie
    _required("key_digest", Text),  # so that revoking the key ends the session
    _required("expires_at", Time),
)

# Monitoring

alerts = Table(
    "alerts",
    metadata,
    Column("type", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("location_id", Text),
    _required("message", Text),
    _required("data", JSONB),
    _required("raised_at", Time),
    _required("id", Text, unique=True),
    Column("acknowledged_at", Time),
    Column("acknowledged_by", Text),
)

alert_floods = Table(
    "alert_floods",
    metadata,
    Column("type", Text, primary_key=True),
    _required("began_at", Time),
    _required("last_at", Time),
    _required("goes_on", Boolean),
    *(_required(number, BigInteger) for number in ("changes", "raised", "cleared")),
)

usage_samples = Table(
    "usage_samples",
    metadata,
    Column("location_id", Text, primary_key=True),
    Column("at", Time, primary_key=True),
    _required("limits", ARRAY(BigInteger)),  # these three: memory, cpu, disk
    _required("allocated", ARRAY(BigInteger)),
    _required("reserved", ARRAY(BigInteger)),
    _required("ports", BigInteger),
    _required("free_ports", BigInteger),
    _required("servers", BigInteger),
    _required("holds", BigInteger),
    Column("private", ARRAY(BigInteger)),  # in use on private nodes, in the order of `MEASURES`
)

# The finished reservations, by the hour they were made in: counts, and the sums of their sizes.
hourly_holds = Table(
    "hourly_holds",
    metadata,
    Column("hour", Time, primary_key=True),
    Column("location_id", Text, primary_key=True),
    *(_required(status, BigInteger) for status in ("fulfilled", "expired", "cancelled")),
    *(_required(resource, BigInteger) for resource in ("memory", "cpu", "disk")),
)

refusals = Table(
    "refusals",
    metadata,
    Column("hour", Time, primary_key=True),
    Column("location_id", Text, primary_key=True),
    Column("limited_by", ARRAY(Text), primary_key=True),
    Column("memory", BigInteger, primary_key=True),  # rounded up to a power of two
    _required("count", BigInteger),
)

outbox = Table(
    "outbox",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    _required("attempts", Integer),
    _required("due_at", Time),
    _required("gives_up_at", Time),
    Column("reached", ARRAY(Text)),  # those of the channel's targets that have it, if only some do
    Index("outbox_by_turn", "channel", "due_at"),
)

failing_receivers = Table(
    "failing_receivers",
    metadata,
    Column("channel", Text, primary_key=True),
    _required("problem", Text),
    _required("pauses", Integer),  # in a row
    Column("paused_until", Time),
)

process_problems = Table(
    "process_problems",
    metadata,
    Column("process", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    _required("cause", Text),
    _required("detail", Text),
    Column("job", Text),
    _required("seen_at", Time),
)
