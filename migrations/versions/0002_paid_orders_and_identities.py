"""Paid orders, and knowing the panel's nodes and servers by more than their ids."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _identify_servers()


def _identify_servers() -> None:
    op.add_column("servers", sa.Column("uuid", sa.Text()))
    op.add_column("servers", sa.Column("named_after", sa.BigInteger()))
    # When a server got its id is unknown. No stored hold is taken to have come after that.
    op.execute(
        "UPDATE servers SET named_after = (SELECT coalesce(max(number), 0) FROM reservations)"
    )
    op.alter_column("servers", "named_after", nullable=False)


def downgrade() -> None:
    op.drop_column("servers", "named_after")
    op.drop_column("servers", "uuid")
