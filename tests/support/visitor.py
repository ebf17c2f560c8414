"""Using the dashboard as a browser without scripts would."""

import re

from tests.support.client import http_client


class Visitor:
    def __init__(self, url):
        self.http = http_client(url + "/dashboard")
        self.token = ""

    def sign_in(self, key, headers=None, **fields):
        answer = self.http.post("/sign-in", data={"key": key, **fields}, headers=headers)
        if answer.status_code == 303:
            self.token = re.search(r'name="token" value="(\w+)"', self.page("/explain"))[1]
        return answer

    def page(self, path, **query):
        answer = self.http.get(path, params=query or None)
        assert answer.status_code == 200, answer.text
        return answer.text

    def act(self, path, headers=None, **fields):
        return self.http.post(path, data={"token": self.token, **fields}, headers=headers)
