"""The shipped rules and Grafana's queries, in a real Prometheus that scrapes a real Roost."""

import json
import re

import pytest

from benchmarks.ports import free_port
from tests.support.client import ADMIN_KEY, http_client, ok
from tests.support.processes import outside_program
from tests.support.receiver import WEBHOOK_SECRET
from tests.support.replica import eventually
from tests.support.web_servers import DEPLOY, Daemon

RULES = (DEPLOY / "alerts.yml").read_text()
SETTINGS = """
global: {{scrape_interval: 1s, evaluation_interval: 200ms}}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: roost
    authorization: {{credentials: {key}}}
    static_configs: [{{targets: ["{target}"]}}]
"""


def grafana_queries():
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    for target in (target for panel in panels for target in panel.get("targets", ())):
        query = re.sub(r"\$__(range|rate_interval)", "5m", target["expr"])
        yield query.replace("$location", ".*")


@pytest.fixture
def watch(tmp_path):
    """Start a Prometheus on the rules without their delays, and return a way to query it."""
    port, daemons = free_port(), []

    def query(expression):
        return ok(http.get("/api/v1/query", params={"query": expression}))["data"]["result"]

    def watch(api):
        (tmp_path / "alerts.yml").write_text(re.sub(r"(?m)^ +for: .+\n", "", RULES))
        target = api.url.removeprefix("http://")
        (tmp_path / "prometheus.yml").write_text(SETTINGS.format(key=ADMIN_KEY, target=target))
        command = [
            outside_program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        daemons.append(Daemon(tmp_path, command, [port]))
        eventually(lambda: http.get("/-/ready").is_success and query("up == 1"), seconds=60)
        return query

    with http_client(f"http://127.0.0.1:{port}") as http:
        yield watch
    for daemon in daemons:
        daemon.stop()


def test_every_rule_fires_and_every_query_has_an_answer(
    panel, start, database, watch, closed_port, monkeypatch
):
    def firing():
        return {alert["metric"]["alertname"] for alert in query('ALERTS{alertstate="firing"}')}

    def fires(*names):
        eventually(lambda: firing() >= set(names), seconds=60)
        fired.update(names)

    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 0.2)
    panel.add_node(memory=10_000)
    closed = panel.add_node(location=panel.add_location("us"))
    api = start(webhook_url=f"http://127.0.0.1:{closed_port}", webhook_secret=WEBHOOK_SECRET)
    query, fired = watch(api), set()
    eventually(lambda: not firing())

    api.policy(placement={"circuit": {"failures": 1}})
    late = api.hold(memory=4000)
    ok(api.release(late))
    api.paid_hold(memory=9500)
    assert api.confirm(late, external_id="late").status_code == api.reserve().status_code == 409
    api.move(api.hold(location="us"), failed=True)
    fires("RoostPaidWithoutServer", "RoostLocationNearlyFull", "RoostNodeInTrouble")
    assert "RoostLocationSellsNothing" not in firing()

    closed.maintenance_mode = True
    api.sync()
    fires("RoostLocationSellsNothing", "RoostDeliveriesWaiting")

    monkeypatch.setattr("app.monitoring.alerts.conditions", None)
    database.age_mirror(7200)
    eventually(lambda: api.reserve().status_code == 503 and "RoostErrors" in firing(), seconds=60)
    fires("RoostErrors", "RoostMirrorStale", "RoostJobFailing")
    assert [each for each in grafana_queries() if not query(each)] == []

    database.refuse_connections()
    try:
        fires("RoostDown", "RoostDatabaseProblem")
    finally:
        database.refuse_connections(False)
    assert fired == set(re.findall(r"- alert: (\w+)", RULES))
