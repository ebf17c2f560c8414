"""The style sheet, the script and the icon."""

import re


def test_each_file_that_a_page_names_is_served_and_revalidated(api, visitor):
    links = set(re.findall(r'"(/dashboard/static/[^"]+)"', visitor(api).page("/explain")))
    replies = {link: api.anyone.get(link) for link in links}

    kinds = {
        re.search(r"css|javascript|svg", r.headers["Content-Type"])[0] for r in replies.values()
    }
    assert kinds == {"css", "javascript", "svg"}
    for link, reply in replies.items():
        assert reply.headers["Cache-Control"] == "no-cache"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        unchanged = api.anyone.get(link, headers={"If-None-Match": reply.headers["ETag"]})
        assert unchanged.status_code == 304


def test_a_name_that_is_no_such_file_is_not_found(api):
    for name in ("", "nothing.css", "%00", "%ff", "x" * 5000, "..%2Froutes.py"):
        assert api.anyone.get(f"/dashboard/static/{name}").status_code == 404, name[:20]
