"""Acknowledged alerts and digests, deleted nodes' names, and indexes for the dashboard."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_HAS_CUSTOMER = sa.text("customer IS NOT NULL")


def upgrade() -> None:
    op.add_column("alerts", sa.Column("id", sa.Text()))
    op.execute("UPDATE alerts SET id = 'alt_' || left(md5(random()::text), 24)")
    op.alter_column("alerts", "id", nullable=False)
    op.create_unique_constraint("alerts_id_key", "alerts", ["id"])
    op.add_column("alerts", sa.Column("acknowledged_at", sa.DateTime(timezone=True)))
    op.add_column("alerts", sa.Column("acknowledged_by", sa.Text()))
    op.create_table(
        "alert_floods",
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("began_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("last_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("goes_on", sa.Boolean(), nullable=False),
        sa.Column("changes", sa.BigInteger(), nullable=False),
        sa.Column("raised", sa.BigInteger(), nullable=False),
        sa.Column("cleared", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("type", name="alert_floods_pkey"),
    )
    op.create_table(
        "former_nodes",
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("gone_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("uuid", sa.Text()),
        sa.PrimaryKeyConstraint("node_id", "gone_at", name="former_nodes_pkey"),
    )
    op.add_column("usage_samples", sa.Column("private", sa.ARRAY(sa.BigInteger())))
    op.create_index(
        "events_by_actor",
        "events",
        ["actor", "position"],
        postgresql_where=sa.text("position IS NOT NULL"),
    )
    _index_customers("lower(customer)")


def downgrade() -> None:
    _index_customers("customer")
    op.drop_index("events_by_actor")
    op.drop_column("usage_samples", "private")
    op.drop_table("former_nodes")
    op.drop_table("alert_floods")
    for column in ("acknowledged_by", "acknowledged_at", "id"):
        op.drop_column("alerts", column)


def _index_customers(key: str) -> None:
    op.drop_index("reservations_by_customer")
    op.create_index(
        "reservations_by_customer",
        "reservations",
        [sa.text(key), sa.text("(- number)")],
        postgresql_where=_HAS_CUSTOMER,
    )
