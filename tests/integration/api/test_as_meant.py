"""Input that can mean only one thing is read as meant. Other input is told what is wrong."""

import pytest

from app.errors import MalformedRequest, SetupError
from app.policy.files import read_policy_file
from app.strict_json import parse_json
from tests.support.client import invalid_fields, ok
from tests.support.plans import try_plan


def test_case_spaces_and_blanks(panel, start):
    node = panel.add_node(memory=65_536)
    api = start()

    hold = api.hold(location=" eu\N{NO-BREAK SPACE}", customer="")
    assert (hold["node_id"], hold["customer"]) == (node.id, None)
    assert api.availability("%20eu%20")["has_capacity"]
    assert try_plan(api.store, locations=["eu "]).is_success
    assert api.reservations(status="Pending", location=" EU") == [hold]
    ok(api.cart({}, {}, colocation={"kind": " Together"}), 201)

    api.policy(defaults={"reserve": "auto"})
    spelt_as_documented = api.node(node)
    for reserve in ("Auto", dict.fromkeys(("memory", "cpu", "disk"), " AUTO")):
        api.policy(defaults={"reserve": reserve}, placement={"pick": "Best"})
        assert api.node(node) == spelt_as_documented

    assert invalid_fields(api.reserve(cpu="")) == ["cpu"]
    assert invalid_fields(api.reserve(location=" ")) == ["location"]
    assert invalid_fields(api.cart({}, colocation={"kind": "Apart"})) == ["colocation.kind"]


def test_origins_and_headers_of_a_browser(start):
    api = start(ready=False, cors_origins="https://shop.example.com:443, https://*.example.org")

    def is_allowed(origin):
        asked = {
            "Origin": origin,
            "Access-Control-Request-Method": "GET",
            "Access-Control-Request-Headers": "authorization,if-none-match,x-request-id",
        }
        return api.anyone.options("/v1/stock", headers=asked).is_success

    assert all(map(is_allowed, ["https://shop.example.com", "https://a.b.example.org"]))
    others = "http://a.example.org", "https://badexample.org", "https://a.example.org.test"
    assert not any(map(is_allowed, others))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1,\n}', "comma"),
        ('{"a": [1, ]}', "comma"),
        ('{\n// memory\n"a": 1}', "line 2, column 1, JSON allows no comments"),
        ('{"a": 1 /* MiB */}', "comments"),
        ('{"a":\N{NO-BREAK SPACE}1}', "no-break space"),
        ("{\u201ca\u201d: 1}", "curly quote"),
        ("{'a': 1}", "double quotes"),
        ("{a: 1}", "double quotes"),
        ('{"a": True}', "true, false and null"),
        ("location=eu&memory=1", "form"),
    ],
)
def test_a_mistake_in_json_is_named(text, cause):
    with pytest.raises(MalformedRequest, match=cause):
        parse_json(text)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("drain\N{NO-BREAK SPACE}= true", "no-break space"),
        ("\N{NO-BREAK SPACE}drain = true", "no-break space"),
        ("drain = true\N{ZERO WIDTH SPACE}", "zero width space"),
        ("reserve = \u201cauto\u201d", "curly quote"),
        ("reserve = auto", "needs quotes"),
        ("drain = True", "true and false"),
        ("drain: true", "has = between"),
        ("// ours", "begins with #"),
    ],
)
def test_a_mistake_in_toml_is_named(tmp_path, line, cause):
    (tmp_path / "policy.toml").write_text(f"[defaults]\n{line}\n", newline="\r\n")

    with pytest.raises(SetupError, match=f"line 2.+{cause}"):
        read_policy_file(tmp_path / "policy.toml")
