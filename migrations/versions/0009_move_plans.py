"""Move plans, what their claims need, and the upgrades that were refused."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0009"
down_revision = "0008"

Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("claims", sa.Column("credit", ARRAY(sa.BigInteger())))
    op.add_column(
        "claims", sa.Column("closes", sa.Boolean(), nullable=False, server_default="false")
    )
    op.create_table(
        "move_plans",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("details", JSONB(), nullable=False),
        sa.Column("created_at", Time, nullable=False),
        sa.Column("expires_at", Time, nullable=False),
        sa.Column("ended_at", Time),
        sa.PrimaryKeyConstraint("id", name="move_plans_pkey"),
        sa.UniqueConstraint("number", name="move_plans_number_key"),
    )
    op.create_index(
        "move_plans_open",
        "move_plans",
        ["location_id"],
        postgresql_where=sa.text("status = 'open'"),
    )
    op.create_index("move_plans_by_end", "move_plans", ["ended_at"])
    op.create_table(
        "refused_upgrades",
        sa.Column("server_id", sa.BigInteger(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("memory", "cpu", "disk")),
        sa.Column("at", Time, nullable=False),
        sa.PrimaryKeyConstraint("server_id", name="refused_upgrades_pkey"),
    )
    op.create_index("refused_upgrades_by_age", "refused_upgrades", ["at"])


def downgrade() -> None:
    op.execute("DELETE FROM claims WHERE starts_with(owner, 'mp_')")
    op.drop_table("refused_upgrades")
    op.drop_table("move_plans")
    op.drop_column("claims", "closes")
    op.drop_column("claims", "credit")
