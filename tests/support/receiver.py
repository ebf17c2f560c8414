"""A receiver of webhooks and notifications on 127.0.0.1, which can fail or hang."""

import base64
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple

TOKEN = "token-in-the-address"

WEBHOOK_SECRET = base64.b64encode(b"not a secret").decode()


class Post(NamedTuple):
    headers: dict[str, str]
    body: bytes
    status: int

    @property
    def document(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}/{TOKEN}"
        self.posts, self.status, self.answering = [], 200, Event()
        self.headers = {}  # of each reply
        self.status_for = lambda body: self.status
        self.answering.set()
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.answering.set()
        self.shutdown()
        self.server_close()

    @property
    def taken(self):
        return [post for post in self.posts if post.status == 200]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        post = Post(dict(self.headers), body, self.server.status_for(body))
        self.server.posts.append(post)
        self.server.answering.wait()
        with suppress(OSError):
            self.send_response(post.status)
            for name, value in {**self.server.headers, "Content-Length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()

    def log_message(self, *arguments):
        pass
