"""The API, commands, settings, plug-ins, metrics and webhooks of each release still work.

Before a release, `python -m tests.system.compatibility.interface` and `python -m
tests.system.compatibility.monitoring` store its files. The files of a version that has been
released are never made again: a failure here is mended in the product.
"""

import json
import re

import pytest

from tests.support.client import ok
from tests.support.damage import REMOVED, replaced
from tests.support.manual import page
from tests.support.releases import RELEASES, stored
from tests.system.compatibility import interface, monitoring
from tests.system.compatibility.compatibility import (
    breaks_in_api,
    breaks_in_command_line,
    breaks_in_names,
)

every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)

# Keys whose defaults have changed on purpose since a release. CHANGELOG.md must name each.
CHANGED_DEFAULTS = {"0.1.0": ["unlimited_server.memory", "trusted_proxies"]}
# What only a caller who uses a newer field can meet, by that field. CHANGELOG.md must name each.
OPTED_INTO = {
    "0.1.0": {"wait_seconds": r".* /v1/(admin/)?(reserv|upgrades).*\.node_id: null may.*"}
}

TEXT, NULL = {"type": "string"}, {"type": "null"}
ORDER = "components schemas NewReservation"
HOLD = "components schemas Reservation"
CREATE = "paths /v1/reservations post"

# (where in the first release's file, the new value, what must be said of it)
API_BREAKS = [
    ("paths /v1/quotes", REMOVED, "POST /v1/quotes: is gone"),
    (f"{CREATE} parameters", [], "header Idempotency-Key: is gone"),
    (f"{CREATE} responses 200", REMOVED, "200: is gone"),
    (f"{CREATE} responses 409 content", {}, "problem+json: is gone"),
    ("paths /healthz get security", [{"Key": []}], "needs other credentials"),
    (f"{ORDER} properties customer", REMOVED, "customer: is gone"),
    (f"{ORDER} required", ["memory", "disk", "location", "cpu"], "cpu: is now required"),
    (f"{ORDER} properties memory maximum", 65536, "memory: its maximum is narrower"),
    (f"{ORDER} properties disk minimum", 1, "disk: its minimum is narrower"),
    (f"{ORDER} properties location pattern", "^[a-z]+$", "its pattern is narrower"),
    (f"{ORDER} properties location enum", ["eu"], "its enum is narrower"),
    (f"{ORDER} properties labels items maxLength", 10, "labels[]: its maxLength is narrower"),
    (f"{ORDER} properties customer", TEXT, "customer: null is no longer taken"),
    (f"{ORDER} properties metadata additionalProperties", False, "fields are no longer taken"),
    (f"{ORDER} properties ttl_seconds default", 60, "its default has changed"),
    (f"{HOLD} properties node_id", REMOVED, "node_id: is gone"),
    (f"{HOLD} properties node_id", TEXT, "node_id: string may now be sent"),
    (f"{HOLD} properties memory type", "number", "memory: number may now be sent"),
    (f"{HOLD} properties id", {"anyOf": [TEXT, NULL]}, "id: null may now be sent"),
    (f"{HOLD} properties created_at", TEXT, "created_at: its format is looser"),
    (f"{HOLD} properties status", TEXT, "status: its enum is looser"),
    (f"{HOLD} required", [], "id: may now be absent"),
    ("components schemas Status enum", ["pending"], "the value expired is gone"),
]
API_ADDITIONS = [
    ("paths /v1/new", {"get": {}}),
    (f"{CREATE} responses 402", {"description": "`unpaid`: Pay."}),
    (f"{CREATE} summary", "Reworded"),
    (f"{CREATE} operationId", "reserve"),
    (f"{CREATE} responses 404", REMOVED),
    (f"{CREATE} responses 409 description", "`no_capacity`: Full."),
    (f"{HOLD} properties at_risk", {"anyOf": [TEXT, NULL]}),
    (f"{ORDER} properties gpu", TEXT),
    (f"{ORDER} properties memory maximum", 2**40),
    (f"{ORDER} properties memory type", "number"),
    (f"{ORDER} required", ["memory"]),
    (f"{HOLD} properties gpu", TEXT),
    (f"{HOLD} properties customer", TEXT),
    ("components schemas Kind enum", ["create", "upgrade", "transfer"]),
]
COMMAND_LINE_BREAKS = [
    (("roost keys revoke",), REMOVED, "roost keys revoke: is gone"),
    (("roost serve", "properties", "--workers"), REMOVED, "--workers: is gone"),
    (("roost serve", "properties", "--port", "default"), 80, "its default has changed"),
    (("roost serve", "required"), ["--host"], "--host: is now required"),
    (("roost keys create", "properties", "--role", "enum"), ["admin"], "value store is gone"),
    (("settings", "properties", "panel_budget"), REMOVED, "panel_budget: is gone"),
    (("settings", "properties", "panel_budget", "minimum"), 60, "its minimum is narrower"),
]


def unannounced(release, breaks):
    changelog = page("CHANGELOG.md").lower()
    keys = [key for key in CHANGED_DEFAULTS.get(release.name, ()) if key in changelog]
    announced = tuple(f".{key}: its default has changed" for key in keys)
    opted = [text for key, text in OPTED_INTO.get(release.name, {}).items() if key in changelog]
    return [
        each
        for each in breaks
        if not each.endswith(announced) and not any(re.fullmatch(text, each) for text in opted)
    ]


@every_release
def test_the_api_breaks_no_caller(release):
    old = json.loads(stored(release, "openapi.json"))

    assert unannounced(release, breaks_in_api(old, interface.openapi())) == []


@every_release
def test_the_commands_and_settings_break_no_script(release):
    old = json.loads(stored(release, "command-line.json"))

    assert unannounced(release, breaks_in_command_line(old, interface.command_line())) == []


@every_release
def test_the_plugin_interface_breaks_no_plugin(release):
    old = json.loads(stored(release, "plugins.json"))

    assert list(breaks_in_names(old, interface.plugin_interface())) == []


def test_plugins_are_found_in_each_entry_point_group(panel, start, tmp_path, monkeypatch):
    groups = interface.ENTRY_POINT_GROUPS
    package = tmp_path / "old_plugin-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: old-plugin\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "".join(f"[{group}]\nold_{base} = app.plugins:{base}\n" for group, base in groups.items())
    )
    monkeypatch.syspath_prepend(tmp_path)

    listed = ok(start().admin.get("/v1/admin/strategies"))["items"]

    found = {(each["name"], each["kind"], each["problem"]) for each in listed}
    assert found >= {(f"old_{base}", base.lower(), None) for base in groups.values()}


def test_the_metrics_and_webhooks_break_no_receiver(panel, database):
    observed = monitoring.observe(panel, database)

    for release in RELEASES:
        for file, new in observed.items():
            assert list(breaks_in_names(json.loads(stored(release, file)), new)) == [], release.name


def test_a_name_that_goes_or_changes_is_found_and_additions_pass():
    old = {"kept": "string", "was null": None, "changed": "number", "removed": None}
    new = {"kept": "string", "was null": "string", "changed": "string", "added": "array"}

    assert list(breaks_in_names(old, new)) == [
        "changed: was number, and is now string",
        "removed: is gone",
    ]


def test_each_kind_of_break_in_the_api_is_found_and_additions_pass():
    old = json.loads(stored(RELEASES[0], "openapi.json"))
    old["paths"] = {
        path: old["paths"][path] for path in ("/v1/reservations", "/v1/quotes", "/healthz")
    }

    for place, value, finding in API_BREAKS:
        assert finding in "\n".join(breaks_in_api(old, replaced(old, place.split(), value))), place
    for place, value in API_ADDITIONS:
        assert list(breaks_in_api(old, replaced(old, place.split(), value))) == [], place


def test_each_kind_of_break_in_the_command_line_is_found_and_additions_pass():
    old = json.loads(stored(RELEASES[0], "command-line.json"))

    for place, value, finding in COMMAND_LINE_BREAKS:
        assert finding in "\n".join(breaks_in_command_line(old, replaced(old, place, value)))
    more = replaced(old, ("roost serve", "properties", "--quiet"), {"type": "boolean"})
    assert list(breaks_in_command_line(old, more | {"roost new": {}})) == []
