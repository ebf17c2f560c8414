"""One check of a Wings, a round of them, and the verdicts that rounds lead to."""

import asyncio
from ipaddress import ip_address

import pytest

from app.demo.fleet import populate
from app.demo.panel import Reply, SimulatedPanel, Wings
from app.panel import wings
from app.panel.wings import WingsClient
from app.sync.check_verdicts import Judge
from tests.support import seams

BEARER = {"WWW-Authenticate": "Bearer"}


def url_of(node):
    return f"http://{node.fqdn}:{node.wings_port}"


def test_only_wings_own_refusal_passes_and_no_redirect_is_followed(panel):
    daemons, healthy = panel.serve_wings(), panel.add_node()
    failing = [
        Wings(unreachable=True),
        Wings(delay=60),
        Wings(proxy_reply=Reply(502, b"<html>")),
        Wings(proxy_reply=Reply(302, headers={"Location": f"{url_of(healthy)}/api/system"})),
        Wings(proxy_reply=Reply.json(401, {"error": "sign in"}, {"WWW-Authenticate": "Basic"})),
        Wings(proxy_reply=Reply(401, b"<html>", BEARER)),
        Wings(proxy_reply=Reply.json(401, ["error"], BEARER)),
        Wings(proxy_reply=Reply.json(401, {"error": "x" * 10**6}, BEARER)),
    ]
    urls = {
        node.id: url_of(node) for node in [healthy, *(panel.add_node(wings=w) for w in failing)]
    }
    urls["tls"] = panel.url.replace("http", "https")

    problems = asyncio.run(WingsClient().check_all(urls, interval=3))

    assert [key for key, problem in problems.items() if problem is None] == [healthy.id]
    assert problems["tls"].startswith("TLS failed")
    [call] = [call for call in daemons.calls if call.node_id == healthy.id]
    assert call.head.startswith("GET /api/system ")
    assert "authorization" not in call.head.lower()


def test_a_hundred_nodes_that_hang_are_waited_for_together(monkeypatch):
    waiting, all_there = set(), asyncio.Event()

    async def hang(client, http, url, seconds):
        waiting.add(url)
        if len(waiting) == 100:
            all_there.set()
        await asyncio.wait_for(all_there.wait(), 20)

    monkeypatch.setattr(WingsClient, "check", hang)
    monkeypatch.setattr(wings, "LONGEST_GAP", 0)

    assert len(asyncio.run(WingsClient().check_all({n: str(n) for n in range(100)}, 15))) == 100


@pytest.mark.parametrize(
    ("checks", "verdicts"),
    [
        # For each node, a round to a letter: + passes and - fails; Up, Down, ? suspect, . silent.
        (["+--+---+-++", "+++++++++++"], ["UUUUUUDDDDU", "UUUUUUUUUUU"]),
        (["----+---", "++++++++"], ["....UUUD", "UUUUUUUU"]),
        (["+---"], ["UUUD"]),
        (["+----+", "+----+"], ["UUU??U", "UUU??U"]),
        (["+---", "++--"], ["UUU?", "UUUU"]),  # The network went in the middle of a round.
        (["+---++++", "+-------"], ["UUU?UUUU", "UUU?UUUD"]),
        (["+------", "++++---", "++++---"], ["UUUDDDD", "UUUUUU?", "UUUUUU?"]),
        (["+---", "----"], ["UUUD", "...."]),
    ],
)
def test_verdicts_follow_the_rounds(checks, verdicts):
    judge, latest, seen = Judge(), dict.fromkeys(range(len(checks))), []
    letters = {"up": "U", "down": "D", "suspect": "?", "silent": "."}
    for results in zip(*checks, strict=True):
        problems = {n: None if result == "+" else "no answer" for n, result in enumerate(results)}
        latest = {n: check.verdict for n, check in judge.round(latest, problems)[0].items()}
        seen.append([letters[verdict] for verdict in latest.values()])

    assert ["".join(row) for row in zip(*seen, strict=True)] == verdicts


def test_the_simulated_panel_leads_checks_to_loopback_alone():
    """The demo, the benchmarks and every test that runs `roost` read their nodes from it."""
    panel = SimulatedPanel()
    populate(panel)
    panel.add_node(id=2**40)

    assert all(ip_address(node.fqdn).is_loopback for node in panel.nodes.values())
    for elsewhere in ("192.0.2.1", "node.example.com"):
        with pytest.raises(ValueError, match=r"loopback|address"):
            panel.add_node(fqdn=elsewhere)


def test_a_test_that_would_check_another_address_is_stopped(monkeypatch):
    called = []

    async def record(client, http, url, seconds):
        called.append(url)

    monkeypatch.setattr(WingsClient, "check", record)
    stopped = seams.keep_checks_on_loopback(monkeypatch)
    urls = {1: "http://127.0.0.1:1", 2: "https://node.example.com:8080", 3: "http://192.0.2.1:80"}

    asyncio.run(WingsClient().check_all(urls, 1))

    assert (called, stopped) == ([urls[1]], [urls[2], urls[3]])
