"""A real browser: sessions, the refresh, what the overview tells, and all of it on a phone."""

from playwright.sync_api import expect

from app.monitoring.alerts import review_alerts
from app.reservations.view_cache import ViewCache
from tests.support.browser import PHONE, Host, aside
from tests.support.client import ADMIN_KEY, limited_by, ok, refusal
from tests.support.database import with_database
from tests.support.replica import eventually


def test_sessions_notices_and_the_refresh_on_a_phone(host, api, panel, database):
    page, hold = host.page, api.hold(customer="c-77")
    page.set_viewport_size(PHONE)
    host.sees("3 nodes in 1 location").press("Sync now").sees("The panel was read at")
    host.wait(9)
    expect(page.locator("#notice")).to_have_count(0)

    host.follow("eu")
    with page.expect_navigation():
        host.button("Drain cedar").dblclick()
    host.sees("cedar is drained", within="#notice").has_in_view("#node-3").has_in_view("#notice")
    host.sees("Not selling", within="#node-3").press("Undrain cedar").sees("no longer drained")
    assert len(api.events(type="policy.changed")) == 2
    host.follow("Where would this go?").press("Find a node").has_in_view("#answer h2")
    host.sees("It would go to birch", "% of the node free").does_not_see("headroom")

    host.follow("Reservations").field("Search").press_sequentially("c-7")
    api.hold(customer="c-88")
    aside(database.age_mirror, 7200)
    host.wait(10).soon_sees("c-88").sees("These figures are stale")
    expect(host.field("Search")).to_be_focused()
    host.press("Filter").does_not_see("c-88")
    host.open("/locations/eu").sees("Not selling", within="#node-1")
    page.locator("#history").scroll_into_view_if_needed()
    host.has_in_view("#stale")
    api.sync()

    for path in (
        *("", "/locations/eu", "/reservations", f"/reservations/{hold['id']}", "/demand"),
        *("/activity", "/settings?node=1&cpu_threads=8&preview=1", "/settings/keys"),
        *("/settings/policy", "/settings/policy/1"),
    ):
        assert host.open(path).page.locator("html").evaluate("html => html.scrollWidth") == 360, (
            path
        )

    place = panel.add_location("gone")
    api.sync()
    host.open("/locations/gone")
    panel.delete_location(place)
    api.sync()
    host.wait(10).soon_sees("No such location").does_not_see("not answering")

    page.goto(f"{api.url.replace('127.0.0.1', 'localhost')}/healthz")  # another site, to a browser
    with page.expect_navigation():
        page.evaluate("address => { location.href = address }", f"{api.url}/dashboard/demand")
    host.sees("What buyers asked for")
    second = Host(page.context, api.url)
    second.page.request.post(f"{api.url}/dashboard/sign-in", form={"key": ADMIN_KEY})
    second.open("/sign-in").sees("3 nodes")
    host.press("Sync now").sees("The panel was read at").press("Sign out")
    expect(second.open().field("Key")).to_be_visible()


def test_the_host_is_told_what_is_so(host, api, panel, nodes, database):
    def review():
        aside(with_database, database, lambda db: review_alerts(db, ViewCache(db, 3600)))

    def place(name, *machines, **policy):
        location = panel.add_location(name)
        tables[name] = policy
        for machine in machines:
            used = machine.pop("used")
            panel.add_server(panel.add_node(location=location, **machine), memory=used)
        return f"#location-{location.id}"

    tables = {}
    portless = place("portless", {"memory": 10_000, "used": 5800, "ports": 1})
    closed = place("closed", {"memory": 10_000, "used": 5800}, drain=True)
    capped = place("capped", {"memory": 10_000, "used": 5800}, max_servers=1)
    private = place("own", {"memory": 10_000, "used": 10_000, "public": False})
    over = place("over", {"memory": 10_000, "used": 15_000})
    stranded = place(
        "stranded",
        {"memory": 400_000, "used": 399_181},
        {"memory": 70_656, "used": 1024, "ports": 1},
    )
    api.sync()
    api.policy(locations=tables, max_pending_per_customer=1)
    eventually(lambda: review() or ok(api.admin.get("/v1/admin/alerts"))["items"])
    review()

    host.open().sees("Ports full now", "1 node has no free port", within=portless)
    host.sees("no node is open", "1 node is drained", within=closed)
    host.sees("Server limit full now", within=capped).sees("Private", within=private)
    host.sees("150%", within=over).sees("For sale 819 MiB", within=stranded)
    host.sees("portless, closed, capped and over: sold out", within="#totals")
    host.sees("use of memory is at 150%", "Room for another 68 GiB", within="#attention")
    host.does_not_see("Not growing", "In own")
    host.sees("CPU is not checked on alder", "Nobody is told", within="#setup")

    host.press("Acknowledge").sees("Needs attention 4", "1 acknowledged")
    holds = [api.hold(location="stranded", memory=1) for _ in range(6)]
    panel.nodes[holds[0]["node_id"]].maintenance_mode = True
    api.sync()
    eventually(lambda: review() or host.open().page.locator("#flood-at_risk").count())
    host.sees("6 alerts of this kind").press("Acknowledge all 6").sees("Acknowledged 6 alerts")
    alerts = ok(api.admin.get("/v1/admin/alerts"))["items"]
    assert sum(bool(each["acknowledged_at"]) for each in alerts) == 8  # with one hidden warning
    panel.nodes[holds[0]["node_id"]].maintenance_mode = False
    api.sync()
    for hold in holds:
        ok(api.cancel(hold))

    ok(api.admin.put("/v1/admin/nodes/1/load", json={"cpu": 95}))
    host.open("/locations/eu").sees("Last resort", "Its cpu load is 95%", within="#node-1")

    api.hold(customer="c", external_id="taken")
    assert refusal(api.reserve(customer="c"))[1] == "too_many_holds"
    limited_by(api.reserve(location="stranded", memory=100_000))
    host.open("/demand?location=stranded").sees("in stranded").sees(
        "Memory 1", within="#breakdowns"
    )
    host.does_not_see("Ports", "Cap on unpaid holds")
    host.open("/demand").sees("Cap on unpaid holds")
    host.open("/demand?location=nope").sees("No such location")

    question = "/explain?location=eu&memory=1"
    host.open(f"{question}&customer=c").sees("It would be refused", "A customer may have 1")
    host.open(f"{question}&external_id=taken").sees("It would be refused", "Another live hold")
    api.policy(placement={"pick": "uniform", "top": 2})
    host.open(question).sees("It would go to cedar or birch, drawn at random", "50% chance")
    host.open("/explain?location=stranded&memory=0.8&ports=30")
    host.sees("It has 819 MiB of memory left, and the order needs 820 MiB")
    host.sees("It has no free port", "the order needs 30 ports on one IP")
    host.fill("Memory", "lots").press("Find a node").sees("Memory, GiB: must be a finite number")
    expect(host.field("Memory")).to_have_value("lots")
