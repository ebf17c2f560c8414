import subprocess
from importlib.metadata import version
from zipfile import ZipFile

import pytest

from tests.support.client import ADMIN_KEY, STORE_KEY
from tests.support.paths import ROOT
from tests.support.processes import outside_program
from tests.system.paymenter.shop import OTHER_PANEL, told


def test_the_command_writes_the_zip_and_needs_no_database(commands):
    assert "roost-paymenter.zip" in commands.output("extension", "paymenter")

    with ZipFile(commands.folder / "roost-paymenter.zip") as archive:
        assert f"version: '{version('roost')}'" in archive.read("Roost/Roost.php").decode()
    assert "No such file" in commands.complaint("extension", "paymenter", "--out", "nowhere/a.zip")


def test_saving_the_settings_tests_the_connection(shop, api, panel, away):
    assert "cannot be reached" in told(shop.configure, url=away)
    assert "not as Roost does" in told(shop.configure, url=panel.url)
    assert "unauthenticated" in told(shop.configure, key="a-wrong-key")
    assert "character" in told(shop.configure, key="a\r\nX-Header: b")
    assert "not a store key" in told(shop.configure, key=ADMIN_KEY)

    shop.configure(url=f"{api.url}/v1/", key=f" {STORE_KEY}\n")
    shop.configure(key=None)  # An empty field keeps the key.
    shop.order(shop.product())
    assert len(api.reservations()) == 1
    assert STORE_KEY not in str(shop.sql("SELECT * FROM settings"))
    assert "queue:restart" in shop.log
    shop.configure(enabled=False, url=away)


def test_the_host_chooses_which_panel_roost_mirrors(shop, api):
    shop.configure(server_id=str(OTHER_PANEL))

    shop.order(shop.product(memory="1"))
    shop.order(shop.product(memory="2", server=OTHER_PANEL))

    assert [hold["memory"] for hold in api.reservations()] == [2]


@pytest.mark.parametrize(
    "command", ["phpcs --standard=phpcs.xml", "phpmd paymenter text phpmd.xml"]
)
def test_the_php_passes_its_linters(command):
    program, *arguments = command.split()
    done = subprocess.run(
        [outside_program(program), *arguments],
        cwd=ROOT / "integrations",
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
