"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("location_id", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("data", postgresql.JSONB(), nullable=False),
        sa.Column("raised_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("type", "subject", name=op.f("alerts_pkey")),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("hint", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("api_keys_pkey")),
        sa.UniqueConstraint("digest", name=op.f("api_keys_digest_key")),
    )
    op.create_table(
        "dashboard_sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("key_digest", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("dashboard_sessions_pkey")),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("reservation_id", sa.Text(), nullable=True),
        sa.Column("data", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("events_pkey")),
    )
    op.create_index(
        "events_by_reservation",
        "events",
        ["reservation_id", "position"],
        unique=False,
        postgresql_where=sa.text("position IS NOT NULL"),
    )
    op.create_index(
        "events_by_type",
        "events",
        ["type", "position"],
        unique=False,
        postgresql_where=sa.text("position IS NOT NULL"),
    )
    op.create_index(
        "events_feed",
        "events",
        ["position"],
        unique=True,
        postgresql_where=sa.text("position IS NOT NULL"),
    )
    op.create_index(
        "events_of_no_reservation",
        "events",
        ["at", "type"],
        unique=False,
        postgresql_where=sa.text("reservation_id IS NULL"),
    )
    op.create_index(
        "events_unnumbered",
        "events",
        ["id"],
        unique=False,
        postgresql_where=sa.text("position IS NULL"),
    )
    op.create_table(
        "feed_cursors",
        sa.Column("reader", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("reader", name=op.f("feed_cursors_pkey")),
    )
    op.create_table(
        "gateway_shadows",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("size", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("allocations", postgresql.JSONB(), nullable=False),
        sa.Column("external_key", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("gateway_shadows_pkey")),
    )
    op.create_table(
        "gone_servers",
        sa.Column("server_id", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("server_id", "at", name=op.f("gone_servers_pkey")),
    )
    op.create_table(
        "hourly_holds",
        sa.Column("hour", sa.DateTime(timezone=True), nullable=False),
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("fulfilled", sa.BigInteger(), nullable=False),
        sa.Column("expired", sa.BigInteger(), nullable=False),
        sa.Column("cancelled", sa.BigInteger(), nullable=False),
        sa.Column("memory", sa.BigInteger(), nullable=False),
        sa.Column("cpu", sa.BigInteger(), nullable=False),
        sa.Column("disk", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("hour", "location_id", name=op.f("hourly_holds_pkey")),
    )
    op.create_table(
        "idempotency_keys",
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("reservation_ids", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("key", "client", name=op.f("idempotency_keys_pkey")),
    )
    op.create_index("idempotency_keys_by_age", "idempotency_keys", ["created_at"], unique=False)
    op.create_table(
        "location_changes",
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("previous_token", sa.BigInteger(), nullable=False),
        sa.Column("node_ids", postgresql.ARRAY(sa.BigInteger()), nullable=True),
        sa.Column("reservation_ids", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.PrimaryKeyConstraint("location_id", "revision", name=op.f("location_changes_pkey")),
    )
    op.create_table(
        "locations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("name_key", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("declared", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("token", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("locations_pkey")),
    )
    op.create_table(
        "node_failures",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("node_failures_pkey")),
    )
    op.create_index("node_failures_by_node", "node_failures", ["node_id"], unique=False)
    op.create_table(
        "node_loads",
        sa.Column("node_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("figures", postgresql.JSONB(), nullable=False),
        sa.Column("reported_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("node_id", name=op.f("node_loads_pkey")),
    )
    op.create_table(
        "outbox",
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("gives_up_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("channel", "position", name=op.f("outbox_pkey")),
    )
    op.create_index("outbox_by_turn", "outbox", ["channel", "due_at"], unique=False)
    op.create_table(
        "panel_requests",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("panel_requests_pkey")),
    )
    op.create_table(
        "panel_state",
        sa.Column("id", sa.Boolean(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=True),
        sa.Column("polled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("full_read_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("full_read_failed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("poll_problem", sa.Text(), nullable=True),
        sa.Column("full_read_problem", sa.Text(), nullable=True),
        sa.Column("is_another_panel", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("poll_wanted_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("full_read_wanted_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("id", name=op.f("panel_state_one_row_check")),
        sa.PrimaryKeyConstraint("id", name=op.f("panel_state_pkey")),
    )
    op.create_table(
        "policies",
        sa.Column("version", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("document", postgresql.JSON(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("version", name=op.f("policies_pkey")),
    )
    op.create_table(
        "refusals",
        sa.Column("hour", sa.DateTime(timezone=True), nullable=False),
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("limited_by", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("memory", sa.BigInteger(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint(
            "hour", "location_id", "limited_by", "memory", name=op.f("refusals_pkey")
        ),
    )
    op.create_table(
        "rules",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("document", postgresql.JSONB(), nullable=False),
        sa.Column("member_keys", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("rules_pkey")),
    )
    op.create_index(
        "rules_by_member", "rules", ["member_keys"], unique=False, postgresql_using="gin"
    )
    op.create_table(
        "servers",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("allocation_id", sa.BigInteger(), nullable=True),
        sa.Column("external_id", sa.Text(), nullable=True),
        sa.Column("external_key", sa.Text(), nullable=True),
        sa.Column("egg", sa.BigInteger(), nullable=True),
        sa.Column("status", sa.Text(), nullable=True),
        sa.Column("memory", sa.BigInteger(), nullable=False),
        sa.Column("cpu", sa.BigInteger(), nullable=False),
        sa.Column("disk", sa.BigInteger(), nullable=False),
        sa.Column("read_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("servers_pkey")),
    )
    op.create_index("servers_by_external_key", "servers", ["external_key"], unique=False)
    op.create_index("servers_by_node", "servers", ["node_id"], unique=False)
    op.create_table(
        "sync_lease",
        sa.Column("id", sa.Boolean(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("one_off", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("paused_until", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("id", name=op.f("sync_lease_one_row_check")),
        sa.PrimaryKeyConstraint("id", name=op.f("sync_lease_pkey")),
    )
    op.create_table(
        "usage_samples",
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("limits", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("allocated", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("reserved", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("ports", sa.BigInteger(), nullable=False),
        sa.Column("free_ports", sa.BigInteger(), nullable=False),
        sa.Column("servers", sa.BigInteger(), nullable=False),
        sa.Column("holds", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("location_id", "at", name=op.f("usage_samples_pkey")),
    )
    op.create_table(
        "nodes",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("uuid", sa.Text(), nullable=True),
        sa.Column("location_id", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("fqdn", sa.Text(), nullable=False),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("maintenance_mode", sa.Boolean(), nullable=False),
        sa.Column("tags", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("memory", sa.BigInteger(), nullable=True),
        sa.Column("cpu", sa.BigInteger(), nullable=True),
        sa.Column("disk", sa.BigInteger(), nullable=True),
        sa.Column("memory_overallocate", sa.BigInteger(), nullable=False),
        sa.Column("cpu_overallocate", sa.BigInteger(), nullable=False),
        sa.Column("disk_overallocate", sa.BigInteger(), nullable=False),
        sa.Column("polled_sum", postgresql.ARRAY(sa.BigInteger()), nullable=True),
        sa.Column("unreconciled_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["location_id"], ["locations.id"], name=op.f("nodes_location_id_fkey")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("nodes_pkey")),
    )
    op.create_index("nodes_by_location", "nodes", ["location_id"], unique=False)
    op.create_table(
        "reservations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("location_id", sa.Text(), nullable=False),
        sa.Column("ordered_location_id", sa.Text(), nullable=False),
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("memory", sa.BigInteger(), nullable=False),
        sa.Column("cpu", sa.BigInteger(), nullable=False),
        sa.Column("disk", sa.BigInteger(), nullable=False),
        sa.Column("ports", postgresql.JSONB(), nullable=False),
        sa.Column("allocations", postgresql.JSONB(), nullable=False),
        sa.Column("labels", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("prefer_labels", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("egg", sa.BigInteger(), nullable=True),
        sa.Column("cart_id", sa.Text(), nullable=True),
        sa.Column("colocation", sa.Text(), nullable=True),
        sa.Column("colocation_strict", sa.Boolean(), nullable=True),
        sa.Column("external_id", sa.Text(), nullable=True),
        sa.Column("external_key", sa.Text(), nullable=True),
        sa.Column("customer", sa.Text(), nullable=True),
        sa.Column("metadata", postgresql.JSON(), nullable=False),
        sa.Column("server_id", sa.BigInteger(), nullable=True),
        sa.Column("server_size", postgresql.ARRAY(sa.BigInteger()), nullable=True),
        sa.Column("kept_ip", sa.Text(), nullable=True),
        sa.Column("fallback", postgresql.JSONB(), nullable=True),
        sa.Column("settle_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("in_flight", sa.Boolean(), nullable=True),
        sa.Column("decision", postgresql.JSONB(), nullable=True),
        sa.Column("at_risk", sa.Text(), nullable=True),
        sa.Column("shortfall_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("confirmed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint(
            "(status IN ('pending', 'expired')) = (expires_at IS NOT NULL)",
            name=op.f("reservations_deadline_check"),
        ),
        sa.CheckConstraint("kind IN ('create', 'upgrade')", name=op.f("reservations_kind_check")),
        sa.CheckConstraint(
            "status IN ('pending', 'confirmed', 'fulfilled', 'expired', 'cancelled')",
            name=op.f("reservations_status_check"),
        ),
        sa.ForeignKeyConstraint(
            ["location_id"], ["locations.id"], name=op.f("reservations_location_id_fkey")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("reservations_pkey")),
        sa.UniqueConstraint("number", name=op.f("reservations_number_key")),
    )
    op.create_index("reservations_by_age", "reservations", ["created_at"], unique=False)
    op.create_index(
        "reservations_by_at_risk",
        "reservations",
        ["at_risk"],
        unique=False,
        postgresql_where=sa.text("at_risk IS NOT NULL"),
    )
    op.create_index(
        "reservations_by_cart_id",
        "reservations",
        ["cart_id"],
        unique=False,
        postgresql_where=sa.text("cart_id IS NOT NULL"),
    )
    op.create_index(
        "reservations_by_customer",
        "reservations",
        ["customer", sa.text("(- number)")],
        unique=False,
        postgresql_where=sa.text("customer IS NOT NULL"),
    )
    op.create_index(
        "reservations_by_external_key",
        "reservations",
        ["external_key"],
        unique=False,
        postgresql_where=sa.text("external_key IS NOT NULL"),
    )
    op.create_index(
        "reservations_by_kept_ip",
        "reservations",
        ["kept_ip"],
        unique=False,
        postgresql_where=sa.text("kept_ip IS NOT NULL"),
    )
    op.create_index(
        "reservations_by_server_id",
        "reservations",
        ["server_id"],
        unique=False,
        postgresql_where=sa.text("server_id IS NOT NULL"),
    )
    op.create_index(
        "reservations_by_settle_at",
        "reservations",
        ["settle_at"],
        unique=False,
        postgresql_where=sa.text("settle_at IS NOT NULL"),
    )
    op.create_index(
        "reservations_by_shortfall_at",
        "reservations",
        ["shortfall_at"],
        unique=False,
        postgresql_where=sa.text("shortfall_at IS NOT NULL"),
    )
    op.create_index(
        "reservations_confirmed",
        "reservations",
        ["confirmed_at"],
        unique=False,
        postgresql_where=sa.text("status = 'confirmed'"),
    )
    op.create_index(
        "reservations_finished",
        "reservations",
        ["status", "client", "location_id", sa.text("(- number)")],
        unique=False,
        postgresql_where=sa.text("status IN ('fulfilled', 'expired', 'cancelled')"),
    )
    op.create_index(
        "reservations_finished_by_node",
        "reservations",
        ["node_id", sa.text("(- number)")],
        unique=False,
        postgresql_where=sa.text("status IN ('fulfilled', 'expired', 'cancelled')"),
    )
    op.create_index(
        "reservations_live",
        "reservations",
        ["location_id", "expires_at"],
        unique=False,
        postgresql_where=sa.text("status IN ('pending', 'confirmed')"),
    )
    op.create_index(
        "reservations_one_live_external_id",
        "reservations",
        ["external_key"],
        unique=True,
        postgresql_where=sa.text(
            "kind = 'create' AND external_key IS NOT NULL AND status IN ('pending', 'confirmed')"
        ),
    )
    op.create_index(
        "reservations_one_live_upgrade",
        "reservations",
        ["server_id"],
        unique=True,
        postgresql_where=sa.text("kind = 'upgrade' AND status IN ('pending', 'confirmed')"),
    )
    op.create_table(
        "allocations",
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("ip", sa.Text(), nullable=False),
        sa.Column("port", sa.Integer(), nullable=False),
        sa.Column("assigned", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["node_id"], ["nodes.id"], name=op.f("allocations_node_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("node_id", "id", name=op.f("allocations_pkey")),
    )
    op.create_index("allocations_by_id", "allocations", ["id"], unique=False)
    op.create_table(
        "held_ports",
        sa.Column("node_id", sa.BigInteger(), nullable=False),
        sa.Column("ip", sa.Text(), nullable=False),
        sa.Column("port", sa.Integer(), nullable=False),
        sa.Column("reservation_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["reservation_id"], ["reservations.id"], name=op.f("held_ports_reservation_id_fkey")
        ),
        sa.PrimaryKeyConstraint("node_id", "ip", "port", name=op.f("held_ports_pkey")),
    )
    op.create_index("held_ports_by_reservation", "held_ports", ["reservation_id"], unique=False)
    op.execute("INSERT INTO panel_state (id) VALUES (true)")
    op.execute("INSERT INTO sync_lease (id) VALUES (true)")


def downgrade() -> None:
    for table in (
        "held_ports",
        "allocations",
        "reservations",
        "nodes",
        "usage_samples",
        "sync_lease",
        "servers",
        "rules",
        "refusals",
        "policies",
        "panel_state",
        "panel_requests",
        "outbox",
        "node_loads",
        "node_failures",
        "locations",
        "location_changes",
        "idempotency_keys",
        "hourly_holds",
        "gone_servers",
        "gateway_shadows",
        "feed_cursors",
        "events",
        "dashboard_sessions",
        "api_keys",
        "alerts",
    ):
        op.drop_table(table)
