"""A few hundred ways to write an order, a resize or a search, most of them wrong."""

import json
from copy import deepcopy
from typing import NamedTuple
from urllib.parse import urlencode

ABSENT = object()
JSON, FORM = "application/json", "application/x-www-form-urlencoded"
# These stand for what differs from call to call, and are filled in as each is sent.
FREE, ALSO_FREE, TAKEN, NEW_ID, USED_ID = "@free@", "@also@", "@taken@", "@new@", "@used@"

AMOUNTS = [ABSENT, None, "", " 64 ", 64.0, "6.4e1", "+64", -1, "lots", True, [64]]
NO_LISTS = [ABSENT, None, "", "1", 1]
EITHER_CALL = {
    "limits": [ABSENT, None, [], "big"],
    "limits.memory": AMOUNTS,
    "limits.disk": [ABSENT, "64", -1],
    "limits.cpu": [ABSENT, None, 0, "50"],
    "limits.swap": [ABSENT, -1, -2],
    "limits.io": [ABSENT, 5, 1001],
    "feature_limits": [ABSENT, []],
    "feature_limits.databases": [ABSENT, None, -1],
    "unknown": [{"deploy": []}],
}
CREATE = EITHER_CALL | {
    "name": [ABSENT, None, "  ", 7, "n" * 300, "Überleben ⛏"],
    "user": [ABSENT, 99999, "me"],
    "egg": [ABSENT, 99999],
    "startup": [ABSENT],
    "environment": [ABSENT, "none"],
    "start_on_completion": [True, "soon"],
    "external_id": [ABSENT, None, "", 7, True, ["7"], USED_ID, f" {NEW_ID} ", "e" * 300],
    "deploy": [ABSENT, None, [], "", "eu", True, [1]],
    "deploy.locations": [*NO_LISTS, [], ["1"], {"3": 1}, [1, 99], [99], [0], ["eu"], [None], [[1]]],
    "deploy.tags": [*NO_LISTS, [], ["mars"], [1], [""]],
    "deploy.dedicated_ip": [ABSENT, None, "", 0, "0", True, 1, "false", 2],
    "deploy.port_range": [
        *NO_LISTS,
        *([], [""], [25600], ["junk"], ["80-90"], ["junk", " 25600-25610 "], {"2": "25600-25610"}),
        *(["25600-25570"], ["99999"], ["0"], ["30000"], ["99999", "25600-25610"], ["65000-65999"]),
        *(["25000-25999"], ["25000-26000"], ["25000-26001"], ["27000-25000"]),
    ],
    "allocation": [None, "x", {"default": TAKEN}, {"default": "x"}, {"additional": ["x"]}],
}
NAMED_PORT = {
    "name": [ABSENT],
    "limits.memory": ["lots"],
    "deploy": [None, []],
    "allocation": [[], FREE],
    "allocation.default": [None, TAKEN, 999999, 0, -1, "x", 1.5],
    "allocation.additional": [None, "x", [], [ALSO_FREE], [TAKEN], [999999], ["x"], [None]],
}
BUILD = EITHER_CALL | {
    "allocation": [None, 999999, TAKEN],
    "memory": [-1, 999],
    "add_allocations": [None, "x", [], ["x"], [999999], [TAKEN]],
    "remove_allocations": ["x", [], [999999]],
}
FLAT_BUILD = {"memory": AMOUNTS, "disk": [ABSENT], "swap": [ABSENT, -2], "limits": [None, []]}
SEARCHES = [
    *("", "memory=64", "disk=64", "memory=lots&disk=64", "memory=-1&disk=64", "memory=0&disk=0"),
    *(
        f"memory=64&disk=64&{more}"
        for more in (
            *("cpu=50", "include=allocations", "include[0]=allocations", "page=1", "page=x"),
            *("location_ids[]=1", "location_ids[0]=99", "location_ids=1", "location_ids[]=eu"),
            *("tags[]=eu", "tags[]=mars", "tags=eu", "memory=99999999"),
        )
    ),
]
NOT_ORDERS = ["", "{}", "[]", "null", '"text"', "{", '{"a": NaN}', "\ufeff{}", "name=x"]


class Variation(NamedTuple):
    title: str
    body: str
    query: str = ""
    content_type: str = JSON


def of_create(order):
    named = changed(order, "deploy", ABSENT) | {"allocation": {"default": FREE}}
    deploy = {"deploy": order["deploy"]}
    return [
        *each_change(order, CREATE),
        *each_change(named, NAMED_PORT, "named port, "),
        *(Variation(f"body {text!r}", text) for text in NOT_ORDERS),
        *other_encodings(order),
        Variation("deploy in the query", json.dumps(named), urlencode(pairs(deploy))),
    ]


def of_build(build):
    flat = changed(build, "limits", ABSENT) | build["limits"]
    return [
        *each_change(build, BUILD),
        *each_change(flat, FLAT_BUILD, "flat, "),
        Variation("malformed", "{"),
        *other_encodings(build),
    ]


def each_change(document, changes, prefix=""):
    yield Variation(f"{prefix}as it is", json.dumps(document))
    for path, values in changes.items():
        for value in values:
            shown = "absent" if value is ABSENT else repr(value)[:40]
            yield Variation(f"{prefix}{path} {shown}", json.dumps(changed(document, path, value)))


def other_encodings(document):
    encoded = urlencode(pairs(document), safe="@")
    yield Variation("URL-encoded", encoded, content_type=FORM)
    yield Variation("all in the query", "{}", encoded)
    yield Variation("JSON called a form", json.dumps(document), content_type=FORM)
    yield Variation("JSON called text", json.dumps(document), content_type="text/plain")


def changed(document, path, value):
    *parents, last = path.split(".")
    table = document = deepcopy(document)
    for key in parents:
        table = table[key]
    table[last] = value
    if value is ABSENT:
        del table[last]
    return document


def pairs(value, name=""):
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return [p for key, each in members for p in pairs(each, f"{name}[{key}]" if name else key)]
    return [(name, int(value) if isinstance(value, bool) else value)]
