"""Who gets in, who may act, and what becomes of odd input."""

from app.keys.roles import Role
from tests.support.client import ADMIN_KEY, STORE_KEY, ok

PAGES = [
    *("/", "/locations/eu", "/reservations", "/demand", "/explain?location=eu&memory=1"),
    *("/activity", "/settings?node=1&cpu_threads=4&preview=1", "/settings/keys"),
    *("/settings/policy", "/settings/policy/0"),
]
MARKUP = '"><img src=x>'


def actions(hold):
    verbs = "extend", "move", "cancel", "confirm", "rename", "ports"
    return [
        *(f"/reservations/{hold['id']}/{verb}" for verb in verbs),
        *("/nodes/1/drain", "/sync", "/alerts/acknowledge", "/settings/apply"),
        *("/settings/policy/0/restore", "/settings/keys", "/settings/keys/1/revoke"),
    ]


def test_a_key_is_traded_for_a_cookie(api, visitor, database):
    guest = visitor(api, key=None)
    for path in [*PAGES, "/reservations.csv"]:
        assert guest.http.get(path).headers["location"].startswith("/dashboard/sign-in")
    for key, status in (("wrong", 401), ("", 401), (STORE_KEY, 403)):
        answer = guest.sign_in(key)
        assert (answer.status_code, "set-cookie" in answer.headers) == (status, False)
        assert STORE_KEY not in answer.text

    answer = guest.sign_in(ADMIN_KEY, back="/dashboard/demand?period=7d")
    cookie, *flags = answer.headers["set-cookie"].lower().split("; ")
    assert answer.headers["location"] == "/dashboard/demand?period=7d"
    assert {"httponly", "samesite=lax", "path=/dashboard"} <= set(flags)
    assert "secure" not in flags
    assert ADMIN_KEY not in cookie
    assert guest.http.cookies["roost_session"] not in database.everything()

    for back in (
        "//example.com",
        "https://example.com",
        "/dashboard/../docs",
        "/dashboard\r\nA: b",
    ):
        assert guest.sign_in(ADMIN_KEY, back=back).headers["location"] == "/dashboard"
    https = {"Origin": api.url.replace("http", "https")}
    answer = guest.http.post("/sign-in", data={"key": ADMIN_KEY}, headers=https)
    assert "; Secure" in answer.headers["set-cookie"]
    assert not any("dashboard" in path for path in ok(api.anyone.get("/openapi.json"))["paths"])


def test_a_session_ends_with_sign_out_its_key_or_its_time(api, visitor, keyring, database):
    key = keyring("create", Role.VIEWER, "support")
    leaving, revoked, aged = visitor(api), visitor(api, key), visitor(api)
    cookie = {"Cookie": f"roost_session={leaving.http.cookies['roost_session']}"}

    assert api.anyone.get("/v1/admin/capacity", headers=cookie).status_code == 401
    leaving.act("/sign-out")
    assert api.anyone.get("/dashboard", headers=cookie).status_code == 303
    keyring("revoke", key)
    assert (revoked.http.get("/").status_code, aged.http.get("/").status_code) == (303, 200)
    database.sql("UPDATE dashboard_sessions SET expires_at = expires_at - interval '7 days'")
    assert aged.http.get("/").status_code == 303


def test_only_an_admin_on_this_site_can_act(api, visitor, keyring):
    hold = api.hold()
    admin, viewer = visitor(api), visitor(api, keyring("create", Role.VIEWER, "support"))
    guest, before = visitor(api, key=None), api.events()
    form = {"location": "eu", "drain": "true", "version": "0"}

    for path in [*PAGES, f"/reservations/{hold['id']}"]:
        assert viewer.page(path).count('method="post"') == 1  # to sign out
    for path in actions(hold):
        assert guest.act(path, **form).headers["location"] == "/dashboard/sign-in"
        assert viewer.act(path, **form).status_code == 403
        for token in ("", "é", viewer.token):
            assert admin.act(path, **form, token=token).status_code == 403
        for headers in (
            {"Origin": "https://example.com"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert admin.act(path, headers, **form).status_code == 403
    assert guest.sign_in(ADMIN_KEY, {"Origin": "https://example.com"}).status_code == 403
    assert api.events() == before


def test_names_and_metadata_are_text(panel, start, visitor):
    place = panel.add_location(MARKUP, MARKUP)
    panel.add_node(location=place, name=MARKUP)
    api = start()
    hold = api.hold(
        location=place.id, customer=MARKUP, external_id=MARKUP, metadata={MARKUP: MARKUP}
    )
    api.cancel(hold, reason=MARKUP)
    admin = visitor(api)

    for path in (
        "/",
        f"/locations/{place.id}",
        f"/locations/{MARKUP}x",
        f"/reservations?q={MARKUP}",
        f"/reservations/{hold['id']}",
        "/demand",
        "/activity",
        f"/settings?location={place.id}&node=1&add_labels={MARKUP}&preview=1",
        f"/explain?location={place.id}&memory=1&labels={MARKUP}",
    ):
        answer = admin.http.get(path)
        assert "&lt;img src=x" in answer.text, path
        assert "<img src=x" not in answer.text, path
        assert "default-src 'none'" in answer.headers["content-security-policy"]


def test_bad_input_gets_a_readable_page(api, visitor):
    admin, hold = visitor(api), api.hold()
    held, huge = f"/reservations/{hold['id']}", "9" * 40
    expected = {
        404: [
            *("/nowhere", "/locations/%00", "/reservations/%00%ff", "/explain?location=x&memory=1"),
            *("/demand?location=x", "/settings?location=x", "/settings/policy/7"),
        ],
        422: [
            *(f"/locations/eu?{q}" for q in ("page=0", f"page={huge}", "sort=x", "period=1y")),
            *(f"/reservations?{q}" for q in ("q=%00", "status=x", "cursor=x", f"node={huge}")),
            *(f"/explain?location=eu&memory={q}" for q in ("", "0", "nan", huge, "1&ports=x")),
            *("/demand?location=%00", "/activity?actor=%00", f"/activity?before={huge}"),
            *("/reservations?last_day=9999-12-31", f"/settings/policy/{huge}"),
            *(f"/settings?preview=1&node=1&{q}" for q in ("", "cpu_threads=0", "reserve_cpu=nan")),
        ],
    }
    answers = [
        (admin.http.get(path), status) for status, paths in expected.items() for path in paths
    ]
    answers += [
        (admin.act(f"{held}/extend", ttl_seconds="soon"), 422),
        (admin.act(f"{held}/cancel", reason="\0"), 422),
        (admin.act("/nodes/x/drain"), 422),
        (admin.act("/alerts/acknowledge", alert="\0"), 422),
        (admin.act("/settings/keys", role="store", client="gateway", nonce="a" * 32), 422),
        (admin.act("/settings/keys/9/revoke"), 422),
        (admin.act("/settings/apply", node=1, cpu_threads=4), 422),
        (admin.act("/nodes/99/drain", location="eu", drain="true", version=0), 404),
        (admin.http.post("/sync", content=b"\xff"), 400),
        (admin.http.post("/sign-in", content=b"a=b&" * 2001), 400),
    ]
    for answer, status in answers:
        assert answer.status_code == status, answer.url
        assert 'role="alert"' in answer.text


def test_only_roost_can_write_a_notice(api, visitor):
    admin, other = visitor(api), visitor(api)
    address = admin.act("/sync").headers["location"].removeprefix("/dashboard")

    assert "The panel was read" in admin.page(address)
    assert 'id="notice"' not in other.page(address) + admin.page(address.replace("read", "lost"))
