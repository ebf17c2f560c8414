import pytest

from tests.support.receiver import Receiver


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("app.monitoring.alerts.REVIEW_SECONDS", 0.03)
    monkeypatch.setattr("app.events.outbox.CHECK_SECONDS", 0.05)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def node(panel):
    return panel.add_node(memory=10_000)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
