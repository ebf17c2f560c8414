"""Webhooks for programs, and notifications for people."""

import base64
import json
import re
from datetime import timedelta
from functools import partial

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from app.errors import SetupError
from app.events.channels import notifiers
from app.monitoring.service_checks import examine_service
from app.settings import Settings
from tests.support.client import ok
from tests.support.database import with_database
from tests.support.receiver import TOKEN, Receiver
from tests.support.replica import eventually

SECRET = "whsec_" + base64.b64encode(b"a signing key for the test suite").decode()

pytestmark = pytest.mark.usefixtures("quick")


def webhook(receiver):
    return {"webhook_url": f"http://{receiver.address}", "webhook_secret": SECRET}


def verified(posts):
    return [Webhook(SECRET).verify(post.body, post.headers) for post in posts]


def drained(database):
    return not database.sql("SELECT FROM outbox")


def test_two_replicas_post_each_event_once_and_signed(node, start, receiver, database):
    first, second = start(**webhook(receiver)), start(**webhook(receiver))
    first.policy(max_pending_per_customer=5)
    holds = [
        api.hold(memory=100, external_id=f"zoë-{n}") for n, api in enumerate([first, second] * 6)
    ]
    ok(second.cancel(holds[0]))

    eventually(lambda: len(receiver.posts) >= 14 and drained(database))

    messages = sorted(verified(receiver.posts), key=lambda each: each["data"]["event_id"])
    assert all(message.keys() == {"type", "timestamp", "data"} for message in messages)
    assert [(m["type"], m["timestamp"], m["data"].get("reservation_id")) for m in messages] == [
        (event["type"], event["at"], event["reservation_id"]) for event in first.events()
    ]
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 14
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(receiver.posts[0].body + b" ", receiver.posts[0].headers)


def test_sales_go_on_while_the_receivers_hang(node, start, receiver, monkeypatch):
    monkeypatch.setattr("app.events.webhooks.WEBHOOK_SECONDS", 3600)
    receiver.answering.clear()
    with Receiver() as chat:
        chat.answering.clear()
        api = start(**webhook(receiver), notify_urls=f"json://{chat.address}?rto=3600")
        api.hold(memory=8000)
        eventually(lambda: receiver.posts and chat.posts)

        later = {api.paid_hold(str(number), memory=10)["id"] for number in range(12)}

    receiver.answering.set()
    eventually(lambda: later <= {m["data"].get("reservation_id") for m in verified(receiver.posts)})


def test_people_hear_what_to_do_and_in_order(node, start, receiver, database):
    receiver.status = 500
    with Receiver() as sound:
        urls = f"json://{receiver.address}, json://{sound.address}"
        api, _ = start(notify_urls=urls), start(notify_urls=urls)
        hold = api.hold(memory=8000)
        eventually(lambda: sound.posts and receiver.posts)
        [alert] = ok(api.admin.get("/v1/admin/alerts"))["items"]
        eventually(lambda: database.sql("SELECT FROM outbox WHERE attempts > 0"))
        database.sql("UPDATE outbox SET due_at = now() + interval '1 hour'")  # a long outage
        receiver.status = 200
        ok(api.cancel(hold))
        eventually(lambda: len(sound.posts) == 2)
        database.sql("UPDATE outbox SET due_at = now() WHERE attempts > 0")
        eventually(lambda: len(receiver.taken) == 2 and drained(database))

    for posts in (sound.posts, receiver.taken):
        raised, cleared = (post.document for post in posts)
        assert (raised["type"], cleared["type"]) == ("warning", "success")
        assert "capacity_warning" in raised["title"]
        assert raised["message"].splitlines() == [alert["message"], alert["advice"]]
        assert "another node" in alert["advice"]


def test_deliveries_outlive_an_outage_and_a_kill(roost, panel, node, start, receiver, database):
    panel.add_server(node, memory=8000)
    receiver.status = 503
    with Receiver() as chat:
        chat.status = 503
        receivers = {**webhook(receiver), "notify_urls": f"json://{chat.address}"}
        doomed = roost.start("serve", **receivers).wait_for()
        hold = doomed.api.hold(memory=1)
        eventually(lambda: doomed.output.count("Delivery failed") == 2)
        eventually(lambda: len(receiver.posts) > len({post.body for post in receiver.posts}))
        doomed.kill()

        receiver.status = chat.status = 200
        database.sql("UPDATE outbox SET due_at = now()")  # rather than wait for its claims to lapse
        start(**receivers)
        eventually(lambda: len(receiver.taken) >= 2 and chat.taken, seconds=60)

    assert {(m["type"], m["data"].get("reservation_id")) for m in verified(receiver.taken)} == {
        ("reservation.created", hold["id"]),
        ("alert.raised", None),
    }
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 2
    for secret in (TOKEN, SECRET, f":{chat.server_port}", f":{receiver.server_port}"):
        assert secret not in doomed.output


def test_a_bad_notification_url_is_refused_and_not_quoted():
    urls = f"json://127.0.0.1/{TOKEN}, nonesuch://127.0.0.1/{TOKEN}"

    with pytest.raises(SetupError, match="URL 2 of ROOST_NOTIFY_URLS") as refused:
        notifiers(Settings(notify_urls=urls))

    assert TOKEN not in str(refused.value)


def test_a_flood_is_one_message_in_which_buyers_text_is_inert(panel, node, start, receiver):
    api = start(notify_urls=f"json://{receiver.address}")
    for number in range(12):
        api.hold(memory=1, external_id=f"{number}\n**[a](http://b)**")
    panel.add_node()
    api.sync()
    node.maintenance_mode = True
    api.sync()

    eventually(lambda: receiver.posts)
    for alert in ok(api.admin.get("/v1/admin/alerts"))["items"]:
        ok(api.admin.post(f"/v1/admin/alerts/{alert['id']}/acknowledge"))

    [digest] = [post.document for post in receiver.posts]
    summary, *examples, advice = digest["message"].splitlines()
    assert (summary, len(examples)) == ("12 alerts raised, which leaves 12 open.", 5)
    assert "Move the hold" in advice
    assert not {"*", "[", "]"} & set(digest["message"])
    assert len(api.events(type="alert.raised")) == 12


def test_notify_test_reports_each_receiver(commands, receiver):
    assert "There is no receiver" in commands.complaint("notify", "test")
    with Receiver() as broken:
        broken.status = 500
        urls = f"json://{broken.address},json://{receiver.address}"
        done = commands.run("notify", "test", notify_urls=urls, **webhook(receiver))

    assert done.returncode == 1
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["failed", "ok", "ok"]
    assert (len(receiver.taken), TOKEN in done.stdout + done.stderr) == (2, False)


def heard(posts, topic):
    """The kinds of alert that one topic of an ntfy URL was sent."""
    titles = [post.document["title"] for post in posts if post.document["topic"] == topic]
    return [re.search(r"\((\w+)\)", title)[1] for title in titles]


def test_a_bad_target_blocks_no_other_and_hears_later_what_still_holds(
    node, start, receiver, database
):
    receiver.status_for = lambda body: 403 if json.loads(body)["topic"] == "bad" else 200
    url = f"ntfy://127.0.0.1:{receiver.server_port}/good/bad?mode=private"
    api = start(notify_urls=url)
    api.hold(memory=8000)
    eventually(lambda: heard(receiver.posts, "bad").count("capacity_warning") > 1)
    last = api.hold(memory=1800)
    eventually(lambda: "capacity_critical" in heard(receiver.taken, "good"))
    ok(api.cancel(last))
    eventually(lambda: len(receiver.taken) == 3)
    findings = with_database(database, partial(examine_service, settings=Settings(notify_urls=url)))
    assert "Only some of its targets" in findings[-1].detail

    receiver.status_for = lambda body: 200
    eventually(lambda: database.sql("UPDATE outbox SET due_at = now()") or drained(database))

    assert heard(receiver.taken, "good") == ["capacity_warning", *["capacity_critical"] * 2]
    assert heard(receiver.taken, "bad") == ["capacity_warning"]


def test_a_mended_url_hears_of_the_open_alerts_and_no_others(node, start, receiver, database):
    api = start()
    api.hold(memory=8000)
    eventually(lambda: api.events(type="alert.raised"))
    last = api.hold(memory=1800)
    eventually(lambda: len(api.events(type="alert.raised")) == 2)
    ok(api.cancel(last))
    eventually(lambda: api.events(type="alert.cleared"))
    database.sql(
        "WITH _ AS (UPDATE alerts SET raised_at = raised_at - interval '9 days')"
        " UPDATE events SET at = at - interval '9 days'"
    )

    start(notify_urls=f"json://{receiver.address}")

    eventually(lambda: receiver.posts and drained(database))
    [post] = receiver.posts
    assert "capacity_warning" in post.document["title"]


def test_a_slow_receiver_is_sent_nothing_twice(node, start, receiver, database, monkeypatch):
    monkeypatch.setattr("app.events.outbox.CLAIM", timedelta(seconds=3))
    receiver.answering.clear()
    api, _ = start(**webhook(receiver)), start(**webhook(receiver))
    api.hold()
    eventually(lambda: receiver.posts)

    [(first_claim,)] = database.sql("SELECT due_at + interval '0.3 s' FROM outbox")
    eventually(lambda: database.sql("SELECT WHERE clock_timestamp() > $1", first_claim))
    receiver.answering.set()

    eventually(lambda: drained(database))
    assert len(receiver.posts) == 1


@pytest.mark.parametrize(
    ("status", "headers", "least"),
    [(429, {"Retry-After": "120"}, timedelta(seconds=100)), (410, {}, timedelta(days=365))],
)
def test_a_receiver_that_asks_for_a_pause_gets_one(
    node, start, receiver, database, status, headers, least
):
    receiver.status, receiver.headers = status, headers
    api = start(**webhook(receiver))
    api.hold(memory=1)
    eventually(lambda: database.sql("SELECT FROM failing_receivers"))
    for _ in range(3):
        api.hold(memory=1)
        database.sql("UPDATE outbox SET due_at = now()")
    eventually(lambda: len(database.sql("SELECT FROM outbox")) == 4)

    [(pause,)] = database.sql("SELECT paused_until - now() FROM failing_receivers")
    assert (pause > least, len(receiver.posts)) == (True, 1)

    receiver.status = 200
    start(**webhook(receiver))  # A restart ends it.
    eventually(lambda: len(receiver.taken) == 4 and drained(database))
    assert not database.sql("SELECT FROM failing_receivers")
