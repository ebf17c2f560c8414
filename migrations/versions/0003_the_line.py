"""The line for room, what a hold asked for, and each client's own feed."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"

_COLUMNS: dict[str, sa.types.TypeEngine[Any]] = {
    "asked": JSONB(),
    "in_line_since": sa.DateTime(timezone=True),
    "offer_seconds": sa.Integer(),
    "offered_at": sa.DateTime(timezone=True),
}


def upgrade() -> None:
    # A stored shortfall stays out of the line: its shop may have refunded it without a `cancel`.
    for name, kind in _COLUMNS.items():
        op.add_column("reservations", sa.Column(name, kind))
    _allow_unpaid_statuses("'pending', 'waiting'")
    op.create_index(
        "reservations_in_line",
        "reservations",
        ["location_id", "expires_at"],
        postgresql_where=sa.text("in_line_since IS NOT NULL"),
    )
    op.create_index(
        "events_by_client",
        "events",
        [sa.text("(data ->> 'client')"), "position"],
        postgresql_where=sa.text("position IS NOT NULL"),
    )


def downgrade() -> None:
    op.drop_index("events_by_client")
    op.drop_index("reservations_in_line")
    op.execute("""
        UPDATE reservations SET status = 'expired', expires_at = least(expires_at, now())
        WHERE status = 'waiting'
    """)
    _allow_unpaid_statuses("'pending'")
    for name in _COLUMNS:
        op.drop_column("reservations", name)


def _allow_unpaid_statuses(unpaid: str) -> None:
    op.execute(f"""
        ALTER TABLE reservations
        DROP CONSTRAINT reservations_status_check,
        DROP CONSTRAINT reservations_deadline_check,
        ADD CONSTRAINT reservations_status_check
            CHECK (status IN ({unpaid}, 'confirmed', 'fulfilled', 'expired', 'cancelled')),
        ADD CONSTRAINT reservations_deadline_check
            CHECK ((status IN ({unpaid}, 'expired')) = (expires_at IS NOT NULL))
    """)
    op.drop_index("reservations_one_live_external_id")
    op.create_index(
        "reservations_one_live_external_id",
        "reservations",
        ["external_key"],
        unique=True,
        postgresql_where=sa.text(
            f"kind = 'create' AND external_key IS NOT NULL AND status IN ({unpaid}, 'confirmed')"
            " AND shortfall IS DISTINCT FROM 'external_id_in_use'"
        ),
    )
