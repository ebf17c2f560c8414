"""Servers that are known to be gone by their external id alone."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("gone_servers", sa.Column("external_id", sa.Text()))


def downgrade() -> None:
    op.drop_column("gone_servers", "external_id")
