"""Paid orders, and knowing the panel's nodes and servers by more than their ids."""

from ipaddress import ip_address

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _identify_servers()
    _remember_panel_url()
    _bind_policies_and_rules()
    _find_shared_addresses()
    _record_payments()
    _note_what_is_gone()
    _count_what_limits_leave_out()


def _identify_servers() -> None:
    op.add_column("servers", sa.Column("uuid", sa.Text()))
    op.add_column("servers", sa.Column("named_after", sa.BigInteger()))
    # When a server got its id is unknown. No stored hold is taken to have come after that.
    op.execute(
        "UPDATE servers SET named_after = (SELECT coalesce(max(number), 0) FROM reservations)"
    )
    op.alter_column("servers", "named_after", nullable=False)


def _bind_policies_and_rules() -> None:
    for table in ("policies", "rules"):
        op.add_column(table, sa.Column("bindings", JSONB(), nullable=False, server_default="{}"))
    # Who drained a node was not stored. It is taken to be the dashboard, unless the version that
    # began the drain came from a file or changed more than the nodes' tables.
    op.execute("""
        WITH versions AS (
            SELECT version, actor, CAST(document AS jsonb) AS document,
                   lag(CAST(document AS jsonb), 1, '{}') OVER (ORDER BY version) AS earlier,
                   version > 1 AND version = min(version) OVER () AS earlier_is_pruned,
                   version = max(version) OVER () AS is_current
            FROM policies
        ), drains AS (
            SELECT versions.*, node.key
            FROM versions, jsonb_each(
                CASE jsonb_typeof(document -> 'nodes') WHEN 'object' THEN document -> 'nodes' END
            ) AS node
            WHERE node.value -> 'drain' = 'true' AND node.key ~ '^[0-9]{1,18}$'
        ), beginnings AS (
            SELECT DISTINCT ON (key) * FROM drains
            WHERE key IN (SELECT key FROM drains WHERE is_current)
              AND earlier #> ARRAY['nodes', key, 'drain'] IS DISTINCT FROM 'true'
            ORDER BY key, version DESC
        )
        UPDATE policies SET bindings = (
            SELECT jsonb_build_object('dashboard_drains', to_jsonb(ARRAY(
                SELECT CAST(key AS bigint) FROM beginnings
                WHERE earlier_is_pruned
                   OR (actor <> 'cli' AND document - 'nodes' = earlier - 'nodes')
            )))
        )
        WHERE version IN (SELECT version FROM versions WHERE is_current)
    """)


def _remember_panel_url() -> None:
    op.add_column("panel_state", sa.Column("panel_url", sa.Text()))


def _find_shared_addresses() -> None:
    op.add_column(
        "locations", sa.Column("shares_ports", sa.Boolean(), nullable=False, server_default="false")
    )
    addresses = op.create_table(
        "node_addresses",
        sa.Column("node_id", sa.BigInteger(), primary_key=True),
        sa.Column("ip", sa.Text(), primary_key=True),
        sa.Column("host", sa.Text(), nullable=False),
    )
    op.create_index("node_addresses_by_address", "node_addresses", ["ip", "host"])
    listed = """
        SELECT DISTINCT node_id, ip, fqdn FROM allocations JOIN nodes ON nodes.id = node_id
        WHERE fqdn <> '' AND location_id IS NOT NULL
    """
    # `--sql` can read no rows. A node's addresses are then found when its ports next change.
    rows = [] if op.get_context().as_sql else op.get_bind().execute(sa.text(listed)).all()
    op.bulk_insert(
        addresses,
        [{"node_id": node_id, "ip": ip, "host": _host_of(ip, fqdn)} for node_id, ip, fqdn in rows],
    )
    op.execute("""
        UPDATE locations SET shares_ports = true WHERE id IN (
            SELECT unnest(array_agg(location_id))
            FROM node_addresses JOIN nodes ON nodes.id = node_id
            GROUP BY ip, host HAVING count(DISTINCT location_id) > 1
        )
    """)


def _host_of(ip: str, fqdn: str) -> str:
    try:
        is_global = ip_address(ip).is_global
    except ValueError:
        is_global = False
    return "" if is_global else fqdn.lower().removesuffix(".")


_LIVE = "status IN ('pending', 'confirmed')"
_HAS_LIVE_ID = f"kind = 'create' AND external_key IS NOT NULL AND {_LIVE}"


def _record_payments() -> None:
    op.add_column("reservations", sa.Column("paid_at", sa.DateTime(timezone=True)))
    op.add_column("reservations", sa.Column("shortfall", sa.Text()))
    op.add_column("reservations", sa.Column("failed_node_ids", sa.ARRAY(sa.BigInteger())))
    op.execute(
        "UPDATE reservations SET paid_at = least(confirmed_at, shortfall_at)"
        " WHERE confirmed_at IS NOT NULL OR shortfall_at IS NOT NULL"
    )
    # The shortfalls that had an alert: not refunded, and with no server made by hand.
    op.execute(
        "UPDATE reservations r SET shortfall = 'no_capacity'"
        " WHERE shortfall_at IS NOT NULL AND status <> 'cancelled' AND (kind = 'upgrade'"
        " OR NOT EXISTS (SELECT FROM servers s WHERE s.external_key = r.external_key))"
    )
    op.drop_index("reservations_by_shortfall_at")
    _index_where_set("shortfall")
    _index_live_ids(f"{_HAS_LIVE_ID} AND shortfall IS DISTINCT FROM 'external_id_in_use'")


def _note_what_is_gone() -> None:
    op.add_column("reservations", sa.Column("gone_node_uuid", sa.Text()))
    op.add_column(
        "reservations",
        sa.Column("server_gone", sa.Boolean(), nullable=False, server_default="false"),
    )
    op.add_column("reservations", sa.Column("mismatched_server_id", sa.BigInteger()))
    op.execute(
        f"UPDATE reservations r SET gone_node_uuid = '' WHERE kind = 'create' AND {_LIVE}"
        " AND NOT EXISTS (SELECT FROM nodes WHERE nodes.id = r.node_id)"
    )
    op.execute(
        "DELETE FROM held_ports WHERE reservation_id IN"
        " (SELECT id FROM reservations WHERE gone_node_uuid IS NOT NULL)"
    )
    op.execute(
        "UPDATE reservations r SET server_gone = true WHERE server_id IS NOT NULL"
        " AND NOT EXISTS (SELECT FROM servers WHERE servers.id = r.server_id)"
    )
    # A fallback now means that the server has never been seen installed.
    op.execute(
        "UPDATE reservations r SET fallback = NULL WHERE fallback IS NOT NULL AND NOT EXISTS"
        " (SELECT FROM servers s WHERE s.id = r.server_id"
        " AND s.status IN ('installing', 'install_failed'))"
    )
    _index_where_set("mismatched_server_id")
    op.create_index(
        "reservations_uninstalled",
        "reservations",
        ["server_id"],
        postgresql_where=sa.text("fallback IS NOT NULL"),
    )


def _index_where_set(column: str) -> None:
    where = sa.text(f"{column} IS NOT NULL")
    op.create_index(f"reservations_by_{column}", "reservations", [column], postgresql_where=where)


def _index_live_ids(where: str) -> None:
    name = "reservations_one_live_external_id"
    op.drop_index(name)
    op.create_index(
        name, "reservations", ["external_key"], unique=True, postgresql_where=sa.text(where)
    )


_AMOUNTS_BEYOND_LIMITS = (
    ("servers", "overhead_memory"),
    ("servers", "last_memory"),
    ("reservations", "server_last_memory"),
    ("reservations", "server_overhead_memory"),
)


def _count_what_limits_leave_out() -> None:
    for table, name in _AMOUNTS_BEYOND_LIMITS:
        op.add_column(table, sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    for name, kind, default in (("gap", sa.BigInteger, "{0,0,0}"), ("warnings", sa.Text, "{}")):
        op.add_column(
            "nodes", sa.Column(name, sa.ARRAY(kind), nullable=False, server_default=default)
        )


def downgrade() -> None:
    op.drop_column("nodes", "warnings")
    op.drop_column("nodes", "gap")
    for table, name in _AMOUNTS_BEYOND_LIMITS:
        op.drop_column(table, name)
    op.drop_table("node_addresses")
    op.drop_column("locations", "shares_ports")
    op.drop_column("panel_state", "panel_url")
    op.drop_column("rules", "bindings")
    op.drop_column("policies", "bindings")
    op.drop_index("reservations_uninstalled")
    _index_live_ids(_HAS_LIVE_ID)
    _index_where_set("shortfall_at")
    for column in (
        *("paid_at", "shortfall", "failed_node_ids"),
        *("gone_node_uuid", "server_gone", "mismatched_server_id"),
    ):
        op.drop_column("reservations", column)
    op.drop_column("servers", "named_after")
    op.drop_column("servers", "uuid")
