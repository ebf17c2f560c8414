"""Claims of their own for gateway calls, transfers and planned moves."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0007"
down_revision = "0006"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "claims",
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("subject", sa.Text()),
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("size", ARRAY(sa.BigInteger())),
        sa.Column("overhead_memory", sa.BigInteger()),
        sa.Column("allocations", JSONB(), nullable=False),
        sa.Column("dedicated_ip", sa.Text()),
        sa.Column("expires_at", _TIME),
        sa.Column("server_id", sa.BigInteger()),
        sa.Column("server_size", ARRAY(sa.BigInteger())),
        sa.Column("creates", sa.Boolean()),
        sa.Column("reservation_id", sa.Text()),
        sa.Column("external_id", sa.Text()),
        sa.Column("external_key", sa.Text()),
        sa.Column("awaited_until", _TIME),
        sa.Column("settle_at", _TIME),
    )
    for name in ("node_id", "server_id", "external_key"):
        op.create_index(f"claims_by_{name}", "claims", [name])
    # A call that was unsettled had already changed its hold, so it claims just what that holds.
    op.execute("""
        INSERT INTO claims
        SELECT 'call_' || id, CASE kind WHEN 'create' THEN id ELSE 'server_' || server_id END,
               location_id, node_id, ARRAY[memory, cpu, disk], NULL, allocations,
               CASE WHEN CAST(ports ->> 'dedicated_ip' AS boolean) THEN allocations -> 0 ->> 1 END,
               NULL, server_id, server_size, kind = 'create', id,
               CASE kind WHEN 'create' THEN external_id END,
               CASE kind WHEN 'create' THEN external_key END, NULL, settle_at
        FROM reservations WHERE settle_at IS NOT NULL AND status IN ('pending', 'confirmed')
    """)
    op.drop_column("reservations", "settle_at")
    op.drop_column("reservations", "in_flight")


def downgrade() -> None:
    op.add_column("reservations", sa.Column("settle_at", _TIME))
    op.add_column("reservations", sa.Column("in_flight", sa.Boolean()))
    op.create_index(
        "reservations_by_settle_at",
        "reservations",
        ["settle_at"],
        postgresql_where=sa.text("settle_at IS NOT NULL"),
    )
    op.execute(
        "UPDATE reservations SET settle_at = claims.settle_at, in_flight = false"
        " FROM claims WHERE claims.reservation_id = reservations.id"
    )
    op.drop_table("claims")
