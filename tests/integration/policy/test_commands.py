"""`roost policy`, and the files that it reads."""

import codecs
import json
import tomllib

import pytest

from app.errors import SetupError
from app.policy.differences import differences
from app.policy.files import read_policy_file
from tests.support.client import ok

TOML = """# Für Köln
[defaults]
reserve = { memory = 4096 }
labels = ["köln"]

[nodes.9]
drain = true
"""
DOCUMENT = {
    "defaults": {"reserve": {"memory": 4096}, "labels": ["köln"]},
    "nodes": {"9": {"drain": True}},
}
JSON = json.dumps(DOCUMENT, indent=2, ensure_ascii=False)


def as_windows_saves(text, encoding="utf-8-sig"):
    return text.replace("\n", "\r\n").encode(encoding)


@pytest.mark.parametrize(("name", "text"), [("p.toml", TOML), ("p.JSON", JSON), ("p.txt", JSON)])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, name, text):
    encodings = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
    saved = [as_windows_saves(text, encoding) for encoding in encodings]
    for content in (text.encode(), *saved, codecs.BOM_UTF16_BE + text.encode("utf-16-be")):
        (tmp_path / name).write_bytes(content)
        assert read_policy_file(tmp_path / name) == DOCUMENT


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("p.toml", TOML.encode("cp1252"), "save it as UTF-8"),
        ("p.toml", TOML.encode("utf-16")[:-1], "UTF-16"),
        ("p.toml", b"[defaults]\ndrain = yes\n", "line 2"),
        ("p.json", b'{\n"defaults": }', "line 2"),
        ("p.json", b"\r\n", "is empty"),
        ("p.json", b"null", "is empty"),
        ("p.toml", codecs.BOM_UTF8, "is empty"),
        ("p.toml", b"# [defaults]\n", "is empty"),
        ("p.json", None, "Cannot read"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, content, said):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SetupError, match=said):
        read_policy_file(tmp_path / name)


def test_a_change_to_a_plugins_setting_is_named_without_its_value():
    before, after = ({"plugins": {"p": {"token": secret}}} for secret in ("old", "new"))
    assert list(map(str, differences(before, after))) == ["plugins.p.token: changed"]


def test_check_says_what_apply_then_does(roost, panel, start, database, tmp_path):
    panel.add_node(memory=8192)
    panel.add_node(memory=16384, location=panel.add_location("us"))
    api = start()
    endangered, safe = api.hold(memory=6144), api.hold(location="us")
    (tmp_path / "policy.toml").write_bytes(as_windows_saves(TOML))

    def state():
        return [database.sql(f"TABLE {name}") for name in ("policies", "reservations", "locations")]

    before = state(), api.events(), api.nodes()
    checked = roost.output("policy", "check", "policy.toml")

    rows = [" ".join(line.split()) for line in checked.splitlines()]
    assert "eu memory 1 8192 -> 4096 2048 -> 0" in rows
    assert "us memory 1 16384 -> 12288 15360 -> 11264" in rows
    assert f"{endangered['id']} pending - 1 node_overfull" in rows
    assert safe["id"] not in checked
    assert "nodes.9 matches no node" in checked
    assert "defaults.reserve.memory: unset -> 4096" in rows
    assert (state(), api.events(), api.nodes()) == before

    roost.output("policy", "apply", "policy.toml")

    assert [api.availability(name)["max_memory"] for name in ("eu", "us")] == [0, 11264]
    assert [api.get(hold)["at_risk"] for hold in (endangered, safe)] == ["node_overfull", None]
    assert tomllib.loads(roost.output("policy", "show")) == DOCUMENT

    (tmp_path / "typo.toml").write_text("[defaults]\ndrain = true\nmax_server = 3\n")
    complaint = roost.complaint("policy", "apply", "typo.toml")
    assert "defaults.max_server" in complaint
    assert "did you mean max_servers?" in complaint
    assert ok(api.admin.get("/v1/admin/policy")) == DOCUMENT


def test_json_in_utf_16_is_applied_and_shown_in_any_locale(roost, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "policy.json").write_bytes(as_windows_saves(JSON, "utf-16"))
    roost.output("policy", "apply", "policy.json")
    assert json.loads(roost.output("policy", "show", "--json")) == DOCUMENT


def test_check_needs_no_panel_and_makes_no_database(commands, tmp_path):
    (tmp_path / "policy.toml").write_text(TOML, encoding="utf-8")
    assert "is a valid policy" in commands.output("policy", "check", "policy.toml")
    assert not (tmp_path / "data").exists()
