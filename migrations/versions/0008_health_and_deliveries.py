"""Health that processes share, and receivers that fail."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0008"
down_revision = "0007"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "process_problems",
        sa.Column("process", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("job", sa.Text()),
        sa.Column("seen_at", _TIME, nullable=False),
    )
    op.create_table(
        "failing_receivers",
        sa.Column("channel", sa.Text(), primary_key=True),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.Column("pauses", sa.Integer(), nullable=False),
        sa.Column("paused_until", _TIME),
    )
    op.add_column("outbox", sa.Column("reached", ARRAY(sa.Text())))
    op.drop_index("rules_by_member")
    op.create_index(
        "rules_by_member",
        "rules",
        ["member_keys"],
        postgresql_using="gin",
        postgresql_with={"fastupdate": "off"},
    )


def downgrade() -> None:
    op.execute("ALTER INDEX rules_by_member RESET (fastupdate)")
    op.drop_column("outbox", "reached")
    op.drop_table("failing_receivers")
    op.drop_table("process_problems")
