"""When each port was last written, so that a read which began earlier cannot undo that."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("allocations", sa.Column("written_at", sa.DateTime(timezone=True)))


def downgrade() -> None:
    op.drop_column("allocations", "written_at")
