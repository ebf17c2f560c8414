"""Whatever is added to a list of codes gets its wording and its cure."""

from app.dashboard.cures import controls
from app.monitoring.alert_kinds import ALERT_KINDS
from app.monitoring.order_wording import RISKS, SHORTFALLS
from app.panel.pages import PanelPages
from app.placement.wording import told_apart
from app.reservations.model import Risk, Shortfall

SUBJECT = {"reservation_id": "res_1", "location_id": "eu/1", "node_id": 7, "server_id": 3}


def test_every_risk_and_shortfall_is_worded():
    assert (RISKS.keys(), SHORTFALLS.keys()) == (set(Risk), set(Shortfall))


def test_every_alert_has_a_cure_and_each_can_be_filled_in():
    panel = PanelPages("https://panel.example", "pterodactyl")

    for name, kind in ALERT_KINDS.items():
        assert len(list(controls(kind.cures, SUBJECT, panel))) == len(kind.cures) > 0, name
    [node, _] = controls(ALERT_KINDS["node_down"].cures, SUBJECT, panel)
    assert node.address == "/dashboard/locations/eu%2F1?node=7"
    assert list(controls(ALERT_KINDS["node_down"].cures, {"node_id": None}, panel)) == []


def test_amounts_that_would_round_alike_are_exact():
    assert told_apart(156_600, 156_700, "disk") == ("156,600 MiB", "156,700 MiB")
    assert told_apart(512, 2048, "memory") == ("512 MiB", "2 GiB")
