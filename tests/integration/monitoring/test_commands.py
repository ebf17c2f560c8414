"""`roost doctor`, `roost capacity`, a long first read, and the demo's history."""

import json
import logging
import re
import uuid

import httpx
import pytest
import structlog
from typer.testing import CliRunner

from app.cli.commands import roost as command_line
from benchmarks.ports import free_port
from tests.support.client import ADMIN_KEY, STORE_KEY, ok
from tests.support.faults import rewriting
from tests.support.replica import eventually
from tests.support.web_servers import Nginx


@pytest.fixture
def run(panel, database, tmp_path, monkeypatch):
    """The command line in this process, which saves a second for each call."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("app.cli.commands.configure_logging", lambda *level: None)
    logs = structlog.get_config()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))

    def run(*arguments, **settings):
        given = {"panel_url": panel.url, "panel_key": panel.key, "database_url": database.url}
        env = {f"ROOST_{name.upper()}": str(value) for name, value in (given | settings).items()}
        return CliRunner().invoke(command_line, arguments, env=env, catch_exceptions=False)

    yield run
    structlog.configure(**logs)


@pytest.fixture
def nginx(tmp_path):
    server = Nginx(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def doctor(run, panel):
    panel.serve_wings()

    def doctor(*arguments, **settings):
        """What is not well, as {check: "status: detail cure"}."""
        done = run("doctor", "--json", *arguments, **settings)
        report = json.loads(done.stdout)
        failed = any(each["status"] == "failed" for each in report["checks"])
        assert (report["ok"], done.exit_code) == (not failed, int(failed))
        found = {}
        for each in report["checks"]:
            expected = ("CPU is not checked", "No `roost serve` is reading")
            if each["status"] != "ok" and not each["detail"].startswith(expected):
                key = each["node_id"] or each["check"]
                found.setdefault(key, f"{each['status']}: {each['detail']} {each['cure']}")
        return found

    return doctor


def test_the_doctor_names_each_unsellable_node_with_its_cure(panel, node, doctor, run, tmp_path):
    private, resting = panel.add_node(public=False), panel.add_node(maintenance_mode=True)
    drained, garbled, full = panel.add_node(), panel.add_node(), panel.add_node(memory=1024)
    portless = panel.add_node(ports=0, name="no-ports")
    panel.add_server(full, memory=1024)
    (tmp_path / "policy.toml").write_text(f"[nodes.{drained.id}]\ndrain = true")
    assert run("sync").exit_code == run("policy", "apply", "policy.toml").exit_code == 0
    panel.interceptor = rewriting(lambda each: each["id"] == garbled.id and each.update(disk="?"))
    cures = {
        private.id: "Make it public",
        resting.id: "Turn maintenance mode off",
        drained.id: "Undrain it",
        garbled.id: "the panel's log",
        full.id: "raise its memory",
        portless.id: "Add allocations",
    }

    found = doctor()

    assert found.keys() == cures.keys()
    assert [key for key, cure in cures.items() if cure not in found[key]] == []
    assert re.search(r"no-ports .*no free port\. Add allocations", run("doctor").stdout)

    panel.add_ports(portless, 1)
    assert portless.id not in doctor()


def test_the_doctor_checks_the_key_the_budget_the_panel_and_the_database(panel, node, doctor):
    assert doctor() == {}

    permissions = panel.keys[panel.key].read
    for resource in ("nodes", "servers", "allocations", "locations"):
        permissions.remove(resource)
        [complaint] = doctor().values()
        permissions.add(resource)
        assert complaint.startswith(f"failed: ROOST_PANEL_KEY may not read {resource.title()}")

    panel.rate_limit = 100
    assert "the panel allows 100" in doctor(panel_budget=120)["budget"]
    panel.rate_limit = None
    assert doctor(panel_budget=10, max_staleness=5)["budget"].startswith("failed")

    found = doctor(database_url=f"postgresql://roost:hunter2@127.0.0.1:{free_port()}/roost")
    assert found.keys() == {"database"}
    assert "Postgres is running" in found["database"]
    assert "hunter2" not in found["database"]

    node.uuid = str(uuid.uuid4())
    assert "--adopt" in doctor()["mirror"]
    assert "rejects ROOST_PANEL_KEY" in doctor(panel_key="ptla_" + "x" * 43)["panel"]


@pytest.mark.parametrize("flavour", ["pelican"])
def test_the_doctor_checks_where_the_gateways_routes_lead(panel, node, start, doctor, nginx):
    api = start(gateway="enforce")
    nginx.serve_panel(panel, httpx.URL(api.url).port)

    def routing(*arguments, **settings):
        found = doctor(*arguments, **{"gateway": "enforce", **settings})
        assert found.keys() <= {"gateway"}
        return found.get("gateway")

    assert routing("--public-url", nginx.url) is None
    assert "--public-url" in routing()
    assert "POST /servers" in routing("--public-url", panel.url)
    assert "GET /servers" in routing("--public-url", api.url)
    assert "its gateway is off" in routing("--public-url", nginx.url, gateway="off")
    assert "loops back" in routing(panel_url=nginx.url)


def test_capacity_prints_the_fleet(panel, node, start, run):
    panel.add_server(node, memory=3000, disk=2000)
    panel.add_node(maintenance_mode=True)
    api = start()
    api.hold(memory=1000, disk=500)

    _, first, second, *_ = run("capacity").stdout.splitlines()
    [location] = json.loads(run("capacity", "--json").stdout)["locations"]

    cells = "eu|1|node-1|4000 / 10000|0 / unchecked|2500 / 1000000|1|1|18 free"
    assert re.split(r"  +", first.strip()) == cells.split("|")
    assert second.split()[-1] == "maintenance"
    assert location["nodes"] == api.nodes()


def test_a_long_first_read_shows_progress(panel, run, monkeypatch):
    for _ in range(20):
        panel.add_node(ports=1)
    monkeypatch.setattr("app.sync.full_read.PROGRESS_SECONDS", 0)

    assert run("sync").stderr.splitlines() == ["Read 16 of 20 nodes.", "Read 20 of 20 nodes."]


def test_the_demo_has_a_made_up_month_and_buyers(commands):
    demo = commands.start("demo", "--buyers", admin_key=ADMIN_KEY, store_key=STORE_KEY).wait_for()
    api = demo.api

    month = ok(api.admin.get("/v1/admin/stats?period=30d"))
    forecasts = ok(api.admin.get("/v1/admin/forecast"))["items"]
    bought = eventually(lambda: api.reservations(external_id="simulated-1"))

    assert "made-up month" in demo.output
    assert month["total"] > 100
    assert month["refused"]["total"] > 10
    assert 0 < month["conversion_rate"] < 100
    assert any(each["days_to_full"] for each in forecasts)
    assert all(hold["metadata"] == {"made_up": True} for hold in api.reservations())
    eventually(lambda: api.sync() and api.get(bought[0])["status"] == "fulfilled")
    assert demo.stop() == 0
    assert "Traceback" not in demo.output
