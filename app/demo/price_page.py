"""A sample price page with the widget, on a port of its own, as a host's site would be."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from jinja2 import Environment, PackageLoader

from app.demo import fleet
from app.demo.plans import LOCATIONS, PLANS


@contextmanager
def price_page(roost_url: str, public_key: str) -> Iterator[str]:
    """Serve the page for the length of the block, and yield its address."""
    templates = Environment(loader=PackageLoader("app.demo", "."), autoescape=True)
    places = {name: fleet.LOCATIONS[name] for name in LOCATIONS}
    page = templates.get_template("price_page.html").render(
        roost_url=roost_url, key=public_key, plans=PLANS, places=places
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(page.encode())

        def log_message(self, *_: object) -> None:
            """The demo's output is its welcome and Roost's own log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
