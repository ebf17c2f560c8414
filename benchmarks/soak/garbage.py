"""What a panel in trouble, or a proxy in front of it, may send instead of a good reply."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

from app.demo.panel import Call, Reply
from benchmarks.soak.ledger.messages import Document

Spoiler = Callable[[Call, Reply], Reply | None]

_HTML = {"Content-Type": "text/html"}


def reads_contents(call: Call) -> bool:
    return "servers" in call.query.get("include", "").split(",")


def is_poll(call: Call) -> bool:
    return call.path == "/nodes" and not reads_contents(call)


def is_lookup(call: Call) -> bool:
    return call.path.startswith("/servers/")


def too_many_requests(call: Call, reply: Reply) -> Reply:
    return _error(429, "TooManyRequestsHttpException", **{"Retry-After": "1"})


def spoiling_everything() -> Spoiler:
    spoilers: list[Callable[[Reply], Reply]] = [
        lambda reply: replace(reply, cut_off=True),
        lambda reply: replace(reply, body=reply.body[: len(reply.body) // 2]),
        lambda reply: Reply(200, b"<html>Checking your browser</html>", _HTML),
        lambda reply: Reply.json(200, {"object": "list", "data": []}),
        lambda reply: Reply(502, b"<html>Bad Gateway</html>", _HTML),
        lambda reply: Reply(200, bytes(range(256))),
        lambda reply: _error(403, "AccessDeniedHttpException"),
        lambda reply: Reply(404, b"<html>Not Found</html>", _HTML),
        lambda reply: Reply.json(200, None),
    ]
    turns = cycle(spoilers)
    return lambda call, reply: next(turns)(reply)


def spoiling_contents() -> Spoiler:
    turns = cycle(CONTENT_SPOILERS)

    def spoil(call: Call, reply: Reply) -> Reply | None:
        if not reads_contents(call) or reply.status != 200:
            return None
        document, edit = reply.document, next(turns)
        for node in document.get("data", [document]):
            edit(node["attributes"])
        return Reply.json(200, document)

    return spoil


def _lose_servers(node: Document) -> None:
    node["relationships"]["servers"]["data"].clear()


def _look_empty(node: Document) -> None:
    _lose_servers(node)
    node["allocated_resources"] = dict.fromkeys(node["allocated_resources"], 0)


def _forbid_servers(node: Document) -> None:
    node["relationships"]["servers"] = {"object": "null_resource", "attributes": None}


def _blank_limits(node: Document) -> None:
    for server in node["relationships"]["servers"]["data"]:
        server["attributes"]["limits"]["memory"] = None


def _lose_contents(node: Document) -> None:
    node["relationships"].clear()


CONTENT_SPOILERS = [_look_empty, _lose_servers, _forbid_servers, _blank_limits, _lose_contents]


def _error(status: int, code: str, **headers: str) -> Reply:
    return Reply.json(status, {"errors": [{"code": code, "status": str(status)}]}, headers)
