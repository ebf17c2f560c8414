"""Plans, the plan and price of a reservation, and what is counted by plan."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0004"
down_revision = "0003"

Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "plans",
        sa.Column("client", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("number", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("document", JSONB(), nullable=False),
        sa.Column("location_ids", ARRAY(sa.Text()), nullable=False),
        sa.Column("pattern_ports", sa.Integer(), nullable=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "plan_refusals",
        sa.Column("hour", Time, primary_key=True),
        sa.Column("client", sa.Text(), primary_key=True),
        sa.Column("plan", sa.Text(), primary_key=True),
        sa.Column("location_id", sa.Text(), primary_key=True),
        sa.Column("price", JSONB(), primary_key=True),
        sa.Column("count", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "sold_out_periods",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("plan", sa.Text(), nullable=False),
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("began_at", Time, nullable=False),
        sa.Column("ended_at", Time),
    )
    op.create_index("sold_out_periods_by_end", "sold_out_periods", ["ended_at"])
    op.add_column("reservations", sa.Column("plan", sa.Text()))
    op.add_column("reservations", sa.Column("price", JSONB()))
    op.create_index(
        "reservations_by_plan",
        "reservations",
        ["plan", sa.text("(- number)")],
        postgresql_where=sa.text("plan IS NOT NULL"),
    )
    op.create_index(
        "reservations_sold_by_plan",
        "reservations",
        ["created_at", "client", "plan", "ordered_location_id"],
        postgresql_where=sa.text("plan IS NOT NULL AND status IN ('confirmed', 'fulfilled')"),
    )


def downgrade() -> None:
    op.execute("DELETE FROM alerts WHERE type = 'plan_sold_out'")
    op.drop_column("reservations", "price")
    op.drop_column("reservations", "plan")
    for table in ("sold_out_periods", "plan_refusals", "plans"):
        op.drop_table(table)
