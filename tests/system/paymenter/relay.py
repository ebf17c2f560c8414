"""A proxy in front of Roost that answers some calls by itself."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from tests.support.client import http_client


class Relay(ThreadingHTTPServer):
    def __init__(self, roost_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.roost = f"http://127.0.0.1:{self.server_port}", http_client(roost_url)
        self.replies = {}  # a status and a body, by how the path ends
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.shutdown()
        self.roost.close()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        own = (reply for end, reply in self.server.replies.items() if self.path.endswith(end))
        status, text = next(own, None) or self.ask_roost(sent)
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def ask_roost(self, content):
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
        reply = self.server.roost.request(self.command, self.path, content=content, headers=headers)
        return reply.status_code, reply.text

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay
