"""Bad input gets a 4xx that names the field, and changes nothing. PHP's spellings are not bad."""

import json

import pytest

from tests.support.client import invalid_fields, ok, order, refusal

WRONG_FIELDS = [
    *(
        ("memory", value)
        for value in (0, -1, 1.5, True, None, "", "1e3", "٤", "4 GB", [], {}, 2**31)
    ),
    ("memory", 10**400),
    ("memory", 1e300),
    ("disk", -1),
    ("cpu", "lots"),
    ("cpu", False),
    ("ttl_seconds", 0),
    ("ttl_seconds", 691201),
    *(("location", value) for value in ("", True, ["eu"], "e\x00u", "\ud800", "x" * 256)),
    *(("external_id", value) for value in ("", " ", "x" * 192, 1.5, 1e30, True, "a\x00", "\udfff")),
    ("customer", {"id": 1}),
    ("metadata", "note"),
    ("metadata", [1]),
    ("metadata", {"a": ["\x00"]}),
    ("metadata", {"\ud800": 1}),
    ("metadata", {"a": "x" * 20_000}),
    ("memroy", 1024),
    ("unknown", None),
]


@pytest.fixture
def api(panel, start):
    panel.add_node()
    api = start()
    yield api
    assert api.anyone.get("/healthz").status_code == 200


def post(api, text, path="/v1/reservations", **headers):
    return api.store.post(path, content=text, headers=headers)


def test_a_wrong_field_is_named(api):
    for field, value in WRONG_FIELDS:
        answer = post(api, json.dumps(order(**{field: value})))
        assert invalid_fields(answer) == [field], (field, value)
        assert field in answer.json()["detail"]

    assert invalid_fields(post(api, "{}")) == ["memory", "disk", "location"]
    assert invalid_fields(post(api, json.dumps(order(**{"\ud800\x00": 1}))))
    assert len(invalid_fields(post(api, json.dumps(dict.fromkeys(map(str, range(50_000))))))) == 20
    assert api.reservations() == api.events() == []


def test_numbers_and_nesting_beyond_any_parser_are_named_too(api):
    def with_raw(field, text):
        return post(api, json.dumps(order(**{field: "RAW"})).replace('"RAW"', text))

    assert invalid_fields(with_raw("memory", "9" * 100_000)) == ["memory"]
    assert invalid_fields(with_raw("disk", "1e999")) == ["disk"]
    assert invalid_fields(with_raw("metadata", '{"a": 1e999}')) == ["metadata"]
    assert invalid_fields(with_raw("metadata", '{"a":' * 50_000 + "1" + "}" * 50_000)) == [
        "metadata"
    ]
    assert invalid_fields(with_raw("memory", '1, "memory": 2')) == ["memory"]
    assert invalid_fields(post(api, "[" * 500_000)) == ["body"]
    assert api.reservations() == []


def test_what_is_not_a_json_object_is_refused(api):
    for text in ("{", "memory=1024", b"\xff\xfe{\x00", '{"memory": NaN}', '"' + "[" * 500_000):
        assert refusal(post(api, text)) == (400, "malformed_request"), text[:20]
    assert refusal(api.anyone.post("/v1/reservations", content="{")) == (401, "unauthenticated")
    for text in ("[1]", '"text"', "7", "null"):
        assert invalid_fields(post(api, text)) == ["body"], text


def test_requests_work_as_php_sends_them(api):
    body = '{"location":1,"memory":"1024","disk":2048.0,"cpu":null,"customer":77,"metadata":[]}'
    form = {"Content-Type": "application/x-www-form-urlencoded"}

    hold = ok(post(api, "\ufeff" + body, **form), 201)

    assert (hold["memory"], hold["disk"], hold["cpu"]) == (1024, 2048, 0)
    assert (hold["customer"], hold["metadata"]) == ("77", {})
    ok(post(api, "[]", f"/v1/reservations/{hold['id']}/extend"))
    ok(post(api, '{"external_id":1042.0}', f"/v1/reservations/{hold['id']}/confirm"))
    assert ok(post(api, "", f"/v1/reservations/{hold['id']}/cancel"))["external_id"] == "1042"
    assert api.availability(memory="1024.0", cpu="", fresh=0, _=123)["fits"]


def test_users_text_stays_text(api):
    text = "'; DROP TABLE reservations; -- \\u0000 %_ <b> 🎮\n"
    hold = api.hold(external_id=text, customer=text, metadata={text: [text, 10**30, None]})

    assert (hold["external_id"], hold["metadata"]) == (text, {text: [text, 10**30, None]})
    assert api.reservations(customer=text) == api.reservations(external_id=text) == [hold]
    assert api.reservations(customer="%") == []


def test_a_wrong_parameter_is_named(api):
    api.hold(), api.hold()
    cursor = ok(api.store.get("/v1/reservations?limit=1"))["next_cursor"]
    wrong = {
        "/v1/locations/eu/availability": [
            "memory=0",
            "memory=true",
            "disk=-1",
            f"cpu={'9' * 5000}",
            "fresh=maybe",
            "memroy=1",
            "exclude=%00",
        ],
        "/v1/reservations": [
            "limit=0",
            "limit=1001",
            "status=paid",
            "customer=%00",
            "cursor=garbage",
            "cursor=%F0%9F%8E%AE",
            f"cursor={cursor}!",
        ],
        "/v1/admin/reservations": [f"node_id={2**64}", "at_risk=perhaps"],
        "/v1/admin/events": [f"after={cursor}", "after=-1", "type=%00"],
    }
    for path, queries in wrong.items():
        for query in queries:
            answer = api.admin.get(f"{path}?{query}")
            assert invalid_fields(answer) == [query.partition("=")[0]], query[:30]


def test_a_wrong_deadline_is_named(api):
    hold = api.hold()
    for value in ("tomorrow", "2030-01-01T00:00:00", "2030-13-01T00:00:00Z", 1900000000):
        assert invalid_fields(api.extend(hold, expires_at=value)) == ["expires_at"], value
    both = api.extend(hold, expires_at="2030-01-01T00:00:00Z", ttl_seconds=60)
    assert invalid_fields(both) == ["expires_at"]
    assert api.get(hold) == hold


def test_a_path_that_names_nothing_is_a_problem_too(api):
    assert refusal(api.store.get("/v1/reservations/%00%ff")) == (404, "reservation_not_found")
    assert refusal(api.cancel({"id": "x" * 5000})) == (404, "reservation_not_found")
    assert refusal(api.try_availability("%00")) == (404, "location_not_found")
    assert refusal(api.store.get("/v2/locations")) == (404, "route_not_found")
    assert refusal(api.store.delete("/v1/locations")) == (405, "method_not_allowed")


def test_a_route_that_takes_no_body_still_refuses_a_bad_one(api):
    assert refusal(api.admin.post("/v1/admin/expire", content="{bad")) == (400, "malformed_request")
