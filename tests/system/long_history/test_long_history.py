"""With a long history, pages and jobs read a small part of it, and still give the whole answer."""

import asyncio
from collections import Counter
from itertools import product

import pytest

from app.demo.panel import SimulatedPanel
from app.monitoring.statistics import PERIODS, statistics
from app.reservations.model import Status
from app.reservations.search import Filters, Search
from benchmarks.growth import past
from benchmarks.growth.scans import scans
from tests.support.database import with_database
from tests.support.replica import Replica

COUNT = 20_000


@pytest.fixture(scope="module")
def history(cluster):
    database = cluster.migrated_database()
    with SimulatedPanel() as panel:
        panel.add_node()
        past.add_locations(panel)
        replica = Replica(panel, database)
        replica.wait_until_ready()
        replica.api.hold()
        replica.stop()
    past.make_up(database.url, COUNT)
    yield database
    database.drop()


@pytest.fixture(autouse=True)
def short_reach(monkeypatch):
    monkeypatch.setattr("app.reservations.search.TEXT_REACH", COUNT // 100)
    monkeypatch.setattr("app.reservations.search.RECENT_PAGES", 2)


def listed(history, searches, limit, pages):
    """The ids that each search gives, over so many pages."""

    async def follow(search, filters):
        ids, before = [], None
        for _ in range(pages):
            found = await search.page(filters, before=before, limit=limit)
            ids += [hold.id for hold in found.reservations]
            if not (before := found.resume_before):
                break
        return ids

    async def run(engine):
        return [await follow(Search(engine), filters) for filters in searches]

    return with_database(history, run)


def test_no_page_or_job_reads_a_whole_table(history):
    found = asyncio.run(scans(history.url, "force_generic_plan"))

    assert [scan for scan in found if scan.strain > 1] == []
    assert {scan.kind for scan in found if scan.rows} == {scan.kind for scan in found}


def test_lists_agree_with_a_plain_filter(history):
    columns = "client, status, location_id, node_id"
    rows = history.sql(f"SELECT id, {columns} FROM reservations ORDER BY number DESC")
    rows = [tuple(row) for row in rows]
    cases = [
        *product([None, "former"], [None, *Status], [None, "4"], [None]),
        *product([None, "rare"], [None, Status.CANCELLED], [None], [1, 400]),
    ]
    searches = [Filters(client=c, status=s, location_id=p, node_id=n) for c, s, p, n in cases]

    for case, ids in zip(cases, listed(history, searches, limit=4, pages=2), strict=True):
        matching = rows
        for index, wanted in enumerate(case, start=1):
            matching = [row for row in matching if wanted in (None, row[index])]
        assert ids == [row[0] for row in matching[:8]], case


def test_a_whole_name_is_found_at_any_age_and_a_part_among_the_newest(history):
    [(old,)] = history.sql("SELECT id FROM reservations WHERE external_id = 'order-2001'")
    texts = "ORDER-2001", old[:12], "v/19000"
    assert listed(history, [Filters(text=t) for t in texts], limit=50, pages=9) == [
        [old],
        [old],
        [],
    ]

    # One old reservation has this for its whole name, and some new ones for a part.
    both = [Filters(text="order-1999")]
    [at_once] = listed(history, both, limit=1000, pages=1)
    assert len(at_once) == len(set(at_once)) > 2
    assert listed(history, both, limit=2, pages=99) == [at_once]


def test_statistics_agree_with_a_plain_count(history):
    for period, place in [(PERIODS["24h"], None), (PERIODS["90d"], None), (PERIODS["30d"], "2")]:

        def counted(period=period, place=place):
            plain = """
                SELECT status, count(*) FROM reservations WHERE created_at > now() - $1::interval
                AND ordered_location_id = coalesce($2, ordered_location_id) GROUP BY status
            """
            return Counter(dict(history.sql(plain, period, place)))

        before = counted()
        found = with_database(history, lambda engine, p=period, at=place: statistics(engine, p, at))

        assert Counter(found.by_status) in (before, counted())  # One may just have aged out.
        assert sum(bucket.holds for bucket in found.series) == found.total > 100
