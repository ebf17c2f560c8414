"""Transfers, each port's owner, node tags, and the health of each node's Wings."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0006"
down_revision = "0005"

Time = sa.DateTime(timezone=True)


def _columns() -> list[tuple[str, sa.Column[Any]]]:
    def required(name: str, kind: Any, default: str = "{}") -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False, server_default=default)

    return [
        ("panel_state", required("is_pterodactyl_2", sa.Boolean(), "false")),
        ("nodes", sa.Column("wings_url", sa.Text())),
        ("nodes", required("wings_ports", ARRAY(sa.Integer()))),
        ("nodes", required("reserved_for", JSONB())),
        ("nodes", sa.Column("egg_ids", ARRAY(sa.BigInteger()))),
        ("servers", sa.Column("moving_to", sa.BigInteger())),
        ("servers", required("moving_to_allocations", ARRAY(sa.BigInteger()))),
        ("allocations", sa.Column("server_id", sa.BigInteger())),
        ("allocations", sa.Column("freed_at", Time)),
        ("node_failures", required("witnessed", sa.Boolean(), "false")),
    ]


def upgrade() -> None:
    # The first read of the panel fills them.
    for table, column in _columns():
        op.add_column(table, column)
    op.create_index(
        "servers_moving",
        "servers",
        ["moving_to"],
        postgresql_where=sa.text("moving_to IS NOT NULL"),
    )
    op.create_table(
        "node_checks",
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.PrimaryKeyConstraint("node_id", name="node_checks_pkey"),
        sa.ForeignKeyConstraint(
            ["node_id"], ["nodes.id"], name="node_checks_node_id_fkey", ondelete="CASCADE"
        ),
    )


def downgrade() -> None:
    op.drop_table("node_checks")
    for table, column in _columns():
        op.drop_column(table, column.name)
