"""Each replica's view in memory is only ever as good as the database says."""

import pytest

from app.monitoring.retention import tidy
from app.reservations.unit_of_work import UnitOfWork
from tests.support.client import ok, refusal
from tests.support.database import with_database
from tests.support.replica import eventually


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)


def test_a_replica_sees_what_another_did_at_its_next_request(node, start, panel):
    first, second = start(), start()
    hold = first.hold(memory=4096)
    assert second.availability()["max_memory"] == 0

    ok(first.edit(hold, memory=1024))
    panel.add_server(node, memory=1024)
    first.poll()
    assert second.memory_on(node) == (1024, 1024)

    first.policy(defaults={"memory_overallocate": 100})
    assert second.hold(memory=6144)
    assert first.availability()["max_memory"] == 0


def test_a_restored_backup_is_not_mistaken_for_the_present(node, start, database):
    first, second = start(), start()
    [backup] = database.sql("SELECT revision, token FROM locations")
    first.hold(memory=4096)

    database.sql("TRUNCATE reservations, held_ports, location_changes")
    database.sql("UPDATE locations SET revision = $1, token = $2", *backup)
    second.hold(memory=1)
    second.hold(memory=1)

    assert first.memory_on(node) == (0, 2)


def test_a_replica_that_the_journal_has_left_behind_reads_everything(
    node, start, database, monkeypatch
):
    monkeypatch.setattr("app.inventory.locations.JOURNAL_LENGTH", 1)
    first, second = start(), start()
    assert second.memory_on(node) == (0, 0)
    for _ in range(3):
        first.hold()
    with_database(database, tidy)

    assert len(database.sql("SELECT FROM location_changes")) == 1
    assert second.memory_on(node) == (0, 3072)


def test_a_failed_commit_leaves_no_trace(node, start, database, monkeypatch):
    api = start()
    write = UnitOfWork.write

    async def write_then_lose_the_connection(work, connection):
        await write(work, connection)
        await connection.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())")

    with monkeypatch.context() as patch:
        patch.setattr(UnitOfWork, "write", write_then_lose_the_connection)
        assert refusal(api.reserve(memory=4096, key="k")) == (503, "database_unavailable")

    assert (api.memory_on(node), api.events()) == ((0, 0), [])
    api.hold(memory=4096, key="k")


def test_it_rides_out_a_database_outage(node, start, database, panel):
    api = start()
    database.refuse_connections()

    for answer in (api.reserve(), api.try_availability(), api.anyone.get("/readyz")):
        assert refusal(answer) == (503, "database_unavailable")
        assert answer.headers["Retry-After"]
    assert api.anyone.get("/healthz").status_code == 200

    database.refuse_connections(False)
    panel.add_server(node)
    eventually(lambda: api.try_sync().status_code == 200)
    assert api.memory_on(node) == (1024, 0)


def test_a_stricter_default_isolation_level_changes_nothing(node, start, database):
    database.sql(f"ALTER DATABASE {database.name} SET default_transaction_isolation = serializable")

    async def level(engine):
        async with engine.transaction() as connection:
            return (await connection.exec_driver_sql("SHOW transaction_isolation")).scalar()

    assert with_database(database, level) == "read committed"


def test_a_hold_follows_a_name_that_has_passed_to_another_location(node, start, panel):
    eu, us = panel.locations[1], panel.add_location("us")
    panel.add_node(location=us)
    first, second = start(), start()
    assert [api.hold(location="eu")["location_id"] for api in (first, second)] == ["1", "1"]

    eu.short, us.short = "old", "eu"
    first.sync()
    assert [api.hold(location="eu")["location_id"] for api in (first, second)] == ["2", "2"]


def test_no_replica_sells_in_a_location_that_it_only_remembers(node, start, panel):
    us = panel.add_location("us")
    gone = panel.add_node(location=us)
    replicas = start(), start()
    for api in replicas:
        api.hold(location="us")

    panel.delete_node(gone)
    panel.delete_location(us)
    replicas[0].sync()
    for api in replicas:
        assert refusal(api.reserve(location="us")) == (404, "location_not_found")


def test_a_new_locations_id_wins_over_a_remembered_name(node, start, panel):
    panel.locations[1].short = "2"
    replicas = start(), start()
    assert [api.hold(location="2")["location_id"] for api in replicas] == ["1", "1"]

    panel.add_node(location=panel.add_location("us"))
    replicas[0].sync()
    assert [api.hold(location="2")["location_id"] for api in replicas] == ["2", "2"]
