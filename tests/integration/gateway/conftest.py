import pytest

from tests.support.billing import Billing


@pytest.fixture(autouse=True)
def answers_wait_for_the_record(monkeypatch):
    """Or, on a busy machine, a test could see the panel's answer before Roost has recorded it."""
    monkeypatch.setattr("app.provisioning.open_calls.RECORDING_WAIT", 30)
    monkeypatch.setattr("app.provisioning.look_ups.REREAD_WAIT", 30)


@pytest.fixture
def billing_key(panel):
    """Not the key that Roost reads with."""
    return panel.add_key(read={"servers", "nodes", "allocations"}, write={"servers"})


@pytest.fixture
def gateway(start, panel, billing_key):
    """Start a replica with a read-only key, and return (its API, a billing module behind it)."""
    clients = []

    def gateway(mode="enforce", **settings):
        read_only = panel.add_key(read={"nodes", "servers", "allocations", "locations"})
        api = start(gateway=mode, panel_key=read_only, **settings)
        clients.append(Billing(api.url, billing_key))
        return api, clients[-1]

    yield gateway
    for client in clients:
        client.http.close()
