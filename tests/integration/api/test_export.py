"""The reservations as a file, and the filters that it shares with the list."""

import csv
import io

from tests.support.client import invalid_fields, ok

TEXTS = ["=1+1", " @SUM(A1)", "-2", "\t+x", "007", "1e5", "12345678901234567"]
HARMLESS = ["1042", 'zoë, "the\nbuyer"', "a=b"]


def exported(api, **query):
    answer = api.admin.get("/v1/admin/reservations.csv", params=query)
    assert answer.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"), newline="")))


def test_the_export_is_the_list_with_text_kept_as_text(panel, start, database, monkeypatch):
    monkeypatch.setattr("app.reservations.search.EXPORT_BATCH", 2)
    monkeypatch.setattr("app.reservations.search.EXPORT_STRETCH", 3)
    monkeypatch.setattr("app.reservations.search.RECENT_PAGES", 0)
    panel.add_node()
    api = start()
    assert exported(api) == []
    holds = [api.hold(memory=1, external_id=text, customer=text) for text in (*TEXTS, *HARMLESS)]
    ok(api.cancel(holds[1]))
    day = "timestamptz '2020-01-01Z' + number * interval '1 day'"
    database.sql(f"UPDATE reservations SET created_at = {day}")

    rows = exported(api)[::-1]
    written = [*(f"'{text}" for text in TEXTS), *HARMLESS]
    assert [row["external_id"] for row in rows] == [row["customer"] for row in rows] == written
    assert (rows[0]["created_at"], rows[0]["location"]) == ("2020-01-02T00:00:00Z", "eu")

    for query, count in [
        ({"since": "2020-01-03", "until": "2020-01-06"}, 3),
        ({"since": "2020-01-11T02:00:00 02:00"}, 1),
        ({"until": "2020-01-06", "status": "cancelled"}, 1),
        ({"location": "eu", "client": "store", "shortfall": "false"}, 10),
        ({"shortfall": "true"}, 0),
    ]:
        ids = [hold["id"] for hold in api.reservations(**query)]
        assert ([row["id"] for row in exported(api, **query)], len(ids)) == (ids, count), query
    for query in (
        "until=yesterday",
        "since=2020-02-01&until=2020-01-01",
        "until=0001-01-01T00:00%2B09",
    ):
        assert invalid_fields(api.admin.get(f"/v1/admin/reservations.csv?{query}")) == ["until"]
    assert api.store.get("/v1/admin/reservations.csv").status_code == 403


def test_an_ipv6_address_is_in_brackets_before_its_port(panel, start):
    panel.add_node(ip="2001:db8::1", ports=[25565, 25566])
    api = start()
    hold = api.hold(memory=1)
    assert exported(api)[0]["allocations"] == "[2001:db8::1]:25566"

    ok(api.edit(hold, ports={"ranges": ["25565"]}))
    change = api.events(reservation_id=hold["id"])[-1]["data"]["changes"]["allocations"]
    assert change == {"from": ["[2001:db8::1]:25566"], "to": ["[2001:db8::1]:25565"]}
