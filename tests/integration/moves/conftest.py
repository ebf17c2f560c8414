from types import SimpleNamespace

import pytest

from app.moves.planning.planner import TimeLimit
from tests.support.layouts import PATIENT


@pytest.fixture(autouse=True)
def patient_planner(monkeypatch):
    monkeypatch.setattr(TimeLimit.__new__, "__defaults__", tuple(PATIENT))


@pytest.fixture
def chain(panel):
    """To empty `a`, `small` must first leave `b` for `c`, and only then does `big` fit on `b`."""
    a, b, c = (panel.add_node(memory=memory) for memory in (8192, 8192, 4096))
    big, small = panel.add_server(a, memory=6144), panel.add_server(b, memory=3072)
    return SimpleNamespace(a=a, b=b, c=c, big=big, small=small)
