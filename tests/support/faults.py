"""Ways for the simulated panel to misbehave."""

from threading import Event

from app.demo.panel import Reply

HTML = {"Content-Type": "text/html"}


def reads_contents(call):
    return "include" in call.query


def is_page(call):
    return reads_contents(call) and call.path == "/nodes"


def nodes_in(document):
    return [item["attributes"] for item in document.get("data", [document])]


def rewriting(edit, when=reads_contents):
    """An interceptor that lets `edit` change each node's attributes."""

    def intercept(call, reply):
        if not when(call) or reply.status != 200:
            return None
        document = reply.document
        for attributes in nodes_in(document):
            edit(attributes)
        return Reply.json(200, document)

    return intercept


def paths(panel):
    return [call.path for call in panel.requests]


def stall_first(panel, matches):
    """The first matching reply is rendered, and kept until `release` is set."""
    rendered, release = Event(), Event()

    def stall(call, reply):
        if matches(call) and not rendered.is_set():
            rendered.set()
            release.wait(20)

    panel.interceptor = stall
    return rendered, release
