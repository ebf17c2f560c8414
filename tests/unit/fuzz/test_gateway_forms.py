"""An order is read within Roost's limits, or is rejected in the shape of the panel's errors."""

import json
import math

from hypothesis import strategies as st

from app.gateway.form import Form
from app.gateway.messages import Call, Rejection
from app.gateway.parsing import has_usual_deploy, read_create, read_resize
from app.placement.sizes import Size
from app.values import MAX_AMOUNT
from tests.support.billing import deploy
from tests.support.damage import REMOVED, damaged, mistyped
from tests.support.fuzzing import fuzz

JSON, POSTED = b"application/json", b"application/x-www-form-urlencoded"
COMMON = {"external_id": "1042", "egg": 1, "limits": {"memory": 1024, "disk": 1024, "cpu": 0}}
ORDERS = [
    COMMON | {"deploy": deploy(1, tags=["eu"], port_range=["25565-25570", "25600"])},
    COMMON | {"allocation": {"default": 1, "additional": [2]}, "add_allocations": [3]},
]
PAIRS = (
    "external_id=1042&limits[memory]=1024&limits[disk]=1024&limits[cpu]=0"
    "&deploy[locations][]=1&deploy[dedicated_ip]=0&deploy[port_range][0]=25565-25570"
)
JUNK = [REMOVED, None, True, "", "\x00", "\ud800", "1e999", "9" * 5000, [], [[]], {}, {"": 1}]
NUMBERS = [-1, 0.5, 1e308, 10**30, 10**400, math.nan]
KEYS = [*'[]{}&=%+.,"\\-e\x00\xe9', "[]", "%00", "%ff", "e999", "9" * 5000, "[" * 5000]

orders = st.sampled_from(ORDERS)
junk = st.sampled_from([*JUNK, *NUMBERS])


def check(kind, pelican, body=b"", query=b""):
    try:
        form = Form(Call("POST", "/servers", query, [(b"content-type", kind)], body))
        changed = Form(form.changed({"allocation": {"default": "7"}}, without=["deploy"]))
        assert (changed.get("allocation.default"), changed.has("deploy")) == ("7", False)
        assert has_usual_deploy(form, pelican=pelican) in (True, False)
        resize = read_resize(form, Size(1, 1, 1), 0)
        assert all(0 <= amount <= MAX_AMOUNT for amount in resize.size)
        order = read_create(form, pelican=pelican)
    except Rejection as rejection:
        reply = rejection.to_reply()
        assert reply.status in (400, 422)
        assert reply.document["errors"][0]["detail"]
    else:
        assert all(0 <= amount <= MAX_AMOUNT for amount in order.size)
        assert b"\0" not in (order.external_id or "").encode()  # which Postgres would refuse


@fuzz(
    250,
    text=damaged(orders, junk).map(json.dumps) | mistyped(orders.map(json.dumps), KEYS),
    pelican=st.booleans(),
)
def test_damaged_json(text, pelican):
    check(JSON, pelican, body=text.encode())


@fuzz(
    150,
    text=mistyped(st.just(PAIRS), KEYS),
    place=st.sampled_from(["body", "query"]),
    pelican=st.booleans(),
)
def test_damaged_pairs(text, place, pelican):
    check(POSTED, pelican, **{place: text.encode("latin-1")})
