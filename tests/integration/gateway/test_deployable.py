"""`GET /nodes/deployable` under `enforce`, and the create that follows it."""

import pytest

from tests.support.billing import panel_error


def held_port(hold):
    return hold["allocations"][0]["id"]


def test_nodes_come_best_first_without_those_that_roost_would_refuse(panel, gateway):
    small, large = panel.add_node(memory=4096, ports=2), panel.add_node(memory=65536, ports=2)
    panel.add_node(maintenance_mode=True)
    panel.add_node(ports=0)
    api, billing = gateway()
    hold = api.hold(memory=512)
    panel.add_ports(large, [27015])
    api.policy(defaults={"exclude_ports": ["27015"]})

    offers = billing.offers()

    assert list(offers) == [large.id, small.id]
    assert offers == {large.id: [3], small.id: [1, 2]}
    assert held_port(hold) == 4


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_when_roost_would_take_none_it_answers_as_that_panel_would(panel, gateway, flavour):
    panel.add_node(memory=4096)
    api, billing = gateway()
    api.hold(memory=4096)

    if flavour == "pelican":
        assert billing.offers() == {}
    else:
        assert panel_error(billing.deployable()) == (400, "NoViableNodeException")
    assert len(api.events(type="gateway.refused")) == 1


def test_a_buyers_own_hold_does_not_hide_the_last_slot(panel, gateway):
    full = panel.add_node(memory=2048, ports=2)
    api, billing = gateway()
    first, second = api.paid_hold("1"), api.paid_hold("2")
    spare = panel.add_node(ports=1)
    api.poll()

    assert list(billing.offers().items()) == [(spare.id, [3]), (full.id, [1, 2])]
    first_free = {"default": held_port(first)}
    assert panel_error(billing.create("3", allocation=first_free))[0] == 400, "it is not theirs"

    billing.created("2", allocation=first_free)

    assert api.get(second)["allocations"] == first["allocations"]
    assert api.get(first) == first | {"allocations": second["allocations"]}
    assert billing.created("1")["allocation"] == held_port(second)


def test_ports_are_not_swapped_if_the_other_hold_could_get_none(panel, gateway):
    panel.add_node()
    api, billing = gateway()
    particular, own = api.paid_hold("1", ports={"ranges": ["25565"]}), api.paid_hold("2")

    answer = billing.create("2", allocation={"default": held_port(particular)})

    assert panel_error(answer) == (422, "ValidationException")
    assert (api.get(particular), api.get(own)) == (particular, own)


def test_a_node_that_is_only_for_an_egg_is_listed_last(panel, gateway):
    special, plain = panel.add_node(memory=65536), panel.add_node(memory=4096)
    api, billing = gateway()
    api.policy(nodes={special.id: {"only_for": ["rust"]}})
    assert list(billing.offers()) == [plain.id]

    api.policy(nodes={special.id: {"only_for": ["rust"]}}, eggs={"5": {"labels": ["rust"]}})

    assert list(billing.offers()) == [plain.id, special.id]
    assert billing.create(allocation={"default": 1}).status_code == 400
    assert billing.created(allocation={"default": 1}, egg=5)["node"] == special.id


@pytest.mark.parametrize("flavour", ["pterodactyl", "pelican"])
def test_nodes_that_the_panel_leaves_out_are_listed_if_roost_would_sell_them(
    panel, gateway, monkeypatch
):
    monkeypatch.setattr("app.gateway.node_list.NODES_A_PAGE", 2)
    elsewhere = panel.add_node(location=panel.add_location("us"))
    eu = panel.add_location("eu")
    full = [panel.add_node(memory=2048, location=eu) for _ in range(3)]
    for node in full:
        panel.add_server(node, memory=2048)
    api, billing = gateway()
    api.policy(locations={"eu": {"memory_overallocate": 50}})
    panel.add_server(full[1], memory=1024)  # Roost has not seen that this one is full.
    place = {"tags[0]": "eu", "location_ids[0]": eu.id}

    offers = billing.offers(**place)

    assert set(offers) == {full[0].id, full[2].id}
    assert set(billing.offers()) == {elsewhere.id, *offers}
    assert billing.created(allocation={"default": offers[full[2].id][0]})["node"] == full[2].id
    assert api.events(type="gateway.refused") == []


def test_pages_are_cut_from_roosts_own_list(panel, gateway):
    nodes = [panel.add_node(memory=memory) for memory in (4096, 65536, 8192)]
    panel.add_node(maintenance_mode=True)
    _, billing = gateway()

    pages = [list(billing.offers(page=page, per_page=2)) for page in (1, 2)]

    assert pages == [[nodes[1].id, nodes[2].id], [nodes[0].id]]
    counts = billing.deployable(page=2, per_page=2).json()["meta"]["pagination"]
    assert (counts["total"], counts["count"], counts["total_pages"]) == (3, 1, 2)


def test_ports_that_staff_have_just_added_are_offered(panel, gateway):
    node = panel.add_node(ports=0)
    _, billing = gateway()
    first = panel.add_ports(node, [27000])

    assert billing.deployable(**{"include[0]": ""}).status_code == 200
    added = panel.add_ports(node, range(27001, 27006))

    assert billing.offers() == {node.id: [port.id for port in (*first, *added)]}
