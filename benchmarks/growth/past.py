"""A made-up history over the whole retention period, written straight into the tables.

Its rows are as wide as real ones, since they copy one hold that Roost made. It has common values,
rare ones, and ones that were common long ago, which mislead a planner the most.
"""

import asyncio

from app.db.engine import Database
from app.demo.panel import SimulatedPanel
from app.monitoring.retention import HISTORY
from app.monitoring.rollup import roll_up
from app.reservations.idempotency import RETENTION
from benchmarks.rig import sql

# With ids from 2, after the shop's own. The last has never sold anything.
LOCATIONS = ("us", "asia", "retired", "tiny", "unopened")

_RESERVATIONS = """
    INSERT INTO reservations (
        id, client, kind, status, location_id, ordered_location_id, node_id, memory, cpu, disk,
        ports, allocations, labels, prefer_labels, external_id, external_key, customer, metadata,
        server_id, decision, expires_at, confirmed_at, created_at, updated_at)
    SELECT 'res_' || left(md5(n::text), 24), made.client, 'create', made.status, place, place, node,
        1024 << n % 4, 100 * (1 + n % 3), 10240, ports, allocations, labels, prefer_labels,
        'order-' || n, 'order-' || n, made.customer, json_build_object('invoice', 'inv/' || n),
        CASE WHEN made.status = 'fulfilled' THEN 1000000 + n END, decision,
        CASE WHEN made.status = 'expired' THEN at + '15 min' END,
        CASE WHEN made.status = 'fulfilled' THEN at + '3 min' END, at, at + '15 min'
    FROM (SELECT * FROM reservations LIMIT 1) AS model, generate_series(1, $1) AS n, LATERAL (
        SELECT now() - interval '20 min' - ($2::interval + '1 hour') * (1 - n::float / $1) AS at,
            CASE WHEN n = 1000 THEN 'rare' WHEN n < $1 / 4 AND n % 2 = 0 THEN 'former'
                 WHEN n % 7 = 0 THEN 'gateway' ELSE 'shop' END AS client,
            CASE WHEN n % 11 < 5 THEN 'fulfilled' WHEN n % 11 = 5 AND n < $1 / 2 THEN 'cancelled'
                 ELSE 'expired' END AS status,
            CASE WHEN n = 1001 THEN '5' WHEN n < $1 / 4 AND n % 3 = 0 THEN '4'
                 ELSE (1 + n % 13 % 3)::text END AS place,
            CASE WHEN n = 1001 THEN 500 WHEN n < $1 / 4 AND n % 3 = 0 THEN 400
                 ELSE 1 + n % 47 END AS node,
            CASE WHEN n < $1 / 4 AND n % 5 = 0 THEN 'reseller' ELSE 'c-' || n / 3 END AS customer
    ) AS made
"""
_EVENTS = """
    INSERT INTO events (position, type, at, actor, reservation_id, data)
    SELECT row_number() OVER (), 'reservation.' || step, at, client, id, model.data
    FROM (SELECT data FROM events WHERE type = 'reservation.created' LIMIT 1) AS model,
        reservations, LATERAL (
            VALUES ('created', created_at), ('confirmed', confirmed_at), (status, updated_at)
        ) AS steps (step, at)
    WHERE at IS NOT NULL AND customer IS NOT NULL
"""
_RECEIPTS = """
    INSERT INTO idempotency_keys (client, key, fingerprint, reservation_ids, created_at)
    SELECT client, md5(id), encode(sha256(id::bytea), 'hex'), ARRAY[id], created_at
    FROM reservations WHERE created_at > now() - $1::interval
"""
_HOURS = "locations, generate_series(date_trunc('hour', now()) - $1::interval, now(), '1h') AS at"
_SAMPLES = f"""
    INSERT INTO usage_samples
    SELECT id, at, '{{9000,900,9000}}', '{{4000,400,4000}}', '{{0,0,0}}', 100, 50, 50, 0
    FROM {_HOURS} ORDER BY at ON CONFLICT DO NOTHING
"""
_REFUSALS = f"INSERT INTO refusals SELECT at, id, '{{memory}}', 8192, 1 FROM {_HOURS} ORDER BY at"
_PLAIN_INDEXES = """
    SELECT indexname, indexdef FROM pg_indexes
    WHERE tablename IN ('reservations', 'events')
    AND indexname NOT IN (SELECT conname FROM pg_constraint)
"""


def add_locations(panel: SimulatedPanel) -> None:
    for name in LOCATIONS:
        panel.add_node(location=panel.add_location(name))


def make_up(url: str, count: int) -> None:
    """The database must hold one reservation, with no customer, and no Roost may be running."""
    indexes = sql(url, _PLAIN_INDEXES)
    for name, _ in indexes:  # Building them afterwards is much quicker.
        sql(url, f"DROP INDEX {name}")
    sql(url, "UPDATE events SET position = NULL")
    sql(url, _RESERVATIONS, count, HISTORY)
    sql(url, _EVENTS)
    sql(url, _RECEIPTS, RETENTION)
    sql(url, _SAMPLES, HISTORY)
    sql(url, _REFUSALS, HISTORY)
    for _, definition in indexes:
        sql(url, definition)
    sql(url, "VACUUM ANALYZE")
    asyncio.run(_roll_up(url))
    sql(url, "VACUUM ANALYZE hourly_holds")


async def _roll_up(url: str) -> None:
    database = Database(url)
    try:
        await roll_up(database)
    finally:
        await database.close()
