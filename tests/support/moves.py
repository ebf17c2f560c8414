"""Move plans over the API, and staff who carry them out in the simulated panel."""

from tests.support.client import ok

PLANS = "/v1/admin/move-plans"


def try_plan(api, **body):
    return api.admin.post(PLANS, json=body)


def plan(api, **body):
    return ok(try_plan(api, **body), 200 if body.get("dry_run") else 201)


def room(memory, **more):
    return {"location": "eu", "memory": memory, "disk": 1, **more}


def read(api, made):
    return ok(api.admin.get(f"{PLANS}/{made['id']}"))


def cancel(api, made):
    return ok(api.admin.post(f"{PLANS}/{made['id']}/cancel"))


def routes(made):
    return [(move["server_id"], move["to_node_id"]) for move in made["moves"]]


def statuses(api, made):
    return [move["status"] for move in read(api, made)["moves"]]


def begin(panel, move):
    server, ports = panel.servers[move["server_id"]], [port["id"] for port in move["allocations"]]
    panel.begin_transfer(server, panel.nodes[move["to_node_id"]], ports)
    return server


def carry_out(panel, api, *moves):
    for move in moves:
        panel.finish_transfer(begin(panel, move))
        api.sync()
