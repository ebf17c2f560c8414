"""One reader at a time, within one budget."""

from threading import Event

import pytest

from app.db.engine import Mutex
from app.demo.panel import Reply
from app.panel.errors import Throttled
from app.settings import Settings
from app.sync.budget import Budget, Purpose
from app.sync.lease import Lease
from tests.support import seams
from tests.support.client import at_once
from tests.support.database import with_database
from tests.support.faults import paths
from tests.support.replica import eventually


def test_one_replica_reads_and_another_takes_over_when_it_stops(panel, start, replicas):
    node = panel.add_node()
    start()
    panel.requests.clear()
    second = start()
    second.poll()
    assert paths(panel) == ["/nodes", "/servers"], "a second reader would have read everything"

    replicas.pop(0).stop()
    panel.add_server(node)

    eventually(lambda: second.memory_on(node) == (1024, 0))


@pytest.mark.parametrize("fenced", [True, False], ids=["fenced", "control"])
def test_a_reader_that_was_replaced_writes_nothing(fenced, panel, start, database, monkeypatch):
    node = panel.add_node()
    monkeypatch.setattr("app.sync.lease.RENEW_SECONDS", 3600)
    api = start(sync_interval=0.05)
    reached_its_write = Event()

    def note_the_write():
        if database_has_a_successor.is_set():
            reached_its_write.set()
        return fenced

    def replace_the_reader_mid_request(call, reply):
        if call.path == "/nodes/1":
            database.sql("UPDATE sync_lease SET epoch = 'successor', expires_at = 'infinity'")
            database_has_a_successor.set()

    database_has_a_successor = Event()
    seams.around_lease_check(monkeypatch, note_the_write)
    panel.interceptor = replace_the_reader_mid_request
    panel.add_server(node)

    assert reached_its_write.wait(20)
    database.sql("SELECT pg_advisory_xact_lock($1)", Mutex.MIRROR)  # until that write has ended
    assert api.node(node)["server_count"] == (0 if fenced else 1)


def test_retry_after_is_honoured_by_every_kind_of_read(panel, start):
    panel.add_node()
    api = start(sync_interval=0.05)
    refused = []

    def refuse_once(call, reply):
        if refused:
            return None
        refused.append(call)
        return Reply(429, b"", {"Retry-After": "1"})

    panel.interceptor = refuse_once
    eventually(lambda: refused)
    api.sync()

    later = [call.at - refused[0].at for call in panel.requests if call.at > refused[0].at]
    # One request may have been admitted before the refusal was read.
    assert sorted(later)[1] >= 1


async def take_over(engine):
    """The budget as a new reader sees it."""
    async with engine.autocommit() as connection:
        await connection.exec_driver_sql("UPDATE sync_lease SET expires_at = '2000-01-01'")
    lease = Lease(engine)
    assert await lease.try_to_take()
    return Budget(engine, lease, Settings())


async def spend_all(budget, purpose):
    """How many requests are admitted before one has to wait."""
    spent = 0
    while await budget._try_to_spend(purpose, patience=0) is None:
        spent += 1
    return spent


def test_the_budget_keeps_a_share_for_polls_and_outlasts_a_take_over(database):
    async def work(engine):
        budget = await take_over(engine)
        fresh = await spend_all(budget, Purpose.FRESH_POLL)
        budget = await take_over(engine)
        rest = (Purpose.FULL_READ, Purpose.REREAD, Purpose.ROUTINE_POLL)
        return [fresh, *[await spend_all(budget, purpose) for purpose in rest]]

    assert with_database(database, work) == [47, 23, 24, 26]
    assert with_database(database, work) == [0, 0, 0, 0]
    database.sql("UPDATE panel_requests SET at = at - interval '61 seconds'")
    assert with_database(database, work) == [47, 23, 24, 26]


def test_the_first_read_may_use_nearly_all_of_the_budget(database):
    async def work(engine):
        budget = await take_over(engine)
        budget.before_first_read = True
        first_read = await spend_all(budget, Purpose.FULL_READ)
        budget.before_first_read = False
        return first_read, await spend_all(budget, Purpose.ROUTINE_POLL)

    assert with_database(database, work) == (114, 6)


def test_a_node_that_keeps_failing_is_rested(panel, start):
    node = panel.add_node()
    start(sync_interval=0.05)
    panel.interceptor = lambda call, reply: Reply(400, b"") if call.path == "/nodes/1" else None
    panel.add_server(node)

    eventually(lambda: paths(panel).count("/nodes") >= 30)

    assert 2 <= paths(panel).count("/nodes/1") < 20


def test_a_long_pause_fails_fast_and_outlasts_a_take_over(database):
    async def work(engine):
        await (await take_over(engine)).pause(37)
        with pytest.raises(Throttled):
            await (await take_over(engine)).admit(Purpose.ROUTINE_POLL, patience=15)

    with_database(database, work)


def test_intervals_stretch_to_fit_the_budget():
    budget = Budget(None, None, Settings())
    assert (budget.poll_interval, budget.full_read_interval(cost=5)) == (5, 60)

    budget.poll_cost = 9
    assert budget.poll_interval == pytest.approx(61 / 6)
    assert budget.full_read_interval(cost=132) == pytest.approx(244)


def test_polls_take_more_than_half_where_sales_would_otherwise_go_stale():
    budget = Budget(None, None, Settings(sync_interval=0.2, max_staleness=2))
    assert budget.poll_interval == pytest.approx(61 / 45)


def test_callers_who_want_fresh_data_are_served_under_a_stricter_default(panel, start, database):
    panel.add_node()
    name = database.sql("SELECT current_database()")[0][0]
    database.sql(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    api = start(sync_interval=0.05)

    answers = at_once([lambda: api.try_availability(fresh="true")] * 40)

    assert {answer.status_code for answer in answers} == {200}
