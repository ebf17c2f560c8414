import os
import signal
import subprocess
from zipfile import ZipFile

import pytest

from app.cli.extension import write_paymenter_zip
from benchmarks.ports import free_port
from tests.support.client import http_client
from tests.support.processes import is_listening, missing_program, outside_program
from tests.support.replica import eventually
from tests.system.paymenter.relay import Relay
from tests.system.paymenter.shop import STANDINS, Shop


@pytest.fixture(scope="session")
def php(tmp_path_factory):
    """PHP's own web server, on the stand-ins and the unpacked zip."""
    program = outside_program("php")
    if subprocess.run([program, STANDINS / "libraries.php"], capture_output=True).returncode:
        missing_program("Laravel")
    root, port = tmp_path_factory.mktemp("paymenter"), free_port()
    write_paymenter_zip(root / "roost.zip")
    with ZipFile(root / "roost.zip") as archive:
        archive.extractall(root / "extensions/Others")
    options = ["-ddisplay_errors=1", "-dhtml_errors=0", "-dopcache.file_update_protection=0"]
    server = subprocess.Popen(
        [program, *options, "-S", f"127.0.0.1:{port}", STANDINS / "index.php"],
        env=os.environ | {"PAYMENTER_ROOT": str(root), "PHP_CLI_SERVER_WORKERS": "6"},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    eventually(lambda: is_listening(port))
    with http_client(f"http://127.0.0.1:{port}") as client:
        yield client
    os.killpg(server.pid, signal.SIGTERM)
    server.wait()


@pytest.fixture
def nodes(panel):
    """Room for five servers of 1 GiB."""
    return [panel.add_node(memory=2048, name="alder"), panel.add_node(memory=3072, name="birch")]


@pytest.fixture
def api(nodes, start):
    return start()


@pytest.fixture
def shop(php, tmp_path, panel, api):
    shop = Shop(php, tmp_path, panel)
    shop.connect(api)
    return shop


@pytest.fixture
def iron(shop):
    product = shop.product()
    shop.do("schedule")
    return product


@pytest.fixture
def away(closed_port):
    return f"http://127.0.0.1:{closed_port}"


@pytest.fixture
def relay(shop, api):
    """Stands between the shop and Roost, as a proxy does."""
    with Relay(api.url) as relay:
        shop.point_at(relay.url)
        yield relay


@pytest.fixture
def time_passes(shop, database):
    """Let every unpaid hold run out, in Roost and in the shop."""

    def time_passes():
        database.pass_time(3600)
        past = "json_set(reservation, '$.expires_at', '2000-01-01T00:00:00Z')"
        shop.sql(f"UPDATE roost_sales SET due_at = 1, reservation = {past}")

    return time_passes
