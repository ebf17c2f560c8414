"""The calls with which a host steers placement."""

from datetime import timedelta

from tests.support.client import ok, order, refusal


def explain(api, **fields):
    return ok(api.admin.post("/v1/admin/explain", json=order(**fields)))


def choice(api, **fields):
    return explain(api, **fields)["node_id"]


def by_node(explanation):
    return {node["node_id"]: node for node in explanation["nodes"]}


def reasons(api, **fields):
    """Each node's reason codes, for the nodes that have any."""
    return {
        node["node_id"]: [reason["code"] for reason in node["reasons"]]
        for node in explain(api, **fields)["nodes"]
        if node["reasons"]
    }


def scores(api, **fields):
    return {node["node_id"]: node["score"] for node in explain(api, **fields)["nodes"]}


def decision(api, hold):
    return ok(api.admin.get(f"/v1/admin/reservations/{hold['id']}"))["decision"]


def nodes_of(cart):
    return [item["node_id"] for item in ok(cart, 201)["items"]]


def report_load(api, node_id, **percent):
    return ok(api.admin.put(f"/v1/admin/nodes/{node_id}/load", json=percent))


def try_rule(api, rule_id, kind, members, nodes=None, **fields):
    """`nodes` is a list of ids, or a priority for each id."""
    body = {"kind": kind, "members": list(members), **fields}
    if isinstance(nodes, dict):
        body["nodes"] = [{"id": key, "priority": priority} for key, priority in nodes.items()]
    elif nodes is not None:
        body["nodes"] = [{"id": key} for key in nodes]
    return api.admin.put(f"/v1/admin/rules/{rule_id}", json=body)


def rule(api, *arguments, **fields):
    return ok(try_rule(api, *arguments, **fields))


def violations(api, rule_id):
    return ok(api.admin.get(f"/v1/admin/rules/{rule_id}"))["violations"]


def conflicting(response):
    assert refusal(response) == (409, "rule_conflict")
    return response.json()["conflicts"]


def age_health(database, seconds):
    """The database's clock decides, so load reports and failures move into the past."""
    database.sql(
        """
        WITH loads AS (UPDATE node_loads SET reported_at = reported_at - $1::interval)
        UPDATE node_failures SET at = at - $1::interval
        """,
        timedelta(seconds=seconds),
    )
    database.pass_time(0)
